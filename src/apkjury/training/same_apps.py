"""Finding the apps that a sheet names among a table's rows, by hash or file name."""

import re
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import polars as pl

from apkjury.arrays import Ints
from apkjury.errors import UserError, require
from apkjury.tables.table import Table

_HASHES = ("sha256", "sha1", "md5", "hash")
_FILES = ("path", "filepath", "file", "filename", "apk", "apkname", "app", "name")


def columns_named(frame: pl.DataFrame, *names: str) -> list[pl.Series]:
    """The columns with these names, in their order, whatever the case and punctuation."""
    return [cells for name in names for cells in frame if _plain(cells.name) == name]


def is_app_column(name: str) -> bool:
    return _plain(name) in (*_HASHES, *_FILES, "package", "row")


def match_apps(sheet: pl.DataFrame, table: Table) -> tuple[str, Ints, Ints]:
    """What the apps were matched by, then the lines of the sheet and their rows of the table.

    The surest identifier that both have decides: a hash, a file name, or the number of the row.
    """
    for matched_by, pairs in _matchings(sheet, table):
        require(pairs, f"None of its apps is in the table, going by {matched_by}.")
        lines, rows = np.array(pairs).T
        return matched_by, lines, rows
    raise UserError(
        "It cannot be matched to the table. Both need a column sha256, or both a column of file "
        "names called file or path; or give the sheet a column row, which counts from 1."
    )


def _matchings(sheet: pl.DataFrame, table: Table) -> Iterator[tuple[str, list[tuple[int, int]]]]:
    theirs, ours = (columns_named(frame, *_HASHES) for frame in (sheet, table.extras))
    # Hashes of two kinds differ in length, so they cannot meet by accident.
    lengths = [{len(text) for c in side for text in _texts(c) if text} for side in (theirs, ours)]
    if lengths[0] & lengths[1]:
        rows = _rows_by(*([text.lower() for text in _texts(cells)] for cells in ours))
        lines = ((line, text.lower()) for c in theirs for line, text in enumerate(_texts(c)))
        yield "hash", sorted({(line, row) for line, text in lines for row in rows.get(text, ())})
    theirs, ours = (columns_named(frame, *_FILES) for frame in (sheet, table.extras))
    if theirs and ours:
        yield "file name", list(_by_file(_texts(theirs[0]), _texts(ours[0])))
    for numbers in columns_named(sheet, "row"):
        require(
            numbers.dtype.is_integer() and numbers.is_between(1, len(table)).fill_null(False).all(),
            f"Its column {numbers.name!r} must hold row numbers from 1 to {len(table):,}.",
        )
        yield "row number", list(enumerate(numbers - 1))


def _by_file(theirs: list[str], ours: list[str]) -> Iterator[tuple[int, int]]:
    """A whole path matches first, then a file name that only one path on each side has."""
    by_path, by_name = _rows_by(ours), _rows_by([_file_name(path) for path in ours])
    claimed = {_file_name(path): path for path in theirs}
    for line, path in enumerate(theirs):
        name = _file_name(path)
        rows = by_path.get(path) or by_name.get(name, [])
        require(
            len(rows) <= 1 and (path in by_path or not rows or claimed[name] == path),
            f"Several apps are called {name!r}. Give their whole paths, or a sha256 column.",
        )
        claimed[name] = path
        yield from ((line, row) for row in rows)


def _rows_by(*columns: list[str]) -> dict[str, list[int]]:
    rows = defaultdict(list)
    for texts in columns:
        for row, text in enumerate(texts):
            if text:
                rows[text].append(row)
    return rows


def _texts(cells: pl.Series) -> list[str]:
    text = cells.cast(pl.String).fill_null("").str.strip_chars()
    return text.str.replace_all("\\", "/", literal=True).to_list()


def _file_name(path: str) -> str:
    return path.rpartition("/")[2]


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())
