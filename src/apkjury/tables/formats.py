"""Any supported file as a sheet, or a small one as a data frame. A new format is added here."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from apkjury.arrays import Floats, Ints
from apkjury.errors import require
from apkjury.files import PathLike
from apkjury.tables import vectors
from apkjury.tables.arff import read_arff
from apkjury.tables.delimited import read_delimited
from apkjury.tables.numbers import Mark, NumberColumn
from apkjury.tables.screening import ROWS_FOR_EVIDENCE, is_identifier
from apkjury.tables.sheet import Sheet, Wanted, sheet_of_columns
from apkjury.tables.stored import scanning
from apkjury.tables.streams import Content
from apkjury.tables.table import about, distinct_names

CELLS_AT_ONCE = 1 << 25
# How the text of a format starts. Any other text is delimited.
_TEXT_FORMATS = {
    r"(?i)(\s*%.*\n)*+\s*@relation": read_arff,
    r'((//|```).*\n)*+\s*(\[\s*([\[{"\]]|\d+\s*,)|\{\s*")': vectors.read_json,
    r"(\s*(#.*|[+-]?[\d.]+ *)\n)*+\s*[+-]?[\d.]+\s+(qid|\d+):[^\s,;:]+\s": vectors.read_libsvm,
}


def is_parquet(content: Content) -> bool:
    return content.head.startswith(b"PAR1")


def read_sheet(content: Content, wanted: Wanted) -> Sheet:
    """Read a file of any supported format."""
    require(
        not content.head.startswith(b"\xd0\xcf\x11\xe0"),
        "It is an old (.xls) or encrypted workbook. Save it as .xlsx without a password.",
    )
    if is_parquet(content):
        sheet = read_parquet(content, wanted)
    elif content.is_npz:
        return vectors.read_npz(content, wanted)
    elif content.head.startswith(b"PK\3\4"):
        from apkjury.tables.workbook import read_workbook  # slow to import, and seldom needed

        sheet = read_workbook(content.whole, wanted)
    else:
        with content.text() as text:
            start = text.piece(1 << 16)
        readers = (read for form, read in _TEXT_FORMATS.items() if re.match(form, start))
        sheet = next(readers, read_delimited)(content, wanted)
    sheet = replace(sheet, notes=content.notes + sheet.notes)
    return sheet if sheet.implicit_zeros else _without_footer(sheet)


def read_parquet(content: Content, wanted: Wanted) -> Sheet:
    """Read a few columns at a time, since one row group can be larger than memory."""
    with scanning(content) as frame:
        names = frame.collect_schema().names()
        rows = frame.select(pl.len()).collect().item()
        step = max(1, CELLS_AT_ONCE // max(rows, 1))

        def columns() -> Iterator[pl.Series]:
            for first in range(0, len(names), step):
                some = pl.nth(range(first, min(first + step, len(names))))
                yield from frame.select(some).collect().get_columns()
                content.report(min(first + step, len(names)), len(names))

        return sheet_of_columns([name.strip() for name in names], rows, columns(), wanted)


def read_frame(path: PathLike) -> pl.DataFrame:
    """Read a small sheet, as people save it. Columns of numbers come back as numbers."""
    with about(path):
        sheet = read_sheet(Content(Path(path)), lambda names: range(len(names)))
        return frame_of(sheet.verbatim, sheet.decimal_mark)


def named_columns(columns: dict[int, pl.Series]) -> dict[int, pl.Series]:
    """The columns in order, with distinct names, less those that have neither name nor content."""
    kept = {i: c for i, c in sorted(columns.items()) if c.name or c.null_count() < len(c)}
    names = distinct_names(cells.name or f"column {index + 1}" for index, cells in kept.items())
    return {index: kept[index].alias(name) for index, name in zip(kept, names, strict=True)}


def frame_of(columns: dict[int, pl.Series], mark: Mark | None) -> pl.DataFrame:
    """A frame of a sheet's verbatim columns."""
    return pl.DataFrame([_typed(cells, mark) for cells in named_columns(columns).values()])


def _typed(cells: pl.Series, mark: Mark | None) -> pl.Series:
    """Text as numbers, where that loses nothing: `007` and hashes of digits stay text."""
    if cells.dtype != pl.String or cells.null_count() == len(cells):
        return cells
    whole = cells.cast(pl.Int64, strict=False)
    if whole.cast(pl.String).equals(cells):
        return whole
    if is_identifier(cells.name) or not cells.str.contains(r"^-?(0|[1-9]\d*)([.,]|$)").all():
        return cells
    column = NumberColumn(cells)
    if column.counts[1] or not (column.mark or mark):
        return cells
    return pl.Series(cells.name, column.values(mark), nan_to_null=True)


MOST_REMARKS = 5
_TOTALS = ("total", "totals", "grand total", "sum", "summe", "gesamt", "totale", "soma")


def _without_footer(sheet: Sheet) -> Sheet:
    """The sheet less the totals and remarks that spreadsheets have below a table."""
    plain = np.delete(np.arange(len(sheet.names)), list(sheet.verbatim))
    # Above remarks some column has no gap. Otherwise blanks may stand for 0, and these for apps.
    gaps = int(sheet.missing[plain].min()) if len(plain) else 0
    if 0 < gaps <= MOST_REMARKS:
        sheet = _without_remarks(sheet, plain, gaps)
    if _ends_in_totals(sheet):
        blank = (sheet.numbers[[-1]].toarray()[0] == 0) & (_sums(sheet) != 0)
        return _shortened(sheet, 1, blank, ["Skipped the last row, which holds totals."])
    return sheet


def _without_remarks(sheet: Sheet, plain: Ints, count: int) -> Sheet:
    """The sheet less so many rows, if each holds one phrase and nothing else."""
    if sheet.numbers.shape[0] < count + 2 or sheet.numbers[-count:][:, plain].nnz:
        return sheet
    notes = []
    for row in range(-count, 0):
        filled = [cells[row] for cells in sheet.verbatim.values() if cells[row] is not None]
        if len(filled) != 1 or not isinstance(filled[0], str) or " " not in filled[0].strip():
            return sheet
        notes.append(f"Skipped the remark {filled[0][:40]!r} below the table.")
    return _shortened(sheet, count, count, notes)


def _ends_in_totals(sheet: Sheet) -> bool:
    rows = sheet.numbers.shape[0]
    if rows < 3 or (figures := sheet.numbers[[-1]]).max() <= 1:
        return False
    others = _sums(sheet)[figures.indices] - figures.data
    sums = np.isclose(figures.data, others, rtol=1e-3)
    large = np.count_nonzero(figures.data[sums] > 1)
    last = [cells[-1] for cells in sheet.verbatim.values() if cells.null_count() < rows]
    named = any(isinstance(cell, str) and cell.lower().strip(" :") in _TOTALS for cell in last)
    if named or (last and all(cell is None for cell in last)):
        return bool(large and sums.mean() >= 0.75)
    return bool(rows >= ROWS_FOR_EVIDENCE and large >= 3 and sums.all())


def _sums(sheet: Sheet) -> Floats:
    return np.asarray(np.ones(sheet.numbers.shape[0], np.float32) @ sheet.numbers)


def _shortened(sheet: Sheet, rows: int, blanks: Ints | int, notes: list[str]) -> Sheet:
    """The sheet less its last rows, which have so many `blanks` in each column."""
    return replace(
        sheet,
        numbers=sheet.numbers[:-rows],
        missing=(sheet.missing - blanks).clip(0),
        verbatim={index: cells[:-rows] for index, cells in sheet.verbatim.items()},
        notes=(*sheet.notes, *notes),
    )
