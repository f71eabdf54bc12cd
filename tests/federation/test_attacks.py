"""The attacks against their definitions, and the interface for attacks of one's own."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import pdist
from scipy.special import logit

import apkjury
from apkjury import Attack, Attacker, AttackRound, Backdoor, UserError, simulate
from apkjury.federation.attacks.standard import attack_named
from apkjury.federation.backdoors import TriggerSearch, monotone, worst_triggers
from apkjury.models.network import Network

SAMPLE = apkjury.synthetic_sample(1500)
QUICK = {"hidden": (8,), "rounds": 3, "rate": 0.01, "clients": 4}


def with_uncommon_features(rows, seed=0):
    """The sample, and 24 features that say nothing and occur in 5% of the rows."""
    table = apkjury.synthetic_sample(rows, seed)
    noise = np.random.default_rng(seed).random((rows, 24)) < 0.05
    names = [*table.names, *(f"quiet{number}" for number in range(24))]
    return apkjury.table_from(np.hstack([table.values.toarray(), noise]), table.labels, names)


@pytest.mark.parametrize("size", [2, 8])
def test_the_default_removes_a_backdoor_that_fedavg_learns(size):
    table, attack = with_uncommon_features(5000), Backdoor(0.5, [f"quiet{n}" for n in range(size)])
    options = {"fault": attack, "faulty": 3, "hidden": (32,), "rate": 0.005}
    plain = simulate(table, strategy="fedavg", **options).result
    default = simulate(table, **options).result
    assert plain.backdoor_success > 0.15 and default.backdoor_success < 0.05
    assert len(default.trigger) == size
    dropped = [bool(rounds) for rounds in default.dropped_rounds()]
    assert dropped == [bool(client.fault) for client in default.clients]


class Compliant(Backdoor):
    """Also removes the announced triggers, as honest clients do, so that the jurors pass it."""

    def instruct(self, request, attacker):
        return request

    def tamper(self, updates, view):
        return 2 * updates


def test_an_attacker_that_removes_the_announced_triggers_is_still_found():
    attack = Compliant(0.5, [f"quiet{n}" for n in range(8)])
    options = {"hidden": (32,), "rate": 0.005, "rounds": 14}
    result = simulate(with_uncommon_features(5000), fault=attack, faulty=3, **options).result
    dropped = [bool(rounds) for rounds in result.dropped_rounds()]
    assert dropped == [bool(client.fault) for client in result.clients]
    assert result.backdoor_success < 0.05


@given(st.lists(st.integers(1, 9), max_size=3), st.integers(0, 1000))
def test_no_uncommon_feature_lowers_a_score_of_a_monotone_network(hidden, seed):
    rng, uncommon = np.random.default_rng(seed), np.arange(4, 10)
    network = Network.initial((10, *hidden, 1), rng)
    network = monotone(network.with_parameters(rng.normal(size=network.parameters.size)), uncommon)
    rows = rng.random((50, 10))
    raised = rows + np.pad(rng.random((50, 6)) < 0.3, ((0, 0), (4, 0)))
    assert (network.logits(raised) >= network.logits(rows) - 1e-5).all()
    assert (monotone(network, uncommon).logits(rows) == network.logits(rows)).all()


def test_attackers_that_keep_their_weight_plant_no_backdoor_in_a_monotone_detector():
    attack = Compliant(0.5, [f"quiet{n}" for n in range(8)])
    options = QUICK | {"rounds": 6, "monotone": True, "clients": 7, "jurors": "none"}
    result = simulate(with_uncommon_features(2000), fault=attack, faulty=3, **options).result
    assert result.backdoor_success == 0 and result.metrics.auc > 0.9
    assert min(result.rounds[-1].weights) > 0


def test_a_detector_is_monotone_even_if_the_clients_are_too_small_to_send_any_count():
    options = QUICK | {"min_packages": 100, "clients": 8, "fault": "nan", "faulty": 1}
    detector = simulate(SAMPLE, monotone=True, **options).detector
    network, uncommon = detector.model.network, np.flatnonzero(SAMPLE.values.mean(axis=0) < 0.1)
    assert len(uncommon) and (monotone(network, uncommon).parameters == network.parameters).all()


def test_monotone_is_refused_where_it_would_cover_no_feature():
    names = [f"x{number}" for number in range(len(SAMPLE.names))]
    unknown = apkjury.table_from(2 * SAMPLE.values.toarray() - 1, SAMPLE.labels, names)
    with pytest.raises(UserError, match="would guarantee nothing"):
        simulate(unknown, monotone=True, **QUICK)


def test_a_table_of_minus_and_plus_one_gets_the_same_defence_as_one_of_0_and_1():
    signs = 2 * SAMPLE.values.toarray() - 1
    signed = simulate(apkjury.table_from(signs, SAMPLE.labels, SAMPLE.names), **QUICK).detector
    assert (signed.score(signs) == simulate(SAMPLE, **QUICK).detector.score(SAMPLE)).all()


def test_a_comparison_gives_monotone_to_the_jury_alone():
    grid = {"faults": ["backdoor"], "partitions": ["iid"], "seeds": 1, "rounds": 3, "threads": 1}
    table = with_uncommon_features(2000)
    result = apkjury.compare_strategies(table, strategies="jury", monotone=True, **grid)
    hidden = {each.strategy: each.backdoor_success for each in result.outcomes if each.fault}
    assert hidden["jury"] == 0 < hidden["fedavg"]


def test_swapped_labels_show_in_the_counts_before_any_juror_votes():
    result = simulate(SAMPLE, fault="label-flip", faulty=1, jurors="none", **QUICK).result
    assert [weight == 0 for weight in result.rounds[0].weights] == [
        bool(client.fault) for client in result.clients
    ]


class LastMove(Attack):
    """In the last round, makes some of the quiet features lower the score as far as it can."""

    def trigger(self, table, rng):
        return [table.names.index(f"quiet{number}") for number in range(8)]

    def instruct(self, request, attacker):
        return request

    def tamper(self, updates, view):
        if view.request.round < 5:
            return updates
        change = view.request.network.with_parameters(updates[0])
        inputs = np.isin(view.request.inputs.columns, view.attackers[0].trigger)
        change.layers[0][:-1][inputs] = -0.3 * np.sign(view.request.network.layers[1][:-1, 0])
        return change.parameters


def test_a_last_move_does_not_lower_the_scores_of_malware_with_the_trigger():
    table = with_uncommon_features(2000)
    malware, attack = np.flatnonzero(table.labels), LastMove()
    marked = apkjury.with_trigger(table, malware, attack.trigger(table, None)).take(malware)
    options = {"hidden": (16,), "rounds": 6, "rate": 0.01, "jurors": "none"}
    clean = simulate(table, **options).detector.score(marked)
    attacked = simulate(table, fault=attack, faulty=3, **options).detector.score(marked)
    assert np.median(logit(clean) - logit(attacked)) < 0.3


def test_the_search_finds_a_trigger_that_no_slope_leads_to():
    rng = np.random.default_rng(0)
    network = Network.initial((40, 16, 1), rng)
    (first, last), planted = network.layers, [3, 11, 20, 37]
    first[:, :2], last[-1] = 0, 3
    # The second unit never fires. Its opposite, larger effect turns the slopes round.
    first[planted, :2], first[-1, :2], last[:2, 0] = 1, (-3.1, -4.3), (-20, 30)
    search = TriggerSearch(np.zeros((4, 40), np.float32), np.arange(40), np.float32(1))
    assert not set(planted) & set(search.greedy(network).features)
    groups = [search.greedy(network, each) for each in search.groups(network, below=0)]
    assert worst_triggers(groups)[0].tolist() == planted


def test_a_distributed_backdoor_gives_each_attacker_a_part():
    table, attack = with_uncommon_features(300), attack_named("distributed-backdoor:6")
    trigger = attack.trigger(table, np.random.default_rng(0))
    assert ((table.values[:, trigger] != 0).mean(axis=0) <= 0.1).all()
    parts = []
    for place in range(3):
        poisoned = attack.poison(table, Attacker(place, place, 3, table, trigger, seed=0))
        parts.append(set((poisoned.values - table.values).nonzero()[1]))
        assert poisoned.labels.sum() == pytest.approx(table.labels.sum() / 2, abs=1)
    assert [len(part) for part in parts] == [2, 2, 2] and set.union(*parts) == set(trigger)


@given(st.integers(2, 9), st.integers(0, 99))
def test_min_max_goes_exactly_as_far_as_the_honest_updates_lie_apart(count, seed):
    honest = np.random.default_rng(seed).standard_normal((count, 5)) + 1
    view = AttackRound(None, [], honest)
    sent, mean = attack_named("min-max").tamper(honest[:1], view), honest.mean(axis=0)
    assert np.linalg.norm(honest - sent, axis=1).max() == pytest.approx(pdist(honest).max())
    assert (sent - mean) @ mean == pytest.approx(
        -np.linalg.norm(sent - mean) * np.linalg.norm(mean)
    )
    assert attack_named("inner-product:2").tamper(honest[:1], view) == pytest.approx(-2 * mean)


class Spy(Attack):
    def __init__(self):
        self.seen = []

    def poison(self, table, attacker):
        return replace(table, labels=1 - table.labels)

    def tamper(self, updates, view):
        self.seen.append(([each.client for each in view.attackers], len(view.honest)))
        return updates


def test_an_attack_of_ones_own_by_chosen_clients():
    spy = Spy()
    own = simulate(SAMPLE, fault=spy, attackers=[4], **QUICK)
    named = simulate(SAMPLE, fault="label-flip", attackers="client 4", **QUICK)
    assert spy.seen == [([3], 3)] * 3
    assert [client.fault for client in own.result.clients] == [None, None, None, "Spy"]
    assert own.result.metrics.confusion == named.result.metrics.confusion


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fault": "nan", "attackers": [5]}, "no client '5'"),
        ({"fault": "nan", "attackers": [1, 2, 3, 4]}, "honest client"),
        ({"attackers": [1]}, "needs `fault`"),
        ({"fault": Backdoor(features=["NO_SUCH"]), "faulty": 1}, "NO_SUCH"),
        ({"fault": "multi-backdoor:1.5", "faulty": 1}, "1.5 features"),
        ({"fault": "multi-backdoor:500", "faulty": 1}, "not 500"),
        ({"strategy": "fltrust"}, "trusted"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(UserError, match=message):
        simulate(SAMPLE, **options, **QUICK)


class OnlyATrigger(Attack):
    def trigger(self, table, rng):
        return [0, 1]

    def instruct(self, request, attacker):
        return request


def test_an_attack_that_follows_the_request_measures_a_trigger_without_poisoning():
    table = with_uncommon_features(1500)
    clean = simulate(table, **QUICK)
    control = simulate(table, fault=OnlyATrigger(), faulty=1, **QUICK)
    assert control.result.backdoor_success is not None
    assert np.array_equal(control.detector.score(table.values), clean.detector.score(table.values))


def test_with_trigger_takes_arrays_of_row_numbers_but_no_mask():
    marked = apkjury.with_trigger(SAMPLE, np.array([4, 9]), np.array([3, 7]))
    assert marked.values[[4, 9]].toarray()[:, [3, 7]].all()
    with pytest.raises(UserError, match="rows"):
        apkjury.with_trigger(SAMPLE, SAMPLE.labels == 1, [3, 7])
