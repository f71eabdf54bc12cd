"""What spreadsheets have below the table: a row of totals, and remarks."""

from dataclasses import replace

import numpy as np

from apkjury.arrays import Floats, Ints
from apkjury.tables.screening import ROWS_FOR_EVIDENCE
from apkjury.tables.sheet import Sheet

MOST_REMARKS = 5
_TOTALS = ("total", "totals", "grand total", "sum", "summe", "gesamt", "totale", "soma")


def without_footer(sheet: Sheet) -> Sheet:
    """The sheet less its last rows, where they are no apps."""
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
