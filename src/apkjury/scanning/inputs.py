"""The files that an `extract` is given, as small records. Very many of them go to disk."""

import hashlib
import os
from collections.abc import Container, Iterator, Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from apkjury.apk.notes import shown_path
from apkjury.disk.records import collect_records
from apkjury.errors import UserError, require
from apkjury.label_codes import MALWARE, UNLABELLED
from apkjury.scanning.discovery import Candidate, Search
from apkjury.scanning.splits import join_splits, may_be_split
from apkjury.scanning.workers import Readers
from apkjury.text import listed, option


class InputFile(msgspec.Struct, array_like=True, gc=False):
    """A `Candidate` with its label. Paths are bytes, since a `Path` takes several times more."""

    name: bytes
    expected: bool
    label: int
    """What its folder says."""
    stamp: int
    """Changes when the file or one of its splits does. It is taken before the file is read."""
    splits: tuple[bytes, ...] = ()

    @classmethod
    def of(cls, file: Candidate, label: int) -> "InputFile":
        try:
            states = [(s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in map(os.stat, file.paths)]
        except OSError:
            states = []
        stamp = _digest(f"{file.absolute} {states}")
        return cls(bytes(file.path), file.expected, label, stamp, tuple(map(bytes, file.splits)))

    @property
    def path(self) -> Path:
        return Path(os.fsdecode(self.name))

    @property
    def candidate(self) -> Candidate:
        splits = tuple(Path(os.fsdecode(split)) for split in self.splits)
        return Candidate(self.path, self.expected, splits)


def _digest(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(os.fsencode(text), digest_size=8).digest())


def find_files(groups: dict[int, list[Path]], search: Search) -> Sequence[InputFile]:
    """Each file once, with the label of the folder that it is in."""
    both = f"{option('malware')} and {option('benign')}"
    require(any(groups.values()), f"Name apps or folders of them, or give {both}.")
    seen: dict[int, int] = {}

    def each() -> Iterator[InputFile]:
        for label, paths in groups.items():
            for path in paths:
                exists = os.path.exists(path)  # noqa: PTH110 (`Path` would raise for a bad name)
                require(exists, f"There is no file or folder {shown_path(path)}.")
            named = {Candidate(path).absolute for path in paths}
            for file in search.each(paths):
                if (key := _digest(absolute := file.absolute)) not in seen:
                    seen[key], found = label, InputFile.of(file, label)
                    yield replace(found, expected=True) if absolute in named else found
                elif label not in (seen[key], UNLABELLED):
                    raise UserError(f"{shown_path(file.path)} is under both {both}.")
            if label != UNLABELLED and search.empty:
                raise no_apps(label, search.empty, search.notes() if search.skipped_links else [])

    files: Sequence[InputFile] = collect_records(each(), InputFile)
    return files


def no_apps(label: int, paths: list[Path], notes: list[str]) -> UserError:
    """The table would lack apps of a class that the user asked for."""
    name = option("malware" if label == MALWARE else "benign")
    problem = f"There are no readable apps in {listed(map(shown_path, paths))}, which {name} names."
    return UserError(" ".join([problem, *notes]))


def with_splits_joined(
    files: Sequence[InputFile], readers: Readers, whole: Container[int]
) -> Sequence[InputFile]:
    """As `join_splits`. A file whose stamp is in `whole` is known to be an app by itself."""

    def folder(file: InputFile) -> bytes:
        return os.path.dirname(os.path.abspath(file.name))  # noqa: PTH100, PTH120

    unknown = (file for file in files if file.stamp not in whole)
    folders = {folder(file) for file in unknown if may_be_split(file.path)}
    if not folders:
        return files
    near = [file.candidate for file in files if folder(file) in folders]
    joined = {bytes(file.path): file for file in join_splits(near, readers)}
    return collect_records(  # type: ignore[no-any-return]
        (
            InputFile.of(joined[file.name], file.label) if file.name in joined else file
            for file in files
            if file.name in joined or folder(file) not in folders
        ),
        InputFile,
    )
