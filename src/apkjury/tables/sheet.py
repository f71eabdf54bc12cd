"""What every file format is read into, before any column has a role."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import polars as pl
from scipy import sparse

from apkjury.arrays import Floats, Ints, Sparse
from apkjury.errors import UserError, require
from apkjury.tables.limits import MAX_COLUMNS, MAX_NONZEROS, MAX_ROWS
from apkjury.tables.numbers import Mark, plain_numbers
from apkjury.wording import counted

_ROUNDS_TO_0 = 2.0**-150  # in float32
_ENTRIES_AT_ONCE = 1 << 16

Wanted: TypeAlias = Callable[[Sequence[str]], Iterable[int]]
"""Given a header, the columns to keep verbatim even if they hold only numbers."""


@dataclass(frozen=True)
class Sheet:
    """Columns of plain numbers are held sparsely, and all others as they were written."""

    names: Sequence[str]
    numbers: Sparse
    """Rows x all columns. What it holds for a verbatim column means nothing."""
    missing: Ints
    """How many cells of each column of plain numbers were missing, and are 0 now."""
    verbatim: dict[int, pl.Series]
    decimal_mark: Mark | None = "."
    """What the file's format makes likely."""
    notes: tuple[str, ...] = ()


class SparseLines:
    """A sparse matrix that grows by whole rows, or by whole columns, without being copied."""

    def __init__(self) -> None:
        self._values, self._indices, self._lengths = bytearray(), bytearray(), bytearray(8)

    def extend(self, values: Floats, indices: Ints, lengths: Ints | Sequence[int]) -> None:
        self._values += values.astype(np.float32, copy=False).data
        self._indices += indices.astype(np.int32, copy=False).data
        self._lengths += np.asarray(lengths, np.int64).data
        if len(self._values) // 4 > MAX_NONZEROS:
            raise UserError(f"It has more than the limit of {MAX_NONZEROS:,} cells that are not 0.")

    def matrix(self, length: int) -> Sparse:
        """The CSR matrix whose rows are the lines, each of this length."""
        starts = np.frombuffer(self._lengths, np.int64).cumsum().astype(np.int32)
        parts = np.frombuffer(self._values, np.float32), np.frombuffer(self._indices, np.int32)
        return sparse.csr_array((*parts, starts), shape=(len(starts) - 1, length))


def from_columns(columns: Iterable[Any], rows: int) -> Sparse:
    """The CSR matrix of these dense columns, where NaN is 0."""
    lines = SparseLines()
    for column in columns:
        (filled,) = (
            abs(column) > _ROUNDS_TO_0 if column.dtype.kind == "f" else column != 0
        ).nonzero()
        lines.extend(column[filled], filled, [len(filled)])
    return lines.matrix(rows).T.tocsr()


def move_columns(matrix: Sparse, places: Ints, width: int) -> Sparse:
    """Give each column its ascending place, or drop it at -1. The matrix's memory is reused."""
    for first in range(0, matrix.nnz, _ENTRIES_AT_ONCE):
        block = slice(first, first + _ENTRIES_AT_ONCE)
        matrix.indices[block] = places.take(matrix.indices[block])
        matrix.data[block] *= matrix.indices[block] >= 0
    matrix.eliminate_zeros()
    parts = matrix.data, matrix.indices, matrix.indptr
    return sparse.csr_array(parts, shape=(matrix.shape[0], width))


def check_shape(rows: int, columns: int) -> None:
    require(rows <= MAX_ROWS, f"It has more than the limit of {MAX_ROWS:,} rows.")
    require(columns <= MAX_COLUMNS, f"It has more than the limit of {MAX_COLUMNS:,} columns.")


def empty_rows_note(rows: int) -> tuple[str, ...]:
    return (f"Skipped {counted(rows, 'empty row')}.",) if rows else ()


def sheet_of_columns(
    names: Sequence[str], rows: int, columns: Iterable[pl.Series], wanted: Wanted
) -> Sheet:
    """Gather typed columns, of which only one needs to be in memory at a time."""
    check_shape(rows, len(names))
    asked, verbatim = set(wanted(names)), {}
    missing = np.zeros(len(names), np.int64)

    def numbers(index: int, cells: pl.Series) -> Any:
        if index not in asked:
            if (cells.dtype.is_integer() or cells.dtype == pl.Boolean) and not cells.has_nulls():
                return cells.to_numpy()
            if cells.dtype.is_numeric() or cells.dtype in (pl.Boolean, pl.String):
                values = plain_numbers(cells, None)
                if not np.isinf(values).any():
                    missing[index] = np.count_nonzero(np.isnan(values))
                    return values
        verbatim[index] = cells.alias(names[index])
        return np.zeros(0)

    matrix = from_columns((numbers(index, cells) for index, cells in enumerate(columns)), rows)
    return Sheet(names, matrix, missing, verbatim)
