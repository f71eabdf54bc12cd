"""Writing tables, in the format that the file's suffix names."""

import io
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeAlias

import numpy as np
import polars as pl

from apkjury.arrays import BENIGN, MALWARE, Floats
from apkjury.cores import one_ahead
from apkjury.disk.matrix import in_memory
from apkjury.errors import UserError, require
from apkjury.features.feature import Feature, plain_name
from apkjury.features.names import identify
from apkjury.files import PathLike, atomic_write
from apkjury.public import public
from apkjury.tables.load import TableLike, open_table
from apkjury.tables.numbers import as_text
from apkjury.tables.screening import role_by_name
from apkjury.tables.stored import (
    LABEL_COLUMN,
    OWN_COLUMNS,
    STAMP_COLUMN,
    Origin,
    Stamp,
    checksum,
    write_stored,
    writing,
)
from apkjury.tables.table import (
    MAX_COLUMNS,
    MAX_LINE,
    MAX_SHEET_CELLS,
    MAX_TEXT_BYTES,
    Table,
    about,
    loaded,
)
from apkjury.tables.unknown import fits_in_text
from apkjury.text import FORMULA, listed

SUFFIXES = (".csv", ".tsv", ".parquet", ".xlsx")
EXCEL_ROWS, EXCEL_COLUMNS, EXCEL_TEXT = 1_048_575, 16_384, 32_767
CELLS_AT_ONCE, ROWS_AT_ONCE = 1 << 22, 1 << 15

_Rows: TypeAlias = tuple[pl.DataFrame, Floats | None]
"""Some rows: their leading columns, and their features if the table has any."""


def check_table_path(path: PathLike) -> str:
    """The suffix of a path that a table can be written to. Call it before long work."""
    suffix = Path(path).suffix.lower()
    require(suffix in SUFFIXES, f"Cannot write {path}: name it {', '.join(SUFFIXES)}.")
    return suffix


@public()
def write_table(table: TableLike, path: PathLike) -> None:
    """Write a table so that `load_table` reads the same table back.

    Parameters
    ----------
    table
        A table, or anything else that `load_table` takes.
    path
        A .parquet, .csv, .tsv or .xlsx file. Parquet is sparse, and holds any table.

    >>> import apkjury, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     write_table(apkjury.synthetic_sample(50), f"{folder}/apps.parquet")
    ...     len(apkjury.load_table(f"{folder}/apps.parquet"))
    50
    """
    check_table_path(path)
    save_table(open_table(table, labelled=False), path)


def save_table(table: Table, path: PathLike, origin: Origin | None = None) -> None:
    suffix = check_table_path(path)
    with atomic_write(path) as temporary, about(f"Cannot write {path}"):
        taken = {STAMP_COLUMN, *OWN_COLUMNS}.intersection(table.extras.columns)
        require(not taken, f"The column name {listed(taken)} is reserved.")
        if suffix == ".parquet":
            write_stored(table, temporary, origin)
            return
        width = len(table.features)
        require(width <= MAX_COLUMNS, f"{width:,} columns are too many for {suffix}. Use .parquet.")
        table = loaded(table, values=False)
        require(fits_in_text(table), "Only .parquet can say which pooled table lacked a feature.")
        names = _column_names(table.features)
        _write_sheet(temporary, suffix, _leading_columns(table, names), names, table)


def write_frame(frame: pl.DataFrame, path: PathLike) -> None:
    """Write a data frame, so that no spreadsheet runs its text as formulas."""
    suffix = check_table_path(path)
    with atomic_write(path) as temporary, about(f"Cannot write {path}"):
        if suffix == ".parquet":
            with writing(temporary) as file:
                frame.write_parquet(file)
        else:
            _write_sheet(temporary, suffix, frame, [], None)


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
    path: Path, suffix: str, frame: pl.DataFrame, names: Sequence[str], table: Table | None
) -> None:
    header = [name.encode(errors="backslashreplace").decode() for name in (*frame.columns, *names)]
    frame = pl.DataFrame([c if _is_number(c) else as_text(c) for c in frame])
    step = int(np.clip(CELLS_AT_ONCE // max(len(header), 1), 1, ROWS_AT_ONCE))
    blank = None if table is None else table.untraced_cells

    def numbers(rows: slice) -> Floats | None:
        if table is None or blank is None:
            return None
        cells: Floats = in_memory(table.values[rows]).toarray()
        if blank.any():
            cells[blank[table.source_of_row[rows]]] = np.nan
        return cells

    blocks = (
        (frame[rows], numbers(rows))
        for rows in (slice(first, first + step) for first in range(0, frame.height, step))
    )
    _check_size(frame.height, header, suffix)
    if suffix == ".xlsx":
        _write_workbook(path, header, (row for block in blocks for row in _rows(*block)))
    else:
        _write_text(path, header, blocks, "\t" if suffix == ".tsv" else ",")


def _check_size(rows: int, header: list[str], suffix: str) -> None:
    """Refuse what could not be read back. A cell of text takes two bytes at least."""
    columns, length = len(header), sum(len(name) + 3 for name in header)
    require(length < MAX_LINE, f"The columns' names are too long for {suffix}. Use .parquet.")
    fits = 2 * rows * columns <= MAX_TEXT_BYTES
    if suffix == ".xlsx":
        fits = rows <= EXCEL_ROWS and columns <= EXCEL_COLUMNS
        fits = fits and (rows + 1) * columns <= MAX_SHEET_CELLS
    require(fits, f"{rows:,} rows of {columns:,} columns are too many for {suffix}. Use .parquet.")


def _is_number(cells: pl.Series) -> bool:
    return cells.dtype.is_numeric() or cells.dtype == pl.Boolean


def _write_text(path: Path, header: list[str], blocks: Iterable[_Rows], separator: str) -> None:
    """Polars' writer would need a column for each feature, and does not guard against formulas."""

    def frames() -> Iterator[pl.DataFrame]:
        yield _fields(pl.Series(header, dtype=pl.String), separator).str.join(separator).to_frame()
        for left, numbers in blocks:
            fields = [_fields(cells, separator) for cells in left]
            fields += [] if numbers is None else [_joined(numbers, separator)]
            yield pl.DataFrame({str(place): cells for place, cells in enumerate(fields)})

    with writing(path) as file:
        for frame in one_ahead(frames()):
            frame.write_csv(file, include_header=False, separator=separator, quote_style="never")


def _fields(text: pl.Series, separator: str) -> pl.Series:
    if _is_number(text):
        return text
    # Looking is much quicker than replacing, and most columns need no change.
    if text.str.contains(f"^({FORMULA})").any():
        text = text.str.replace(f"^({FORMULA})", "'$1")
    # A spreadsheet that splits at semicolons must not find a formula after one.
    needs_quotes = text.str.contains(f'[{separator};"\r\n]')
    if not needs_quotes.any():
        return text
    has_quotes = text.str.contains('"', literal=True).any()
    inner = text.str.replace_all('"', '""', literal=True) if has_quotes else text
    quoted = pl.select(pl.concat_str(pl.lit('"'), inner, pl.lit('"'))).to_series()
    return quoted.zip_with(needs_quotes, text)


def _joined(numbers: Floats, separator: str) -> pl.Series:
    """Each row of numbers as text. NaN is a blank cell."""
    digits = np.fmin(np.fmax(numbers, 0), 9).astype(np.uint8)
    if not np.array_equal(digits, numbers):
        cells = pl.Series(numbers.ravel(), nan_to_null=True).cast(pl.String).str.strip_suffix(".0")
        return cells.fill_null("").reshape(numbers.shape).arr.join(separator)
    text = np.full((len(numbers), 2 * numbers.shape[1] - 1), ord(separator), np.uint8)
    text[:, ::2] = digits + ord("0")
    return pl.Series(text.view(f"S{text.shape[1]}").ravel().tolist()).cast(pl.String)


def _rows(left: pl.DataFrame, numbers: Floats | None) -> Iterator[Sequence[object]]:
    if numbers is not None and np.isnan(numbers).any():
        numbers = np.where(np.isnan(numbers), np.array(None), numbers)
    right = [[]] * left.height if numbers is None else numbers.tolist()
    return ((*start, *end) for start, end in zip(left.iter_rows(), right, strict=True))


def _write_workbook(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    import xlsxwriter  # slow to import, and seldom needed

    options = {"constant_memory": True, "nan_inf_to_errors": True}
    content = io.BytesIO()  # On a full disk, the library would leave its archive open.
    try:
        with (
            TemporaryDirectory() as scratch,  # After a failure, the rows would stay on disk.
            xlsxwriter.Workbook(content, {"tmpdir": scratch, **options}) as book,
        ):
            sheet = book.add_worksheet()
            # Left to itself, `write` takes "=..." for a formula and an address for a link.
            sheet.add_write_handler(str, lambda _, *cell: sheet.write_string(*cell))
            sheet.write_row(0, 0, header)
            for number, row in enumerate(rows, 1):
                failed = sheet.write_row(number, 0, row)
                require(not failed, f"A cell in row {number} is over {EXCEL_TEXT:,} characters.")
    except xlsxwriter.exceptions.XlsxFileError as error:
        raise UserError(f"{error}.") from error
    path.write_bytes(content.getvalue())
