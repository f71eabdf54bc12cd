"""The work of an `extract` so far, kept beside its table until that is written."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Self, TypeAlias

import msgspec
from isal import isal_zlib

import apkjury
from apkjury.apk.archive import InflateError
from apkjury.errors import UserError, require
from apkjury.triage.messages import receive, send

Stamp: TypeAlias = tuple[bytes, int, int, int]

_MAGIC = b"apkjury extract journal "
# Another version may read other features, so its journal is begun again.
_HEADER = _MAGIC + f"1 {apkjury.__version__}\n".encode()


class Row(msgspec.Struct):
    """What the table needs of one file."""

    stamp: Stamp
    sha256: str
    package: str
    columns: list[str]


def stamp_of(path: Path) -> Stamp:
    """What changes when the file does. A file that is missing has the size -1."""
    try:
        status = path.stat()
    except OSError:
        return bytes(path), -1, 0, 0
    return bytes(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns


class Journal:
    """Rows, each compressed and so checksummed by itself. Without a table it keeps nothing."""

    def __init__(self, table: Path | None) -> None:
        self._path = table and table.with_name(f"{table.name}.resume")

    def __enter__(self) -> Self:
        if self._path and self._path.exists():
            with self._path.open("rb") as file:
                ours = _MAGIC.startswith(file.read(len(_MAGIC)))
            require(ours, f"{self._path} is in the way: `extract` keeps its progress there.")
        # Unbuffered, so that closing it has nothing left to write to a full disk.
        self._file: IO[bytes] = self._path.open("a+b", 0) if self._path else io.BytesIO()
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        has_rows = self._file.seek(0, io.SEEK_END) > len(_HEADER)
        self._file.close()
        if self._path and not (error_type and has_rows):
            self._path.unlink(missing_ok=True)

    def earlier_rows(self) -> Iterator[Row]:
        """The whole rows of an interrupted run. Read them all before adding any."""
        self._file.seek(0)
        if self._file.read(len(_HEADER)) != _HEADER:
            self._file.truncate(0)
            with self._writing():
                self._file.write(_HEADER)
            return
        whole = self._file.tell()
        while message := receive(self._file):
            try:
                row = msgspec.msgpack.decode(isal_zlib.decompress(message), type=Row)
            except (InflateError, msgspec.DecodeError):
                break
            whole = self._file.tell()
            yield row
        self._file.truncate(whole)

    def add(self, row: Row) -> None:
        if self._path:
            with self._writing():
                send(self._file, isal_zlib.compress(msgspec.msgpack.encode(row)))

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise UserError(
                f"Cannot write {self._path}: {error.strerror}. Once it can be written, the same "
                "command goes on from here."
            ) from error
