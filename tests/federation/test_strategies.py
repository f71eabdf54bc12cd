"""Each rule on tiny updates, against numbers worked by hand or a slow reference."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.stats import trim_mean

from apkjury import Round, UserError
from apkjury.federation.strategies.standard import strategy_named
from apkjury.models.network import Network


def merge(
    name,
    updates,
    state=None,
    *,
    rows=None,
    accuracies=(),
    clients=None,
    size=None,
    votes=None,
    judge=None,
    class_rows=None,
    trusted_update=None,
):
    updates = np.array(updates, np.float32)
    count, width = updates.shape
    replies = Round(
        Network((width - 1, 1), np.zeros(width, np.float32)),
        np.arange(count) if clients is None else np.array(clients),
        size or count,
        updates,
        np.ones(count) if rows is None else np.array(rows, float),
        np.ones((count, 2), int) if class_rows is None else np.array(class_rows),
        np.array(accuracies),
        judge if votes is None else lambda *_: np.array(votes),
        trusted_update=trusted_update,
    )
    return strategy_named(name).merge(replies, state or {})


def test_fedavg_weighs_by_rows():
    merged = merge("fedavg", [[4, 0], [0, 8]], rows=[30, 10])
    assert (merged.step.tolist(), merged.weights.tolist()) == ([3, 2], [0.75, 0.25])


def test_dw_fedavg_rewards_a_rise_and_punishes_a_fall():
    first = merge("dw-fedavg", np.eye(3), rows=[1, 5, 9], accuracies=[0.9, 0.8, 0.7])
    assert first.weights == pytest.approx([1 / 3] * 3)
    second = merge("dw-fedavg", np.eye(3), first.state, accuracies=[0.85, 0.8, 0.75])
    assert second.step == pytest.approx(np.array([0.8, 1, 1.2]) / 3)
    third = merge("dw-fedavg", np.eye(3), second.state, accuracies=[0.86, 0.9, 0.76])
    assert third.weights == pytest.approx(second.weights)
    # Client 1 is away; the others are compared with their own last round.
    fourth = merge(
        "dw-fedavg", np.eye(2), third.state, accuracies=[0.9, 0.7], clients=[0, 2], size=3
    )
    assert fourth.weights == pytest.approx([0.5, 0.5])


def test_fedadam_follows_its_paper():
    first = merge("fedadam:0.1", [[1, -2]])
    second_moment = 0.99e-6 + 0.01 * np.array([1, 4])
    assert first.step == pytest.approx(0.1 * np.array([0.1, -0.2]) / (second_moment**0.5 + 1e-3))
    second = merge("fedadam:0.1", [[0, 0]], first.state)
    expected = 0.1 * np.array([0.09, -0.18]) / ((0.99 * second_moment) ** 0.5 + 1e-3)
    assert second.step == pytest.approx(expected)


@given(st.integers(1, 12), st.integers(0, 99))
def test_the_median_is_numpys(count, seed):
    updates = np.random.default_rng(seed).standard_normal((count, 7), np.float32)
    merged = merge("median", updates)
    assert merged.weights is None and merged.step == pytest.approx(np.median(updates, axis=0))


@given(st.integers(0, 99))
def test_the_trimmed_mean_and_multi_krum_match_slow_references(seed):
    updates = np.random.default_rng(seed).standard_normal((10, 6), np.float32)
    assert merge("trimmed-mean", updates).step == pytest.approx(trim_mean(updates, 0.3), abs=1e-6)
    scores = [sum(sorted(((u - v) ** 2).sum() for v in updates)[1:6]) for u in updates]
    expected = updates[np.argsort(scores)[:7]].mean(axis=0)
    assert merge("multi-krum", updates).step == pytest.approx(expected, abs=1e-6)


def ballot(*losses):
    """One juror's votes on each model and, last, on the round's starting model."""
    return [[loss, loss] for loss in (*losses, 0.2)]


def approve(updates, *_):
    return np.full((1, len(updates), 2), 0.2)


def test_a_lying_juror_is_outvoted_and_trust_returns_slowly():
    honest, lying = ballot(0.2, 0.2, 1.2), ballot(2.3, 2.3, 0.1)
    updates = np.eye(3) + 2
    first = merge("jury", updates, votes=[honest, lying, honest])
    assert first.weights.tolist() == [0.5, 0.5, 0]
    assert first.discounted == {2: "the jurors find its model much worse than the others"}
    second = merge("jury", updates, first.state, votes=[ballot(0.2, 0.2, 0.2)])
    assert second.weights == pytest.approx(np.array([1, 1, 0.05]) / 2.05)
    assert second.step == pytest.approx(second.weights @ updates + 0.6 * first.step)
    assert second.discounted == {2: "it has not yet regained trust"}


def test_the_jury_caps_rows_and_update_sizes():
    merged = merge("jury", [[1, 1], [1, 1], [100, 0]], rows=[10, 10, 1e6], judge=approve)
    assert merged.weights.tolist() == [0.25, 0.25, 0.5]
    assert merged.step == pytest.approx([0.5 + 0.5 * 2, 0.5])


def test_a_large_change_to_a_weight_that_others_leave_alone_is_clipped():
    updates = np.tile(np.append(0, np.ones(99)), (5, 1))
    updates[0, 0] = 15
    step = merge("jury", updates, judge=approve).step
    assert step == pytest.approx([0.99**0.5 / 5, *np.ones(99)])


@pytest.mark.parametrize("harmful", [2, 100])
def test_jurors_test_a_long_update_both_as_merged_and_as_sent(harmful):
    def judge(updates, *_):
        return np.array([[[2.0 if each[0] == harmful else 0.2] * 2 for each in updates]])

    assert list(merge("jury", [[1, 1], [1, 1], [100, 0]], judge=judge).discounted) == [2]


def test_when_every_juror_abstains_geometry_decides():
    merged = merge("jury", np.diag([1, 1, 100]), votes=[ballot(np.nan, np.nan, np.nan)])
    assert merged.discounted == {2: "its update is much larger than the others"}


@pytest.mark.parametrize("name", ["fedavg:2", "dw-fedavg:1", "fedprox:x", "fedadam:-1", "jury:nan"])
def test_a_wrong_parameter_is_refused(name):
    with pytest.raises(UserError):
        strategy_named(name)


def test_without_votes_the_holder_of_a_class_is_doubted_and_not_excluded():
    updates = [[1, 0.2, 0], [1, 0, 0.2], [-1, 0, 0]]
    assert merge("jury", updates).weights[2] == 0
    doubted = merge("jury", updates, class_rows=[[90, 5], [90, 5], [5, 90]])
    assert 0 < doubted.weights[2] < 1 / 3
    assert not doubted.state["offences"].any()


def test_a_model_blind_to_rare_malware_is_convicted_although_all_miss_much():
    honest, blind, before = [0.16, 1.35], [0.11, 2.28], [0.66, 0.74]
    merged = merge("jury", np.eye(4), votes=[[honest, honest, honest, blind, before]])
    assert merged.weights == pytest.approx([1 / 3, 1 / 3, 1 / 3, 0])


@pytest.mark.parametrize("seed", range(5))
def test_the_geometric_median_matches_a_general_minimiser(seed):
    updates = np.random.default_rng(seed).standard_normal((9, 4))
    updates[:2] *= 1000
    best = minimize(lambda point: np.linalg.norm(updates - point, axis=1).sum(), np.zeros(4))
    assert merge("geometric-median", updates).step == pytest.approx(best.x, abs=2e-3)


def test_fltrust_weighs_by_cosine_and_rescales():
    merged = merge("fltrust", [[50, 0], [3, 4], [-1, 0]], trusted_update=np.float32([2, 0]))
    assert merged.weights == pytest.approx(np.array([1, 0.6, 0]) / 1.6)
    assert merged.step == pytest.approx((np.array([2, 0]) + 0.6 * np.array([1.2, 1.6])) / 1.6)
    assert list(merged.discounted) == [2]


@pytest.mark.parametrize("benign_jurors", [2, 4])
def test_votes_on_malware_alone_do_not_favour_a_model_that_flags_everything(benign_jurors):
    # Of two sound models, one that flags everything, and the shared one: (benign, malware) loss.
    votes = np.tile([[0.5, 0.5], [0.5, 0.5], [2.3, 0.1], [0.69, 0.69]], (10, 1, 1))
    votes[benign_jurors:, :, 0] = np.nan
    weights = merge("jury", np.ones((3, 2)), votes=votes).weights
    assert weights == pytest.approx([1 / 3] * 3 if benign_jurors == 2 else [0.5, 0.5, 0], abs=0.01)
