"""Labelled rows in the form that the selectors count, with numeric columns discretised."""

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csc_array, csr_array, issparse

from apkjury.arrays import UNLABELLED, Floats, Ints, Sparse, row_hashes
from apkjury.cores import available_cores
from apkjury.disk.matrix import DiskMatrix, column_counts, in_memory
from apkjury.errors import require
from apkjury.selection.counts import BitColumns, Counts, total_entropy

ENTRIES_FOR_THREADS = 20_000  # in a column


def mdl_cuts(values: Floats, cells: Ints) -> Floats:
    """Fayyad and Irani's cuts for ascending distinct values, given classes x values counts.

    As in Weka's evaluators, the penalty counts candidate cuts, not rows.
    """
    found, spans = [], [(0, len(values))]
    while spans:
        start, stop = spans.pop()
        if left := _accepted_split(cells[:, start:stop]):
            found.append(start + left)
            spans += [(start, start + left), (start + left, stop)]
    above = np.array(sorted(found), np.int64)
    low, high = values[above - 1].astype(np.float64), values[above].astype(np.float64)
    middle = low / 2 + high / 2
    # Between neighbouring floats the middle may round up, and a value on a cut lies below it.
    return np.where(middle < high, middle, low)


def _accepted_split(cells: Ints) -> int:
    """How many values lie left of the best cut, or 0 if that cut does not pay for itself."""
    candidates = cells.shape[1] - 1
    if not candidates:
        return 0
    whole = cells.sum(axis=1)
    left = cells[:, :-1].cumsum(axis=1)
    remaining = total_entropy(left) + total_entropy(whole[:, None] - left)
    best = int(remaining.argmin())
    parts = np.column_stack([whole, left[:, best], whole - left[:, best]])
    classes, entropies = np.count_nonzero(parts, axis=0), total_entropy(parts)
    coded = classes * entropies / parts.sum(axis=0)
    penalty = math.log2(candidates * (3 ** int(classes[0]) - 2)) - coded[0] + coded[1] + coded[2]
    return best + 1 if entropies[0] - remaining[best] > max(penalty, 1e-9) else 0


class Levels(NamedTuple):
    """A numeric column's cuts, and its classes x levels counts."""

    cuts: Floats
    cells: Ints


@dataclass(frozen=True, eq=False)
class Rows:
    """A CSR matrix without stored zeros, and classes numbered from 0.

    A 0/1 `DiskMatrix` gives only `single_counts`.
    """

    values: Sparse
    labels: Ints
    classes: int

    @classmethod
    def of(cls, values: Any, labels: Any) -> "Rows":
        """Check dense or sparse rows and their class numbers, and leave out unlabelled rows."""
        if not (isinstance(values, DiskMatrix) and values.is_binary):
            values = as_csr(in_memory(values))
        labels = np.asarray(labels)
        require(
            labels.shape == values.shape[:1],
            f"There are {values.shape[0]:,} rows but {labels.size:,} labels.",
        )
        require(
            labels.dtype.kind in "biuf"
            and ((labels >= UNLABELLED) & (labels // 1 == labels)).all(),
            "Labels must be class numbers from 0, or -1 for a row without one.",
        )
        labels = labels.astype(np.int64)
        if (labels == UNLABELLED).any():
            values, labels = values[labels != UNLABELLED], labels[labels != UNLABELLED]
        if labels.max(initial=0) > 1:
            labels = np.unique(labels, return_inverse=True)[1]
        return cls(values, labels, int(labels.max(initial=1)) + 1)

    def take(self, rows: Ints) -> "Rows":
        return Rows(self.values[rows], self.labels[rows], self.classes)

    @cached_property
    def numeric(self) -> Ints:
        """The columns that hold a value other than 0 and 1."""
        if isinstance(self.values, DiskMatrix):
            return np.arange(0)
        values, other = self.values, self.values.data != 1
        if not other.any():
            return np.arange(0)
        extremes = values.data.min(), values.data.max()
        require(np.isfinite(extremes).all(), "Feature values must be finite.")
        marks = csr_array((other, values.indices, values.indptr), values.shape)
        return np.flatnonzero(np.ones(values.shape[0], bool) @ marks)

    @cached_property
    def _numeric_columns(self) -> Sparse:
        are_all = len(self.numeric) == self.values.shape[1]
        return (self.values if are_all else self.values[:, self.numeric]).tocsc()

    def _entries_of(self, column: int) -> slice:
        """Where a numeric column lies in `_numeric_columns`."""
        place = self.numeric.searchsorted(column)
        return slice(*self._numeric_columns.indptr[place : place + 2])

    def numeric_cells(self, column: int) -> tuple[Floats, Ints]:
        """A numeric column's ascending distinct values, and their classes x values counts."""
        columns, entries = self._numeric_columns, self._entries_of(column)
        data, labels = columns.data[entries], self.labels.take(columns.indices[entries])
        # Sorting each class's values is several times quicker than finding their order.
        found = [np.unique_counts(data.compress(labels == each)) for each in range(self.classes)]
        values = np.unique(np.concatenate([[0], *(each.values for each in found)]))
        cells = np.zeros((self.classes, len(values)), np.int64)
        for label, each in enumerate(found):
            cells[label, values.searchsorted(each.values)] = each.counts
        cells[:, values.searchsorted(0)] = self._class_sizes - cells.sum(axis=1)
        seen = cells.any(axis=0)
        return values[seen], cells.compress(seen, axis=1)

    @cached_property
    def levels(self) -> dict[int, Levels]:
        """How each numeric column is cut."""
        columns = self.numeric.tolist()
        if not columns or self._numeric_columns.nnz < ENTRIES_FOR_THREADS * len(columns):
            return dict(zip(columns, map(self._cut, columns), strict=True))
        with ThreadPoolExecutor(available_cores()) as pool:
            return dict(zip(columns, pool.map(self._cut, columns), strict=True))

    def _cut(self, column: int) -> Levels:
        values, cells = self.numeric_cells(column)
        cuts = mdl_cuts(values, cells)
        return Levels(cuts, np.add.reduceat(cells, [0, *values.searchsorted(cuts, "right")], 1))

    @cached_property
    def _class_sizes(self) -> Ints:
        return np.bincount(self.labels, minlength=self.classes)

    @cached_property
    def single_counts(self) -> Counts:
        """Without those of pairs, which need the rows as indicators."""
        members = [self.labels == each for each in range(self.classes)]
        if isinstance(self.values, DiskMatrix):
            sums = np.array([column_counts(self.values[rows]) for rows in members])
        else:
            # float32 counts exactly up to 2^24, and spares a table a converted copy.
            exact = np.float32 if len(self.labels) <= 1 << 24 else np.float64
            sums = np.array([rows.astype(exact) @ self.values for rows in members])
        sums[:, self.numeric] = 0
        present, more, further = sums.astype(np.int64), [], list[int]()
        for column, (cuts, cells) in self.levels.items():
            if len(cuts):
                own = np.delete(cells, (cuts < 0).sum(), axis=1)
                present[:, column] = own[:, 0]
                more.append(own[:, 1:])
                further += [column] * (len(cuts) - 1)
        return Counts(self._class_sizes, np.hstack([present, *more]), None, tuple(further))

    @cached_property
    def counts(self) -> Counts:
        return replace(self.single_counts, pairs=BitColumns(self._indicators))

    @cached_property
    def _indicators(self) -> Sparse:
        """The rows, with each number replaced by the indicator of its level."""
        if not len(self.numeric):
            return self.values
        values, columns, counts = self.values, self._numeric_columns, self.single_counts
        codes = np.full(columns.nnz, -1, values.indices.dtype)  # for the base level
        for column, (cuts, _) in self.levels.items():
            if len(cuts):
                entries = self._entries_of(column)
                own = np.insert(counts.indicators_of(column), (cuts < 0).sum(), -1)
                codes[entries] = own[cuts.searchsorted(columns.data[entries])]
        indices = values.indices.copy()
        is_number = np.isin(np.arange(counts.width), self.numeric)[indices]
        coded = csc_array((codes, columns.indices, columns.indptr), columns.shape)
        indices[is_number] = coded.tocsr().data
        ones, shape = (indices >= 0).astype(np.float32), (len(self.labels), len(counts.owners))
        indicators = csr_array((ones, indices.clip(0), values.indptr.copy()), shape)
        indicators.eliminate_zeros()
        return indicators

    def distinct(self) -> "DistinctRows":
        indicators = self._indicators
        patterns = np.unique(row_hashes(indicators), return_inverse=True)[1]
        cells = patterns * self.classes + self.labels
        example = np.empty(cells.max() + 1, np.int64)
        example[cells] = np.arange(len(cells))
        weights = np.bincount(cells)
        kept = example[weights > 0]
        return DistinctRows(
            indicators[kept], patterns[kept], self.labels[kept], weights[weights > 0], self.counts
        )


@dataclass(frozen=True, eq=False)
class DistinctRows:
    """One row for each pattern of levels and class, ordered alike for any order of the table."""

    indicators: Sparse
    patterns: Ints
    labels: Ints
    weights: Ints
    counts: Counts

    @cached_property
    def entries(self) -> tuple[Ints, Ints]:
        """Where each row starts, and its indicators. Unsigned indices are quicker in Numba."""
        return self.indicators.indptr.astype(np.uint64), self.indicators.indices.astype(np.uint32)

    @cached_property
    def _columns(self) -> Sparse:
        return self.indicators.tocsc()

    def levels(self, feature: int) -> Ints:
        """Each row's level of a feature, as a column of `counts.cells`."""
        levels = np.full(len(self.labels), len(self.counts.owners) + feature)
        starts, rows = self._columns.indptr, self._columns.indices
        for indicator in self.counts.indicators_of(feature):
            levels[rows[starts[indicator] : starts[indicator + 1]]] = indicator
        return levels


def as_csr(values: Any) -> Sparse:
    """Any matrix as a CSR array of floats with sorted indices and no stored zeros."""
    values = values if issparse(values) else np.asarray(values)
    require(
        values.ndim == 2 and values.shape[1] and values.dtype.kind in "biuf",
        "The values must be a matrix of numbers with at least one column.",
    )
    if not issparse(values):
        return _from_dense(values)
    values = values if isinstance(values, csr_array) else csr_array(values)
    if values.dtype.kind != "f" or not values.has_canonical_format or (values.data == 0).any():
        values = values.astype(np.result_type(values.dtype, np.float32))
        values.sum_duplicates()
        values.eliminate_zeros()
    return values


def _from_dense(values: Any) -> Sparse:
    """Several times quicker than SciPy's conversion, which would outlast most selectors."""
    height, width = values.shape
    places = np.flatnonzero(values != 0)
    starts = np.searchsorted(places, np.arange(height + 1) * width)
    rows = np.repeat(np.arange(height), np.diff(starts))
    columns = places - rows * width
    data = values[rows, columns].astype(np.result_type(values.dtype, np.float32), copy=False)
    return csr_array((data, columns, starts), values.shape)
