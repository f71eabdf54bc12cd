"""Two ways in which a fit goes wrong although its loss is low, and what `train` does about them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse

from apkjury.arrays import BENIGN, MALWARE, Sparse
from apkjury.disk.matrix import map_rows, row_blocks, stack
from apkjury.errors import UserError
from apkjury.features.feature import Feature
from apkjury.features.meaning import readable_from_app
from apkjury.metrics import COLLAPSED_SHARE, ScoreHistogram, collapse_of
from apkjury.models.base import Fitted, TrainingData, sigmoid
from apkjury.models.registry import model_named
from apkjury.progress import Progress
from apkjury.results.training import TrainResult
from apkjury.seeds import stream
from apkjury.tables.table import Table
from apkjury.text import option
from apkjury.training.run import Trained, own_scores
from apkjury.training.settings import TrainSettings

THINNED_SHARE = 0.25
"""The copies of benign rows that are added, as a share of the smaller class."""
MOST_RECALL_LOST = 0.02
SMALLEST_SHARE, MALWARE_ODDS = 0.05, 3
_WITH_SMALL_APPS = (
    "The first fit flagged even an app with no features, because this table's malware has fewer "
    "features than its benign apps. So copies of benign rows with features removed were added."
)


def require_no_collapse(run: Trained[TrainResult], table: Table, settings: TrainSettings) -> None:
    """Refuse a detector that flags next to nothing of its own training rows, or next to all."""
    test = run.result.metrics.confusion
    if test.tp > COLLAPSED_SHARE * test.fn and test.tn > COLLAPSED_SHARE * test.fp:
        return  # Most runs need not score the training rows.
    assert run.split
    rows = table.take(run.split.train)
    histogram = ScoreHistogram.of(own_scores(rows, run.detector), rows.labels)
    if collapse := collapse_of(histogram, run.detector.threshold):
        remedy = option("fpr", 0.05)
        if settings.threshold or settings.fpr:
            remedy = f"another {option('fpr' if settings.fpr else 'threshold')}"
        raise UserError(
            f"{collapse} No detector was saved. Check the labels, and that the features tell the "
            f"classes apart. If they do, try {remedy}, or for a network a lower {option('rate')}."
        )


def fit_sparing_small_apps(
    data: TrainingData, features: Sequence[Feature], settings: TrainSettings, progress: Progress
) -> Fitted:
    """Fit the model. If it flags apps for what they lack, fit it again with small benign rows.

    A benign app stays benign when it loses features, so those rows need no new labels.
    """
    fit, empty = model_named(settings.model).fit, sparse.csr_array((1, len(features)), dtype="f4")
    fitted = fit(data, settings, progress)

    def flagged(candidate: Fitted, rows: Sparse) -> float:
        return float((sigmoid(candidate.model.score_table(rows)) > settings.fixed_threshold).mean())

    if settings.recipe == "paper" or not flagged(fitted, empty):
        return fitted
    are_flags = np.isin([data.low, data.high], (0, 1)).all()
    if not (are_flags and all(map(readable_from_app, features)) and _malware_is_small(data)):
        return fitted
    copies = _thinned_benign_rows(data, stream(settings.seed, "small apps"))
    labels = np.append(data.labels, np.full(copies.shape[0], BENIGN, data.labels.dtype))
    values = stack([data.values, copies])
    again = fit(replace(data, values=values, labels=labels), settings, progress)
    malware = data.values[data.labels == MALWARE]
    # In some tables, the lack of a feature really is the mark of malware.
    if (
        flagged(again, empty)
        or flagged(again, malware) < flagged(fitted, malware) - MOST_RECALL_LOST
    ):
        return fitted
    return replace(again, notes=(*again.notes, _WITH_SMALL_APPS))


def _malware_is_small(data: TrainingData) -> bool:
    """Whether the rows with the fewest features are nearly all malware."""
    sizes = np.concatenate([np.diff(block.indptr) for block in row_blocks(data.values)])
    smallest = data.labels[sizes <= np.quantile(sizes, SMALLEST_SHARE)]
    return bool((smallest == MALWARE).sum() >= MALWARE_ODDS * (smallest == BENIGN).sum())


def _thinned_benign_rows(data: TrainingData, rng: np.random.Generator) -> Sparse:
    """Most keep few of their features, and a quarter keep none."""
    benign = np.flatnonzero(data.labels == BENIGN)
    count = int(THINNED_SHARE * min(len(benign), (data.labels == MALWARE).sum())) + 1
    chosen = data.values[np.sort(rng.choice(benign, count))]
    kept = rng.uniform(-1 / 3, 1, count).clip(0) ** 2

    def thinned(rows: Sparse, place: slice) -> Sparse:
        rows.data[rng.random(rows.nnz) >= np.repeat(kept[place], np.diff(rows.indptr))] = 0
        rows.eliminate_zeros()
        return rows

    return map_rows(thinned, chosen, chosen.shape[1])
