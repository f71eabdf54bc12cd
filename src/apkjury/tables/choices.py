"""What the user says about a table's columns: `--label`, `--positive`, `--drop` and `--keep`."""

import fnmatch
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from typing import get_args

from apkjury.errors import UserError, require
from apkjury.features.feature import Feature, Kind
from apkjury.features.keys import plain_name
from apkjury.features.meaning import readable_from_app
from apkjury.features.names import identify
from apkjury.tables.align import with_extras
from apkjury.tables.numbers import NumberColumn
from apkjury.tables.table import Table
from apkjury.wording import counted, listed

NON_APK = "non-apk"


@dataclass(frozen=True)
class Choices:
    label: str | None = None
    positive: str | None = None
    drop: Sequence[str] = ()
    keep: Sequence[str] = ()
    labelled: bool = True
    """Whether a table needs a label column. It may be empty."""


def matching(pattern: str, columns: Sequence[Feature]) -> list[int]:
    """The columns that a name, a wildcard, `kind:KIND` or `non-apk` stands for."""
    exact = [index for index, column in enumerate(columns) if column.spelling == pattern]
    folded = pattern.strip().lower()
    if exact:
        return exact
    if folded == NON_APK:
        return [index for index, column in enumerate(columns) if not readable_from_app(column)]
    if folded.startswith("kind:"):
        kind, kinds = folded.removeprefix("kind:"), get_args(Kind)
        require(kind in kinds, f"{pattern} names no kind. The kinds are {', '.join(kinds)}.")
        return [index for index, column in enumerate(columns) if column.kind == kind]
    fits, key = re.compile(fnmatch.translate(folded)).match, identify([pattern])[0].key
    return [
        index
        for index, column in enumerate(columns)
        if column.key == key or fits(column.spelling.lower()) or fits(plain_name(column).lower())
    ]


def apply_choices(table: Table, choices: Choices) -> Table:
    """Make features of the columns to keep, and remove the ones to drop. Keeping wins."""
    if not (choices.drop or choices.keep):
        return table
    width = len(table.features)
    columns = (*table.features, *identify(table.extras.columns))
    kept = _matched("--keep", choices.keep, columns)
    dropped = sorted(i for i in _matched("--drop", choices.drop, columns) - kept if i < width)
    keys = {feature.key for feature in table.features}
    added = [i for i in sorted(kept) if i >= width and columns[i].key not in keys]
    extras = {table.extras.columns[index - width]: columns[index] for index in added}
    text = [name for name in extras if NumberColumn(table.extras[name]).is_text]
    require(not text, f"--keep takes columns of numbers, which these are not: {listed(text)}.")
    table = with_extras(table, extras)
    if not dropped:
        return table
    left = sorted(set(range(len(table.features))) - set(dropped))
    require(left, "--drop leaves no features.")
    names = listed(columns[index].spelling for index in dropped)
    note = f"Dropped {counted(len(dropped), 'feature')}: {names}."
    return replace(table.keep(left), notes=(*table.notes, note))


def _matched(option: str, patterns: Sequence[str], columns: Sequence[Feature]) -> set[int]:
    found: set[int] = set()
    for pattern in patterns:
        matches = matching(pattern, columns)
        if not matches and pattern.strip().lower() != NON_APK:
            hint = suggestion(pattern, [column.spelling for column in columns])
            raise UserError(f"{option} {pattern} matches no column.{hint}")
        found.update(matches)
    return found


def suggestion(name: str, names: Sequence[str]) -> str:
    close = get_close_matches(name, names[:10_000], n=1)
    return f" Did you mean {close[0]}?" if close else ""
