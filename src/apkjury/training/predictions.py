"""The rows of a prediction. They are held as arrays, and explained only when they are read."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl
from msgspec.structs import replace

from apkjury.arrays import LABEL_NAMES, Bools, Floats, Ints, Sparse, by_blocks, row_hashes
from apkjury.cores import available_cores
from apkjury.detector import Detector, Effects, Prepared
from apkjury.disk.matrix import DiskMatrix
from apkjury.models.base import sigmoid
from apkjury.results.training import Prediction, Predictions, Reason
from apkjury.rules.risk import with_finding
from apkjury.rules.rows import RowFindings, row_findings
from apkjury.rules.ruleset import load_rules
from apkjury.tables.table import Table, row_ids

ROWS_AT_ONCE, SAMPLED_ROWS = 1 << 15, 1 << 13
LEAST_REPEATED = 0.02  # the share of sampled rows from which looking for repeats pays
LARGEST_USUAL_SIZE = 100


class _Explained(NamedTuple):
    """Identical rows, which are half of many tables, are explained once."""

    distinct: Effects
    of_row: Ints


def _explained(values: Sparse, detector: Detector) -> _Explained:
    parts, places, count = [], [], 0
    for block in values.blocks() if isinstance(values, DiskMatrix) else [values]:
        rows = of_row = np.arange(block.shape[0])
        sample = row_hashes(block[:SAMPLED_ROWS])
        if len(np.unique(sample)) < (1 - LEAST_REPEATED) * len(sample):
            patterns = np.unique(row_hashes(block), return_inverse=True)[1]
            firsts = np.full(patterns.max() + 1, len(rows))
            np.minimum.at(firsts, patterns, rows)
            # In the table's order, so that later steps read memory from front to back.
            is_first = firsts[patterns] == rows
            block, of_row = block[is_first], (is_first.cumsum() - 1)[firsts][patterns]
        parts.append(detector.strongest_effects(Prepared(block)))
        places.append(of_row + count)
        count += block.shape[0]
    distinct = Effects(*map(np.concatenate, zip(*parts, strict=True))) if parts[1:] else parts[0]
    return _Explained(distinct, np.concatenate(places))


class ScoredRows(Predictions):
    """A table's scores. `lined` is the table in the detector's columns.

    With `uses_rules`, a row's findings can raise its score, as in the default verdict of `scan`.
    A row that is not `scored` lacks traces that the detector needs. Its score is NaN.
    With `explain`, all reasons are found now, in the same pass as the scores.
    """

    def __init__(
        self,
        table: Table,
        lined: Table,
        detector: Detector,
        scored: Bools,
        *,
        uses_rules: bool,
        explain: bool,
    ) -> None:
        self._table, self._values, self._detector = table, lined.values, detector
        self._all = _explained(lined.values, detector) if explain else None
        if self._all:
            self._own_scores = sigmoid(self._all.distinct.logits)[self._all.of_row]
        else:
            self._own_scores = by_blocks(lambda rows: detector.score(Prepared(rows)), lined.values)
        self._scores = self._own_scores
        if uses_rules:
            self._scores = np.maximum(self._own_scores, self._findings.risks())
        self._scored, self._scores[~scored] = scored, np.nan
        self.choose(np.arange(len(table)))

    def choose(self, rows: Ints) -> None:
        """Keep only these rows of the table, in this order."""
        self._rows = rows
        super().__init__(self._scores[rows])

    @cached_property
    def _findings(self) -> RowFindings:
        return row_findings(self._table, load_rules())

    @cached_property
    def _ids(self) -> pl.Series:
        return row_ids(self._table)

    def take(self, places: Sequence[int]) -> list[Prediction]:
        rows = self._rows[np.asarray(places, np.intp)]
        scores, findings = self._scores[rows].tolist(), self._findings
        threshold, (distinct, of_row) = self._detector.threshold, self._effects(rows)
        predictions = list(
            map(
                Prediction,
                (rows + 1).tolist(),
                self._ids.gather(rows).to_list(),
                map(LABEL_NAMES.get, self._table.labels[rows].tolist()),
                ["suspicious" if score > threshold else "unflagged" for score in scores],
                scores,
                self._reasons(rows, distinct.take(of_row)),
                map(findings.distinct.__getitem__, findings.of_row[rows].tolist()),
            )
        )
        for place in np.flatnonzero(~self._scored[rows]).tolist():
            predictions[place] = replace(
                predictions[place], verdict="error", score=None, reasons=()
            )
        return predictions

    def to_polars(self, *, reasons: bool = True) -> pl.DataFrame:
        rows = self._rows
        flagged = (self.scores > self._detector.threshold).astype(np.uint8)
        unscored = np.flatnonzero(~self._scored[rows])
        flagged[unscored] = 2
        labels = pl.Series("label", [*map(LABEL_NAMES.get, (-1, 0, 1))])
        columns = [
            pl.Series("row", rows + 1),
            self._ids.gather(rows),
            labels.gather(self._table.labels[rows] + 1),
            pl.Series("verdict", ["unflagged", "suspicious", "error"]).gather(flagged),
            pl.Series("score", self.scores, nan_to_null=True),
        ]
        if reasons:
            columns.append(self._reason_texts(rows).scatter(unscored, "").alias("reasons"))
            findings = ["; ".join(map(str, each)) for each in self._findings.distinct]
            columns.append(pl.Series("findings", findings).gather(self._findings.of_row[rows]))
        return pl.DataFrame(columns)

    def _effects(self, rows: Ints) -> _Explained:
        if self._all:
            return _Explained(self._all.distinct, self._all.of_row[rows])
        is_whole = len(rows) == len(self._table) and (np.diff(rows) == 1).all()
        return _explained(self._values if is_whole else self._values[rows], self._detector)

    def _reasons(self, rows: Ints, effects: Effects) -> list[tuple[Reason, ...]]:
        reasons = self._detector.as_reasons(effects)
        for place in np.flatnonzero(self._scores[rows] > self._own_scores[rows]).tolist():
            row = rows[place]
            worst = self._findings.distinct[self._findings.of_row[row]][0]
            before, after = float(self._own_scores[row]), float(self._scores[row])
            reasons[place] = with_finding(reasons[place], worst, before, after)
        return reasons

    def _reason_texts(self, rows: Ints) -> pl.Series:
        """Each row's reasons as `str` gives them, joined, without an object for each."""
        effects, of_row = self._effects(rows)
        texts = _joined_reasons(effects, self._detector).gather(of_row)
        largest = np.abs(effects.sizes[:, 0])
        is_odd = (largest == 0) | (largest > LARGEST_USUAL_SIZE)
        unusual = np.flatnonzero(is_odd[of_row] | (self._scores[rows] > self._own_scores[rows]))
        if not len(unusual):
            return texts
        reasons = self._reasons(rows[unusual], effects.take(of_row[unusual]))
        return texts.scatter(unusual, ["; ".join(map(str, each)) for each in reasons])


def _joined_reasons(effects: Effects, detector: Detector) -> pl.Series:
    """A text for each row, put together from two short lists: of phrases, and of sizes."""
    used = np.flatnonzero(np.bincount(effects.columns.ravel("K")))
    place_of = np.zeros(len(detector.features), np.uint32)
    place_of[used] = 1 + np.arange(len(used))
    phrases = detector.phrases(used)
    first, later = (pl.Series(["", *(gap + each for each in phrases)]) for gap in ("", "; "))
    most = int(min(np.abs(effects.sizes[:, 0]).max(initial=0), LARGEST_USUAL_SIZE) * 100) + 1
    steps = (sign * (step / 100) for step in range(most + 1) for sign in (1, -1))
    size_texts = pl.Series(["", *(str(Reason("", "", size)) for size in steps)])

    def joined(start: int) -> pl.Series:
        columns, sizes = (each[start : start + ROWS_AT_ONCE].T for each in effects[1:])
        size_places = 1 + 2 * _hundredths(np.abs(sizes)).clip(max=most) + (sizes < 0)
        parts = []
        for nth, is_found in enumerate(sizes != 0):
            parts.append((later if nth else first).gather(place_of[columns[nth]] * is_found))
            parts.append(size_texts.gather(size_places[nth] * is_found))
        return pl.select(pl.concat_str(parts)).to_series()

    starts = range(0, max(1, len(effects.sizes)), ROWS_AT_ONCE)
    with ThreadPoolExecutor(available_cores()) as pool:
        return pl.concat(pool.map(joined, starts), rechunk=True)


def _hundredths(sizes: Floats) -> Ints:
    """Rounded as in text. A size that ends in 50 goes up or down, as its binary digits fall."""
    scaled = sizes.astype(np.float64).clip(max=LARGEST_USUAL_SIZE) * 100
    rounded = np.rint(scaled)
    is_tie = np.abs(scaled - rounded) > 0.499
    ties, places = np.unique(sizes[is_tie], return_inverse=True)
    rounded[is_tie] = np.rint([100 * round(size, 2) for size in ties.tolist()])[places]
    return np.asarray(rounded, np.uint32)
