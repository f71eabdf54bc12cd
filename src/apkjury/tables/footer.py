"""What spreadsheets have below the table: a row of totals, and remarks."""

from dataclasses import replace

import numpy as np

from apkjury.tables.screening import ROWS_FOR_EVIDENCE
from apkjury.tables.sheet import Sheet

MOST_REMARKS = 5
_TOTALS = ("total", "totals", "grand total", "sum", "summe", "gesamt", "totale", "soma")


def without_footer(sheet: Sheet) -> Sheet:
    """The sheet less its last rows, where they are no apps."""
    for _ in range(MOST_REMARKS):
        if remark := _last_remark(sheet):
            sheet = _shortened(sheet, f"Skipped the remark {remark[:40]!r} below the table.")
            sheet = replace(sheet, missing=(sheet.missing - 1).clip(0))
    if _ends_in_totals(sheet):
        return _shortened(sheet, "Skipped the last row, which holds totals.")
    return sheet


def _last_remark(sheet: Sheet) -> str | None:
    """The last row's only cell, if that is a phrase and blanks do not stand for 0 all over."""
    if sheet.numbers.shape[0] < 3:
        return None
    filled = [cells[-1] for cells in sheet.verbatim.values() if cells[-1] is not None]
    if len(filled) != 1 or not isinstance(filled[0], str) or " " not in filled[0].strip():
        return None
    plain = np.delete(np.arange(len(sheet.names)), list(sheet.verbatim))
    if not len(plain) or sheet.numbers[[-1]][:, plain].nnz:
        return None
    return filled[0] if 0 < sheet.missing[plain].min() <= MOST_REMARKS else None


def _ends_in_totals(sheet: Sheet) -> bool:
    rows = sheet.numbers.shape[0]
    if rows < 3 or (figures := sheet.numbers[[-1]]).max() <= 1:
        return False
    others = (np.ones(rows, np.float32) @ sheet.numbers)[figures.indices] - figures.data
    sums = np.isclose(figures.data, others, rtol=1e-3)
    large = np.count_nonzero(figures.data[sums] > 1)
    last = [cells[-1] for cells in sheet.verbatim.values()]
    named = any(isinstance(cell, str) and cell.lower().strip(" :") in _TOTALS for cell in last)
    if named or (last and all(cell is None for cell in last)):
        return bool(large and sums.mean() >= 0.75)
    return bool(rows >= ROWS_FOR_EVIDENCE and large >= 3 and sums.all())


def _shortened(sheet: Sheet, note: str) -> Sheet:
    verbatim = {index: cells[:-1] for index, cells in sheet.verbatim.items()}
    return replace(sheet, numbers=sheet.numbers[:-1], verbatim=verbatim, notes=(*sheet.notes, note))
