"""The date of each row, however it is spelled."""

from typing import TypeAlias

import numpy as np
import polars as pl
from numpy.typing import NDArray

from apkjury.errors import UserError, require
from apkjury.tables.numbers import MISSING, as_text
from apkjury.tables.screening import role_by_name
from apkjury.tables.table import Table
from apkjury.wording import listed

Dates: TypeAlias = NDArray[np.datetime64]

_MOMENT = pl.Datetime("ms")
_CLOCK = (
    r"(?i)[ T,]+(?<hour>\d{1,2}):(?<minute>\d\d)(?::(?<second>\d\d)(?:[.,]\d+)?)?\s*(?<half>[ap]m)?"
    r"\s*(?:z|utc|gmt)?(?:(?<sign>[+-])(?<zone_hour>\d\d):?(?<zone_minute>\d\d)?)?$"
)
# Each spelling with its format, once every separator has become a hyphen.
_SPELLINGS = (
    (r"^\d{4}-\d\d?-\d\d?$", "%Y-%m-%d"),
    (r"^(19|20)\d{6}$", "%Y%m%d"),
    (r"^\d{4}-[a-z]{3}-\d\d?$", "%Y-%b-%d"),
    (r"^\d\d?-[a-z]{3}-\d{4}$", "%d-%b-%Y"),
    (r"^\d\d?-[a-z]{3}-\d\d$", "%d-%b-%y"),
    (r"^[a-z]{3}-\d\d?-\d{4}$", "%b-%d-%Y"),
)
_TIDYING = (
    (r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\W+", ""),
    (r"(\d)(st|nd|rd|th)\b", "$1"),
    (r"([a-z]{3})[a-z]+", "$1"),
    (r"[\s/.,-]+", "-"),
    (r"^((19|20)\d\d)(-0)?$", "$1-1"),
    (r"^(\d{4}-\d\d?)$", "$1-1"),
    (r"^([a-z]{3}|\d\d?)-(\d{4})$", "$2-$1-1"),
)
# Numbers that are dates: their range, milliseconds for each unit, and the count at 1970.
_COUNTS = ((25_569, 73_050, 86_400_000, 25_569), (1e8, 4.2e9, 1000, 0), (1e11, 4.2e12, 1, 0))


def row_dates(table: Table, column: str | None = None) -> Dates:
    """Each row's date, or NaT where the cell is empty. By default, from the one date column."""
    columns = {name.lower(): name for name in table.extras.columns}
    if column is not None:
        name = column if column in table.extras.columns else columns.get(column.lower())
        offer = f" It has {listed(columns.values())}." if columns else ""
        require(name is not None, f"The table has no column {column!r} beside its features.{offer}")
        return parse_dates(table.extras[str(name)])
    found = [cells for cells in table.extras if _looks_dated(cells)]
    require(found, "The table has no column of dates. Name one, or add one called `date`.")
    # `year` and `month` beside a full date only repeat it.
    full = [c for c in found if not c.name.lower().endswith(("year", "month"))] or found
    full = [cells for cells in full if cells.name.lower() == "date"] or full
    require(
        len(full) == 1,
        f"The table has several columns of dates: {listed(c.name for c in full)}. Name one.",
    )
    return parse_dates(full[0])


def _looks_dated(cells: pl.Series) -> bool:
    if cells.null_count() == len(cells):
        return False
    if cells.dtype in (pl.Date, pl.Datetime) or role_by_name(cells.name) == "dates":
        return True
    spelled = r"^(\d{4}[-/]\d\d?[-/]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4})\b|^1\d{9}(\d{3})?(\.0)?$"
    return as_text(cells.drop_nulls().head(100)).str.contains(spelled).all()


def parse_dates(cells: pl.Series) -> Dates:
    """Dates in UTC, to the second. Where day and month could be swapped, that is an error."""
    if cells.dtype in (pl.Date, pl.Datetime):
        return cells.cast(_MOMENT).to_numpy().astype("datetime64[s]")
    text = as_text(cells).str.strip_chars().str.to_lowercase().replace(list(MISSING), None)
    day = text.str.replace(_CLOCK, "")
    for pattern, replacement in _TIDYING:
        day = day.str.replace_all(pattern, replacement)
    readings = [_read(day, *spelling) for spelling in _SPELLINGS]
    dates = pl.select(pl.coalesce(*readings, _day_and_month(day, cells)) + _time_of_day(text))
    moments = pl.select(pl.coalesce(dates.to_series(), *_counted(text))).to_series()
    if (unread := (moments.is_null() & text.is_not_null()).arg_true()).len():
        raise UserError(f"{_cell(cells, unread[0])}, which is no date. Write it as 2024-01-31.")
    return moments.to_numpy().astype("datetime64[s]")


def _read(day: pl.Series, pattern: str, form: str) -> pl.Series:
    fitting = pl.select(pl.when(day.str.contains(pattern)).then(day)).to_series()
    return fitting.str.to_date(form, strict=False).cast(_MOMENT)


def _day_and_month(day: pl.Series, cells: pl.Series) -> pl.Series:
    """Dates such as 01/02/2024, in the order that the column's other dates allow."""
    day = day.str.replace(r"^(\d\d?-\d\d?)-([0-6]\d)$", "${1}-20$2")
    day = day.str.replace(r"^(\d\d?-\d\d?)-(\d\d)$", "${1}-19$2")
    day_first, month_first = (
        _read(day, r"^\d\d?-\d\d?-\d{4}$", form) for form in ("%d-%m-%Y", "%m-%d-%Y")
    )
    only_day = (day_first.is_not_null() & month_first.is_null()).any()
    only_month = (month_first.is_not_null() & day_first.is_null()).any()
    # Nobody writes the month first with dots.
    dotted = as_text(cells.filter(day_first.is_not_null())).str.contains(r"^\s*\d+\.").all()
    if only_month != only_day or (dotted and not only_month):
        return month_first if only_month else day_first
    if (unsure := (day_first != month_first).arg_true()).len():
        raise UserError(
            f"{_cell(cells, unsure[0])}, which is ambiguous: the day or the month could come "
            "first. Write the dates as 2024-01-31."
        )
    return day_first


def _time_of_day(text: pl.Series) -> pl.Expr:
    parts = text.str.extract_groups(_CLOCK).struct.unnest()

    def part(name: str) -> pl.Expr:
        return pl.lit(parts[name]).cast(pl.Int64).fill_null(0)

    afternoon = (parts["half"] == "pm").cast(pl.Int64)
    hour = pl.coalesce(part("hour") % 12 + 12 * afternoon, part("hour"))
    east = pl.when(parts["sign"] == "-").then(-1).otherwise(1)
    minutes = 60 * hour + part("minute") - east * (60 * part("zone_hour") + part("zone_minute"))
    return pl.duration(minutes=minutes, seconds=part("second"), time_unit="ms")


def _counted(text: pl.Series) -> list[pl.Expr]:
    """A spreadsheet's day numbers, and Unix times in seconds or milliseconds."""
    number = pl.lit(text.cast(pl.Float64, strict=False))
    return [
        ((pl.when(number.is_between(low, high)).then(number) - origin) * unit)
        .round()
        .cast(pl.Int64)
        .cast(_MOMENT)
        for low, high, unit, origin in _COUNTS
    ]


def _cell(cells: pl.Series, row: int) -> str:
    return f"Column {cells.name!r} holds {str(cells[row])[:60]!r} in data row {row + 1}"
