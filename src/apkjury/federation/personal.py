"""Personalised federated learning: the shared detector, adapted to one member's own rows.

Trees learn a correction from those rows, as in `training.continuing`, so the personal detector
keeps what the other members taught the shared one. None of this leaves the member.
"""

from dataclasses import dataclass, replace

import msgspec

from apkjury.arrays import BENIGN, MALWARE, UNLABELLED, Ints, class_counts
from apkjury.detector import Detector
from apkjury.errors import UserError
from apkjury.federation.settings import FederationSettings
from apkjury.metrics import (
    ScoreHistogram,
    histogram_levels,
    measure,
    threshold_for_f1,
    threshold_for_fpr,
)
from apkjury.models.extending import require_extendable
from apkjury.progress import silent
from apkjury.results.training import Metrics
from apkjury.tables.table import Table
from apkjury.text import option
from apkjury.training.continuing import beside_old_features, learn_further
from apkjury.training.run import own_scores
from apkjury.training.splits import split_rows
from apkjury.training.train import learn

VALIDATION_SHARE = 0.2
# Twice that of `train --from`: a member's apps can be far from what the shared detector knows.
RATE = 0.2
# The threshold moves only for a gain in F1 that this many rows of each class can show.
MIN_CLASS_ROWS, F1_GAIN = 50, 0.02
OWN_ROWS = "It was adapted to one member's apps, and its figures are for those."
NOT_PRIVATE = "It can reveal that member's apps, even if the shared detector has privacy."
LOST_GUARANTEES = "epsilon", "delta", "monotone"


@dataclass(frozen=True)
class Comparison:
    """Three detectors on a member's test rows. One that could not be trained is None."""

    alone: Metrics | None
    shared: Metrics | None
    personal: Metrics | None
    detector: Detector | None
    """The personal one."""
    notes: tuple[str, ...]


def compare(
    shared: Detector, training: Table, test: Table, settings: FederationSettings
) -> Comparison:
    """Train alone and adapt the shared detector. Both tables have the member's own columns."""
    notes, alone, joined, personal, detector = [], None, None, None, None
    try:
        alone = figures(train_alone(training, settings), test, settings)
    except UserError as error:
        notes.append(f"These rows cannot train a detector alone. {error}")
    try:
        training, test = (beside_old_features(rows, shared, settings) for rows in (training, test))
        joined = figures(shared, test, settings)
        detector, more_notes = _adapted(shared, training, settings)
    except UserError as error:
        notes.append(f"There is no personal detector. {error}")
    else:
        personal, notes = figures(detector, test, settings), notes + more_notes
        if detector is not shared and personal.rows:
            card = msgspec.structs.replace(detector.card, metrics=personal)
            detector = replace(detector, card=card)
    return Comparison(alone, joined, personal, detector, tuple(notes))


def compare_at_site(
    shared: Detector, table: Table, rows: tuple[Ints, Ints] | None, settings: FederationSettings
) -> Comparison:
    """`rows` are the training and test rows, unless the site is private and has no test rows."""
    if (table.labels == UNLABELLED).all():
        note = "This site has no labels, so it cannot test or adapt the shared detector."
        return Comparison(None, None, None, None, (note,))
    notes = []
    if rows is None:
        split = split_rows(table, _at_random(settings), settings.test_share, "test")
        rows = split.kept, split.aside
        notes.append("A private site trains on all rows, so the shared detector saw the test rows.")
    found = compare(shared, table.take(rows[0]), table.take(rows[1]), settings)
    return replace(found, notes=(*notes, *found.notes))


def _at_random(settings: FederationSettings) -> FederationSettings:
    """A member's own rows may all have one date."""
    by_date = settings.split == "date"
    return (
        msgspec.structs.replace(settings, split="random", date_column=None) if by_date else settings
    )


def train_alone(table: Table, settings: FederationSettings) -> Detector:
    """The federation's model and options, at one site and without noise."""
    # An epoch count is per round; one site gets as many in all as a client did.
    epochs = settings.epochs and settings.epochs * settings.rounds
    return learn(table, msgspec.structs.replace(settings, epochs=epochs), silent)[0]


def figures(detector: Detector, rows: Table, settings: FederationSettings) -> Metrics:
    histogram = ScoreHistogram.of(own_scores(rows, detector), rows.labels)
    return measure(histogram, detector.threshold, settings.malware_share)


def _adapted(
    shared: Detector, table: Table, settings: FederationSettings
) -> tuple[Detector, list[str]]:
    require_extendable(shared.model)
    counts = class_counts(table.labels)[[BENIGN, MALWARE]]
    if not counts.all():
        note = (
            "The personal detector is the shared one. Adapting it to rows of one class would "
            "teach it to call every app that class."
        )
        return shared, [note]
    on_all_rows = msgspec.structs.replace(_at_random(settings), fpr=None, holdout=0.0)
    detector = learn_further(table, shared, on_all_rows, silent, RATE)[0]
    threshold, notes = detector.threshold, list[str]()
    if not settings.threshold and VALIDATION_SHARE * counts.min() >= MIN_CLASS_ROWS:
        threshold, notes = _own_threshold(shared, table, settings, on_all_rows)
    card = msgspec.structs.replace(
        detector.card,
        summary=f"A personal detector on {len(detector.features):,} features.",
        sources=(*shared.card.sources, *table.sources),
        limits=(OWN_ROWS, NOT_PRIVATE, *shared.card.limits),
        settings={k: v for k, v in detector.card.settings.items() if k not in LOST_GUARANTEES},
        notes=(),
    )
    return replace(detector, threshold=threshold, card=card), notes


def _own_threshold(
    shared: Detector, table: Table, settings: FederationSettings, on_all_rows: FederationSettings
) -> tuple[float, list[str]]:
    """Chosen with a second detector, on rows that this one did not learn from."""
    split = split_rows(table, _at_random(settings), VALIDATION_SHARE, "validation")
    trial = learn_further(table.take(split.kept), shared, on_all_rows, silent, RATE)[0]
    validation, levels = table.take(split.aside), histogram_levels(shared.threshold)
    histogram = ScoreHistogram.of(own_scores(validation, trial), validation.labels, levels)
    if not settings.fpr:
        return threshold_for_f1(histogram, shared.threshold, F1_GAIN), []
    if histogram.counts[BENIGN].sum() * settings.fpr < 1:
        note = f"Too few benign rows for {option('fpr')}, so the threshold is the shared one."
        return shared.threshold, [note]
    return threshold_for_fpr(histogram, settings.fpr), []
