"""Pearson's correlations between features, one feature's at a time."""

import numpy as np

from apkjury.arrays import Floats
from apkjury.selection.counts import Counts
from apkjury.selection.rows import Rows


class Correlations:
    """From counts for 0/1 features, and from the rows for any numeric ones, uncut."""

    def __init__(self, counts: Counts, rows: Rows | None = None) -> None:
        self._counts = counts
        self._sums = counts.level_sizes[: counts.width].astype(np.float64)
        squares = self._sums * (counts.rows - self._sums) / counts.rows
        self._numeric: dict[int, Floats] = {}
        if rows is not None and len(rows.numeric):
            columns, every = rows.values[:, rows.numeric].tocsc(), rows.values.astype(np.float64)
            for index, feature in enumerate(rows.numeric.tolist()):
                column = columns[:, [index]].toarray()[:, 0].astype(np.float64)
                centred = (column - column.mean()) * (np.ptp(column) > 0)
                self._numeric[feature] = (centred - centred.mean()) @ every
                squares[feature] = centred @ centred
        self.varying = squares > 0
        self._scales = self.varying / np.sqrt(np.where(self.varying, squares, 1))

    def of(self, feature: int) -> Floats:
        """Its correlation with each feature; 0 where either is constant."""
        products = self._numeric.get(feature)
        if products is None:
            together = self._counts.together(feature)[: self._counts.width]
            products = together - self._sums[feature] * self._sums / self._counts.rows
            products[list(self._numeric)] = [row[feature] for row in self._numeric.values()]
        return np.asarray(products * self._scales * self._scales[feature])
