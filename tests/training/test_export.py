"""Exported detectors in ONNX Runtime, against apkjury's own scores."""

import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import apkjury
from apkjury.detector_header import BUNDLED

TESTS = Path(__file__).parents[1]
FILES = [BUNDLED, TESTS / "training/format-1.safetensors", *TESTS.glob("models/format-2-*")]
NAMES = ["SEND_SMS", "android.permission.CAMERA", "calls", "balance", "seen", "constant"]


def rows_and_labels(count, seed):
    rng = np.random.default_rng(seed)
    labels = np.arange(count) % 2
    columns = [
        rng.random(count) < 0.3 + 0.4 * labels,
        np.where(rng.random(count) < 0.6 - 0.3 * labels, 1, -1),
        np.round(np.exp(rng.normal(2 + labels, 3))),
        rng.normal(-labels, 2) * (rng.random(count) < 0.8),
        1.7e9 + rng.normal(labels, 1) * 1e4,
        np.full(count, seed),
    ]
    return np.column_stack(columns).astype(np.float32), labels


def session_of(path):
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options)


def check_scores(session, detector, rows):
    (scores,) = session.run(["score"], {"features": rows})
    assert scores.dtype == np.float32 and np.ptp(scores) > 0.2
    np.testing.assert_allclose(scores, detector.score(rows), rtol=0, atol=1e-5)


@pytest.mark.parametrize("model", ["mlp", "dbn", "svm", "trees", "blend"])
def test_every_kind_of_model_scores_alike(model, tmp_path):
    table = apkjury.table_from(*rows_and_labels(400, 0), NAMES)
    detector = apkjury.train(table, model=model, threshold=0.7).detector
    apkjury.export(detector, tmp_path / "a.onnx")
    session, rows = session_of(tmp_path / "a.onnx"), rows_and_labels(500, 1)[0]
    if model == "trees":  # some rows sit exactly on a cut, and some just short of it
        forest = detector.model.forest
        splits = np.flatnonzero(forest.positions)[:200]
        rows[np.arange(200), forest.features[splits]] = forest.cuts[splits]
        rows[np.arange(200, 400), forest.features[splits]] = np.nextafter(forest.cuts[splits], 0)
    check_scores(session, detector, rows)
    metadata = {k: json.loads(v) for k, v in session.get_modelmeta().custom_metadata_map.items()}
    assert (metadata["features"], metadata["threshold"]) == (NAMES, 0.7)
    assert metadata["feature_details"][:3] == [
        {"kind": "permission", "name": "SEND_SMS", "partial": True, "coding": "0/1"},
        {"kind": "permission", "name": "CAMERA", "partial": False, "coding": "-1/+1"},
        {"kind": "other", "name": "calls", "partial": False, "coding": "amount"},
    ]


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_the_command_exports_stored_detectors(run, path, tmp_path):
    assert run("export", path, "-o", tmp_path / "a.onnx").status == 0
    detector, rng = apkjury.load_detector(path), np.random.default_rng(0)
    present = rng.random((200, len(detector.features))) < rng.random((200, 1))
    check_scores(session_of(tmp_path / "a.onnx"), detector, present * detector.high)


def test_the_detector_is_never_overwritten(run, tmp_path):
    (path := tmp_path / "detector").write_bytes(BUNDLED.read_bytes())
    assert run("export", path, "-o", path).status == 2
    assert path.read_bytes() == BUNDLED.read_bytes()
