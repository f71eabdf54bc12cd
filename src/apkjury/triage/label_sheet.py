"""A user's sheet of labels, keyed by SHA-256 or by file name."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import polars as pl

from apkjury.arrays import Ints
from apkjury.errors import require
from apkjury.files import PathLike
from apkjury.tables.about import about
from apkjury.tables.frames import read_frame
from apkjury.tables.labels import find_labels, parse_labels
from apkjury.wording import listed

_Name: TypeAlias = tuple[str, ...]
"""The last parts of a path, or a hash as the only part, in lower case."""

_SHA256 = re.compile(r"[0-9a-f]{64}(?=\.|$)")
_KEY_NAME = re.compile(r"sha|hash|file|path|name|ap[kp]", re.IGNORECASE)


@dataclass(frozen=True)
class Matches:
    """Which rows of a sheet are about each file."""

    rows: list[list[int]]
    ambiguous: list[Path]
    """Files that share their name with a different app, where the sheet gives only that name."""


class LabelSheet:
    """Its `labels`, if it has any, and its `other` columns, among which is the key."""

    def __init__(self, path: PathLike, label: str | None, positive: str | None) -> None:
        self.path = path
        frame = read_frame(path)
        with about(path):
            found = _labels(frame, label, positive)
        self.labels = found[1] if found else None
        self.other = frame.drop(frame.columns[found[0]]) if found else frame

    def match(self, files: Sequence[tuple[Path, str]]) -> Matches:
        """Match paths and their SHA-256 through the column that names most of them."""
        names = [list(_file_names(*file)) for file in files]
        apps: dict[_Name, set[str]] = defaultdict(set)
        for (_, sha256), own in zip(files, names, strict=True):
            for name in own:
                apps[name].add(sha256)

        def through(cells: pl.Series) -> Matches:
            index = _index(cells)
            best = [next((name for name in own if name in index), ()) for own in names]
            return Matches(
                [index[name] if len(apps[name]) == 1 else [] for name in best],
                [file[0] for file, name in zip(files, best, strict=True) if len(apps[name]) > 1],
            )

        # Row numbers can match files named 1.apk, 2.apk and so on by chance.
        columns = [c for c in self.other if c.dtype == pl.String or _KEY_NAME.search(c.name)]
        columns.sort(key=lambda cells: "sha" not in cells.name.lower())
        options = [through(cells) for cells in columns or self.other]
        options = [option for option in options if any(option.rows) or option.ambiguous]
        require(
            options,
            f"{self.path}: none of its columns ({listed(self.other.columns)}) holds the SHA-256 "
            "or the file name of any of these apps.",
        )
        return max(options, key=lambda option: sum(map(bool, option.rows)))


def _labels(
    frame: pl.DataFrame, label: str | None, positive: str | None
) -> tuple[int, Ints] | None:
    if label is None:
        return find_labels(dict(enumerate(frame)), positive)
    names = [name.lower() for name in frame.columns]
    require(label.lower() in names, f"It has no column {label!r}, only {listed(frame.columns)}.")
    index = names.index(label.lower())
    return index, parse_labels(frame.to_series(index), positive)


def _file_names(path: Path, sha256: str) -> Iterator[_Name]:
    """What a sheet may call a file, the surest first."""
    yield (sha256,)
    yield from _endings(str(path.absolute()))
    yield (path.stem.lower(),)


def _index(cells: pl.Series) -> dict[_Name, list[int]]:
    rows: dict[_Name, list[int]] = defaultdict(list)
    for row, cell in enumerate(cells):
        names = _endings("" if cell is None else str(cell))
        if names and (sha256 := _SHA256.match(names[-1][0])):
            names.append((sha256[0],))
        for name in set(names):
            rows[name].append(row)
    return rows


def _endings(path: str) -> list[_Name]:
    """The path less ever more of its folders, since the sheet may be from another machine."""
    parts = [part for part in re.split(r"[\\/]", path.strip().lower()) if part][-16:]
    return [tuple(parts[start:]) for start in range(len(parts))]
