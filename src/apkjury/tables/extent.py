"""How far a workbook's cells reach, measured before it is read.

The library that reads a sheet allocates the whole rectangle around its cells, at 32 bytes a cell,
and ends the process if it cannot. The size that a sheet declares is often wrong.
"""

import re
import zipfile
from functools import partial
from typing import IO

from apkjury.errors import require
from apkjury.tables.limits import MAX_SHEET_CELLS
from apkjury.tables.streams import BLOCK

HARMLESS_CELLS = 5_000_000
_FILLED_CELL = re.compile(rb' r="([A-Z]{1,3})(\d{1,9})"[^>/]{0,200}>\s*<[^/]')
_OVERLAP = 400


def check_extents(workbook: zipfile.ZipFile) -> None:
    """Refuse a workbook with a sheet that is too large, or that stray cells make so."""
    for part in workbook.infolist():
        if "worksheets/" in part.filename and part.filename.endswith(".xml"):
            with workbook.open(part) as sheet:
                _check(*_used_lines(sheet))


def _used_lines(sheet: IO[bytes]) -> tuple[list[bytes], list[int]]:
    """The columns and the rows that hold anything, in order."""
    columns: set[bytes] = set()
    rows: set[bytes] = set()
    text = b""
    for block in iter(partial(sheet.read, BLOCK), b""):
        text = text[-_OVERLAP:] + block
        cells = _FILLED_CELL.findall(text)
        columns.update([column for column, _ in cells])
        rows.update([row for _, row in cells])
    return sorted(columns, key=_column_number), sorted(map(int, rows))


def _check(columns: list[bytes], rows: list[int]) -> None:
    if not rows:
        return
    # Reading starts at the first row, wherever the cells do.
    area = rows[-1] * (_column_number(columns[-1]) - _column_number(columns[0]) + 1)
    require(
        area <= max(HARMLESS_CELLS, 4 * len(rows) * len(columns)),
        f"A sheet has stray cells far from its table: they reach row {rows[-1]:,} and column "
        f"{columns[-1].decode()}. Delete them.",
    )
    require(
        area <= MAX_SHEET_CELLS,
        f"A sheet spans more than the limit of {MAX_SHEET_CELLS:,} cells. Save it as CSV.",
    )


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**place for place, letter in enumerate(letters[::-1]))
