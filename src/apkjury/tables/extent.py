"""How far a workbook's cells reach, measured before it is read.

The library that reads a sheet allocates the whole rectangle around its cells, at 32 bytes a cell,
and ends the process if it cannot. The size that a sheet declares is often wrong.
"""

import re
import zipfile
from collections.abc import Iterator
from functools import partial
from typing import IO

from apkjury.errors import require
from apkjury.tables.limits import MAX_SHEET_CELLS
from apkjury.tables.streams import BLOCK

HARMLESS_CELLS = 5_000_000
_PLACE = re.compile(rb' r="([A-Z]{1,3})(\d{1,9})"')


def check_extents(workbook: zipfile.ZipFile) -> None:
    """Refuse a workbook with a sheet that is too large, or that stray cells make so."""
    for part in workbook.infolist():
        if "worksheets/" in part.filename and part.filename.endswith(".xml"):
            with workbook.open(part) as sheet:
                _check(list(_row_ends(sheet)))


def _row_ends(sheet: IO[bytes]) -> Iterator[tuple[int, bytes, int]]:
    """For each row that holds a value: its number, its last such column, and its cells."""
    rest = b""
    for block in iter(partial(sheet.read, BLOCK), b""):
        *rows, rest = (rest[-BLOCK:] + block).split(b"row>")
        for row in rows:
            last_value = max(row.rfind(b"v>"), row.rfind(b"is>"), 0)
            if last_value and (place := _PLACE.match(row, row.rfind(b' r="', 0, last_value))):
                yield int(place[2]), place[1], row.count(b' r="')


def _check(ends: list[tuple[int, bytes, int]]) -> None:
    if not ends:
        return
    rows, columns, cells = zip(*ends, strict=True)
    last_column = max(set(columns), key=_column_number)
    area = max(rows) * _column_number(last_column)
    require(
        area <= max(HARMLESS_CELLS, 4 * len(rows) * max(cells)),
        f"A sheet has stray cells far from its table: they reach row {max(rows):,} and column "
        f"{last_column.decode()}. Delete them.",
    )
    require(
        area <= MAX_SHEET_CELLS,
        f"A sheet spans more than the limit of {MAX_SHEET_CELLS:,} cells. Save it as CSV.",
    )


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**place for place, letter in enumerate(letters[::-1]))
