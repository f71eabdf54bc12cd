"""Continuing a detector's training on new rows and new features, without its old rows.

The old model stays as it is, and trees learn a correction to its log-odds. They are also trained on
synthetic rows like the old ones, where the right correction is 0. That keeps them from undoing what
the detector knew (catastrophic forgetting).
"""

from dataclasses import replace

import numpy as np
from msgspec import structs
from scipy import sparse

from apkjury.arrays import BENIGN, MALWARE, UNLABELLED, Floats, Ints, Sparse, class_counts, top
from apkjury.detector import Detector, DetectorLike, Prepared, detector_identity, load_detector
from apkjury.errors import require
from apkjury.features.coding import Ranges
from apkjury.features.matching import providers
from apkjury.features.meaning import readable_from_app
from apkjury.features.sets import columns_in_sets
from apkjury.metrics import ScoreHistogram, histogram_levels, threshold_for_fpr
from apkjury.models.base import Fitted, sigmoid
from apkjury.models.boosting import boost
from apkjury.models.extending import require_extendable, with_trees
from apkjury.models.forest import Forest
from apkjury.progress import Progress
from apkjury.results.training import Card, TrainResult
from apkjury.seeds import stream
from apkjury.tables.align import line_up
from apkjury.tables.load import TableLike
from apkjury.tables.rarity import nameable
from apkjury.tables.recode import in_trained_coding, scaled_weights_as_flags
from apkjury.tables.settings import MIN_PACKAGES
from apkjury.tables.table import Table
from apkjury.text import counted, listed, option
from apkjury.training.replay import random_flags, replay_rows, resembling
from apkjury.training.run import Trained, initial_card, prevalence_by_source, train_and_test
from apkjury.training.sanity import require_no_collapse
from apkjury.training.settings import TrainSettings
from apkjury.training.splits import split_rows
from apkjury.training.statistics import KEPT_FEATURES, RARE_ROWS, FeatureStatistics

TREES, RATE = 100, 0.1
LEAVES, ROWS_PER_LEAF = (15, 63), 50
REPLAY_ROWS = 3000, 10_000
"""The fewest and the most. Between these, there are as many as there are new rows."""
_UNUSED = "model recipe hidden epochs rate batch optimizer momentum select top".split()  # noqa: SIM905


def continue_training(
    data: tuple[TableLike, ...], source: DetectorLike, settings: TrainSettings, progress: Progress
) -> Trained[TrainResult]:
    """`train` with a detector to start from."""
    old = load_detector(source)
    require_extendable(old.model)
    usual = TrainSettings()
    unused = [name for name in _UNUSED if getattr(settings, name) != getattr(usual, name)]
    settings = structs.replace(settings, **{name: getattr(usual, name) for name in unused})
    table = beside_old_features(settings.load(*data, progress=progress), old, settings)
    run = train_and_test(
        table, settings, lambda rows, _: learn_further(rows, old, settings, progress)
    )
    require_no_collapse(run, table, settings)

    notes = [*run.result.notes, *old.warnings]
    if unused:
        notes.append(f"{option('from_')} adds trees, so it ignores {listed(map(option, unused))}.")
    if run.split:
        test = table.take(run.split.test)
        flagged = old.score(Prepared(test.values[:, : len(old.features)])) > old.threshold
        counts = run.result.metrics.confusion
        notes.append(
            f"Mistakes on the {counted(len(test), 'test row')}: "
            f"{(flagged != test.labels).sum():,} before, and {counts.fp + counts.fn:,} now."
        )
    card = _with_history(run.detector.card, old.card, detector_identity(source)[1])
    result = structs.replace(run.result, notes=tuple(dict.fromkeys(notes)), settings=card.settings)
    return Trained(replace(run.detector, card=card), result, run.split)


def beside_old_features(table: Table, old: Detector, settings: TrainSettings) -> Table:
    """The table in the old detector's columns and coding, followed by the columns that are new."""
    lined = line_up(table, old.features)
    known = lined.known.any(axis=0)
    require(known.any(), "The table has none of the detector's features. Train a new detector.")
    lined, notes = in_trained_coding(
        lined, Ranges(old.low, old.high, old.prevalence.max(axis=0)), old.card
    )
    if not known.all():
        notes.append(
            f"The table lacks {(~known).sum():,} of the detector's {known.size:,} features. They "
            "count as absent in the new rows, and the detector keeps them."
        )
    found = providers(old.features, table.features, complete=table.complete)
    taken = {columns[0] for columns in found if columns and len(columns) == 1}
    keys = {feature.key for feature in old.features}
    allowed = columns_in_sets(table.features, settings.sets) if settings.sets else None
    apps_only = "non-apk" in old.card.dropped
    columns = [
        column
        for column in (range(len(table.features)) if allowed is None else allowed)
        if column not in taken and table.features[column].key not in keys
        if readable_from_app(table.features[column]) or not apps_only
    ]
    new = table.keep(columns)
    if old.card.had_fractions is False:  # One answer on the card must hold for old and new columns.
        new = scaled_weights_as_flags(new)
    return replace(
        lined,
        values=sparse.hstack([lined.values, new.values], format="csr"),
        features=(*lined.features, *new.features),
        known=np.hstack([lined.known | ~known, new.known]),
        notes=(*lined.notes, *notes),
        extracted=table.extracted,
    )


def learn_further(
    table: Table, old: Detector, settings: TrainSettings, progress: Progress, rate: float = RATE
) -> tuple[Detector, int]:
    split = split_rows(table, settings, settings.validation_share(), "validation")
    validation = table.take(split.aside)
    table = table.take(split.kept[table.labels[split.kept] != UNLABELLED])
    require(len(table), "No labelled row is left to train on.")
    statistics, width = FeatureStatistics.of(table.values, table.labels), len(old.features)
    candidates, notes = _new_candidates(table, statistics, width, settings)
    columns = np.append(np.arange(width), candidates)
    values = table.values[:, columns]
    new = statistics.keep(candidates)
    forest = _correction(values, table.labels, new, old, settings.seed, rate, progress)

    # Only the new features that a tree asks about join the detector.
    used = np.union1d(np.arange(width), forest.features)
    forest = replace(forest, features=np.searchsorted(used, forest.features).astype(np.int32))
    table, statistics = table.keep(columns[used]), statistics.keep(columns[used])
    low = np.append(old.low, statistics.low[width:])
    high = np.append(old.high, statistics.high[width:])
    model = with_trees(old.model, forest, low, high)
    notes += _notes_on_new_features(table, width)

    threshold = settings.threshold or old.threshold
    if settings.fpr:
        scores = sigmoid(model.score_table(validation.keep(columns[used]).values))
        histogram = ScoreHistogram.of(scores, validation.labels, histogram_levels())
        threshold = threshold_for_fpr(histogram, settings.fpr)
    kinds = {"trees": "model of gradient-boosted trees", "blend": "blend of trees and a network"}
    fitted = Fitted(model, kinds[model.kind], {"model": model.kind})
    card = initial_card(settings, fitted, len(used), "further from an earlier detector", notes)
    rates = prevalence_by_source(statistics.prevalence, table.known, table.source_of_row)
    prevalence = np.vstack([np.pad(old.prevalence, ((0, 0), (0, len(used) - width))), rates])
    return Detector(table.features, model, threshold, low, high, prevalence, card), len(table)


def _new_candidates(
    table: Table, statistics: FeatureStatistics, width: int, settings: TrainSettings
) -> tuple[Ints, list[str]]:
    """The columns after the first `width` that the trees may use."""
    is_common = statistics.fired.sum(axis=0) >= (settings.min_rows or RARE_ROWS)
    columns = width + np.flatnonzero((is_common & nameable(table, settings.min_packages))[width:])
    if len(columns) and not class_counts(table.labels)[[BENIGN, MALWARE]].all():
        note = "Added no new feature. It takes malware and benign rows to tell what one means."
        return columns[:0], [note]
    benign, malware = _class_rates(statistics)[:, columns]
    gaps = np.where(statistics.is_flag[columns], np.abs(malware - benign), 1)
    return np.sort(columns[top(gaps, KEPT_FEATURES[1])]), []


def _class_rates(statistics: FeatureStatistics) -> Floats:
    classes = [BENIGN, MALWARE]
    return np.asarray(
        statistics.fired[classes] / statistics.rows[classes, None].clip(1), np.float32
    )


def _correction(
    values: Sparse,
    labels: Ints,
    new_features: FeatureStatistics,
    old: Detector,
    seed: int,
    rate: float,
    progress: Progress,
) -> Forest:
    """Trees that move the old scores towards the new labels, and leave synthetic old rows alone."""
    rng, own = stream(seed, "replay"), values[:, : len(old.features)]
    count = int(np.clip(len(labels), *REPLAY_ROWS))
    replayed = replay_rows(old, count, rng, own).values
    # Old apps may have a new feature too. Were it always 0 here, one that every app has would
    # tell the trees which rows are real. Half stay 0, as in a table that lacks the column.
    in_either_class = _class_rates(new_features).min(axis=0)
    extra = random_flags(np.outer([0, 1], in_either_class), np.arange(count) % 2, rng)
    if extra.nnz and not new_features.is_flag.all():
        cells = np.repeat(rng.integers(len(labels), size=count), np.diff(extra.indptr))
        extra.data[:] = values[cells, len(old.features) + extra.indices]
        extra.eliminate_zeros()
    rows = sparse.vstack([values, sparse.hstack([replayed, extra])], format="csr")
    logits = old.model.score_table(sparse.vstack([own, replayed], format="csr")).astype(np.float64)
    targets = np.append(labels, sigmoid(logits[len(labels) :]))
    weights = np.append(np.ones(len(labels)), np.full(count, max(1, len(labels) // count)))
    # Where a real row shows the old model to be wrong, synthetic ones must not outvote it.
    is_wrong = (sigmoid(logits[: len(labels)]) > old.threshold) != labels
    weights[len(labels) :][resembling(replayed, own[is_wrong], old)] = 0
    leaves = int(np.clip(len(labels) // ROWS_PER_LEAF, *LEAVES))
    # The old model may be sure and wrong, where the loss is flat. An L2 penalty keeps steps sound.
    tuning = {"num_leaves": leaves, "learning_rate": rate, "lambda_l2": 1, "max_delta_step": 4}
    tuning |= {"min_sum_hessian_in_leaf": 1e-6}

    def advance(done: int) -> None:
        progress("Growing trees", done, TREES)

    return boost(rows, logits, targets * weights, weights, TREES, seed, advance, tuning)


def _notes_on_new_features(table: Table, width: int) -> list[str]:
    old, new = table.features[:width], table.features[width:]
    names = listed(feature.spelling for feature in new)
    notes = [f"Added {counted(len(new), 'new feature')}: {names}."] * bool(new)
    if all(map(readable_from_app, old)) and not all(map(readable_from_app, new)):
        notes.append(
            "Some of them cannot be read from an app, so `scan` will refuse this detector. "
            f"To leave those out, give {option('drop', 'non-apk')}."
        )
    return notes


def _with_history(card: Card, old: Card, old_sha256: str | None) -> Card:
    """The card with the old detector's tables, credit and limits, which still bear on it."""
    # Others trust this key to say that no feature's name gives a few apps away.
    before = MIN_PACKAGES if old.is_published else old.min_packages
    settings = card.settings | {"min_packages": min(before, card.min_packages)}
    if "non-apk" in old.dropped:
        settings["drop"] = tuple(dict.fromkeys((*card.dropped, "non-apk")))
    origin = old.summary + (f" Its SHA-256: {old_sha256}" if old_sha256 else "")
    limits = [*card.limits, *old.limits, "The test figures are for the newest tables alone."]
    if "epsilon" in old.settings:
        limits.append("Differential privacy does not cover the rows that were added later.")
    return structs.replace(
        card,
        sources=(*old.sources, *card.sources),
        fingerprints=(*old.fingerprints, *card.fingerprints),
        fractions=card.fractions or old.had_fractions,
        settings=settings,
        facts={"Continued from": origin},
        limits=tuple(dict.fromkeys(limits)),
    )
