"""Temporary files, and long sequences of records that are kept and sorted in them."""

import heapq
import tempfile
import threading
import weakref
from array import array
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from typing import Any, TypeVar, cast, overload

import msgspec
from isal import isal_zlib

from apkjury.errors import UserError

Record = TypeVar("Record")

MOST_IN_MEMORY = 300_000
"""A feature takes about 300 bytes as Python objects."""
CHUNK = 256
"""A merge holds one for each of its runs."""


class TemporaryFile:
    """A file without a name, so nothing is left behind by a crash. Threads may share it."""

    def __init__(self) -> None:
        with _reporting():
            self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._lock, self.size = threading.Lock(), 0

    def append(self, content: Any) -> int:
        """Write bytes at the end, and give the place where they start."""
        rest = memoryview(content)
        with self._lock, _reporting():
            start = self._file.seek(self.size)
            while rest:
                rest = rest[self._file.write(rest) :]
            self.size += len(content)
        return start

    def read(self, starts: Iterable[int], sizes: Sequence[int]) -> bytearray:
        """These parts of the file, one after another."""
        content = bytearray(sum(sizes))
        rest = memoryview(content)
        with self._lock:
            for start, size in zip(starts, sizes, strict=True):
                self._file.seek(start)
                if self._file.readinto(rest[:size]) != size:
                    raise OSError("A temporary file was cut short.")
                rest = rest[size:]
        return content


@contextmanager
def _reporting() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(
            f"Cannot write a temporary file in {tempfile.gettempdir()}: {error.strerror}. Large "
            "tables need room there. Set TMPDIR to use another folder."
        ) from error


def batched(records: Iterable[Record], size: int) -> Iterator[list[Record]]:
    """As `itertools.batched` of Python 3.12."""
    rest = iter(records)
    return iter(lambda: list(islice(rest, size)), [])


class DiskList(Sequence[Record]):
    """A read-only list in a temporary file. Only reading it in order is quick."""

    def __init__(
        self, records: Iterable[Record], record_type: Any, file: TemporaryFile | None = None
    ) -> None:
        self._file, self._chunk = file or TemporaryFile(), CHUNK
        self._decoder = msgspec.msgpack.Decoder(list[record_type])
        self._starts, self._sizes = array("q"), array("q")
        self._last: tuple[int, list[Record]] = -1, []
        self._length = 0
        for chunk in batched(records, self._chunk):
            packed = isal_zlib.compress(msgspec.msgpack.encode(chunk), 1)
            self._starts.append(self._file.append(packed))
            self._sizes.append(len(packed))
            self._length += len(chunk)

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Record]:
        return chain.from_iterable(map(self._read, range(len(self._starts))))

    @overload
    def __getitem__(self, index: int) -> Record: ...
    @overload
    def __getitem__(self, index: slice) -> list[Record]: ...
    def __getitem__(self, index: int | slice) -> Record | list[Record]:
        if isinstance(index, slice):
            return [self[each] for each in range(self._length)[index]]
        number, place = divmod(range(self._length)[index], self._chunk)
        if (last := self._last)[0] != number:
            last = self._last = number, self._read(number)
        return last[1][place]

    def _read(self, number: int) -> list[Record]:
        start, size = self._starts[number], self._sizes[number]
        return self._decoder.decode(isal_zlib.decompress(self._file.read([start], [size])))


def collect_records(records: Iterable[Record], record_type: type[Record]) -> Any:
    """A tuple of the records, or a `DiskList` if they are many."""
    rest = iter(records)
    first = tuple(islice(rest, MOST_IN_MEMORY + 1))
    return first if len(first) <= MOST_IN_MEMORY else DiskList(chain(first, rest), record_type)


def external_sort(records: Iterable[Record], record_type: Any) -> Iterable[Record]:
    """The records in order. If they are many, sorted runs go to disk and are merged from there."""
    runs: list[Sequence[Any]] = []
    # One sort often feeds another, and that a `collect_records`.
    file, rest, size = None, iter(records), max(1, MOST_IN_MEMORY // 3)
    while len(run := sorted(islice(rest, size))) == size:  # type: ignore[type-var]
        file = file or TemporaryFile()
        runs.append(DiskList(run, record_type, file))
        run.clear()
    return heapq.merge(*runs, cast(list[Any], run)) if runs else run
