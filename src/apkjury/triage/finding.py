"""The files to read, from the files and folders that a user names."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from apkjury.files import PathLike

APP_SUFFIXES = (".apk", ".xapk", ".apks", ".apkm", ".aab")


@dataclass(frozen=True)
class Candidate:
    path: Path
    expected: bool
    """Named by the user or like an app, so it is an error if it is none. Others are passed over."""


def find_files(paths: Iterable[PathLike]) -> list[Candidate]:
    """Every file once, in the order given, and by name within a folder.

    Collections often name an app by its hash alone, so any file is a candidate. A path that is
    missing or cannot be listed is one too: reading it gives the error.
    """
    found: dict[Path, Candidate] = {}
    visited: set[str] = set()
    for path in map(Path, paths):
        for candidate in _walk(path, visited) if os.path.isdir(path) else [Candidate(path, True)]:
            absolute = Path(os.path.abspath(candidate.path))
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
