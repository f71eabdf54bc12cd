"""The file that ships, against its card, its page and the public tables."""

import os
from pathlib import Path

import numpy as np
import pytest

from apkjury.apk.platform import protection_levels
from apkjury.detector import load_detector
from apkjury.detector_header import BUNDLED
from apkjury.scanning.scan import scan
from apkjury.tables.registry import REGISTRY
from tools.bundled import training
from tools.bundled.build import as_markdown
from tools.bundled.data import TABLES, Rows, load_permissions, split_rows
from tools.bundled.training import trial_of

PAGE = Path(__file__).parents[2] / "docs" / "default-detector.md"


@pytest.fixture(scope="module")
def detector():
    return load_detector()


@pytest.fixture(scope="module")
def split(real_data, detector):
    return split_rows(Rows.of(load_permissions()), detector.card.settings["seed"])


def test_the_file_is_small_and_reads_only_old_platform_permissions(detector):
    names = {feature.name for feature in detector.features}
    assert BUNDLED.stat().st_size < 1_000_000
    assert names <= {name.rpartition(".")[2] for name in protection_levels()}
    assert not names & {"FOREGROUND_SERVICE", *training.LATER_PERMISSIONS}


def test_an_app_that_asks_for_little_is_not_flagged(detector):
    names = np.array([feature.name for feature in detector.features])
    apps = [[], ["INTERNET"], ["INTERNET", "ACCESS_NETWORK_STATE", "WAKE_LOCK"]]
    values = np.array([np.isin(names, app) for app in apps], np.float32)
    assert (detector.score(values) < detector.threshold).all()


def test_the_page_agrees_with_the_file(detector):
    assert as_markdown(detector.card) in PAGE.read_text("utf-8")


def test_the_card_command_gives_credit_terms_and_figures(run):
    card = run("card", "--json").json
    assert tuple(card["metrics_by_table"]) == TABLES
    for source in card["sources"]:
        dataset = REGISTRY[source["name"]]
        assert dataset.credit in source["credit"]
        assert dataset.terms in source["credit"]
    assert "three most damaging additions" in " ".join(run("card").out.split())


def test_the_card_counts_what_the_file_does_on_its_test_rows(detector, split):
    test = split.test
    columns = [test.features.index(feature) for feature in detector.features]
    flags = detector.score(test.values[:, columns].astype(np.float32)) > detector.threshold
    for table, metrics in enumerate(detector.card.metrics_by_table.values()):
        fp, tp = np.bincount(test.labels, test.counts * flags * (test.tables == table))
        assert (metrics.confusion.fp, metrics.confusion.tp) == (fp, tp)


def test_training_again_gives_the_same_detector(detector, split):
    """Loosely, since another processor rounds otherwise."""
    seed = detector.card.settings["seed"]
    model = training.learn(split.training, seed)
    assert tuple(split.test.features[column] for column in model.columns) == detector.features
    trial = trial_of(model, split, seed)
    shipped = detector.score(split.test.values[:, model.columns].astype(np.float32))
    assert np.abs(trial.scores - shipped).mean() < 0.01
    assert trial.threshold == pytest.approx(detector.threshold, abs=0.05)


@pytest.mark.parametrize("name", REGISTRY)
def test_it_evaluates_every_registry_table(real_data, run, name):
    result = run("evaluate", name, "--json").json
    assert result["coverage"] > 0.9
    assert result["is_training_table"] == (name in TABLES)
    assert result["metrics"]["auc"] > 0.7


def test_alone_it_flags_no_real_benign_app():
    apps = sorted(Path(os.environ.get("APKJURY_APKS", "missing")).glob("*.apk"))
    if len(apps) < 13:
        pytest.skip("needs APKJURY_APKS, filled by benchmarks/real_apps.py")
    verdicts = [app.verdict for app in scan(apps, detector=BUNDLED).apps]
    assert set(verdicts) == {"unflagged"}
