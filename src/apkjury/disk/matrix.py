"""A sparse matrix in a temporary file, and functions that take either it or a CSR array.

Code that may meet a large table uses these functions in place of `.data` and `.indices`.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, pairwise
from typing import Any

import numpy as np
from scipy import sparse

from apkjury.arrays import Floats, Ints, Sparse
from apkjury.disk.records import TemporaryFile
from apkjury.errors import require
from apkjury.memory import require_memory

MOST_CELLS_IN_MEMORY = 1 << 25
"""Training on a matrix in memory takes about 30 bytes for each cell that is not 0."""
BLOCK_CELLS, BLOCK_ROWS = 1 << 21, 1 << 16
MAX_CSR_CELLS = 2**31 - 1


@dataclass(frozen=True, eq=False, repr=False)
class DiskMatrix:
    """Rows that are read a block at a time. It is indexed like a CSR array, by rows or by columns.

    Taking rows gives a view of the same file. Taking columns makes a new matrix, by `collect`.
    """

    file: TemporaryFile
    starts: Ints
    """Where each row begins in the file."""
    sizes: Ints
    """Each row's bytes."""
    lengths: Ints
    """Each row's cells that are not 0."""
    width: int
    is_binary: bool

    @classmethod
    def of(
        cls, blocks: Iterable[Sparse], width: int, file: TemporaryFile | None = None
    ) -> "DiskMatrix":
        """From CSR blocks with sorted indices. They go to the end of `file`, or to a new one."""
        from apkjury.disk import packing  # imports Numba

        file, parts, binary = file or TemporaryFile(), [], True
        bounded = (row_blocks(each) if each.nnz > 2 * BLOCK_CELLS else [each] for each in blocks)
        for block in chain.from_iterable(bounded):
            out = np.empty(block.nnz * packing.MOST_BYTES_A_CELL, np.uint8)
            ends, bits = np.empty(block.shape[0], np.int64), block.data.view(np.uint32)
            packing.pack(block.indptr, block.indices, bits, out, ends)
            sizes = np.diff(ends, prepend=0)
            start = file.append(out[: sizes.sum()])
            parts.append(np.stack([start + ends - sizes, sizes, np.diff(block.indptr)]))
            binary = binary and is_binary(block)
        starts, sizes, lengths = np.hstack(parts)
        return cls(file, starts, sizes, lengths, width, binary)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.starts), self.width

    @property
    def nnz(self) -> int:
        return int(self.lengths.sum())

    def __getitem__(self, index: Any) -> Sparse:
        if isinstance(index, tuple):
            return self[index[0]]._columns(np.asarray(index[1], np.int64))
        return replace(
            self, starts=self.starts[index], sizes=self.sizes[index], lengths=self.lengths[index]
        )

    def _columns(self, columns: Ints) -> Sparse:
        distinct, order = np.unique(columns, return_inverse=True)
        places = np.full(self.width, -1, np.int32)
        places[distinct] = np.arange(len(distinct))
        blocks = (self[rows]._read(places, len(distinct)) for rows in row_slices(self))
        if not np.array_equal(distinct, columns):
            blocks = (block[:, order].sorted_indices() for block in blocks)
        return collect(blocks, len(columns))

    def sorted_indices(self) -> "DiskMatrix":
        return self

    def blocks(self) -> Iterator[Sparse]:
        return (self[rows].tocsr() for rows in row_slices(self))

    def tocsr(self) -> Sparse:
        return self._read(np.empty(0, np.int32), self.width)

    def _read(self, places: Ints, width: int) -> Sparse:
        from apkjury.disk import packing

        cells = self.nnz
        purpose = f"Holding {cells:,} values at once"
        require(cells <= MAX_CSR_CELLS, f"{purpose} is over the limit of {MAX_CSR_CELLS:,}.")
        require_memory(8 * cells, purpose)
        starts, columns = np.zeros(len(self.starts) + 1, np.int32), np.empty(cells, np.int32)
        bits, done = np.empty(cells, np.uint32), 0
        for rows in row_slices(self):
            part, bounds = self[rows], np.zeros(rows.stop - rows.start + 1, np.int32)
            content = np.frombuffer(self.file.read(*part._runs()), np.uint8)
            packing.unpack(
                content, part.lengths.copy(), places, bounds, columns[done:], bits[done:]
            )
            starts[rows.start : rows.stop + 1] = done + bounds
            done += int(bounds[-1])
        parts = bits[:done].view(np.float32), columns[:done], starts
        return sparse.csr_array(parts, (len(self.starts), width), copy=done < cells)

    def _runs(self) -> tuple[list[int], list[int]]:
        """The parts of the file that hold the rows, with neighbours joined."""
        ends = np.append(-1, self.starts + self.sizes)
        firsts = np.flatnonzero(self.starts != ends[:-1])
        return self.starts[firsts].tolist(), np.add.reduceat(self.sizes, firsts).tolist()

    def count_groups(self, groups: Ints) -> Ints:
        """For each column, the number of groups of rows in which it is not always 0."""
        from apkjury.disk import packing

        order = np.argsort(groups, kind="stable")
        ordered, groups = self[order], groups[order].astype(np.int32)
        last, counts = np.full(self.width, -1, np.int32), np.zeros(self.width, np.int32)
        for rows in row_slices(ordered):
            block = ordered[rows].tocsr()
            packing.count_groups(block.indptr, block.indices, groups[rows], last, counts)
        return counts

    def ranges(self, counts: Ints) -> tuple[Floats, Floats]:
        """Each column's smallest and largest value, given its `column_counts`."""
        is_full = counts == max(1, len(self.starts))
        if self.is_binary:
            return is_full.astype(np.float32), (counts > 0).astype(np.float32)
        low = np.where(is_full, np.float32(np.inf), np.float32(0))
        high = 0 - low
        for block in self.blocks():
            np.minimum.at(low, block.indices, block.data)
            np.maximum.at(high, block.indices, block.data)
        return low, high


def row_slices(values: Sparse) -> list[slice]:
    """The rows in runs that are small enough to work on. There is at least one."""
    lengths = values.lengths if isinstance(values, DiskMatrix) else np.diff(values.indptr)
    # Short rows count for more, so that a block has at most BLOCK_ROWS.
    weights = np.cumsum(np.maximum(lengths, max(1, BLOCK_CELLS // BLOCK_ROWS)), dtype=np.int64)
    cuts = 1 + np.flatnonzero(np.diff(weights // BLOCK_CELLS))
    return [slice(*ends) for ends in pairwise([0, *cuts.tolist(), len(lengths)])]


def row_blocks(values: Sparse) -> Iterator[Sparse]:
    """The rows as CSR arrays of a bounded size."""
    slices = row_slices(values)
    return (in_memory(values[rows] if len(slices) > 1 else values) for rows in slices)


def collect(
    blocks: Iterable[Sparse], width: int, share: float = 1, file: TemporaryFile | None = None
) -> Sparse:
    """The rows as a CSR array, or as a `DiskMatrix` if they pass this share of the usual limit."""
    rest, held, cells = iter(blocks), [], 0
    for block in rest:
        held.append(block)
        if (cells := cells + block.nnz) > share * MOST_CELLS_IN_MEMORY:
            every = chain((held.pop(0) for _ in range(len(held))), rest)
            return DiskMatrix.of(every, width, file)
    return held[0] if len(held) == 1 else sparse.vstack(held, format="csr")


def stack(matrices: list[Sparse]) -> Sparse:
    """One matrix below another. The result is on disk only if one of them is."""
    if not any(isinstance(each, DiskMatrix) for each in matrices):
        return sparse.vstack(matrices, format="csr")
    return collect(chain.from_iterable(map(row_blocks, matrices)), matrices[0].shape[1])


def map_rows(function: Callable[[Sparse, slice], Sparse], values: Sparse, width: int) -> Sparse:
    """A new matrix from a function that treats each row alone. It gets CSR rows and their place."""
    if not isinstance(values, DiskMatrix):
        return function(values, slice(None))
    blocks = (function(values[rows].tocsr(), rows) for rows in row_slices(values))
    # The many parts of a table, such as its clients' rows, share one limit and one file.
    share = values.sizes.sum() / max(1, values.file.size)
    return collect(blocks, width, share, values.file if share < 1 else None)


def in_memory(values: Sparse) -> Sparse:
    return values.tocsr() if isinstance(values, DiskMatrix) else values


def is_binary(values: Sparse) -> bool:
    """Whether every stored value is 1. For some rows of a `DiskMatrix`, False may be wrong."""
    return values.is_binary if isinstance(values, DiskMatrix) else bool((values.data == 1).all())


def column_counts(values: Sparse) -> Ints:
    """For each column, the rows in which it is not 0."""
    if isinstance(values, DiskMatrix):
        return values.count_groups(np.arange(values.shape[0]))
    counts = np.zeros(values.shape[1], np.int64)
    np.add.at(counts, values.indices, 1)  # `bincount` would copy the indices
    return counts
