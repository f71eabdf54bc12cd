"""Excel workbooks."""

import io
import logging
import zipfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import fastexcel
import polars as pl

from apkjury.errors import UserError, require
from apkjury.tables.extent import check_extents
from apkjury.tables.header import ROWS_SEARCHED, find_header
from apkjury.tables.limits import MAX_PACKED_BYTES
from apkjury.tables.numbers import MISSING
from apkjury.tables.sheet import Sheet, Wanted, empty_rows_note, sheet_of_columns
from apkjury.tables.streams import DAMAGE
from apkjury.wording import listed

# Without a handler, Python would print its warning about each empty column.
logging.getLogger("fastexcel").addHandler(logging.NullHandler())


def read_workbook(source: Path | bytes, wanted: Wanted) -> Sheet:
    """Read the one sheet that holds a table."""
    try:
        with zipfile.ZipFile(io.BytesIO(source) if isinstance(source, bytes) else source) as parts:
            require(
                sum(part.file_size for part in parts.infolist()) <= MAX_PACKED_BYTES,
                f"It inflates to more than the limit of {MAX_PACKED_BYTES >> 30} GB for workbooks. "
                "Save it as CSV.",
            )
            check_extents(parts)
        return _read(fastexcel.read_excel(source), wanted)
    except (fastexcel.FastExcelError, RuntimeError, EOFError, *DAMAGE) as error:
        cause = str(error).partition("\n")[0]
        raise UserError(f"The workbook cannot be read: {cause}.") from error


def _read(book: fastexcel.ExcelReader, wanted: Wanted) -> Sheet:
    chosen, notes = _choose_sheet(book)
    body = chosen.to_polars()
    names = body.columns
    if _as_written(names):
        find_header([names])
    else:
        # Each load parses the whole sheet, so only a sheet with titles or gaps gets these two.
        load = partial(book.load_sheet, chosen.name, header_row=None)
        head = load(skip_rows=0, n_rows=ROWS_SEARCHED, dtypes="string").to_polars()
        rows = [[cell or "" for cell in row] for row in head.rows()]
        header = find_header(rows)
        names, body = rows[header], load(skip_rows=header + 1, schema_sample_rows=None).to_polars()
    text = pl.col(pl.String).str.strip_chars().str.to_lowercase()
    content = pl.exclude(pl.String).is_not_null(), ~text.is_in(MISSING)
    filled = body.filter(pl.any_horizontal(*content)) if body.width else body
    names = [name.strip() for name in names]
    sheet = sheet_of_columns(names, filled.height, filled.iter_columns(), wanted)
    return replace(sheet, notes=notes + empty_rows_note(body.height - filled.height))


def _as_written(names: list[str]) -> bool:
    """False if the library made up a name, for an empty cell or a repeat."""
    taken = {"__UNNAMED_", *names}
    return not any(name.rpartition("_")[0] in taken for name in names)


def _choose_sheet(book: fastexcel.ExcelReader) -> tuple[fastexcel.ExcelSheet, tuple[str, ...]]:
    sheets = [book.load_sheet(title, schema_sample_rows=None) for title in book.sheet_names]
    filled = [sheet for sheet in sheets if sheet.width and sheet.visible == "visible"]
    require(filled, "It is empty.")
    widest, *others = sorted(filled, key=lambda sheet: -sheet.width)
    require(
        all(2 * other.width <= widest.width for other in others),
        f"The workbook has several tables: {listed(sheet.name for sheet in filled)}. Save the "
        "ones to read as files of their own.",
    )
    return widest, (f"Read the sheet {widest.name!r}, the workbook's widest.",) if others else ()
