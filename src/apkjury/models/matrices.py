"""Small float32 matrix operations for compiled code. Widths are multiples of `LANES`.

Nothing here checks a bound: `Trainer` and the RBM size every buffer before they call in.
"""

from typing import NamedTuple, Self

import numpy as np
from numba import carray
from scipy import sparse

from apkjury.arrays import Floats, Ints, Sparse
from apkjury.jit import compiled
from apkjury.models import vectors
from apkjury.models.vectors import LANES, ROW_VECTORS, TILE_ROWS, TILE_VECTORS

ZERO, ONE = np.float32(0), np.float32(1)
CACHE_LINE = 64
# A panel is a part of a matrix that fits a first-level cache of 32 KB, in at most 64 rows.
PANEL_ROWS = 512 // LANES
PANEL_SIZE = PANEL_ROWS * ROW_VECTORS * LANES
# Numba would compile a function once for `False` and once for `True`.
AS_IS, TRANSPOSED = np.False_, np.True_


class Rows(NamedTuple):
    """A sparse matrix by rows."""

    starts: Ints
    columns: Ints
    values: Floats
    shared: Ints
    """The number of a row that the kernel adds to every other, or none."""

    @classmethod
    def of(cls, matrix: Sparse) -> Self:
        return cls(
            np.require(matrix.indptr, np.int64, ["C", "W"]),
            np.require(matrix.indices, np.int32, ["C", "W"]),
            np.require(matrix.data, np.float32, ["C", "W"]),
            np.empty(0, np.int64),
        )

    @classmethod
    def relative(cls, matrix: Sparse) -> Self:
        """The same rows in fewer entries: as differences from the features that most rows have."""
        rows, width = matrix.shape
        level = matrix.data.max(initial=0)
        usual = level * (np.bincount(matrix.indices[matrix.data == level], None, width) > rows / 2)
        if not usual.any():
            return cls.of(matrix)
        shared = sparse.csr_array([usual])
        differences = matrix - sparse.csr_array(np.ones((rows, 1), np.float32)) @ shared
        return cls.of(sparse.vstack([differences, shared], "csr"))._replace(shared=np.array([rows]))


class Regrouped(NamedTuple):
    """Workspace for a batch's entries, grouped by column."""

    ends: Ints
    touched: Ints
    rows: Ints
    values: Floats

    @classmethod
    def for_batches(cls, data: Rows, features: int, batch: int) -> Self:
        entries = batch * int(np.diff(data.starts).max(initial=0))
        return cls(
            np.zeros(features, np.int64),
            np.empty(features + 1, np.int32),
            np.empty(entries, np.int32),
            np.empty(entries, np.float32),
        )


def aligned_zeros(size: int) -> Floats:
    """A vector that starts on a cache line, so that no load straddles two."""
    workspace = np.zeros(size + CACHE_LINE // 4, np.float32)
    skip = -workspace.ctypes.data % CACHE_LINE // 4
    return workspace[skip : skip + size]


@compiled
def padded(size: int) -> int:
    return (size + LANES - 1) // LANES * LANES


@compiled
def matrix(flat: Floats, start: int, rows: int, columns: int) -> Floats:
    """A view, which does not keep `flat` alive. Numba's `reshape` would cost a call into C."""
    view: Floats = carray(vectors.address(flat, start), (rows, columns))
    return view


@compiled
def _next_strip(remaining: int, most: int) -> int:
    """Vectors to take next, in even strips: a narrow last strip would leave registers idle."""
    count = remaining // LANES
    strips = (count + most - 1) // most
    return (count + strips - 1) // strips


@compiled
def add_product(out: Floats, left: Floats, right: Floats) -> None:
    """out += left @ right"""
    column = 0
    while column < out.shape[1]:
        strip = _next_strip(out.shape[1] - column, TILE_VECTORS)
        for row in range(0, out.shape[0], TILE_ROWS):
            vectors.add_tile((out, left, right, row, column, strip))
        column += strip * LANES


@compiled
def add_sparse_product(out: Floats, data: Rows, batch: Ints, right: Floats) -> None:
    """out += data[batch] @ right"""
    starts, columns, values, _ = data
    # Shuffled rows lie far apart, so ask for all of them before waiting for the first.
    for row in batch:
        vectors.prefetch((columns, starts[row]))
        vectors.prefetch((values, starts[row]))
    column = 0
    while column < out.shape[1]:
        strip = _next_strip(out.shape[1] - column, ROW_VECTORS)
        for row in range(len(batch)):
            start, stop = starts[batch[row]], starts[batch[row] + 1]
            vectors.add_rows((out, values, columns, right, start, stop, row, column, strip))
        column += strip * LANES


@compiled
def add_sparse_transposed_product(
    out: Floats, data: Rows, batch: Ints, right: Floats, workspace: Regrouped
) -> None:
    """out += data[batch].T @ right, writing each row of `out` once."""
    touched_count = _regroup(data, batch, workspace)
    ends, touched, rows, values = workspace
    column = 0
    while column < out.shape[1]:
        strip = _next_strip(out.shape[1] - column, ROW_VECTORS)
        start = 0
        for place in range(touched_count):
            feature = touched[place]
            stop = ends[feature]
            vectors.add_rows((out, values, rows, right, start, stop, feature, column, strip))
            start = stop
        column += strip * LANES
    for place in range(touched_count):
        ends[touched[place]] = 0


@compiled
def _regroup(data: Rows, batch: Ints, workspace: Regrouped) -> int:
    """A counting sort that visits only the columns in the batch; returns their number."""
    starts, columns, values, _ = data
    ends, touched, sorted_rows, sorted_values = workspace
    count = 0
    # Unsigned indices spare Numba's test for negative ones.
    for row in batch:
        for entry in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            feature = np.uint32(columns[entry])
            touched[np.uint64(count)] = feature
            count += ends[feature] == 0
            ends[feature] += 1
    total = 0
    for place in range(count):
        size = ends[touched[place]]
        ends[touched[place]] = total
        total += size
    for place in range(len(batch)):
        for entry in range(np.uint64(starts[batch[place]]), np.uint64(starts[batch[place] + 1])):
            feature = np.uint32(columns[entry])
            slot = np.uint64(ends[feature])
            sorted_rows[slot], sorted_values[slot] = place, values[entry]
            ends[feature] += 1
    return count


@compiled
def transpose(out: Floats, source: Floats) -> None:
    for row in range(0, source.shape[0], LANES):
        for column in range(0, source.shape[1], LANES):
            vectors.transpose_block((out, source, row, column))


@compiled
def product_with_transposed(out: Floats, left: Floats, right: Floats, scratch: Floats) -> None:
    """out = left @ right.T, as (right @ left.T).T: the batch is smaller to turn than a layer."""
    turned_left = matrix(scratch, 0, left.shape[1], left.shape[0])
    turned_out = matrix(scratch, left.size, out.shape[1], out.shape[0])
    transpose(turned_left, left)
    turned_out.fill(0)
    add_product(turned_out, right, turned_left)
    transpose(out, turned_out)


@compiled
def product_skipping_zeros(
    out: Floats, base: Floats, left: Floats, right: Floats, transposed: np.bool_, scratch: Floats
) -> None:
    """out = base + left @ right, or right.T, with no work for the zeros in `left`.

    The sums are those of `add_product`, bit for bit. Each row of `left` needs other rows of
    `right`, so no load is shared, and `right` is taken a panel at a time to keep it in the cache.

    `base` has no rows, one for all, or one for each. It can be `out` itself if `right` has at most
    `PANEL_ROWS` rows. `scratch` holds a panel, a bit for each value of `left`, and 8 bytes more.
    """
    depth, marks = right.shape[1] if transposed else len(right), scratch[PANEL_SIZE:]
    vectors.mark_nonzeros((marks, left))
    column = 0
    while column < out.shape[1]:
        strip = _next_strip(out.shape[1] - column, ROW_VECTORS)
        some, first = slice(column, column + strip * LANES), 0
        while first < depth:
            height = _next_strip(padded(depth - first), PANEL_ROWS // LANES) * LANES
            stop = min(first + height, depth)
            panel = right[first:stop, some]
            if transposed:
                panel = turned = matrix(scratch, 0, stop - first, strip * LANES)
                transpose(turned, right[some, first:stop])
            added = base[: len(base) if stop == depth else 0, some]
            vectors.multiply_panel((out[:, some], left, marks, first, panel, added, strip))
            first = stop
        column += strip * LANES


@compiled
def fill_rows(out: Floats, row: Floats) -> None:
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] = row[j]


@compiled
def add_column_sums(out: Floats, source: Floats) -> None:
    for i in range(source.shape[0]):
        for j in range(source.shape[1]):
            out[j] += source[i, j]


@compiled
def apply_sigmoid(sums: Floats, units: int) -> None:
    """In place; the padding beyond `units` columns becomes 0."""
    flat = sums.reshape(sums.size)
    for i in range(flat.size):
        flat[i] = ONE / (ONE + _exp(-flat[i]))
    for i in range(sums.shape[0]):
        for j in range(units, sums.shape[1]):
            sums[i, j] = 0


_LIMIT, _LN2 = np.float32(30), np.float32(np.log(2))
_TAYLOR = tuple(np.float32(1 / factorial) for factorial in (720, 120, 24, 6, 2, 1, 1))


@compiled
def _exp(x: np.float32) -> np.float32:
    """2^k times a series, which unlike the C library's exp runs on whole vectors."""
    x = _LIMIT if x > _LIMIT else -_LIMIT if x < -_LIMIT else x
    k = np.rint(x * (ONE / _LN2))
    rest, series = x - k * _LN2, ZERO
    for coefficient in _TAYLOR:
        series = series * rest + coefficient
    return np.float32(series * np.int32((np.int32(k) + 127) << 23).view(np.float32))
