"""Parquet files with a column for each feature."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from apkjury.errors import UserError
from apkjury.tables.sheet import Sheet, Wanted, sheet_of_columns

CELLS_AT_ONCE = 1 << 25


@contextmanager
def scanning(source: Path | bytes) -> Iterator[pl.LazyFrame]:
    """The file as a lazy frame. Damage that shows while it is read becomes a user's error."""
    try:
        yield pl.scan_parquet(source, glob=False, hive_partitioning=False)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        cause = str(error).partition("\n")[0]
        raise UserError(f"The Parquet file is damaged or cut off: {cause}.") from error


def read_parquet(source: Path | bytes, wanted: Wanted, report: Callable[[int, int], None]) -> Sheet:
    """Read a few columns at a time, since one row group can be larger than memory."""
    with scanning(source) as frame:
        names = frame.collect_schema().names()
        rows = frame.select(pl.len()).collect().item()
        step = max(1, CELLS_AT_ONCE // max(rows, 1))

        def columns() -> Iterator[pl.Series]:
            for first in range(0, len(names), step):
                some = pl.nth(range(first, min(first + step, len(names))))
                yield from frame.select(some).collect().iter_columns()
                report(min(first + step, len(names)), len(names))

        return sheet_of_columns([name.strip() for name in names], rows, columns(), wanted)
