"""Blocks of text cells, and the sheet that they add up to.

Nearly every cell of a feature table is one digit, mostly 0. So a block lists only the others, and
the work after the first pass over the bytes grows with those alone.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from apkjury.arrays import Bools, Ints
from apkjury.errors import require
from apkjury.spreadsheet import FORMULA
from apkjury.tables.numbers import Mark, plain_numbers
from apkjury.tables.sheet import Sheet, SparseLines, Wanted, check_shape, empty_rows_note

# A few words make a whole column be kept as text, so that `--drop` can still leave it out.
FEW_SPOILT_COLUMNS, MOST_SPOILT_CELLS = 8, 10_000_000
_WORD = r"[\p{L}--[eE]]"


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
    while True:
        gatherer = _Gatherer(names, verbatim, mark)
        for block in read():
            gatherer.add(block)
        if np.array_equal(gatherer.needed, gatherer.verbatim):
            return gatherer.sheet()
        verbatim = gatherer.needed


class _Gatherer:
    def __init__(self, names: Sequence[str], verbatim: Bools, mark: Mark | None) -> None:
        self.names, self.spoilt, self.first_word = names, np.zeros(len(names), bool), ""
        self.verbatim, self.needed = verbatim, verbatim.copy()
        self.mark, self.width = mark, len(verbatim)
        self.lines = SparseLines()
        self.texts = pl.Series(dtype=pl.String)
        self.choices: list[Ints] = [np.zeros(0, np.uint32)]
        self.missing = np.zeros(self.width, np.int64)
        self.rows = self.empty_rows = 0

    def add(self, block: Block) -> None:
        places, values = block.digit_at, block.digits.astype(np.float32)
        filled_rows: Ints = np.arange(block.rows)
        text_at, texts = self._texts_to_read(block)
        if len(texts):
            numbers = plain_numbers(texts, self.mark).astype(np.float32)
            filled_rows = self._count_missing(block.rows, text_at[np.isnan(numbers)])
            if (unread := np.isinf(numbers)).any():
                self._note_words(filled_rows, text_at[unread], texts.filter(unread))
                self.needed[text_at[unread] % self.width] = True
            nonzero = np.isfinite(numbers) & (numbers != 0)
            places = np.concatenate([places, text_at[nonzero]])
            values = np.concatenate([values, numbers[nonzero]])
            if 0 < len(block.digit_at) < len(places):
                order = np.argsort(places, kind="stable")
                places, values = places[order], values[order]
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
        spoilt = np.count_nonzero(self.spoilt)
        require(
            spoilt <= FEW_SPOILT_COLUMNS or spoilt * self.rows <= MOST_SPOILT_CELLS,
            f"{spoilt:,} columns of numbers also hold words. {self.first_word} Mend those cells.",
        )

    def _note_words(self, filled_rows: Ints, places: Ints, texts: pl.Series) -> None:
        """Mark the columns that have mostly held numbers, and now hold their first words."""
        words = texts.str.contains(_WORD).arg_true().to_numpy()
        rows, columns = np.divmod(places[words], self.width)
        filled = self.rows + len(filled_rows) - self.missing
        few = 2 * np.bincount(columns, minlength=self.width) < filled
        new = np.flatnonzero((few & ~self.needed)[columns])
        if len(new) and not self.first_word:
            name, word = self.names[columns[new[0]]], texts[int(words[new[0]])][:40]
            row = self.rows + np.searchsorted(filled_rows, rows[new[0]]) + 1
            self.first_word = f"Column {name!r} holds {word!r} in data row {row:,}."
        self.spoilt[columns[new]] = True

    def _texts_to_read(self, block: Block) -> tuple[Ints, pl.Series]:
        """Verbatim cells are read as numbers only to tell whether a whole row is empty."""
        row_starts = np.searchsorted(block.text_at, np.arange(block.rows + 1) * self.width)
        if (np.diff(row_starts) == self.width).any():
            return block.text_at, block.texts
        plain = ~self.verbatim[block.text_at % self.width]
        return block.text_at[plain], block.texts.filter(plain) if plain.any() else block.texts[:0]

    def _count_missing(self, rows: int, places: Ints) -> Ints:
        """Tally the missing cells, and return the rows that have any other."""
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
