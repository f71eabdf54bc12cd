"""The sheet, which every format is read into before any column has a role.

Text arrives in blocks. Nearly every cell of a feature table is one digit, mostly 0. So a block
lists only the other cells, and the work after the first pass over the bytes grows with those alone.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
import polars as pl
from scipy import sparse

from apkjury.arrays import Bools, Floats, Ints, Sparse, reuse_freed_memory
from apkjury.cores import one_ahead
from apkjury.errors import UserError, require
from apkjury.tables.numbers import Mark, plain_numbers
from apkjury.tables.table import MAX_COLUMNS, MAX_NONZEROS, MAX_ROWS
from apkjury.text import FORMULA, counted, listed

_ROUNDS_TO_0 = 2.0**-150  # in float32
_ENTRIES_AT_ONCE = 1 << 16
# One word makes its whole column be kept as text, which takes many times the memory of numbers.
FEW_TEXT_COLUMNS, MOST_TEXT_CELLS = 50, 30_000_000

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
    metadata: range = range(0)
    """The columns that the file keeps apart from its features."""
    implicit_zeros: bool = False
    headerless: bool = False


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


def from_matrix(matrix: Any) -> tuple[Sparse, Ints]:
    """A copy of any matrix as a table holds it, and each column's count of NaN, which become 0."""
    with np.errstate(over="ignore"):
        values = sparse.csr_array(matrix, dtype=np.float32, copy=True)
    values.sum_duplicates()
    require(not np.isinf(values.data).any(), "The matrix holds an infinite or too large value.")
    gaps = np.isnan(values.data)
    missing = np.bincount(values.indices[gaps], minlength=values.shape[1])
    values.data[gaps] = 0
    values.eliminate_zeros()
    values.indices, values.indptr = sparse.safely_cast_index_arrays(values)
    return values, missing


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


def numbered(count: int) -> list[str]:
    """Names for columns that have none."""
    check_shape(0, count)
    return [f"x{index}" for index in range(count)]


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


@dataclass(frozen=True)
class Block:
    """Whole rows. A cell's place is `row * width + column`; places ascend; unlisted cells are 0."""

    rows: int
    text_at: Ints
    texts: pl.Series
    digit_at: Ints = field(default_factory=lambda: np.zeros(0, np.int64))
    digits: Ints = field(default_factory=lambda: np.zeros(0, np.uint8))
    digit_form: str = "0"
    """How the file spells 0, such as `0.0` or `FALSE`. Other digits replace its first 0."""

    def cells(self, places: Ints) -> tuple[pl.Series, Ints]:
        """The text at these ascending places: some texts, and each place's index among them."""
        texts = pl.Series([self.digit_form.replace("0", str(digit), 1) for digit in range(10)])
        choice = np.zeros(len(places), np.uint32)
        listed, found = _among(self.digit_at, places)
        choice[listed] = self.digits[found]
        listed, found = _among(self.text_at, places)
        choice[listed] = np.arange(len(texts), len(texts) + len(found))
        return (texts.append(self.texts.gather(found)) if len(found) else texts), choice


def _among(listed: Ints, places: Ints) -> tuple[Ints, Ints]:
    """Which of the places are listed, and where."""
    nearest = np.searchsorted(listed, places)
    inside = np.flatnonzero(nearest < len(listed))
    hits = inside[listed[nearest[inside]] == places[inside]]
    return hits, nearest[hits]


def sheet_of_blocks(
    names: Sequence[str], read: Callable[[], Iterator[Block]], wanted: Wanted, mark: Mark | None
) -> Sheet:
    """Gather a file's blocks. It is read again only if a column turns to text after the first."""
    check_shape(0, len(names))
    verbatim = np.zeros(len(names), bool)
    verbatim[list(wanted(names))] = True
    unasked = ~verbatim
    reuse_freed_memory(8)
    while True:
        builder = _SheetBuilder(names, verbatim, mark)
        for block in one_ahead(read()):
            builder.add(block)
            texts = np.flatnonzero(builder.needed & unasked).tolist()
            if len(texts) > FEW_TEXT_COLUMNS and len(texts) * builder.rows > MOST_TEXT_CELLS:
                raise UserError(
                    f"Too many columns hold words: {listed(names[i] for i in texts)}. Remove "
                    "those columns, or empty the cells that are not numbers."
                )
        if np.array_equal(builder.needed, builder.verbatim):
            return builder.sheet()
        verbatim = builder.needed


def _merged(places: Ints, values: Floats, more: Ints, others: Floats) -> tuple[Ints, Floats]:
    """Two lists of cells as one, by ascending place."""
    if not (len(places) and len(more)):
        return (places, values) if len(places) else (more, others)
    places = np.concatenate([places, more])
    order = np.argsort(places, kind="stable")
    return places[order], np.concatenate([values, others])[order]


class _SheetBuilder:
    def __init__(self, names: Sequence[str], verbatim: Bools, mark: Mark | None) -> None:
        self.names, self.verbatim, self.needed = names, verbatim, verbatim.copy()
        self.mark, self.width = mark, len(verbatim)
        self.lines = SparseLines()
        self.texts = pl.Series(dtype=pl.String)
        self.choices: list[Ints] = [np.zeros(0, np.uint32)]
        self.missing = np.zeros(self.width, np.int64)
        self.rows = self.empty_rows = 0

    def add(self, block: Block) -> None:
        places = block.digit_at
        values: Floats = block.digits.astype(np.float32)
        filled_rows: Ints = np.arange(block.rows)
        text_at, texts = self._texts_to_read(block)
        if len(texts):
            numbers = plain_numbers(texts, self.mark).astype(np.float32)
            filled_rows = self._count_missing(block.rows, text_at[np.isnan(numbers)])
            self.needed[text_at[np.isinf(numbers)] % self.width] = True
            nonzero = np.isfinite(numbers) & (numbers != 0)
            places, values = _merged(places, values, text_at[nonzero], numbers[nonzero])
        if not self.rows:
            self.verbatim = self.needed.copy()
        starts = filled_rows * self.width
        lengths = np.diff(np.searchsorted(places, starts), append=len(places))
        self.lines.extend(values, places - np.repeat(starts, lengths), lengths)
        texts, choice = block.cells((starts[:, None] + np.flatnonzero(self.verbatim)).ravel())
        self.choices.append(choice + len(self.texts))
        self.texts.append(texts)
        self.rows += len(filled_rows)
        check_shape(self.rows, self.width)

    def _texts_to_read(self, block: Block) -> tuple[Ints, pl.Series]:
        """Verbatim cells are read as numbers only to tell whether a whole row is empty."""
        if not len(block.text_at):
            return block.text_at, block.texts
        row_starts = np.searchsorted(block.text_at, np.arange(block.rows + 1) * self.width)
        if (np.diff(row_starts) == self.width).any():
            return block.text_at, block.texts
        plain = ~self.verbatim[block.text_at % self.width]
        return block.text_at[plain], block.texts.filter(plain) if plain.any() else block.texts[:0]

    def _count_missing(self, rows: int, places: Ints) -> Ints:
        """Count the missing cells, and return the rows that have any other."""
        row, column = np.divmod(places, self.width)
        filled = np.bincount(row, minlength=rows) < self.width
        self.missing += np.bincount(column[filled[row]], minlength=self.width)
        self.empty_rows += rows - int(filled.sum())
        return np.flatnonzero(filled)

    def sheet(self) -> Sheet:
        texts, choices = self.texts.rechunk().str.strip_chars(), np.concatenate(self.choices)
        texts = texts.str.replace(f"^'({FORMULA})", "$1").replace("", None)
        columns = np.flatnonzero(self.verbatim).tolist()
        verbatim = {
            column: texts.gather(choices[offset :: len(columns)]).alias(self.names[column])
            for offset, column in enumerate(columns)
        }
        numbers, notes = self.lines.matrix(self.width), empty_rows_note(self.empty_rows)
        return Sheet(self.names, numbers, self.missing, verbatim, self.mark, notes)
