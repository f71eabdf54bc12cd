"""The selectors against slow references, and on tables that are easy to get wrong."""

import subprocess
import sys
from collections import Counter, defaultdict
from fractions import Fraction
from functools import reduce
from itertools import product
from operator import add

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, stats
from sklearn.metrics import mutual_info_score
from sklearn.naive_bayes import CategoricalNB
from statsmodels.multivariate.factor_rotation import rotate_factors

from apkjury.errors import UserError
from apkjury.selection.methods import (
    FROM_COUNTS,
    METHODS,
    NEED_PAIRS,
    RANKERS,
    count_features,
    select_columns,
    select_from_counts,
)
from apkjury.selection.rows import Rows, mdl_cuts
from apkjury.selection.subsets import cfs

seeds = st.integers(0, 10_000)


def random_table(seed, classes=2, numeric=0, rows=None):
    rng = np.random.default_rng(seed)
    rows, width = rows or int(rng.integers(12, 150)), int(rng.integers(2, 9))
    labels = np.append(np.arange(classes), rng.integers(0, classes, rows - classes))
    values = (rng.random((rows, width)) < rng.random((classes, width))[labels]).astype(float)
    numbers = rng.normal(0, 2, (classes, numeric))[labels] + rng.normal(size=(rows, numeric))
    return np.hstack([values, numbers.round()]), labels


def levels_of(values, labels):
    rows, levels = Rows.of(values, labels), values.astype(int)
    for column in rows.numeric:
        levels[:, column] = np.searchsorted(
            mdl_cuts(*rows.numeric_cells(column)), values[:, column]
        )
    return levels


def class_counts_by_row(levels, labels, columns):
    keys, counts = [tuple(row) for row in levels[:, columns].tolist()], defaultdict(Counter)
    for key, label in zip(keys, labels.tolist(), strict=True):
        counts[key][label] += 1
    return [counts[key] for key in keys]


def class_shares_by_row(levels, labels, columns):
    counts = class_counts_by_row(levels, labels, columns)
    return [{label: Fraction(n, each.total()) for label, n in each.items()} for each in counts]


@given(seeds, st.integers(2, 4))
def test_scores_match_scipy(seed, classes):
    values, labels = random_table(seed, classes, numeric=2)
    scores = {method: select_columns(values, labels, method).scores for method in RANKERS[:4]}
    for column, levels in enumerate(levels_of(values, labels).T):
        cells = stats.contingency.crosstab(levels, labels).count
        gain, own = mutual_info_score(levels, labels), stats.entropy(cells.sum(axis=1))
        expected = {
            "chi-squared": stats.chi2_contingency(cells, correction=False).statistic,
            "info-gain": gain / np.log(2),
            "gain-ratio": gain / own if own else 0,
            "oner": 100 * cells.max(axis=1).sum() / len(labels),
        }
        assert {method: scores[method][column] for method in scores} == pytest.approx(
            expected, abs=1e-9
        )


@pytest.mark.parametrize("classes", [2, 3])
def test_logistic_matches_statsmodels(classes):
    rng = np.random.default_rng(classes)
    labels = rng.integers(0, classes, 400)
    noisy = labels[:, None] * np.array([1, 0.6, 0, 0.3, 0, 0.9, 0.5, 0.1]) + rng.normal(
        size=(400, 8)
    )
    values = np.column_stack([noisy[:, :4] > 0.5, noisy[:, 4:], np.exp(noisy[:, 0])])
    values = np.column_stack([values, values[:, 5] + rng.normal(0, 0.3, 400), noisy[:, 6] > 0])
    fits = [
        sm.MNLogit(labels, sm.add_constant(c / c.std())).fit(disp=0, maxiter=99) for c in values.T
    ]
    kept, correlated = [], np.abs(np.corrcoef(values.T)) >= 0.7
    for column in np.argsort([-fit.llr for fit in fits]):
        if fits[column].llr_pvalue < 0.05 and not correlated[column, kept].any():
            kept.append(column)
    chosen = select_columns(values, labels, "logistic")
    assert chosen.scores == pytest.approx([fit.llr for fit in fits], abs=1e-5)
    assert chosen.order == kept
    assert 1 < len(kept) < sum(fit.llr_pvalue < 0.05 for fit in fits)


def test_logistic_reaches_the_limit_of_a_separating_number():
    labels = np.arange(60) >= 20
    scores = select_columns(np.column_stack([np.arange(60.0), labels]), labels, "logistic").scores
    assert scores == pytest.approx([120 * stats.entropy([1, 2])] * 2, abs=1e-6)


def test_pca_matches_statsmodels():
    rng = np.random.default_rng(0)
    values = np.repeat(rng.normal(size=(500, 4)), 4, axis=1) * np.tile([3, 2, 1, 0.3], 4)
    values += rng.normal(size=values.shape)
    values[:, ::2] = values[:, ::2] > 0
    sizes, directions = np.linalg.eigh(np.corrcoef(values.T))
    rotated, _ = rotate_factors((directions * np.sqrt(sizes))[:, sizes > 1], "varimax")
    chosen = select_columns(values, rng.integers(0, 2, 500), "pca")
    assert chosen.scores == pytest.approx(np.abs(rotated).max(axis=1), abs=1e-3)
    assert chosen.columns == np.flatnonzero(np.abs(rotated).max(axis=1) > 0.7).tolist()


def test_pca_on_fewer_rows_than_features_equals_that_on_the_rows_repeated():
    rng = np.random.default_rng(0)
    values = np.repeat(rng.normal(size=(20, 3)), 10, axis=1) + rng.normal(0, 0.7, (20, 30))
    values[:, ::2], values[:, 7], labels = values[:, ::2] > 0, 2.5, np.arange(20) % 2
    few = select_columns(values, labels, "pca")
    many = select_columns(np.tile(values, (2, 1)), np.tile(labels, 2), "pca")
    assert few.scores == pytest.approx(many.scores, abs=1e-6) and 0 < len(few.columns) < 29


def test_pca_refuses_more_features_than_its_limit():
    values = np.outer([0, 1, 1], np.ones(10_001))
    assert len(select_columns(values[:, 1:], [0, 1, 1], "pca").columns) == 10_000
    with pytest.raises(UserError, match="at most 10,000 features"):
        select_columns(values, [0, 1, 1], "pca")


def test_pca_finds_hundreds_of_components():
    rng = np.random.default_rng(0)
    twins = np.repeat(rng.normal(size=(2000, 140)), 2, axis=1) + rng.normal(0, 0.3, (2000, 280))
    assert len(select_columns(twins, np.arange(2000) % 2, "pca").columns) == 280


@given(seeds, st.integers(2, 3), st.integers(0, 2))
def test_rough_set_is_a_reduct(seed, classes, numeric):
    values, labels = random_table(seed, classes, numeric)
    chosen, levels = select_columns(values, labels, "rough-set"), levels_of(values, labels)
    full = class_shares_by_row(levels, labels, slice(None))
    assert class_shares_by_row(levels, labels, chosen.columns) == full
    for spared in [] if chosen.notes else chosen.columns:
        rest = [column for column in chosen.columns if column != spared]
        assert class_shares_by_row(levels, labels, rest) != full


def test_rough_set_passes_steps_without_gain():
    values = np.array(list(product((0, 1), repeat=6)))
    parity = values[:, [1, 3, 4]].sum(axis=1) % 2
    assert select_columns(values, parity, "rough-set").columns == [1, 3, 4]


@given(seeds, st.integers(2, 3))
def test_consistency_merit_is_the_share_in_the_majority(seed, classes):
    values, labels = random_table(seed, classes, numeric=2)
    chosen = select_columns(values, labels, "consistency")
    counts = class_counts_by_row(levels_of(values, labels), labels, chosen.columns)
    share = np.mean([max(each.values()) / each.total() for each in counts])
    assert chosen.notes or chosen.merit == pytest.approx(share)


@pytest.mark.parametrize("seed", range(6))
def test_classifier_subset_is_greedy_naive_bayes(seed):
    values, labels = random_table(seed, 2 + seed % 2, numeric=2, rows=301)
    levels, prior = levels_of(values, labels), np.bincount(labels) + 1

    def accuracy(columns):
        model = CategoricalNB(class_prior=prior / prior.sum()).fit(levels[:, columns], labels)
        return model.score(levels[:, columns], labels)

    kept, best = [], np.bincount(labels).max() / len(labels)
    while rest := [c for c in range(levels.shape[1]) if c not in kept and np.ptp(levels[:, c])]:
        column = max(rest, key=lambda column: accuracy([*kept, column]))
        if accuracy([*kept, column]) <= best:
            break
        kept, best = [*kept, column], accuracy([*kept, column])
    chosen = select_columns(values, labels, "classifier")
    assert (chosen.order, chosen.merit) == (kept, pytest.approx(best))


def test_filtered_balances_the_classes_by_its_seed():
    values, labels = random_table(3, rows=400)
    even = np.concatenate([np.flatnonzero(labels == label)[:100] for label in (0, 1)])
    expected = cfs(Rows.of(values[even], labels[even]).counts, locally_predictive=False)
    chosen = select_columns(values[even], labels[even], "filtered")
    assert (tuple(chosen.order), chosen.merit) == expected

    rare = np.arange(1000) < 10
    marks_rare = (np.arange(1000) < 100)[:, None]
    merits = [select_columns(marks_rare, rare, "filtered", seed=s).merit for s in (0, 0, *range(9))]
    assert merits[0] == merits[1] and len(set(merits)) > 1
    assert min(merits) > 2 * select_columns(marks_rare, rare, "cfs").merit


@pytest.mark.parametrize("method", METHODS)
def test_constant_duplicate_and_separating_columns(method):
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 2, 200)
    constants = np.tile([0, 1, 0.1], (200, 1))
    values = np.column_stack([constants, rng.integers(0, 2, 200), labels, labels, 1 - labels])
    chosen = select_columns(values, labels, method)
    assert 4 in chosen.columns and min(chosen.columns) > 2
    if method in RANKERS:
        assert np.isfinite(chosen.scores).all()
        assert chosen.scores[4:] == pytest.approx([chosen.scores.max()] * 3, abs=0.01)
        assert method == "oner" or not chosen.scores[:3].any()
    if method in ("logistic", "consistency", "filtered", "classifier", "rough-set"):
        assert chosen.columns == [4]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("value", [0, 1, 7.5])
def test_a_table_without_information_still_gives_a_column(method, value):
    chosen = select_columns(np.full((10, 3), value), np.arange(10) % 2, method)
    assert chosen.columns == [0]


@given(seeds, st.sampled_from([method for method in METHODS if method != "filtered"]))
def test_form_row_order_and_unlabelled_rows_change_nothing(seed, method):
    values, labels = random_table(seed, numeric=1)
    order = np.random.default_rng(seed).permutation(len(labels))
    other = sparse.coo_matrix(np.vstack([values[order], values[:5] + 3]))
    expected = select_columns(values, labels, method).columns
    assert select_columns(other, [*labels[order], *[-1] * 5], method).columns == expected


@given(seeds, st.sampled_from(FROM_COUNTS), st.booleans())
def test_summed_counts_give_what_the_pooled_table_gives(seed, method, cut):
    values, labels = random_table(seed)
    top = 2 if cut and method in RANKERS else None
    sites = np.split(np.argsort(labels), [0, 3, 9])  # one has no row, and most lack a class
    parts = [count_features(values[s], labels[s], pairs=method in NEED_PAIRS) for s in sites]
    summed = select_from_counts(reduce(add, parts), method, top=top)
    pooled = select_columns(values, labels, method, top=top)
    assert (summed.order, summed.merit) == (pooled.order, pooled.merit)
    assert np.array_equal(summed.scores, pooled.scores)


def test_pair_counts_are_the_gram_matrix():
    values, labels = random_table(1, rows=200)
    assert (count_features(values, labels, pairs=True).pairs == values.T @ values).all()


def test_pair_counts_of_a_wide_sparse_table():
    values = np.random.default_rng(0).random((10_000, 600)) < np.geomspace(0.5, 0.001, 600) ** 1.5
    values = sparse.csr_array(values, dtype=np.float32)
    pairs = count_features(values, np.arange(10_000) % 2, pairs=True).pairs
    assert (pairs == (values.T @ values).toarray()).all()


def wide_table_with_near_copies(seed):
    """Sparse columns, noisy copies of them, and the opposites of a few."""
    rng = np.random.default_rng(seed)
    labels = np.arange(120) % 2
    own = rng.random((120, 400)) < 0.02 + 0.15 * labels[:, None]
    copies = own ^ (rng.random(own.shape) < 0.04)
    return np.hstack([own, copies, ~copies[:, :20]]).astype(float), labels


@pytest.mark.parametrize("seed", [0, 1])
def test_logistic_on_a_wide_table_drops_what_numpy_finds_correlated(seed):
    values, labels = wide_table_with_near_copies(seed)
    selection, close = select_columns(values, labels, "logistic"), abs(np.corrcoef(values.T)) >= 0.7
    kept = []
    for column in select_columns(values, labels, "info-gain", top=values.shape[1]).order:
        if selection.scores[column] > stats.chi2.isf(0.05, 1) and not close[column, kept].any():
            kept.append(column)
    assert sorted(kept) == selection.columns


def test_cfs_merit_on_a_wide_table_is_halls():
    values, labels = wide_table_with_near_copies(0)
    chosen, merit = cfs(Rows.of(values, labels).counts, locally_predictive=False)
    ones = np.column_stack([values[:, chosen], labels])
    cells = np.array([a.T @ b for a, b in product([ones, 1 - ones], repeat=2)])
    joint = stats.entropy(cells)
    uncertainty = 2 - 2 * joint / np.add.outer(joint.diagonal(), joint.diagonal())
    expected = uncertainty[-1, :-1].sum() / np.sqrt(uncertainty[:-1, :-1].sum())
    assert merit == pytest.approx(expected, rel=1e-5)


def test_long_numeric_columns_are_counted_as_their_levels():
    values, labels = random_table(0, numeric=3, rows=30_000)
    expected = [mutual_info_score(each, labels) for each in levels_of(values, labels).T]
    assert select_columns(values, labels, "info-gain").scores * np.log(2) == pytest.approx(expected)


def test_what_counts_cannot_do_is_said():
    values, labels = random_table(0)
    with pytest.raises(UserError, match="needs the rows"):
        select_from_counts(count_features(values, labels), "rough-set")
    with pytest.raises(UserError, match="pairs"):
        select_from_counts(count_features(values, labels), "cfs")
    with pytest.raises(UserError, match="0/1 features"):
        count_features(values * 2, labels)


def test_rankers_keep_what_informs_unless_told():
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 2, 2000)
    values = rng.random((2000, 300)) < 0.3 + 0.3 * np.outer(labels, np.arange(300) >= 280)
    for method in RANKERS[:4]:
        assert select_columns(values, labels, method).columns == list(range(280, 300))
    for method, (top, count) in product(RANKERS[:5], [(3, 3), ("7", 7), ("log2", 9), (999, 300)]):
        assert len(select_columns(values, labels, method, top=top).columns) == count


@pytest.mark.parametrize(
    ("values", "labels", "method", "top", "message"),
    [
        ([[0], [1]], [0, 1], "best", None, "No selector"),
        ([[0], [1]], [0, 1], "cfs", 3, "decides for itself"),
        ([[0], [1]], [0, 1], "oner", 0, "whole number"),
        ([[0], [1]], [0, 1], "oner", 1.5, "whole number"),
        ([[0], [1]], [1, 1], "oner", None, "more than one class"),
        ([[0], [1]], [0], "oner", None, "2 rows but 1 labels"),
        ([[0], [1]], ["a", "b"], "oner", None, "class numbers"),
        ([[0], [np.nan]], [0, 1], "oner", None, "finite"),
        ([0, 1], [0, 1], "oner", None, "matrix"),
    ],
)
def test_mistakes_are_named(values, labels, method, top, message):
    with pytest.raises(UserError, match=message):
        select_columns(values, labels, method, top=top)


def test_the_core_leaves_slow_imports_alone():
    code = (
        "import sys; from apkjury.selection.methods import select_columns;"
        "select_columns([[0], [1]], [0, 1], 'cfs'); print({'sklearn', 'numba'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize("method", ["cfs", "logistic"])
@pytest.mark.parametrize("numeric", [0, 6])
def test_a_wide_table_gives_the_same_in_stages_as_in_one_pass(method, numeric, monkeypatch):
    rng = np.random.default_rng(0)
    labels = rng.random(300) < 0.4
    values = rng.random((300, 400))
    values[labels, ::2] **= 2
    values[:, numeric:] = values[:, numeric:] < 0.05
    values = np.hstack([values, values[:, :80] * (rng.random((300, 80)) < 0.8)])  # near copies
    chosen = []
    for many in (8, 10_000):
        monkeypatch.setattr("apkjury.selection.counts.MANY_FEATURES", many)
        selection = select_columns(values, labels, method)
        chosen.append((selection.order, selection.merit))
    assert chosen[0] == chosen[1]
    assert 8 < len(chosen[0][0]) < 280
