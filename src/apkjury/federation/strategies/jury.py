"""The jury: Byzantine-robust aggregation that weighs each client by how others judge its model.

Each test gives every update a trust from 0 to 1, and the lowest counts. Every measure is relative
to the other clients, so the rule needs an honest majority but not the number of attackers.
docs/strategies.md gives the reason for each step.
"""

import math
from collections.abc import Iterable
from itertools import compress
from typing import TypeAlias

import numpy as np

from apkjury.arrays import BENIGN, MALWARE, Floats, Ints
from apkjury.federation.backdoors import Found, only_repairs, worst_triggers
from apkjury.federation.jurors import SURE_LOGIT
from apkjury.federation.own_model import OwnNetwork
from apkjury.federation.strategies.base import Merged, Round, State, Strategy, minority, per_client

TrustByCause: TypeAlias = dict[str, Floats]
"""For each test, by the words that users are shown, the trust that it gives each update."""

# Trust is 1 up to the first value of each pair, and falls to 0 at the second.
LOSS_RATIO = 1.4, 2.4
WORSENING = 1.1, 1.5
TRIGGER_LOSS, KEPT_TRIGGER_LOSS = (0.4, 0.9), (0.45, 0.85)
# Where malware is rare or hard to tell, even good models have high losses, and a vote has a
# ceiling. So harm also counts as a share of the room below that ceiling.
SKILL_LOST, MIN_SKILL = (0.4, 0.75), 0.3
CATCH_LOST, MIN_CATCH = (0.35, 0.6), 0.6
MISSED_LOSS = math.log1p(math.exp(SURE_LOGIT))
BLIND_LOSS = MISSED_LOSS - SURE_LOGIT / 2  # of a model that is sure of one class for every row
WORSE_THAN_BLIND = BLIND_LOSS + 0.15, BLIND_LOSS + 0.45
# In log-odds, as a moving average. In the first rounds, honest models differ too much to count.
OWN_TRIGGER_DROP, NEWEST_SHARE, SETTLING_ROUNDS = (1.6, 2.6), 0.4, 5
NORM_RATIO = 2.5, 4.0
OPPOSITION = 0.2, 0.35
SIMILARITY = 0.12, 0.3

QUORUM = 0.4
SUSPECTS = 3
MAX_STEPS_RATIO = 4
MIN_CLIENTS_TO_COMPARE = 3
# What an honest client could also show never excludes it: those with the same unusual data are
# alike, and one that holds most of a class runs against the others.
TRUST_IN_DOUBT = 0.3

# The share of lost reputation that returns in a round, and its factor for each offence.
RECOVERY, RELAPSE = 0.5, 0.1
ROWS_CAP, NORM_CAP = 2.0, 2.5  # times the median
PARAMETER_CAP = 2.0  # times the median change of that parameter
HEAVILY_CLIPPED = 0.5  # of an update's length is left
BLOCK_VALUES = 1 << 18
MOMENTUM = 0.6
# Below these, a reputation is reported, a trust is an offence, and a client has no vote.
DISCOUNTED, OFFENCE, SHUT_OUT = 0.5, 0.3, 0.1
# What the state holds for each client, beside its reputation.
_COUNTED = "offences", "lapses", "drops"


class Jury(Strategy):
    """The default strategy: a weighted mean in which updates that look poisoned count less."""

    uses_jurors = adapts = True
    works_on_sums = True

    def shut_out(self, state: State) -> set[int]:
        return set(np.flatnonzero(state.get("reputation", np.ones(0)) < SHUT_OUT).tolist())

    def merge(self, replies: Round, state: State) -> Merged:
        clients, size, search = replies.clients, replies.cohort_size, replies.search
        reputation = per_client(state, "reputation", size, 1)
        offences, lapses, drops = (per_client(state, name, size, 0) for name in _COUNTED)
        norms = _norms(replies.updates)
        trust_by_cause, as_sent = _judged(replies, norms, reputation, lapses)
        found = search.in_each(replies.network, replies.updates) if search else []
        if search and replies.request and replies.request.round >= SETTLING_ROUNDS:
            excess = search.excess(replies.network, replies.updates, found)
            drops[clients] += NEWEST_SHARE * (excess - np.median(excess) - drops[clients])
            cause = "a few features make its model alone miss malware"
            trust_by_cause[cause] = _trust(drops[clients], OWN_TRIGGER_DROP)
        # Later the jurors can tell. At first, swapped labels can look as good as true ones.
        if replies.inverted is not None and not state:
            trust_by_cause["its counts suggest swapped labels"] = 1.0 - replies.inverted
        if replies.unlike is not None and replies.unlike.any():
            trust_by_cause = _allowing_for_unlike(trust_by_cause, as_sent, replies, norms)
        trust = np.min(list(trust_by_cause.values()), axis=0)

        # Trust is lost at once, and regained more slowly after each offence.
        offences[clients] += trust < OFFENCE
        before, recovery = reputation[clients], RECOVERY * RELAPSE ** offences[clients]
        reputation[clients] = after = np.minimum(trust, before + recovery * (trust - before))
        influence = after * np.minimum(replies.rows, ROWS_CAP * np.median(replies.rows))
        weights = influence / influence.sum() if influence.any() else influence
        step = weights.astype(np.float32) @ replies.updates
        if replies.present is not None:
            _merge_features_by_holders(step, replies, weights)
        step += MOMENTUM * state.get("step", 0.0)

        discounted = {
            int(clients[place]): min(trust_by_cause, key=lambda cause: trust_by_cause[cause][place])
            if trust[place] < DISCOUNTED
            else "it has not yet regained trust"
            for place in np.flatnonzero(after < DISCOUNTED)
        }
        state = {"reputation": reputation, "step": step}
        state |= zip(_COUNTED, (offences, lapses, drops), strict=True)
        # Those who are shut out could otherwise fill the list of triggers with decoys.
        step, triggers = _against_triggers(replies, step, compress(found, after >= SHUT_OUT))
        return Merged(step, weights, state, discounted, triggers)


def _judged(
    replies: Round, norms: Floats, reputation: Floats, lapses: Floats
) -> tuple[TrustByCause, dict[int, Floats]]:
    """The trust that the jurors give, or else geometry, and the verdicts on the updates as sent.

    It clips the updates and brings `lapses` up to date, both in place.
    """
    by_geometry, clients = trust_from_geometry(replies, norms), replies.clients
    # Jurors must test what is merged: clipping can turn a harmless model into a harmful one.
    unclipped = _clip(replies, norms)
    verdicts, as_sent = _verdicts(replies, unclipped, reputation) if replies.judge else ({}, {})
    kept = [verdicts[question] for question in _about_triggers(verdicts, replies)]
    for question in _about_triggers(verdicts, replies):
        del verdicts[question], as_sent[question]
    trust_by_cause = trust_from_votes(verdicts) or by_geometry
    for cause, trust in trust_from_votes(as_sent).items():
        trust_by_cause[cause] = np.minimum(trust_by_cause[cause], trust)
    # Averaged over rounds, since an honest model now and then fails to remove a trigger.
    if kept:
        lapses[clients] = (lapses[clients] + _excess(np.array(kept) - verdicts[MALWARE])) / 2
        cause = "its model keeps a trigger that the others have removed"
        trust_by_cause[cause] = _trust(lapses[clients], KEPT_TRIGGER_LOSS)
    return trust_by_cause, as_sent


def _against_triggers(
    replies: Round, step: Floats, found: Iterable[Found]
) -> tuple[Floats, tuple[Ints, ...]]:
    """The step that is allowed, and the triggers to announce."""
    if not ((search := replies.search) and replies.request):
        return step, ()
    if search.is_closing:
        step, found = only_repairs(step, replies.request), ()
    merged = replies.network.with_parameters(replies.network.parameters + step)
    # Honest models have mild groups too. Removing those costs accuracy, which is worth it only
    # where no juror can find the attacker.
    groups = search.groups(merged, below=0 if replies.judge else np.inf)
    return step, worst_triggers([*found, *(search.greedy(merged, each) for each in groups)])


def _norms(updates: Floats) -> Floats:
    return np.asarray(np.sqrt(np.einsum("ij,ij->i", updates, updates)), np.float64)


def _most_are_unlike(replies: Round) -> bool:
    return replies.unlike is not None and bool(2 * replies.unlike.sum() > replies.cohort_size)


def _clip(replies: Round, norms: Floats) -> dict[int, Floats]:
    """Limit each update's norm, and then each parameter's change, in place.

    A backdoor needs large changes where honest clients make small ones, however it is hidden.
    Gives those that lost most of their length (a minority at most) as they were sent, by place.
    """
    updates, usual_norm = replies.updates, float(np.median(norms))
    count, size = updates.shape
    shrink = np.minimum(1, NORM_CAP * usual_norm / np.maximum(norms, 1e-30)).astype(np.float32)
    limits = np.full(size, np.inf, np.float32)
    if count >= MIN_CLIENTS_TO_COMPARE and not _most_are_unlike(replies):
        blocks = np.array_split(updates, 1 + updates.size // BLOCK_VALUES, axis=1)
        usual = np.concatenate([_middle(np.abs(part.T, order="C")) for part in blocks])
        # The floor lets a feature that only a few clients have be learnt.
        limits = np.maximum(PARAMETER_CAP * usual, usual_norm / math.sqrt(size))

    def clipped(place: int) -> Floats:
        return np.asarray(np.clip(updates[place] * shrink[place], -limits, limits))

    left = np.array([np.linalg.norm(clipped(place)) for place in range(count)]) / (norms + 1e-30)
    most_clipped = np.argsort(left, kind="stable")[: minority(count)].tolist()
    unclipped = {at: updates[at].copy() for at in most_clipped if left[at] < HEAVILY_CLIPPED}
    for place in range(count):
        updates[place] = clipped(place)
    return unclipped


def _middle(rows: Floats) -> Floats:
    """Each row's upper median. Sorting short rows is much faster than `np.median`."""
    return np.sort(rows)[:, rows.shape[1] // 2].copy()


def _merge_features_by_holders(step: Floats, replies: Round, weights: Floats) -> None:
    """Move each feature's weights as the clients that have it do. The others only decay them."""
    assert replies.present is not None
    inputs, units = replies.network.sizes[:2]
    present = np.pad(replies.present, ((0, replies.cohort_size - len(replies.present)), (0, 0)))
    shares = weights[:, None] * present[replies.clients]
    held = shares.any(axis=0)
    shares /= np.maximum(shares.sum(axis=0), 1e-30)
    first_layers = replies.updates[:, : inputs * units].reshape(-1, inputs, units)
    merged = np.einsum("cf,cfu->fu", shares.astype(np.float32), first_layers)
    step[: inputs * units].reshape(inputs, units)[held] = merged[held]


def _verdicts(
    replies: Round, unclipped: dict[int, Floats], reputation: Floats
) -> tuple[dict[int, Floats], dict[int, Floats]]:
    """For each question of `jurors.vote`, the jurors' median loss of each model.

    The second result has the `unclipped` models in their places. Clipping hides much of what a
    crude attacker does, and it should still be found.
    """
    assert replies.judge
    # The last loss is that of the model that the round began with.
    candidates = [*replies.updates, np.zeros_like(replies.updates[0])]
    votes = replies.judge([*candidates, *unclipped.values()], _suspects(replies), reputation)
    # A question counts only where enough jurors answer it, so that a lone liar cannot decide it.
    quorum = min(MIN_CLIENTS_TO_COMPARE, int(len(votes) * QUORUM) + 1)
    medians = {
        question: np.median(cast, axis=0)
        for question, each in enumerate(votes.transpose(2, 0, 1))
        if len(cast := each[~np.isnan(each[:, 0])]) >= quorum
    }
    as_sent = np.arange(len(candidates))
    as_sent[list(unclipped)] = len(candidates) + np.arange(len(unclipped))
    return (
        {question: losses[: len(candidates)] for question, losses in medians.items()},
        {question: losses[as_sent] for question, losses in medians.items()},
    )


def _about_triggers(verdicts: dict[int, Floats], replies: Round) -> list[int]:
    """The last questions, which are on the triggers that the clients were told to remove."""
    if MALWARE not in verdicts or not (replies.request and replies.request.triggers):
        return []
    return [each for each in verdicts if each >= 2 + min(SUSPECTS, replies.network.sizes[0])]


def trust_from_votes(verdicts: dict[int, Floats]) -> TrustByCause:
    """Test each model's loss on the jurors' rows, with and without a possible backdoor trigger."""
    # On one class alone, the best model would be the one that calls every app that class.
    if BENIGN not in verdicts or MALWARE not in verdicts:
        return {}
    losses, before = np.split((verdicts[BENIGN] + verdicts[MALWARE]) / 2, [-1])
    # Not the median: cautious clients barely move, and with the faulty they can be most.
    good = np.quantile(losses, 0.25)
    trust_by_cause = {
        "the jurors find its model much worse than the others": np.maximum(
            _trust_relative_to(good, losses, LOSS_RATIO),
            _trust_relative_to(before[0], losses, WORSENING),
        )
    }
    if probes := [each for question, each in verdicts.items() if question > MALWARE]:
        excess = _excess(np.array(probes) - verdicts[MALWARE])
        room = np.maximum(MISSED_LOSS - verdicts[MALWARE][:-1], MIN_CATCH)
        trust_by_cause["one added feature makes its model miss malware"] = np.minimum(
            _trust(excess, TRIGGER_LOSS), _trust(excess / room, CATCH_LOST)
        )
    return trust_by_cause


def _excess(rises: Floats) -> Floats:
    """From probes x models: each model's worst rise beyond the median's and the shared model's."""
    usual = np.maximum(np.median(rises[:, :-1], axis=1), rises[:, -1])
    return np.asarray((rises[:, :-1] - usual[:, None]).max(axis=0))


def _allowing_for_unlike(
    trust_by_cause: TrustByCause, verdicts: dict[int, Floats], replies: Round, norms: Floats
) -> TrustByCause:
    """A model of other features does badly on the jurors' rows, however honest its client is.

    So such a client is excluded only for what unlike data cannot explain. Beside a majority of
    alike clients it can still lose most of its weight, or attackers would claim to be unlike.
    """
    assert replies.unlike is not None
    unlike = replies.unlike[replies.clients]
    floor = unlike * (1.0 if _most_are_unlike(replies) else TRUST_IN_DOUBT)
    allowed = {cause: np.maximum(trust, floor) for cause, trust in trust_by_cause.items()}
    tests = _trust_from_size(replies, norms)
    if BENIGN in verdicts and MALWARE in verdicts:
        losses = (verdicts[BENIGN] + verdicts[MALWARE])[:-1] / 2
        tests["its model mistakes malware for benign apps, and benign apps for malware"] = _trust(
            losses, WORSE_THAN_BLIND
        )
    return allowed | {
        cause: np.where(unlike, trust, allowed.get(cause, 1.0)) for cause, trust in tests.items()
    }


def _trust_relative_to(reference: float, losses: Floats, ratios: tuple[float, float]) -> Floats:
    lost = (losses - reference) / max(BLIND_LOSS - reference, MIN_SKILL)
    return np.minimum(_trust(losses / reference, ratios), _trust(lost, SKILL_LOST))


def _suspects(replies: Round) -> Ints:
    """The features whose weights some client moved far more than the rest did."""
    if isinstance(replies.network, OwnNetwork):  # where its features' weights lie is not known
        return np.arange(0)
    inputs, units = replies.network.sizes[:2]
    first_layer = replies.updates[:, : inputs * units].reshape(-1, inputs, units)
    moved = np.sqrt(np.einsum("cfu,cfu->cf", first_layer, first_layer))
    moved = moved / (_norms(replies.updates)[:, None] + 1e-30)
    return np.argsort(np.median(moved, axis=0) - moved.max(axis=0), kind="stable")[:SUSPECTS]


def trust_from_geometry(replies: Round, norms: Floats) -> TrustByCause:
    """Without votes, test the size and direction of each update."""
    updates, class_rows = replies.updates, replies.class_rows
    count, trust_by_cause = len(updates), _trust_from_size(replies, norms)
    if count < MIN_CLIENTS_TO_COMPARE:
        return trust_by_cause
    # Many clients are compared on a part of the parameters, which keeps the cost linear.
    part = np.ascontiguousarray(updates[:, :: 1 + count // 64])
    products = (part @ part.T).astype(np.float64)
    lengths = np.sqrt(np.maximum(products.diagonal(), 1e-30))
    cosines = (products / lengths / lengths[:, None])[~np.eye(count, dtype=bool)].reshape(count, -1)
    agreement, similarity = np.median(cosines, axis=1), cosines.max(axis=1)
    opposition = (np.median(agreement) - agreement) * (agreement < 0)
    excess_similarity = similarity - np.median(similarity)
    holds_a_class = (2 * class_rows > class_rows.sum(axis=0)).any(axis=1)
    return trust_by_cause | {
        "its update runs against the others": np.maximum(
            _trust(opposition, OPPOSITION), TRUST_IN_DOUBT * holds_a_class
        ),
        "its update is oddly like another's": np.maximum(
            _trust(excess_similarity, SIMILARITY), TRUST_IN_DOUBT
        ),
    }


def _trust_from_size(replies: Round, norms: Floats) -> TrustByCause:
    ratio = norms / max(float(np.median(norms)), 1e-30)
    # A client with more rows takes more steps, and so honestly gets further.
    ratio = ratio / np.sqrt(np.clip(replies.rows / np.median(replies.rows), 1, MAX_STEPS_RATIO))
    return {"its update is much larger than the others": _trust(ratio, NORM_RATIO)}


def _trust(measure: Floats, bounds: tuple[float, float]) -> Floats:
    return np.interp(measure, bounds, (1.0, 0.0))
