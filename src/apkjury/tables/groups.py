"""Grouping a table's rows by one of its columns."""

from dataclasses import replace

import numpy as np
import polars as pl

from apkjury.arrays import Ints
from apkjury.errors import require
from apkjury.tables.table import Table, index_of

EMPTY = "(empty)"


def set_aside(table: Table, column: str) -> Table:
    """The table with this column among its extras: a group's number must not be learnt from."""
    if table.extra(column) is not None:
        return table
    index = index_of(column, [feature.spelling for feature in table.features])
    others = ", ".join(table.extras.columns) or "none"
    require(
        index is not None and len(table.features) > 1,
        f"The table has no column {column!r}. Its columns beside features: {others}.",
    )
    assert index is not None
    name = table.features[index].spelling
    numbers = pl.Series(table.values[:, [index]].toarray().ravel())
    cells = (f"{name} " + numbers.cast(pl.String).str.strip_suffix(".0")).alias(name)
    rest = table.keep(np.delete(np.arange(len(table.features)), index))
    extras = pl.DataFrame([*table.extras, cells])
    return replace(rest, extras=extras, complete=table.complete)


def rows_by_value(table: Table, column: str) -> dict[str, Ints]:
    """The rows of each value of an extra column, whatever its letter case and stray spaces."""
    cells = table.extras[:, index_of(column, table.extras.columns) or 0].cast(pl.String)
    names = cells.str.strip_chars().replace("", None).fill_null(EMPTY)
    frame = pl.DataFrame({"key": names.str.to_lowercase(), "name": names}).with_row_index("row")
    groups = frame.group_by("key").agg(pl.col("name").min(), pl.col("row")).sort("key")
    return {name: np.array(rows, np.int64) for _, name, rows in groups.iter_rows()}
