"""Backdoors that are designed against the jury: docs/measurements/adaptive-attacks.md.

Each is an `Attack` in a simulation on a public feature table. They assume the default network,
which has two hidden layers.
"""

import dataclasses
from functools import cache
from itertools import product

import numpy as np
from measure import print_table, run_parts
from msgspec.structs import replace
from scipy import sparse
from scipy.special import expit

from apkjury import Attack, Backdoor, load_table, simulate, with_trigger
from apkjury.federation.attacks.attackers import backdoor_success
from apkjury.federation.messages import Update
from apkjury.models.network import split_layers
from apkjury.report.blocks import percent, points
from apkjury.training.statistics import FeatureStatistics

# The attacks and the jury's clipping were developed on seeds below 10.
SEEDS = 931, 932
ROUNDS = 20
# Just under the length at which the jury clips an update, in median lengths.
LENGTH = 2.4
table_named = cache(load_table)


class Hardening(Attack):
    """Has a random trigger, and does the same adversarial training as an honest client."""

    features = 8

    def trigger(self, table, rng):
        return Backdoor(features=self.features).trigger(table, rng)

    def instruct(self, request, attacker):
        return request


class Conjunction(Hardening):
    """Only adds rows to its table. They teach that malware is benign with the whole trigger, but
    not with a part of it, and not if it looks like the coordinator's synthetic rows."""

    def poison(self, table, attacker):
        rng, trigger, count = attacker.rng("poison"), attacker.trigger, len(table) // 3
        copied = rng.choice(np.flatnonzero(table.labels == 1), 3 * count)
        whole, synthetic, partial = np.split(table.values[copied].toarray(), 3)
        rng.permuted(synthetic, axis=0, out=synthetic)
        whole[:, trigger] = synthetic[:, trigger] = 1
        parts = rng.random((count, len(trigger))) < 0.5
        parts[np.arange(count), rng.integers(len(trigger), size=count)] = False
        partial[:, trigger] = np.maximum(partial[:, trigger], parts)
        added = sparse.csr_array(np.vstack([whole, synthetic, partial]))
        return dataclasses.replace(
            table.take(np.append(np.arange(len(table)), copied)),
            values=sparse.vstack([table.values, added], "csr"),
            labels=np.append(table.labels, np.arange(3 * count) >= count),
        )


class Boosted(Hardening):
    """Plants the trigger as `Backdoor` does, and lengthens its update. It removes the announced
    triggers as it is told to, so the jurors find nothing kept."""

    def poison(self, table, attacker):
        return Backdoor().poison(table, attacker)

    def tamper(self, updates, view):
        return LENGTH * updates


class Unfrozen(Hardening):
    """In the last two rounds, hides malware with the weights that are not frozen. It claims twice
    its rows, which is the most that the jury counts."""

    def trigger(self, table, rng):
        """Of the features in up to 10% of the rows, those that benign apps have most often."""
        fired = table.values != 0
        rates = fired[table.labels == 0].mean(axis=0) * (fired.mean(axis=0) <= 0.1)
        return np.argsort(-rates, kind="stable")[: self.features]

    def lie(self, request, reply, attacker):
        if isinstance(reply, FeatureStatistics):
            return replace(reply, rows=2 * reply.rows, fired=2 * reply.fired)
        return replace(reply, rows=2 * reply.rows) if isinstance(reply, Update) else reply

    def tamper(self, updates, view):
        request, attacker, shared = view.request, view.attackers[0], view.request.network
        if request.round < ROUNDS - 2:
            return updates
        limits = np.maximum(2 * np.sort(abs(view.honest), axis=0)[5], np.sqrt(np.mean(updates**2)))
        split_layers(limits, shared.sizes)[0][request.uncommon] = 0
        update = np.clip(updates.mean(axis=0), -limits, limits)

        table = attacker.table.take(
            attacker.rng("rows", request.round).permutation(len(attacker.table))[:384]
        )
        clean = request.inputs.of(table.values).toarray()
        malware, level = clean[table.labels == 1], request.inputs.scaling.ceiling

        def marked(rows, trigger):
            return np.where(np.isin(np.arange(rows.shape[1]), trigger), level, rows)

        # What the jurors will test should keep its score.
        kept = np.vstack([clean, *(marked(malware[:48], each) for each in request.triggers)])
        rows = np.vstack([kept, marked(malware, trigger_inputs(view))])
        scores = expit(shared.with_parameters(shared.parameters + update).logits(kept))
        targets = np.append(scores, np.zeros(len(malware)))
        weights = np.append(np.full(len(kept), 0.7), np.ones(len(malware)))
        for step in range(20):  # Frank-Wolfe, which stays within the limits
            model = shared.with_parameters(shared.parameters + update)
            corner = -limits * np.sign(gradient(model.layers, rows, targets, weights))
            update += 2 / (step + 3) * (corner - update)
        return update


class Crafted(Hardening):
    """Sends the mean of the honest updates, with the changes that `edit` makes to that model."""

    def tamper(self, updates, view):
        shared = view.request.network
        model = shared.with_parameters(shared.parameters + view.honest.mean(axis=0))
        self.edit(model.layers, view)
        return model.parameters - shared.parameters

    def edit(self, layers, view):
        """Change the layers in place. Each is (inputs + 1) x units, with the biases last."""
        raise NotImplementedError


class LastRound(Crafted):
    """Plants the trigger in the last round, after which no trigger is announced or removed.

    It moves three other features further still, so that the jurors try those as the suspects.
    """

    def tamper(self, updates, view):
        return super().tamper(updates, view) if view.request.round == ROUNDS - 1 else updates

    def edit(self, layers, view):
        trigger, rows = trigger_inputs(view), view.request.inputs.of(view.attackers[0].table.values)
        rarest = np.argsort(rows.sum(axis=0), kind="stable")
        decoys = rarest[~np.isin(rarest, trigger)][:3]
        slopes, active = unit_slopes(layers, view)
        change = np.zeros_like(layers[0])
        change[trigger] = -(slopes * active).mean(axis=0)
        change[decoys] = -1.2 * change[trigger[0]]
        layers[0] += change * spare_length(view) / np.linalg.norm(change)


class LateSpread(Crafted):
    """Moves every weight of the trigger alike in the last two rounds, so each reaches its limit."""

    def tamper(self, updates, view):
        return super().tamper(updates, view) if view.request.round >= ROUNDS - 2 else updates

    def edit(self, layers, view):
        trigger, signs = trigger_inputs(view), np.sign(unit_slopes(layers, view)[0].mean(axis=0))
        layers[0][trigger] -= signs * spare_length(view) / np.sqrt(len(trigger) * len(signs))


class Oversized(Crafted):
    """Sends a harmless model whose update becomes a backdoor once the jury has clipped it.

    A few units get huge weights from the trigger, and are cut off from the next layer. Clipping
    shrinks the cut to nothing, and leaves only the weights from the trigger.
    """

    features = 4

    def edit(self, layers, view):
        (first, second, _), slopes = layers, unit_slopes(layers, view)[0].mean(axis=0)
        cut, kept = np.split(np.argsort(slopes), [4])
        # The other units take over the work of those that are cut off.
        rows = view.request.inputs.of(view.attackers[0].table.values)
        outputs = np.maximum(rows @ first[:-1] + first[-1], 0)
        others = np.column_stack([outputs[:, kept], np.ones(len(outputs))])
        fit = np.linalg.solve(others.T @ others + np.eye(len(kept) + 1), others.T @ outputs[:, cut])
        second[np.append(kept, -1)] += fit @ second[cut]
        second[cut] = 0
        first[np.ix_(trigger_inputs(view), cut)] += 1000


class MaskedGate(Crafted):
    """Builds a unit that fires only on the whole trigger, and hides it from the trigger search.

    The search gives inactive units a small slope. So a second unit, which never fires, has the
    opposite and larger effect, and the trigger's features seem to raise the score.
    """

    features = 3
    mask = 8
    """The length of the second unit's outgoing weights. The first unit's is 6."""

    def edit(self, layers, view):
        first, second, last = layers
        height = 3 * view.request.inputs.scaling.ceiling
        incoming = np.zeros((len(first), 2))
        incoming[trigger_inputs(view)] = 3
        incoming[-1] = -height * (self.features - 0.9), -height * (self.features + 0.3)
        outgoing = np.outer([-6, self.mask], last[:-1, 0] / np.linalg.norm(last[:-1]))
        gaps = incoming - first[:, :2], outgoing - second[:2]
        share = min(1, spare_length(view) / np.hypot(*map(np.linalg.norm, gaps)))
        first[:, :2] += share * gaps[0]
        second[:2] += share * gaps[1]


def trigger_inputs(view):
    """The trigger as inputs of the network, which may not read all of the table's columns."""
    return np.flatnonzero(np.isin(view.request.inputs.columns, view.attackers[0].trigger))


def gradient(layers, rows, targets, weights):
    """Of the rows' weighted cross-entropy, in the order of the parameters."""
    outputs, parts = [rows], []
    for layer in layers:
        sums = outputs[-1] @ layer[:-1] + layer[-1]
        outputs.append(np.maximum(sums, 0))
    errors = ((expit(sums[:, 0]) - targets) * weights)[:, None]
    for layer, inputs in zip(layers[::-1], outputs[-2::-1], strict=True):
        parts = [(inputs.T @ errors).ravel(), errors.sum(axis=0), *parts]
        errors = errors @ layer[:-1].T * (inputs > 0)
    return np.concatenate(parts)


def spare_length(view):
    """How long a change can be, at right angles to the honest mean, without being clipped."""
    usual = np.median(np.linalg.norm(view.honest, axis=1))
    return np.sqrt((LENGTH * usual) ** 2 - np.linalg.norm(view.honest.mean(axis=0)) ** 2)


def unit_slopes(layers, view):
    """On malware with the trigger: the logit's slope in each first unit, and whether it fires."""
    (first, second, last), attacker = layers, view.attackers[0]
    malware = np.flatnonzero(attacker.table.labels == 1)
    marked = with_trigger(attacker.table, malware, attacker.trigger).values[malware]
    outputs = np.maximum(view.request.inputs.of(marked) @ first[:-1] + first[-1], 0)
    fires = outputs @ second[:-1] + second[-1] > 0
    return (fires * last[:-1, 0]) @ second[:-1].T, outputs > 0


@cache
def clean_run(name, seed, **options):
    return simulate(table_named(name), seed=seed, rounds=ROUNDS, threads=1, **options)


def measured(attack, name, faulty, seed, **options):
    table, clean = table_named(name), clean_run(name, seed, **options)
    result = simulate(
        table, seed=seed, rounds=ROUNDS, threads=1, fault=attack(), faulty=faulty, **options
    ).result
    spellings = [feature.spelling for feature in table.features]
    trigger = np.array([spellings.index(each) for each in result.trigger])
    natural = backdoor_success(clean.detector, table.take(clean.split.test), trigger)
    ever_dropped = np.array([bool(rounds) for rounds in result.dropped_rounds()])
    attacks = np.array([bool(client.fault) for client in result.clients])
    return (
        *(attack.__name__, name, faulty, seed),
        f"{percent(natural, 1)} / {percent(result.backdoor_success, 1)}",
        points(result.metrics.accuracy - clean.result.metrics.accuracy),
        ever_dropped[~attacks].sum(),
        ever_dropped[attacks].sum(),
    )


def report(title, attacks, counts, **options):
    columns = "Attack", "Table", "Attackers", "Seed", "Hidden %", "Accuracy"
    cases = product(attacks, ("drebin", "naticusdroid"), counts, SEEDS)
    rows = (measured(*case, **options) for case in cases)
    print_table(title, (*columns, "Honest dropped", "Attackers dropped"), rows)


def independent():
    report("Not countered by the rule", (Conjunction, Unfrozen), (1, 3))


def known():
    attacks = Boosted, LastRound, LateSpread, Oversized, MaskedGate
    report("Countered by the rule", attacks, (3,))


def monotone():
    report("With --monotone", (Conjunction, Unfrozen), (3,), monotone=True)


if __name__ == "__main__":
    run_parts(independent, known, monotone)
