"""The files to read, from the files and folders that a user names."""

# `os.path` answers False where `Path` would raise, and follows no link to make a path absolute.
# ruff: noqa: PTH100, PTH112, PTH113

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from apkjury.files import PathLike
from apkjury.triage.messages import Reply
from apkjury.wording import listed

Paths: TypeAlias = PathLike | Iterable[PathLike]

APP_SUFFIXES = (".apk", ".xapk", ".apks", ".apkm", ".aab")


@dataclass(frozen=True)
class Candidate:
    path: Path
    expected: bool
    """Named by the user or like an app, so it is an error if it is none. Others are passed over."""

    @property
    def absolute(self) -> Path:
        return Path(os.path.abspath(self.path))

    def is_passed_over(self, reply: Reply) -> bool:
        return reply.is_other_file and not self.expected


def as_paths(*items: Paths) -> list[Path]:
    """Paths and lists of paths, as one list."""
    groups = ([item] if isinstance(item, str | os.PathLike) else item for item in items)
    return [Path(path) for group in groups for path in group]


def find_files(paths: Iterable[Path]) -> list[Candidate]:
    """Every file once, in the order given, and by name within a folder.

    Collections often name an app by its hash alone, so any file is a candidate. A path that is
    missing or cannot be listed is one too: reading it gives the error.
    """
    found: dict[Path, Candidate] = {}
    visited: set[str] = set()
    for path in paths:
        for candidate in _walk(path, visited) if os.path.isdir(path) else [Candidate(path, True)]:
            absolute = candidate.absolute
            if absolute not in found or (candidate.expected and not found[absolute].expected):
                found[absolute] = candidate
    return list(found.values())


def _walk(top: Path, visited: set[str]) -> Iterator[Candidate]:
    waiting = [top]
    while waiting:
        folder = waiting.pop()
        real = os.path.realpath(folder)
        if real in visited:  # Links may lead in a circle.
            continue
        visited.add(real)
        try:
            paths = sorted(folder.iterdir())
        except OSError:
            yield Candidate(folder, True)
            continue
        folders = dict.fromkeys(filter(os.path.isdir, paths))
        waiting += reversed(folders)
        for path in paths:
            # macOS leaves a `._name.apk` of attributes beside each file on a foreign disk.
            expected = path.suffix.lower() in APP_SUFFIXES and not path.name.startswith("._")
            if path not in folders and (expected or os.path.isfile(path)):
                yield Candidate(path, expected)


def passed_over(paths: Sequence[str]) -> tuple[str, ...]:
    """The note on files in the folders that turned out to be no apps, if there were any."""
    return (f"Passed over, because they are no apps: {listed(paths)}.",) if paths else ()
