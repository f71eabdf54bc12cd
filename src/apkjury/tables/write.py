"""Writing tables, in the format that the file's suffix names."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import polars as pl

from apkjury.arrays import BENIGN, MALWARE, Sparse
from apkjury.errors import UserError, require
from apkjury.features.feature import Feature
from apkjury.features.keys import plain_name
from apkjury.features.names import identify
from apkjury.files import PathLike, atomic_write
from apkjury.spreadsheet import guard
from apkjury.tables.about import about
from apkjury.tables.numbers import as_text
from apkjury.tables.screening import role_by_name
from apkjury.tables.stamp import LABEL_COLUMN, STAMP_COLUMN, Stamp, checksum
from apkjury.tables.stored import OWN_COLUMNS, write_parquet, write_stored
from apkjury.tables.table import Table
from apkjury.wording import listed

SUFFIXES = (".csv", ".tsv", ".parquet", ".xlsx")
EXCEL_ROWS, EXCEL_COLUMNS, EXCEL_TEXT = 1_048_575, 16_384, 32_767
CELLS_AT_ONCE = 1 << 22


def check_table_path(path: PathLike) -> str:
    """The suffix of a path that a table can be written to. Call it before long work."""
    suffix = Path(path).suffix.lower()
    require(suffix in SUFFIXES, f"Cannot write {path}: name it {', '.join(SUFFIXES)}.")
    return suffix


def write_table(table: Table, path: PathLike) -> None:
    """Write a table that `load_table` reads back equal. Parquet holds any table, and sparsely."""
    suffix = check_table_path(path)
    with atomic_write(path) as draft, about(f"Cannot write {path}"):
        taken = {STAMP_COLUMN, *OWN_COLUMNS}.intersection(table.extras.columns)
        require(not taken, f"The column name {listed(taken)} is reserved.")
        if suffix == ".parquet":
            write_stored(table, draft)
            return
        require(table.known.all(), "Only .parquet can say which pooled table lacked a feature.")
        names = _column_names(table.features)
        _write_sheet(draft, suffix, _leading_columns(table, names), names, table.values)


def write_frame(frame: pl.DataFrame, path: PathLike) -> None:
    """Write a data frame, so that no spreadsheet runs its text as formulas."""
    suffix = check_table_path(path)
    with atomic_write(path) as draft, about(f"Cannot write {path}"):
        if suffix == ".parquet":
            write_parquet(frame, draft)
        else:
            _write_sheet(draft, suffix, frame, [], None)


def _column_names(features: Sequence[Feature]) -> list[str]:
    """The features' spellings, with the kind added where the header alone would not tell it."""
    names = [
        feature.spelling if feature.key == read.key else f"{feature.kind}:{plain_name(feature)}"
        for feature, read in zip(features, identify([f.spelling for f in features]), strict=True)
    ]
    changed = any(name != feature.spelling for name, feature in zip(names, features, strict=True))
    again = identify(names) if changed else features
    lost = [f.spelling for f, read in zip(features, again, strict=True) if f.key != read.key]
    require(not lost, f"Only .parquet can keep the meaning of the columns {listed(lost)}.")
    return names


def _leading_columns(table: Table, names: Sequence[str]) -> pl.DataFrame:
    words = {MALWARE: "malware", BENIGN: "benign"}
    labels = pl.Series(table.labels).replace_strict(words, default=None, return_dtype=pl.String)
    taken = LABEL_COLUMN in {*table.extras.columns, *names}
    columns = [*table.extras, labels.alias(f"apkjury_{LABEL_COLUMN}" if taken else LABEL_COLUMN)]
    synthetic = any(source.synthetic for source in table.sources)
    vague = any(f.kind == "other" or role_by_name(f.spelling) for f in table.features)
    if table.complete or table.extracted or synthetic or table.extras.width or vague:
        stamp = str(Stamp(checksum(names), table.complete, synthetic, table.extracted))
        columns.append(pl.repeat(stamp, len(table), eager=True).alias(STAMP_COLUMN))
    return pl.DataFrame(columns)


def _write_sheet(
    path: Path, suffix: str, frame: pl.DataFrame, names: Sequence[str], values: Sparse | None
) -> None:
    header = [*frame.columns, *names]
    plain = [c if c.dtype.is_numeric() or c.dtype == pl.Boolean else as_text(c) for c in frame]
    rows = pl.DataFrame(plain).iter_rows()
    if suffix == ".xlsx":
        require(
            frame.height <= EXCEL_ROWS and len(header) <= EXCEL_COLUMNS,
            f"A workbook holds {EXCEL_ROWS:,} rows of {EXCEL_COLUMNS:,} columns. Use .parquet.",
        )
        if values is not None:
            dense = (row for block in _dense_blocks(values) for row in block.tolist())
            rows = ((*left, *right) for left, right in zip(rows, dense, strict=True))
        _write_workbook(path, header, rows)
        return
    separator = "\t" if suffix == ".tsv" else ","
    with path.open("wb") as file:
        file.write(_line(header, separator) + b"\n")
        ends = _number_lines(values, separator) if names else iter([b"\n"] * frame.height)
        file.writelines(_line(row, separator) + end for row, end in zip(rows, ends, strict=True))


def _line(cells: Iterable[object], separator: str) -> bytes:
    line = io.StringIO()
    # The writer quotes cells that hold a character of the terminator. A spreadsheet that splits
    # at semicolons must not find a formula after one.
    writer = csv.writer(line, delimiter=separator, lineterminator=";\r\n")
    writer.writerow([guard(cell) if isinstance(cell, str) else cell for cell in cells])
    return line.getvalue()[:-3].encode(errors="backslashreplace")


def _dense_blocks(values: Sparse) -> Iterator[Sparse]:
    step = max(1, CELLS_AT_ONCE // max(values.shape[1], 1))
    return (values[first : first + step].toarray() for first in range(0, values.shape[0], step))


def _number_lines(values: Sparse, separator: str) -> Iterator[bytes]:
    """Each row as text, with a separator before every number."""
    digits = np.isin(values.data, range(10)).all()
    for block in _dense_blocks(values.astype(np.uint8) if digits else values):
        if digits:
            text = np.full((len(block), 2 * block.shape[1] + 1), ord(separator), np.uint8)
            text[:, 1::2], text[:, -1] = block + ord("0"), ord("\n")
            yield from map(bytes, text)
        else:
            cells = pl.Series(block.ravel()).cast(pl.String).str.strip_suffix(".0")
            lines = cells.reshape(block.shape).arr.join(separator)
            yield from (f"{separator}{line}\n".encode() for line in lines)


def _write_workbook(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    import xlsxwriter  # slow to import, and seldom needed

    as_written = {"strings_to_formulas": False, "strings_to_urls": False, "nan_inf_to_errors": True}
    content = io.BytesIO()  # On a full disk, the library would leave its archive open.
    try:
        with xlsxwriter.Workbook(content, {"constant_memory": True, **as_written}) as book:
            sheet = book.add_worksheet()
            # Left to itself, `write` takes "{=...}" for an array formula despite the options.
            sheet.add_write_handler(str, lambda _, *cell: sheet.write_string(*cell))
            sheet.write_row(0, 0, header)
            for number, row in enumerate(rows, 1):
                failed = sheet.write_row(number, 0, row)
                require(not failed, f"A cell in row {number} is over {EXCEL_TEXT:,} characters.")
    except xlsxwriter.exceptions.XlsxFileError as error:
        raise UserError(f"{error}.") from error
    path.write_bytes(content.getbuffer())
