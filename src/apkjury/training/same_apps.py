"""Finding the apps that a sheet names among a table's rows, by hash or file name."""

import re
from collections.abc import Sequence

import polars as pl

from apkjury.errors import UserError, require
from apkjury.tables.table import Table
from apkjury.wording import listed

_HASHES = ("sha256", "sha1", "md5", "hash")
_FILES = ("path", "filepath", "file", "filename", "apk", "apkname", "app", "name")
_KEY = pl.col("key")


def columns_named(frame: pl.DataFrame, *names: str) -> list[pl.Series]:
    """The columns with these names, in their order, whatever the case and punctuation."""
    return [cells for name in names for cells in frame if _plain(cells.name) == name]


def is_app_column(name: str) -> bool:
    return _plain(name) in (*_HASHES, *_FILES, "package", "row")


def match_apps(sheet: pl.DataFrame, table: Table) -> tuple[str, pl.DataFrame]:
    """What the apps were matched by, and each `line` of the sheet with its `row` of the table.

    The surest identifier that both have decides: a hash, a file name, or the number of the row.
    """
    theirs, ours = (columns_named(frame, *_HASHES) for frame in (sheet, table.extras))
    if theirs and ours:
        lines, rows = _keys(theirs, "line"), _keys(ours, "row")
        # Hashes of two kinds differ in length.
        if set(lines["key"].str.len_bytes().unique()) & set(rows["key"].str.len_bytes().unique()):
            return "hash", lines.join(rows, _KEY.str.to_lowercase()).select("line", "row").unique()
    theirs, ours = (columns_named(frame, *_FILES) for frame in (sheet, table.extras))
    if theirs and ours:
        return "file name", _by_file(_keys(theirs[:1], "line"), _keys(ours[:1], "row"))
    for numbers in columns_named(sheet, "row"):
        places = numbers.cast(pl.Float64, strict=False) - 1
        require(
            ((places % 1 == 0) & places.is_between(0, len(table) - 1)).fill_null(False).all(),
            f"Its column {numbers.name!r} must hold row numbers from 1 to {len(table):,}.",
        )
        return "row number", places.cast(pl.UInt32).to_frame("row").with_row_index("line")
    raise UserError(
        "It cannot be matched to the table. Both need a column sha256, or both a column of file "
        "names called file or path; or give the sheet a column row, which counts from 1."
    )


def _by_file(lines: pl.DataFrame, rows: pl.DataFrame) -> pl.DataFrame:
    """A whole path matches first, then a file name that only one path on each side has."""
    name = _KEY.str.split("/").list.last().str.to_lowercase()
    paths = lines.select(_KEY.unique()).with_columns(name=name)
    # One example of a second row is enough to refuse, and keeps the joins small.
    by_path, by_name = (rows.group_by(on=key).agg(pl.col("row").head(2)) for key in (_KEY, name))
    found = (
        paths.join(by_path, left_on="key", right_on="on", how="left")
        .join(by_name, left_on="name", right_on="on", how="left")
        .select("key", "name", row=pl.coalesce("row", "row_right"))
        .drop_nulls()
        .explode("row")
    )
    claims = _KEY.str.to_lowercase().n_unique().over("row")
    unclear = found.filter(_KEY.is_duplicated() | (claims > 1))["name"].unique().sort()
    require(
        unclear.is_empty(),
        f"Several apps are called {listed(map(repr, unclear))}. Give their whole paths, or a "
        "sha256 column.",
    )
    return lines.join(found, "key").select("line", "row")


def _keys(columns: Sequence[pl.Series], place: str) -> pl.DataFrame:
    """The filled cells of these columns as `key`, each with its `place`."""
    frames = (cells.cast(pl.String).to_frame("key").with_row_index(place) for cells in columns)
    tidy = _KEY.str.strip_chars().str.replace_all("\\", "/", literal=True)
    return pl.concat(frames).with_columns(tidy).filter(_KEY != "")


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())
