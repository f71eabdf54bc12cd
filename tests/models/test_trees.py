"""Trees against LightGBM's own predictions, the blend, and the choice between models."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import lightgbm
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array, hstack, random_array

import apkjury
from apkjury.models import boosting
from apkjury.models.forest import TREES_PER_GROUP
from apkjury.models.tree_model import TreeModel
from apkjury.training.choice import best_of

HERE = Path(__file__).parent
SAMPLE = apkjury.synthetic_sample(600)


def mixed_rows(rng, count):
    """Flags, counts, signed measurements, -1/+1, and values at the ends of float32."""
    columns = [
        rng.random(count) < 0.3,
        rng.poisson(2, count) ** 3,
        rng.normal(size=count) * (rng.random(count) < 0.7),
        rng.choice([-1, 1], count),
        rng.choice([-3e38, -1e-30, 0, 1e-30, 1, 1 + 2**-23, 3e38], count),
    ]
    return np.column_stack(columns).astype(np.float32)


def booster_on(rows, labels, trees, leaves):
    options = {"objective": "binary", "num_leaves": leaves, "min_data_in_leaf": 1}
    options |= {"use_missing": False, "num_threads": 1, "verbosity": -1, "learning_rate": 0.02}
    return lightgbm.train(options, lightgbm.Dataset(rows, labels), trees)


def check_against_lightgbm(seed, trees, leaves):
    rng = np.random.default_rng(seed)
    booster = booster_on(mixed_rows(rng, 300), rng.integers(2, size=300), trees, leaves)
    forest, rows = boosting.forest_of(booster), mixed_rows(rng, 400)
    # Some rows sit exactly on a cut, and some just short of it.
    splits = rng.choice(np.flatnonzero(forest.positions), 200)
    rows[np.arange(200), forest.features[splits]] = np.append(
        forest.cuts[splits[:100]], np.nextafter(forest.cuts[splits[100:]], np.float32(0))
    )
    rows[np.abs(rows) < 1e-34] = 0  # as LightGBM reads them
    expected = booster.predict(rows, raw_score=True, num_threads=1)
    for form in (rows, csr_array(rows), rows.astype(np.float64)):
        np.testing.assert_allclose(forest.logits(form), expected, rtol=0, atol=1e-12)
    logits, effects = forest.explain(rows)
    empty = booster.predict(np.zeros((1, 5)), raw_score=True, num_threads=1)
    np.testing.assert_allclose([logits, effects.sum(axis=1) + empty], [expected] * 2, atol=1e-12)
    assert not effects[rows == 0].any()


@given(st.integers(0, 999), st.integers(1, 8), st.sampled_from([2, 3, 17, 63, 64]))
def test_scores_and_effects_agree_with_lightgbm(seed, trees, leaves):
    check_against_lightgbm(seed, trees, leaves)


def test_more_trees_than_one_group_holds():
    check_against_lightgbm(0, TREES_PER_GROUP + 5, 4)


def test_copies_of_a_row_count_as_often_as_they_occur():
    counts = [900, 100, 2, 8]
    values, labels = np.repeat([0, 0, 1, 1], counts)[:, None], np.repeat([0, 1, 0, 1], counts)
    forest = boosting.grow_forest(csr_array(values, dtype="f4"), labels, 100, 0.2, 0, int)
    assert forest.logits(np.array([[0], [1]])) == pytest.approx(np.log([1 / 9, 4]), abs=1e-3)


@pytest.mark.parametrize(
    ("height", "width", "tuning"),
    # With a penalty, LightGBM overlooks a feature below any split where it would gain nothing.
    [(2500, 70, {}), (700, 3, {}), (300, 130, {"lambda_l2": 9, "num_leaves": 2})],
)
def test_trees_on_bits_are_those_of_lightgbm(monkeypatch, height, width, tuning):
    rng = np.random.default_rng(width)
    rows = csr_array(rng.random((height, width)) < rng.uniform(0.1, 0.9, width), dtype="f4")
    weights = rng.uniform(0.5, 2, height)  # so that no two splits tie
    malware = weights * (rows @ rng.normal(size=width) + rng.normal(size=height) > 0)
    tuning = {"num_leaves": 12, "learning_rate": 0.3, "feature_fraction": 1} | tuning
    expected = boosting.boost(rows, 0.2, malware, weights, 6, 0, int, tuning)
    monkeypatch.setattr(boosting, "MOST_SPARSE_ENTRIES", 0)
    monkeypatch.setattr(boosting, "lightgbm", None)
    forest = boosting.boost(rows, 0.2, malware, weights, 6, 0, int, tuning)
    assert forest.is_sound(width) and set(forest.cuts) == set(expected.cuts)
    np.testing.assert_allclose(forest.logits(rows), expected.logits(rows), atol=1e-5)


def test_trees_on_bits_find_the_telling_feature_among_a_share_of_them(monkeypatch):
    monkeypatch.setattr(boosting, "MOST_SPARSE_ENTRIES", 0)
    values = np.random.default_rng(0).random((900, 300)) < 0.4
    labels = values[:, 277].astype(int)
    forest = boosting.grow_forest(csr_array(values[:600], dtype="f4"), labels[:600], 25, 1, 0, int)
    assert np.array_equal(forest.logits(values[600:]) > 0, labels[600:])


def test_trees_do_not_depend_on_the_number_of_threads(monkeypatch):
    table, forests = apkjury.synthetic_sample(6000), []
    monkeypatch.setattr(boosting, "ENTRIES_PER_THREAD", 1)
    for cores in (1, 3):
        monkeypatch.setattr(boosting, "available_cores", lambda cores=cores: cores)
        forests.append(boosting.grow_forest(table.values, table.labels, 4, 0.3, 0, int))
    np.testing.assert_array_equal(forests[0].values, forests[1].values)


@pytest.mark.parametrize("model", ["auto", "trees"])
@pytest.mark.parametrize(
    ("values", "labels", "accuracy"),
    [
        ([0, 1] * 5, [0, 1] * 5, 1),
        ([0, 1, 5] * 10, [0, 1, -1] * 10, 1),
        ([0, 0, 1] * 10, [0, 1, -1] * 10, 0.5),
    ],
    ids=["tiny", "unlabelled", "only the unlabelled rows differ"],
)
def test_odd_tables(model, values, labels, accuracy):
    table = apkjury.table_from(np.c_[values], np.array(labels), ["SEND_SMS"])
    assert apkjury.train(table, model=model).result.metrics.accuracy == accuracy


def test_the_default_names_its_choice_and_equals_that_model():
    run = apkjury.train(SAMPLE, seed=2)
    named = apkjury.train(SAMPLE, seed=2, model=run.result.settings["model"])
    assert any("validation rows" in note for note in run.result.notes)
    assert run.result.training_rows == len(run.split.train)
    np.testing.assert_array_equal(run.detector.score(SAMPLE), named.detector.score(SAMPLE))


def test_a_very_wide_table_gets_trees_and_a_pruned_one_no_unfair_trial():
    rng, labels = np.random.default_rng(0), np.arange(600) % 2
    noise = random_array((600, 12_000), density=0.005, rng=rng) != 0
    values = hstack([noise, csr_array(labels[:, None])], format="csr")
    table = apkjury.table_from(values, labels, [f"f{n}" for n in range(12_001)])
    whole, pruned = (apkjury.train(table, min_rows=rows).result for rows in (1, None))
    assert (whole.settings["model"], whole.metrics.accuracy) == ("trees", 1)
    assert pruned.settings["model"] == "blend" and "holdout" in pruned.notes[-1]


def test_a_network_option_means_a_network_and_trees_refuse_it():
    assert apkjury.train(SAMPLE, epochs=1).detector.model.kind == "network"
    with pytest.raises(apkjury.UserError, match="epochs"):
        apkjury.train("unread.csv", model="trees", epochs=1)
    for model in ("trees", "blend", "auto"):
        with pytest.raises(apkjury.UserError, match="network"):
            apkjury.simulate(SAMPLE, model=model)


def test_only_a_clear_lead_changes_the_choice():
    labels, switches = np.arange(2000) % 2, 0
    for seed in range(20):
        rng = np.random.default_rng(seed)
        usual, equal, better = (labels * gap + rng.normal(size=2000) for gap in (2, 2, 3))
        switches += best_of({"usual": usual, "equal": equal}, labels, rng)[0] != "usual"
        assert best_of({"usual": usual, "equal": equal, "b": better}, labels, rng)[0] == "b"
    assert switches <= 2
    recalls = best_of({"ties": np.zeros(2000), "perfect": labels * 1.0}, labels, rng)[1]
    assert recalls == pytest.approx({"ties": 0, "perfect": 1})


def test_an_interruption_stops_the_blends_network_too():
    def interrupt(*_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        apkjury.train(SAMPLE, model="blend", epochs=10**9, progress=interrupt)


@pytest.mark.parametrize(
    "damage",
    [
        lambda forest: replace(forest, parents=forest.parents + 1),
        lambda forest: replace(forest, features=forest.features + 3),
        lambda forest: replace(forest, sizes=forest.sizes[1:]),
        lambda forest: replace(forest, sizes=forest.sizes.sum(keepdims=True, dtype=np.int32)),
        lambda forest: replace(forest, cuts=forest.cuts * 0),
        lambda forest: replace(forest, parents=forest.parents.astype(np.float32)),
    ],
)
def test_a_file_whose_trees_are_unsound_is_refused(damage, tmp_path):
    detector = apkjury.load_detector(HERE / "format-2-trees.safetensors")
    replace(detector, model=TreeModel(damage(detector.model.forest))).save(tmp_path / "bad")
    with pytest.raises(apkjury.UserError, match="damaged"):
        apkjury.load_detector(tmp_path / "bad")


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("trees", [0.8341968, 0.1658032]),
        ("blend", [0.8674324, 0.1582017]),
        ("logarithmic", [0.8692562, 0.2106085]),
    ],
)
def test_format_2_keeps_opening_and_needs_numpy_alone(kind, expected):
    script = (
        "import sys, numpy; from apkjury.detector import load_detector;"
        "print(*load_detector(sys.argv[1]).judge(numpy.array([[1, 0, 300], [0, 1, 5]]))[0]);"
        "sys.exit(bool({'lightgbm', 'numba', 'scipy'} & set(sys.modules)))"
    )
    command = [sys.executable, "-c", script, HERE / f"format-2-{kind}.safetensors"]
    scores = subprocess.run(command, check=True, capture_output=True).stdout.split()
    assert list(map(float, scores)) == pytest.approx(expected, abs=1e-6)


def test_a_few_huge_counts_do_not_hide_the_small_ones_from_the_network():
    rng = np.random.default_rng(0)
    labels = np.arange(600) % 2
    counts = np.where(labels, rng.integers(20, 60, 600), rng.integers(0, 8, 600))
    counts[1::50] = 10**7
    table = apkjury.table_from(np.c_[counts], labels, ["calls"])
    assert apkjury.train(table, model="mlp").result.metrics.accuracy == 1


def test_the_default_network_orders_the_surest_malware(real_data):
    metrics = apkjury.train("naticusdroid", model="mlp", test_share=0.5).result.metrics
    assert metrics.recall_at_0_1pct_fpr > 0.65
