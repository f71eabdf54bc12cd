"""Scores, verdicts and reasons for the rows of a table."""

import numpy as np

from apkjury.arrays import Sparse, row_hashes
from apkjury.detector import Detector, DetectorLike, load_detector
from apkjury.progress import Progress, silent
from apkjury.public import public
from apkjury.results.training import PredictResult
from apkjury.tables.align import line_up_for, scorable_rows
from apkjury.tables.load import TableLike, open_table
from apkjury.tables.table import Table, fingerprint
from apkjury.training.settings import PREDICT


def own_values(table: Table, detector: Detector) -> Sparse:
    """The detector's columns of the table that it was trained on."""
    if table.features == detector.features:
        return table.values
    wanted = set(detector.features)
    places = {feature: place for place, feature in enumerate(table.features) if feature in wanted}
    return table.values[:, [places[feature] for feature in detector.features]].sorted_indices()


def table_fingerprints(table: Table, detector: Detector) -> tuple[str, ...]:
    """One for each source, over the detector's own features."""
    hashes = row_hashes(own_values(table, detector))
    return tuple(fingerprint(hashes[table.source_of_row == i]) for i in range(len(table.sources)))


@public(PREDICT)
def predict(
    data: TableLike,
    detector: DetectorLike = None,
    *,
    threshold: float | None = None,
    to_label: int | None = None,
    explain: bool = False,
    label: str | None = None,
    positive: str | None = None,
    progress: Progress = silent,
) -> PredictResult:
    """Give each row of a table a score, a verdict and reasons. The table needs no labels.

    The result's `rows` read like a list, and `rows.scores` is an array of all the scores. Reasons
    are worked out when they are read. If you will read them all, `explain=True` is quicker: it
    finds them together with the scores.

    >>> detector = train("apps.csv").detector
    >>> rows = predict(synthetic_sample(50, seed=2), detector).rows
    >>> len(rows), sorted({row.verdict for row in rows})
    (50, ['suspicious', 'unflagged'])
    """
    from apkjury.training.predictions import ScoredRows  # training has no use for the rules

    is_default = detector is None
    detector = load_detector(detector, threshold=threshold)
    table = open_table(data, label=label, positive=positive, labelled=False, progress=progress)
    scored, untraced = scorable_rows(table, detector)
    lined, coverage, notes = line_up_for(table, detector, scored)
    progress("Scoring", 0, len(table))
    explain = explain and not to_label
    rows = ScoredRows(table, lined, detector, scored, uses_rules=is_default, explain=explain)
    progress("Scoring", len(table), len(table))
    if to_label:
        from apkjury.training.labelling import most_worth_labelling

        picks, remarks = most_worth_labelling(
            table, np.nan_to_num(rows.scores), detector.threshold, to_label
        )
        rows.choose(picks)
        notes += remarks
    return PredictResult(
        sources=table.sources,
        notes=(*table.notes, *untraced, *notes, *detector.warnings),
        detector=detector.card.summary,
        coverage=coverage,
        threshold=detector.threshold,
        rows=rows,
        to_label=to_label,
    )
