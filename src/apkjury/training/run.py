"""What every way of training shares: a held-out test, honest figures and the model card."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

import msgspec
import numpy as np

from apkjury.arrays import Bools, Floats, Ints
from apkjury.detector import SYNTHETIC, Detector
from apkjury.errors import require
from apkjury.metrics import ScoreHistogram, curves, measure
from apkjury.models.base import Fitted, sigmoid
from apkjury.results.base import Run
from apkjury.results.training import Card, TrainResult
from apkjury.tables.recode import scaled_weights
from apkjury.tables.settings import MIN_PACKAGES
from apkjury.tables.table import Table
from apkjury.tables.unknown import whole_rows
from apkjury.text import counted, option
from apkjury.training.predict import own_values, table_fingerprints
from apkjury.training.settings import TrainSettings
from apkjury.training.splits import split_rows, unseen_rows

Document = TypeVar("Document", bound=TrainResult)

ALL_ROWS = (
    "The saved detector was trained again with the test rows too; the figures are from before that."
)
LIMITS = (
    "A score is a triage signal. An app that is not flagged may still be malware.",
    "The figures hold for apps like the training rows. Expect worse on newer apps, on other "
    "sources, and on malware that was padded to look benign.",
)


@dataclass(frozen=True, eq=False, repr=False)
class TrainTestSplit:
    """Row numbers, from 0, in the table as it was loaded. A row that was left out is in neither."""

    train: Ints
    """The rows that training could use, validation rows included."""
    test: Ints
    """The rows that `metrics` was measured on."""
    unseen: Ints
    """The test rows that `unseen_metrics` was measured on."""

    def __repr__(self) -> str:
        sizes = f"{len(self.train):,} train, {len(self.test):,} test, {len(self.unseen):,} unseen"
        return f"<TrainTestSplit: {sizes}>"


@dataclass(frozen=True, repr=False)
class Trained(Run, Generic[Document]):
    """What a training run returns.

    Attributes:
        detector: The detector, ready to score or save.
        result: The figures, settings and notes of the run.
        split: The rows on each side of the test. None in a deployment, where sites hold the rows.

    >>> import apkjury
    >>> table = apkjury.synthetic_sample(500)
    >>> run = apkjury.train(table, epochs=5)
    >>> len(run.split.train), len(run.split.test)
    (400, 100)
    >>> run.detector.score(table.take(run.split.test)).shape
    (100,)
    """

    detector: Detector
    result: Document
    split: TrainTestSplit | None = None

    def __repr__(self) -> str:
        metrics = self.result.metrics
        shown = {"accuracy": metrics.accuracy, "recall": metrics.recall, "fpr": metrics.fpr}
        figures = ", ".join(
            f"{name} {value:.4f}" for name, value in shown.items() if value is not None
        )
        outcome = "too few rows to judge" if metrics.too_few_rows else figures
        test = counted(metrics.rows, "test row")
        return f"<Trained: {self.detector.card.summary} On {test}: {outcome}>"


Learn = Callable[[Table, Table | None], tuple[Detector, int]]
"""From training rows to a detector and the rows that it took steps on.

The test rows, given beside them where there are any, are for watching progress only.
"""


def train_and_test(
    table: Table, settings: TrainSettings, learn: Learn, also_seen: Table | None = None
) -> Trained[TrainResult]:
    """Hold out test rows, learn from the rest, measure, and complete the card.

    `also_seen` holds further rows that `learn` uses, which count as seen.
    """
    numbers = np.flatnonzero(whole_rows(table))
    table = table if len(numbers) == len(table) else table.take(numbers)
    split = split_rows(table, settings, settings.test_share, "test")
    require(
        len(split.aside),
        f"{len(table):,} rows are too few, or too alike, to set {settings.test_share:.0%} aside "
        f"for a test. Add labelled rows, or raise {option('test_share')}. "
        "Versions of one package count as one app.",
    )
    training, test = table.take(split.kept), table.take(split.aside)
    unseen = unseen_rows(test, training, *([] if also_seen is None else [also_seen]))
    start = time.perf_counter()
    detector, training_rows = learn(training, test)
    seconds = time.perf_counter() - start
    del training  # a copy of most of the table

    scores = own_scores(test, detector)
    histograms = (
        ScoreHistogram.of(scores, test.labels),
        ScoreHistogram.of(scores[unseen], test.labels[unseen]),
    )
    metrics, unseen_metrics = (
        measure(histogram, detector.threshold, settings.malware_share) for histogram in histograms
    )
    notes = [*table.notes, *split.notes, *detector.card.notes]
    if metrics.too_few_rows:
        notes.append(metrics.too_few_rows)
    if len(np.unique(test.labels)) > 1 and np.ptp(scores) < 1e-6:
        notes.append(
            "Training failed: every row gets the same score. Either the features say nothing "
            f"about the label, or a network needs a lower {option('rate')}."
        )
    if settings.all_rows:
        detector, training_rows = learn(table, None)
    synthetic = any(source.synthetic for source in table.sources)
    caveats = [ALL_ROWS] * settings.all_rows + [SYNTHETIC] * synthetic
    own = replace(table, values=own_values(table, detector), features=detector.features)
    card = msgspec.structs.replace(
        detector.card,
        sources=table.sources,
        notes=(),
        metrics=metrics,
        unseen_metrics=unseen_metrics,
        limits=(*caveats, *detector.card.limits),
        fingerprints=table_fingerprints(own, detector),
        fractions=bool(scaled_weights(own.values, own.features, detector.low, detector.high).any()),
    )
    result = TrainResult(
        sources=table.sources,
        notes=(*notes, *caveats),
        settings=card.settings,
        features=len(detector.features),
        training_rows=training_rows,
        metrics=metrics,
        unseen_metrics=unseen_metrics,
        curves=curves(histograms[0]),
        train_seconds=seconds,
    )
    sides = TrainTestSplit(numbers[split.kept], numbers[split.aside], numbers[split.aside[unseen]])
    return Trained(replace(detector, card=card), result, sides)


def own_scores(table: Table, detector: Detector) -> Floats:
    """Scores for rows of the table that the detector was trained on."""
    return sigmoid(detector.model.score_table(own_values(table, detector)))


def prevalence_by_source(overall: Floats, known: Bools, source_of_row: Ints) -> Floats:
    """A row for each pooled table, over the features that it has."""
    rows = np.bincount(source_of_row, minlength=len(known))
    known, rows = known[rows > 0], rows[rows > 0]
    share_known = rows @ known / rows.sum()
    return np.asarray(known * overall / np.maximum(share_known, 1e-12), np.float32)


def initial_card(
    settings: TrainSettings, fitted: Fitted, features: int, where: str, notes: list[str]
) -> Card:
    """The model card before the test has added its figures."""
    return Card(
        summary=f"A {fitted.description} on {features:,} features, trained {where}.",
        settings={"min_packages": MIN_PACKAGES, **settings.recorded(), **fitted.hyperparameters},
        limits=LIMITS,
        notes=(*notes, *fitted.notes),
    )
