"""A file's content, whether it is plain, zipped or compressed."""

import bz2
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import IO, Any

import polars as pl
from isal import igzip, isal_zlib

from apkjury.errors import UserError, require
from apkjury.progress import Progress, silent
from apkjury.tables.table import MAX_LINE, MAX_PACKED_BYTES, MAX_TEXT_BYTES
from apkjury.text import listed

BLOCK = 1 << 20
TABLE_SUFFIXES = (".csv", ".tsv", ".arff", ".parquet", ".xlsx", ".json", ".jsonl", ".libsvm")
FORMATS = "CSV, TSV, Parquet, xlsx, ARFF, libsvm, JSON or .npz"
# What spreadsheets save. With every encoding allowed, a lone accent among digits misleads chardet.
_UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
ENCODINGS = (*_UNICODE, "cp1252", "cp1251", "gb18030", "cp932")
_PLAIN_ASCII = bytes(range(32, 127)) + b"\t\n\r"
DAMAGE: Any = (zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, isal_zlib.error, lzma.LZMAError)
DAMAGE += (EOFError, NotImplementedError)
_INFLATERS: dict[bytes, Any] = {b"\x1f\x8b\x08": igzip.open, b"BZh": bz2.open, b"\xfd7z": lzma.open}


class Text:
    """Lines of text, each ending in a plain newline, within the limits on size."""

    def __init__(self, stream: IO[str], advance: Callable[[], None]) -> None:
        self._stream, self._advance, self._size = stream, advance, 0

    def line(self) -> str:
        return self._rest_of_line("")

    def block(self, size: int | None = None) -> str:
        """Some whole lines, or nothing at the end."""
        self._advance()
        return self._rest_of_line(self._stream.read(size or BLOCK))

    def piece(self, size: int = BLOCK) -> str:
        """Some text, which may end inside a line. Python writes a whole JSON file as one line."""
        self._advance()
        return self._stream.read(size)

    def skip(self, lines: int) -> str:
        """Pass over lines, and return the last of them."""
        last = ""
        for _ in range(lines):
            last = self.line()
        return last

    def _rest_of_line(self, start: str) -> str:
        rest = self._stream.readline(MAX_LINE)
        require(len(rest) < MAX_LINE, f"A line is longer than the limit of {MAX_LINE >> 20} MB.")
        self._size += len(start) + len(rest)
        check_size(self._size, MAX_TEXT_BYTES)
        return start + rest


class Content:
    """The table in a file. Its format is told from its bytes, whatever the file is called.

    The `encoding` of text is found too, unless it is given.
    """

    def __init__(
        self, path: Path, progress: Progress = silent, encoding: str | None = None
    ) -> None:
        require(path.exists(), "There is no such file.")
        require(path.is_file(), "It is not a regular file. Save the table first.")
        self.path, self._progress, self._encoding = path, progress, encoding
        self._member: zipfile.ZipInfo | None = None
        self._inflate, self.is_npz = None, False
        self.notes: tuple[str, ...] = ()
        with self._opened() as (file, _):
            magic = file.read(4)
            self._inflate = _INFLATERS.get(magic[:3])
            if magic in (b"PK\3\4", b"PK\5\6"):
                self._choose_member(zipfile.ZipFile(file).infolist())
        with self._opened() as (_, stream):
            self.head = stream.read(BLOCK)

    def _choose_member(self, members: list[zipfile.ZipInfo]) -> None:
        names = {member.filename for member in members}
        self.is_npz = bool(names) and all(name.endswith(".npy") for name in names)
        if self.is_npz or "[Content_Types].xml" in names:  # a workbook
            check_size(sum(member.file_size for member in members), MAX_PACKED_BYTES)
            return
        require(
            "AndroidManifest.xml" not in names,
            "It is an app. `apkjury scan` judges apps, and `extract` makes a table of them.",
        )
        require("content.xml" not in names, "It is an OpenDocument file. Save it as .xlsx or CSV.")
        tables = [member for member in members if _is_table(member.filename)]
        require(tables, "The archive holds no table. If it has a file for each app, unpack it.")
        largest, *others = sorted(tables, key=lambda member: -member.file_size)
        # A small companion, such as a list of the columns, is not a second table.
        require(
            all(100 * other.file_size < largest.file_size for other in others),
            f"The archive holds several tables: {listed(table.filename for table in tables)}. "
            "Unpack it and name the ones to read.",
        )
        require(not largest.flag_bits & 1, "The archive is encrypted. Unpack it first.")
        check_size(largest.file_size, MAX_TEXT_BYTES)
        self._member = largest
        if others:
            self.notes = (f"Read {PurePosixPath(largest.filename).name}, the archive's largest.",)

    @contextmanager
    def _opened(self) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
        """The file, and its inflated content."""
        try:
            with ExitStack() as stack:
                stream: IO[bytes]
                file = stream = stack.enter_context(self.path.open("rb"))
                if self._member:
                    archive = stack.enter_context(zipfile.ZipFile(file))
                    stream = stack.enter_context(archive.open(self._member))
                elif self._inflate:
                    stream = stack.enter_context(self._inflate(file))
                yield file, stream
        except DAMAGE as error:
            raise UserError(f"The archive is damaged, cut off or unusual: {error}.") from error
        except OSError as error:
            raise UserError(f"It cannot be read: {error.strerror or error}.") from error

    @cached_property
    def whole(self) -> Path | bytes:
        """For the formats that are not read from front to back."""
        if not (self._member or self._inflate):
            return self.path.resolve()
        with self._opened() as (_, stream):
            return _joined(iter(lambda: stream.read(BLOCK), b""))

    def utf8(self) -> bytes:
        """All of the text, for a library that cannot take it in parts."""
        with self.text() as text:
            return _joined(piece.encode() for piece in iter(text.piece, ""))

    @cached_property
    def parquet(self) -> pl.LazyFrame:
        """A Parquet file's frame. It is kept, since a wide schema is slow to read."""
        return pl.scan_parquet(self.whole, glob=False, hive_partitioning=False)

    def report(self, done: int, total: int) -> None:
        self._progress(f"Reading {self.path.name}", done, total)

    @contextmanager
    def text(self) -> Iterator[Text]:
        size = self.path.stat().st_size
        self._encoding = self._encoding or _encoding_of(self.head)
        with self._opened() as (file, stream):
            decoded = io.TextIOWrapper(stream, self._encoding, errors="backslashreplace")
            yield Text(decoded, lambda: self.report(file.tell(), size))


def _encoding_of(head: bytes) -> str:
    if not head.translate(None, _PLAIN_ASCII):
        return "utf-8"
    import chardet  # takes 0.1 s to start

    found = chardet.detect(head, max_bytes=BLOCK, include_encodings=ENCODINGS)["encoding"]
    if found is None:
        raise UserError(f"It is not a table in a known format: {FORMATS}.")
    return "utf-8" if found == "ascii" else found


def _joined(parts: Iterator[bytes]) -> bytes:
    whole = io.BytesIO()
    for part in parts:
        whole.write(part)
        check_size(whole.tell(), MAX_PACKED_BYTES)
    return whole.getvalue()


def _is_table(name: str) -> bool:
    path = PurePosixPath(name.lower())
    return path.suffix in TABLE_SUFFIXES and not path.name.startswith(".")


def check_size(size: int, limit: int) -> None:
    require(size <= limit, f"Its content is larger than the limit of {limit >> 30} GB.")
