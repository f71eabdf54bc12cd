"""Applying a saved detector to a table."""

import time
from collections.abc import Sequence

import numpy as np
import polars as pl

from apkjury.arrays import BENIGN, MALWARE, UNLABELLED
from apkjury.detector.detector import Detector
from apkjury.detector.file import DetectorLike, load_detector
from apkjury.errors import require
from apkjury.files import PathLike
from apkjury.metrics import MALWARE_SHARE, Tally, curves, measure
from apkjury.progress import Progress, silent
from apkjury.results.training import EvaluateResult, Prediction, PredictResult
from apkjury.tables.align import line_up
from apkjury.tables.download import sha256_of
from apkjury.tables.load import TableLike, input_paths, load_table
from apkjury.tables.table import Table
from apkjury.training.run import table_fingerprints
from apkjury.training.scanners import compare_scanners
from apkjury.training.settings import require_share

MIN_COVERAGE = 0.75
ID_COLUMNS = ("sha256", "md5", "sha1", "hash", "path", "file", "package", "name", "id")
ROWS_AT_ONCE = 1 << 14


def evaluate(
    data: TableLike,
    detector: DetectorLike = None,
    *,
    threshold: float | None = None,
    malware_share: float = MALWARE_SHARE,
    scanners: PathLike | None = None,
    label: str | None = None,
    positive: str | None = None,
    progress: Progress = silent,
) -> EvaluateResult:
    """Measure a detector, by default the bundled one, on a labelled table.

    `scanners` is a sheet of other scanners' verdicts on the same apps, to set beside it.
    """
    require_share("malware_share", malware_share)
    detector = load_detector(detector, threshold=threshold)
    if label is None and positive is None and _is_training_file(data, detector):
        label, positive = map(detector.card.settings.get, ("label", "positive"))
    table = load_table(data, label=label, positive=positive, progress=progress)
    lined, coverage, notes = line_up_for(table, detector)
    labelled = int((table.labels != UNLABELLED).sum())
    require(labelled, "No row has a label. `apkjury predict` scores a table without labels.")
    if labelled < len(table):
        notes.append(f"{len(table) - labelled:,} rows without a label are not counted.")
    if positive is None and (meant := detector.card.settings.get("positive")):
        notes.append(f"The detector was trained with --positive {meant}, and this run has none.")
    is_training_table = _is_training_table(lined, detector)
    if is_training_table:
        notes.append(
            "This is the detector's training table, so these figures flatter it. "
            "`apkjury card` shows those on rows that were held out."
        )
    start = time.perf_counter()
    scores, comparison = detector.score(lined.values), None
    if scanners is not None:
        seconds = time.perf_counter() - start
        comparison = compare_scanners(scanners, table, scores > detector.threshold, seconds)
        notes += comparison.notes
    tally = Tally.of(scores, table.labels)
    return EvaluateResult(
        sources=table.sources,
        notes=(*table.notes, *notes, *detector.warnings),
        detector=detector.card.summary,
        coverage=coverage,
        is_training_table=is_training_table,
        metrics=measure(tally, detector.threshold, malware_share),
        curves=curves(tally),
        scanners=comparison,
    )


def predict(
    data: TableLike,
    detector: DetectorLike = None,
    *,
    threshold: float | None = None,
    label: str | None = None,
    positive: str | None = None,
    progress: Progress = silent,
) -> PredictResult:
    """A score, verdict and reasons for each row of a table, labelled or not."""
    detector = load_detector(detector, threshold=threshold)
    table = load_table(data, label=label, positive=positive, labelled=False, progress=progress)
    lined, coverage, notes = line_up_for(table, detector)
    ids, labels = _identifiers(table), table.labels.tolist()
    rows: list[Prediction] = []
    for start in range(0, len(table), ROWS_AT_ONCE):
        values = lined.values[start : start + ROWS_AT_ONCE]
        explained = zip(detector.score(values).tolist(), detector.explain(values), strict=True)
        rows += (
            Prediction(
                row + 1,
                ids[row],
                "malware"
                if labels[row] == MALWARE
                else "benign"
                if labels[row] == BENIGN
                else None,
                "suspicious" if score > detector.threshold else "unflagged",
                score,
                reasons,
            )
            for row, (score, reasons) in enumerate(explained, start)
        )
        progress("Scoring", len(rows), len(table))
    return PredictResult(
        sources=table.sources,
        notes=(*table.notes, *notes, *detector.warnings),
        detector=detector.card.summary,
        coverage=coverage,
        threshold=detector.threshold,
        rows=rows,
    )


def prediction_frame(result: PredictResult) -> pl.DataFrame:
    """The predictions as a data frame, with each row's reasons in one cell."""
    names = ("row", "id", "label", "verdict", "score")
    columns = {name: [getattr(row, name) for row in result.rows] for name in names}
    columns["reasons"] = ["; ".join(map(str, row.reasons)) for row in result.rows]
    return pl.DataFrame({name: cells for name, cells in columns.items() if set(cells) != {None}})


def line_up_for(table: Table, detector: Detector) -> tuple[Table, float, list[str]]:
    """The table in the detector's columns, its coverage, and a note on what it lacks."""
    lined = line_up(table, detector.features)
    coverage = min(detector.coverage(known) for known in lined.known)
    missing = np.flatnonzero(~lined.known.all(axis=0))
    if not len(missing):
        return lined, coverage, []
    commonest = missing[np.argsort(-detector.prevalence.max(axis=0)[missing], kind="stable")]
    examples = ", ".join(detector.features[column].spelling for column in commonest[:3])
    account = (
        f"The table lacks {len(missing):,} of the detector's {len(detector.features):,} features "
        f"(such as {examples}). Weighted by how often each fires, its coverage is {coverage:.1%}"
    )
    require(
        coverage >= MIN_COVERAGE,
        f"{account}, and scores need {MIN_COVERAGE:.0%}. Train a detector on these columns.",
    )
    return lined, coverage, [f"{account}; the rest count as absent."]


def _is_training_file(data: TableLike, detector: Detector) -> bool:
    spelt_out = detector.card.settings.keys() & {"label", "positive"}
    known = {source.sha256 for source in detector.card.sources}
    return bool(spelt_out) and any(p.is_file() and sha256_of(p) in known for p in input_paths(data))


def _is_training_table(lined: Table, detector: Detector) -> bool:
    same_file = {s.sha256 for s in lined.sources} & {s.sha256 for s in detector.card.sources}
    same_rows = set(table_fingerprints(lined, detector)) & set(detector.card.fingerprints)
    return bool(same_file - {""} or same_rows)


def _identifiers(table: Table) -> Sequence[str | None]:
    names = {name.lower(): name for name in table.extras.columns}
    column = next((names[name] for name in ID_COLUMNS if name in names), None)
    return table.extras[column].cast(pl.String).to_list() if column else [None] * len(table)
