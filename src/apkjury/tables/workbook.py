"""Excel workbooks."""

import io
import logging
import zipfile
from dataclasses import replace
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
    except (fastexcel.FastExcelError, RuntimeError, *DAMAGE) as error:
        cause = str(error).partition("\n")[0]
        raise UserError(f"The workbook cannot be read: {cause}.") from error


def _read(book: fastexcel.ExcelReader, wanted: Wanted) -> Sheet:
    title, head, notes = _choose_sheet(book)
    rows = [[cell or "" for cell in row] for row in head.rows()]
    header = find_header(rows)
    # Read again below the header, where each column has one type and numbers keep every digit.
    body = book.load_sheet(
        title, header_row=None, skip_rows=header + 1, schema_sample_rows=None
    ).to_polars()
    text = pl.col(pl.String).str.strip_chars().str.to_lowercase()
    content = pl.exclude(pl.String).is_not_null(), ~text.is_in(MISSING)
    filled = body.filter(pl.any_horizontal(*content)) if body.width else body
    names = [name.strip() for name in rows[header]]
    sheet = sheet_of_columns(names, filled.height, filled.iter_columns(), wanted)
    return replace(sheet, notes=notes + empty_rows_note(body.height - filled.height))


def _choose_sheet(book: fastexcel.ExcelReader) -> tuple[str, pl.DataFrame, tuple[str, ...]]:
    sheets = [
        book.load_sheet(title, header_row=None, skip_rows=0, n_rows=ROWS_SEARCHED, dtypes="string")
        for title in book.sheet_names
    ]
    filled = [sheet for sheet in sheets if sheet.width and sheet.visible == "visible"]
    require(filled, "It is empty.")
    widest, *others = sorted(filled, key=lambda sheet: -sheet.width)
    require(
        all(2 * other.width <= widest.width for other in others),
        f"The workbook has several tables: {listed(sheet.name for sheet in filled)}. Save the "
        "ones to read as files of their own.",
    )
    notes = (f"Read the sheet {widest.name!r}, the workbook's widest.",) if others else ()
    return widest.name, widest.to_polars(), notes
