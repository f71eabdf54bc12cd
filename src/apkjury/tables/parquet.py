"""Parquet files with a column for each feature."""

from collections.abc import Iterator
from contextlib import contextmanager

import polars as pl

from apkjury.errors import UserError
from apkjury.tables.sheet import Sheet, Wanted, sheet_of_columns
from apkjury.tables.streams import Content

CELLS_AT_ONCE = 1 << 25


@contextmanager
def scanning(content: Content) -> Iterator[pl.LazyFrame]:
    """The file as a lazy frame. Damage that shows while it is read becomes a user's error."""
    try:
        yield content.parquet
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        cause = str(error).partition("\n")[0]
        raise UserError(f"The Parquet file is damaged or cut off: {cause}.") from error


def read_parquet(content: Content, wanted: Wanted) -> Sheet:
    """Read a few columns at a time, since one row group can be larger than memory."""
    with scanning(content) as frame:
        names = frame.collect_schema().names()
        rows = frame.select(pl.len()).collect().item()
        step = max(1, CELLS_AT_ONCE // max(rows, 1))

        def columns() -> Iterator[pl.Series]:
            for first in range(0, len(names), step):
                some = pl.nth(range(first, min(first + step, len(names))))
                yield from frame.select(some).collect().get_columns()
                content.report(min(first + step, len(names)), len(names))

        return sheet_of_columns([name.strip() for name in names], rows, columns(), wanted)
