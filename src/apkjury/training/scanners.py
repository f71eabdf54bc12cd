"""Other scanners' verdicts beside a detector's, on the same apps.

The sheet names each app, and has either a column for each scanner, with `NAME seconds` beside it
where known, or the columns `scanner`, `verdict` and `seconds`.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import polars as pl

from apkjury.arrays import BENIGN, MALWARE, UNLABELLED, Bools, Floats, Ints
from apkjury.errors import UserError, require
from apkjury.files import PathLike
from apkjury.metrics import proportion
from apkjury.results.scanners import Rates, Scanner, ScannerComparison
from apkjury.tables.about import about
from apkjury.tables.frames import read_frame
from apkjury.tables.labels import parse_labels
from apkjury.tables.numbers import NumberColumn
from apkjury.tables.screening import is_label_name
from apkjury.tables.table import Table
from apkjury.training.same_apps import columns_named, is_app_column, match_apps
from apkjury.wording import listed

_SECONDS = re.compile(r"(.*?)[\W_]+(seconds|secs?|s)\W*", re.IGNORECASE)
# Beyond the words for labels: those of VirusTotal's reports, and of `apkjury scan`.
_VERDICTS = (
    dict.fromkeys(("detected", "flagged", "positive"), "malware")
    | dict.fromkeys(("undetected", "not detected", "harmless", "unflagged", "negative"), "benign")
    | dict.fromkeys(("timeout", "confirmed-timeout", "failure", "type-unsupported", "error"), "")
)


@dataclass(frozen=True)
class _Verdicts:
    """What one scanner said on each line of the sheet."""

    name: str
    said: Ints
    seconds: Floats


def compare_scanners(sheet: PathLike, table: Table, flagged: Bools) -> ScannerComparison:
    """Set the scanners of a sheet beside a detector that flagged these rows of a table."""
    frame = read_frame(sheet)
    with about(sheet):
        matched_by, lines, rows = match_apps(frame, table)
        names = columns_named(frame, "scanner", "engine", "product", "antivirus")
        scanners, ignored = _by_line(frame, names[0]) if names else _by_column(frame)
        require(
            scanners,
            "It has no column of verdicts (malware or benign, 1 or 0) headed by a scanner's name.",
        )
        results = tuple(_measure(each, lines, rows, table.labels, flagged) for each in scanners)
    notes = [f"These columns hold no scanner's verdicts: {listed(ignored)}."] if ignored else []
    if strangers := frame.height - len(np.unique(lines)):
        notes.append(f"{strangers:,} of the scanners' lines name no app of the table.")
    return ScannerComparison(matched_by, results, tuple(notes))


def _by_line(frame: pl.DataFrame, names: pl.Series) -> tuple[list[_Verdicts], list[str]]:
    verdicts = columns_named(frame, "verdict", "detected", "result")
    require(verdicts, f"Beside the column {names.name!r} it needs one called verdict.")
    said = _verdicts(verdicts[0])
    seconds = _seconds(next(iter(columns_named(frame, "seconds", "secs")), None), frame.height)
    spelt = names.cast(pl.String).str.strip_chars().fill_null("").to_list()
    require(all(spelt), f"A line has no name in the column {names.name!r}.")
    keys = np.array([name.casefold() for name in spelt])
    firsts = np.sort(np.unique(keys, return_index=True)[1])
    return [
        _Verdicts(spelt[i], np.where(keys == keys[i], said, UNLABELLED), seconds) for i in firsts
    ], []


def _by_column(frame: pl.DataFrame) -> tuple[list[_Verdicts], list[str]]:
    columns = {c.name.strip().casefold(): c for c in frame if not is_app_column(c.name)}
    timings = {
        match[1]: columns[name]
        for name in columns
        if (match := _SECONDS.fullmatch(name)) and match[1] in columns
    }
    timed = {cells.name for cells in timings.values()}
    scanners, ignored = [], []
    for key, cells in columns.items():
        if cells.name in timed:
            continue
        if is_label_name(cells.name) or not any(map(_is_verdict, _commonest(cells))):
            ignored.append(cells.name)
        else:
            seconds = _seconds(timings.get(key), frame.height)
            scanners.append(_Verdicts(cells.name.strip(), _verdicts(cells), seconds))
    return scanners, ignored


def _commonest(cells: pl.Series) -> list[str]:
    """A scanner's column has a verdict among these, even if the rest name malware families."""
    counts = cells.cast(pl.String).drop_nulls().alias("").value_counts(sort=True)
    return list(counts[""].head(20))


def _parse(cells: Iterable[str | None]) -> Ints:
    text = pl.Series("verdict", cells, pl.String).str.strip_chars().str.to_lowercase()
    return parse_labels(text.replace(_VERDICTS))


def _is_verdict(value: str, also_blank: bool = False) -> bool:
    try:
        return bool(_parse([value])[0] != UNLABELLED) or also_blank
    except UserError:
        return False


def _verdicts(cells: pl.Series) -> Ints:
    text = cells.cast(pl.String)
    try:
        return _parse(text)
    except UserError:
        values = text.drop_nulls().unique(maintain_order=True)
        unclear = next(value for value in values if not _is_verdict(value, also_blank=True))
        raise UserError(
            f"It is not clear what {unclear!r} in column {cells.name!r} means. Write malware or "
            "benign, or nothing where a scanner gave no verdict; or remove the column."
        ) from None


def _seconds(cells: pl.Series | None, lines: int) -> Floats:
    if cells is None or cells.null_count() == lines:
        return np.full(lines, np.nan)
    column = NumberColumn(cells)
    require(not column.counts[1], f"The column {cells.name!r} must hold plain numbers.")
    seconds = column.values(None)
    require(not (seconds < 0).any(), f"The column {cells.name!r} holds a negative time.")
    return seconds


def _measure(scanner: _Verdicts, lines: Ints, rows: Ints, labels: Ints, flagged: Bools) -> Scanner:
    counted = (scanner.said[lines] != UNLABELLED) & (labels[rows] != UNLABELLED)
    lines, rows = lines[counted], rows[counted]
    said = np.full(len(labels), UNLABELLED)
    said[rows] = scanner.said[lines]
    if (differs := said[rows] != scanner.said[lines]).any():
        raise UserError(
            f"{scanner.name} has two different verdicts for the app in row "
            f"{rows[differs][0] + 1:,} of the table. Keep one."
        )
    malware, benign = ((said != UNLABELLED) & (labels == label) for label in (MALWARE, BENIGN))

    def rates(flags: Bools) -> Rates:
        hits, false = (proportion(int(flags[c].sum()), int(c.sum())) for c in (malware, benign))
        return Rates(*hits, *false)

    seconds = scanner.seconds[np.unique(lines)]
    mean = None if np.isnan(seconds).all() else float(np.nanmean(seconds))
    sizes = int(malware.sum()), int(benign.sum())
    return Scanner(scanner.name, *sizes, rates(said == MALWARE), rates(flagged), mean)
