"""Detectors, tables and apps that say "present" and "absent" with different numbers."""

import numpy as np
import pytest
from apps.builders import write_app
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import sparse

import apkjury
from apkjury.features.coding import count_cells

NAMES = ["SEND_SMS", "READ_SMS", "READ_PHONE_STATE", "CAMERA", "NFC", "VIBRATE"]
UNKNOWN = [f"f{number}" for number in range(6)]
RNG = np.random.default_rng(0)
LABELS = np.arange(300) % 2
FLAGS = (RNG.random((300, 6)) < np.where(LABELS, 0.8, 0.2)[:, None]).astype(float)
CODINGS = {
    "flags": FLAGS,
    "signed": 2 * FLAGS - 1,
    "counts": FLAGS * RNG.integers(1, 40, FLAGS.shape),
    "weights": FLAGS * RNG.uniform(0.01, 0.3, FLAGS.shape),
    "scaled": FLAGS * RNG.integers(1, 5, FLAGS.shape) / 4,
    "standardised": (FLAGS - FLAGS.mean(axis=0)) / FLAGS.std(axis=0),
    "one and two": FLAGS + 1,
}


def table(coding, names=NAMES):
    return apkjury.table_from(CODINGS[coding], LABELS, names)


def trained(rows):
    return apkjury.train(rows, model="svm", epochs=5).detector


def scores(rows, detector):
    return [row.score for row in apkjury.predict(rows, detector).rows]


@pytest.mark.parametrize(
    ("own", "other", "names"),
    [
        ("signed", "flags", NAMES),
        ("signed", "flags", UNKNOWN),
        ("signed", "counts", NAMES),
        ("flags", "signed", NAMES),
        ("flags", "signed", UNKNOWN),
        ("flags", "counts", NAMES),
        ("flags", "weights", NAMES),
    ],
)
def test_recoded_rows_score_as_in_the_detectors_own_coding(own, other, names):
    detector = trained(table(own, names))
    assert scores(table(other, names), detector) == scores(table(own, names), detector)
    result = apkjury.evaluate(table(other, names), detector)
    assert (
        result.metrics.confusion == apkjury.evaluate(table(own, names), detector).metrics.confusion
    )
    assert any("Recoded" in note for note in result.notes)


@pytest.mark.parametrize(
    ("own", "other"),
    [
        *((own, "flags") for own in ("counts", "weights", "standardised", "one and two")),
        *(("flags", other) for other in ("standardised", "one and two")),
        ("counts", "signed"),
    ],
)
def test_rows_that_cannot_be_recoded_are_refused(own, other):
    detector = trained(table(own))
    for function in (apkjury.predict, apkjury.evaluate):
        with pytest.raises(apkjury.UserError, match="SEND_SMS"):
            function(table(other), detector)


@pytest.mark.parametrize("coding", CODINGS)
def test_rows_in_the_detectors_own_coding_are_left_alone_even_one_by_one(coding):
    rows = table(coding)
    detector = trained(rows)
    expected = detector.score(CODINGS[coding].astype(np.float32)).tolist()
    assert scores(rows, detector) == pytest.approx(expected)
    alone = [scores(rows.take(np.array([row])), detector)[0] for row in range(40)]
    assert alone == pytest.approx(expected[:40])


@pytest.mark.parametrize("stray", [2, -1])
def test_one_stray_value_does_not_change_the_coding(stray):
    values = FLAGS.copy()
    values[:10, 0] = stray
    detector = trained(apkjury.table_from(values, LABELS, NAMES))
    assert scores(table("flags"), detector) == pytest.approx(detector.score(FLAGS))


def test_fractions_in_one_column_do_not_stop_the_recoding_of_the_others():
    own, other = (np.c_[CODINGS[each][:, :5], FLAGS[:, 5] / 2] for each in ("flags", "weights"))
    own, other = (apkjury.table_from(values, LABELS, NAMES) for values in (own, other))
    detector = trained(own)
    assert scores(other, detector) == scores(own, detector)


@pytest.mark.parametrize("coding", ["weights", "scaled"])
def test_an_update_on_weights_scores_them_as_in_its_test(coding):
    rows = table(coding)
    run = apkjury.train(rows, from_=trained(table("flags").keep(range(4))))
    result = apkjury.evaluate(rows.take(run.split.test), run.detector)
    assert result.metrics == run.result.metrics
    assert any("Recoded" in note for note in result.notes)


def test_an_update_of_the_bundled_detector_still_knows_that_it_had_no_fractions():
    assert (
        apkjury.train(table("flags"), from_=apkjury.load_detector()).detector.card.fractions
        is False
    )


def test_a_missing_column_counts_as_absent_for_a_signed_detector():
    detector, values = trained(table("signed")), CODINGS["signed"].copy()
    values[:, 5] = -1
    assert scores(table("signed").keep(range(5)), detector) == pytest.approx(detector.score(values))


def test_apps_are_recoded_for_a_signed_detector_and_refused_by_one_of_amounts(tmp_path):
    app = write_app(tmp_path / "a.apk", [f"android.permission.{name}" for name in NAMES[:2]])
    detector = trained(table("signed"))
    (verdict,) = apkjury.scan(app, detector=detector).apps
    assert verdict.score == pytest.approx(detector.score(np.array([[1, 1, -1, -1, -1, -1]]))[0])
    for coding in ("counts", "weights", "standardised", "one and two"):
        with pytest.raises(apkjury.UserError, match="SEND_SMS"):
            apkjury.scan(app, detector=trained(table(coding)))


@pytest.mark.parametrize("other", ["signed", "counts", "weights"])
def test_a_pool_has_one_coding(other):
    pooled = apkjury.load_table(table("flags"), table(other))
    assert np.array_equal(pooled.values.toarray(), np.vstack([FLAGS, FLAGS]))
    assert any("0 and 1" in note for note in pooled.notes)


def test_unknown_columns_of_mixed_coding_are_refused_until_dropped():
    names = ["SEND_SMS", *UNKNOWN[1:]]
    tables = table("flags", names), table("counts", names)
    with pytest.raises(apkjury.UserError, match="f1"):
        apkjury.load_table(*tables)
    assert apkjury.load_table(*tables, drop=["kind:other"]).values.max() == 1


def test_the_detector_itself_recodes_a_table():
    detector = trained(table("signed"))
    assert np.array_equal(detector.score(table("flags")), detector.score(table("signed")))


@pytest.mark.parametrize("coding", CODINGS)
def test_a_pool_of_one_coding_keeps_it(coding):
    pooled = apkjury.load_table(table(coding), table(coding))
    assert np.allclose(pooled.values.toarray(), np.vstack([CODINGS[coding]] * 2))


@given(arrays(np.float32, (5, 4), elements=st.sampled_from([0, 0, 1, -1, 2, 0.5, -3])))
def test_the_summary_of_columns_equals_a_dense_one(values):
    (low, high, filled), ones, others, fractions = count_cells(sparse.csr_array(values))
    assert np.array_equal([low, high], [values.min(axis=0), values.max(axis=0)])
    expected = [values != 0, values == 1, ~np.isin(values, (-1, 0, 1)), values % 1 != 0]
    assert np.allclose([filled * 5, ones, others, fractions], np.sum(expected, axis=1))
