"""Fits that would give wrong verdicts: one that flags nothing, and one that flags small apps."""

import numpy as np
import pytest
from tables.small_limits import small_limits

import apkjury

NAMES = [f"permission:org.example.P{number}" for number in range(30)]
QUICK = {"model": "mlp", "epochs": 30}


def test_a_detector_that_flags_nothing_is_not_saved(run, tmp_path):
    values = np.random.default_rng(0).random((600, 3)) < 0.5
    table, detector = tmp_path / "noise.csv", tmp_path / "detector.safetensors"
    apkjury.write_table(apkjury.table_from(values, np.arange(600) % 10 == 0), table)
    outcome = run("train", table, "--model", "svm", "-o", detector)
    assert outcome.status == 2 and "flags 0 of 48 malware" in outcome.err
    assert not detector.exists()
    with pytest.raises(apkjury.UserError, match="another"):
        apkjury.train(apkjury.synthetic_sample(300), threshold=1e-9, **QUICK)


@pytest.mark.parametrize("rows", [20, 40, 80])
def test_a_tiny_table_still_trains(rows):
    assert apkjury.train(apkjury.synthetic_sample(rows)).detector


def test_small_apps_are_not_flagged_where_malware_is_small(tmp_path):
    rng, labels = np.random.default_rng(0), np.arange(600) % 2
    values = rng.random((600, 30)) < np.where(labels, 0.1, 0.8)[:, None]
    values[:, :3] = rng.random((600, 3)) < np.where(labels, 0.85, 0.5)[:, None]
    with small_limits():
        apkjury.write_table(apkjury.table_from(values, labels, NAMES), tmp_path / "a.parquet")
        on_disk = apkjury.train(tmp_path / "a.parquet", **QUICK)
    run = apkjury.train(tmp_path / "a.parquet", **QUICK)
    assert np.array_equal(on_disk.detector.score(values), run.detector.score(values))
    assert run.detector.score(np.zeros((1, 30)))[0] < 0.5 and run.result.metrics.recall > 0.95


def test_a_lack_that_really_marks_malware_is_still_learnt():
    labels = np.arange(600) % 10 == 0
    values = np.column_stack([~labels, np.random.default_rng(0).random(600) < 0.1])
    run = apkjury.train(apkjury.table_from(values, labels, NAMES[:2]), **QUICK)
    assert run.result.metrics.recall == 1
