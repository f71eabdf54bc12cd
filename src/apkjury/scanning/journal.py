"""The apps that an `extract` has read, kept beside its table until that is written."""

import io
import sys
from array import array
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from itertools import chain, count, islice
from pathlib import Path
from typing import IO, Self

import msgspec
from msgspec.structs import replace

import apkjury
from apkjury.errors import UserError, require
from apkjury.features.kinds import direct_methods
from apkjury.features.matching import columns_of, method_column
from apkjury.results.apps import App
from apkjury.scanning.messages import as_line

MOST_NAMES_HELD = 300_000
_MAGIC = b"apkjury extract journal "


class Row(msgspec.Struct):
    """What the table needs of one file."""

    stamp: int
    sha256: str
    package: str
    columns: bytes
    """Their numbers, as int32."""
    new_names: list[str]
    """The names that got a number in this row. The numbers go on from those of the row before."""


class _Names(msgspec.Struct):
    new_names: list[str]


class _Numbers(dict[str, int]):
    """The number of each method's column. Spelling out an app's 5,000 would double the time."""

    def __init__(self, first: int) -> None:
        self.of_columns: dict[str, int] = defaultdict(count(first).__next__)

    def __missing__(self, method: str) -> int:
        return self.setdefault(method, self.of_columns[method_column(method)])

    def of_app(self, app: App) -> Iterator[int]:
        others = columns_of(replace(app, apis=[], library_methods=[]))
        methods = map(self.__getitem__, direct_methods(app))
        return chain(methods, map(self.of_columns.__getitem__, others))


class Journal:
    """Rows, a line each: in a file if there is a table to write, and otherwise in memory.

    Most apps bring some names of their own. So that these do not fill memory, the journal forgets
    them from time to time. One name can therefore have several numbers.
    """

    def __init__(self, table: Path | None, rules_digest: str) -> None:
        # Another version or other rules may give other features, so their journal is begun again.
        self._header = _MAGIC + f"3 {apkjury.__version__} {rules_digest}\n".encode()
        self._path = table and table.with_name(f"{table.name}.resume")
        self.places: dict[int, int] = {}
        """Where each row is, by its file's stamp."""
        self.name_count = self._end = 0
        self._numbers = _Numbers(0)

    def __enter__(self) -> Self:
        self._writer: IO[bytes] = io.BytesIO()
        self._reader: IO[bytes] = self._writer
        with ExitStack() as stack:
            if self._path:
                # Unbuffered, so that closing it has nothing left to write to a full disk.
                self._writer = stack.enter_context(self._path.open("ab", 0))
                _lock(self._writer)
                with self._path.open("rb") as earlier:
                    self._replay(earlier)
                self._writer.truncate(self._end)
                self._reader = stack.enter_context(self._path.open("rb", 1 << 16))
            self._files = stack.pop_all()
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        self._files.close()
        if self._path and not (error_type and self._end > len(self._header)):
            self._path.unlink(missing_ok=True)

    def add(self, stamp: int, app: App) -> None:
        if not 0 < len(self._numbers.of_columns) < MOST_NAMES_HELD:
            self._numbers = _Numbers(self.name_count)
        numbers, held = self._numbers.of_columns, len(self._numbers.of_columns)
        columns = array("i", list(self._numbers.of_app(app))).tobytes()
        new_names = list(islice(reversed(numbers), len(numbers) - held))[::-1]
        line = as_line(Row(stamp, app.sha256, app.package, columns, new_names))
        if not self._end:
            self._write(self._header)
        self.places[stamp] = self._write(line)
        self.name_count += len(new_names)

    def row(self, place: int) -> Row:
        self._reader.seek(place)
        return msgspec.json.decode(self._reader.readline(), type=Row)

    def free_memory(self) -> None:
        """Forget `places`, and the names that are held. Rows can still be read."""
        self.places, self._numbers = {}, _Numbers(0)

    def names(self) -> Iterator[str]:
        """The name that each number stands for, in order. No row may be read meanwhile."""
        self._reader.seek(len(self._header))
        for line in self._reader:
            yield from msgspec.json.decode(line, type=_Names).new_names

    def _write(self, content: bytes) -> int:
        place, rest = self._writer.seek(self._end), content
        try:
            while rest:
                rest = rest[self._writer.write(rest) :]
        except OSError as error:
            raise UserError(
                f"Cannot write {self._path}: {error.strerror}. Once it can be written, the same "
                "command resumes from here."
            ) from error
        self._end += len(content)
        return place

    def _replay(self, file: IO[bytes]) -> None:
        """Take in the whole rows of an interrupted run."""
        header = file.readline(len(self._header))
        ours = _MAGIC.startswith(header[: len(_MAGIC)])
        require(ours, f"{self._path} is in the way: `extract` keeps its progress there.")
        for line in file if header == self._header else ():
            try:
                row = msgspec.json.decode(line, type=Row)
            except ValueError:
                break
            if not line.endswith(b"\n"):
                break
            self._end = file.tell()
            self.places[row.stamp] = self._end - len(line)
            self.name_count += len(row.new_names)


def _lock(file: IO[bytes]) -> None:
    """Two runs would mix their rows, and the apps that one adds to a table would be lost."""
    if sys.platform != "win32":
        import fcntl

        with suppress(OSError):  # Some network file systems have no locks.
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError as error:
                raise UserError(f"Another `extract` is using {file.name}.") from error
