"""A ZIP file, read as Android's libziparchive reads it.

`zipfile` raises on five kinds of archive that Android installs: an unknown compression method, the
encryption flag, an impossible version, a broken extra field and a wrong checksum. It also takes one
of two manifests in silence, where Android refuses the app.
"""

import hashlib
import io
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, cast

from isal import isal_zlib
from msgspec import Struct

from apkjury.apk import limits
from apkjury.apk.limits import NotAnApp, Unreadable, within
from apkjury.apk.notes import Notes

InflateError = cast(type[Exception], isal_zlib.error)  # Its stub calls it an instance.
LOCAL_MAGIC, CENTRAL_MAGIC, END_MAGIC = b"PK\3\4", b"PK\1\2", b"PK\5\6"
STORED, DEFLATED = 0, 8
_END = struct.Struct("<10xHII2x")
_END64 = struct.Struct("<32xQQQ")
_CENTRAL = struct.Struct("<6xHHH4xIIIHHH8xI")
_LOCAL = struct.Struct("<4s2xHH16xHH")
_NEWEST_VERSION = 63
_IN_ZIP64 = 0xFFFFFFFF
_PIECE = limits.MB
_ENCRYPTED = "ZIP encryption flag, ignored"


class Entry(Struct, gc=False):
    name: str
    method: int
    encrypted: bool
    crc: int
    size: int
    offset: int


class Archive:
    """The entries of an open file. Oddities go to `notes` as they are met."""

    def __init__(self, file: IO[bytes], notes: Notes) -> None:
        self._file, self._notes = file, notes
        self.length = file.seek(0, io.SEEK_END)
        # The end record is somewhere in here, and so is all of a small app.
        self._tail_start = file.seek(max(0, self.length - _END.size - 0xFFFF))
        self._tail = file.read(self.length - self._tail_start)
        self.end_record_start = self._find_end_record()
        self.zip64 = False
        self.room = 0
        """How many more bytes `read` may keep, for a caller that will go through them again."""
        self._kept: dict[str, bytes] = {}
        count, self.directory_size, self.directory_start = self._read_end_record()
        self.entries: dict[str, Entry] = {}
        self.repeated: set[str] = set()
        self._read_directory(count)
        if self.entries and self.at(0, 4) != LOCAL_MAGIC:
            notes.add("Data before the first ZIP entry, not analysed")

    def read(self, entry: Entry, limit: int) -> bytes:
        """An entry's content, if it is no larger than the limit."""
        within(entry.size, limit, f"The inflated size of {entry.name}")
        buffer = io.BytesIO()
        buffer.writelines(self.pieces(entry))
        content = buffer.getvalue()  # without a copy
        if isal_zlib.crc32(content) != entry.crc:
            self._notes.add("Wrong ZIP checksum, ignored", entry.name)
        if entry.size <= self.room:
            self._kept[entry.name], self.room = content, self.room - entry.size
        return content

    def pieces(self, entry: Entry) -> Iterator[bytes]:
        """An entry's content bit by bit, never more than the size that it declares."""
        if entry.name in self.repeated:
            raise Unreadable(f"The archive holds {entry.name} twice, which Android refuses.")
        if entry.name in self._kept:
            yield self._kept[entry.name]
            return
        cause = "is encrypted or damaged" if entry.encrypted else "is damaged"
        start, left = self.start(entry), entry.size
        try:
            for piece in (
                self._inflate(start, left) if entry.method == DEFLATED else self._copy(start, left)
            ):
                left -= len(piece)
                if left < 0:
                    raise Unreadable(f"{entry.name} inflates past the size that it declares.")
                yield piece
        except InflateError as error:
            raise Unreadable(f"{entry.name} {cause}: it cannot be inflated.") from error
        if left:
            raise Unreadable(f"{entry.name} {cause}: it ends early.")

    def head(self, entry: Entry, size: int) -> bytes:
        """An entry's first bytes."""
        start, size = self.start(entry), min(entry.size, size)
        if entry.method != DEFLATED:
            return self.at(start, size)
        library = zlib if size < 100 else isal_zlib  # ISA-L is quicker, but slower to start.
        with suppress(zlib.error, InflateError):
            found: bytes = library.decompressobj(-15).decompress(self.at(start, size + 512), size)
            if len(found) == size:
                return found
        found = b""  # Empty blocks may pad the stream.
        for piece in self.pieces(entry):
            if len(found := found + piece) >= size:
                break
        return found[:size]

    def sha256(self) -> str:
        digest = hashlib.sha256()
        for piece in self._copy(0, self.length):
            digest.update(piece)
        return digest.hexdigest()

    def at(self, offset: int, size: int) -> bytes:
        """The file's own bytes, fewer where it ends."""
        if (in_tail := offset - self._tail_start) >= 0:
            return self._tail[in_tail : in_tail + size]
        self._file.seek(offset)
        return self._file.read(min(size, self.length - offset))

    def _copy(self, start: int, size: int) -> Iterator[bytes]:
        for done in range(0, size, _PIECE):
            yield self.at(start + done, min(_PIECE, size - done))

    def _inflate(self, position: int, size: int) -> Iterator[bytes]:
        # The stream marks its own end, so a false compressed size does no harm.
        stream = isal_zlib.decompressobj(-15)
        while not stream.eof:
            packed = stream.unconsumed_tail
            if not packed:
                packed = self.at(position, min(size + 4096, _PIECE // 4))
                position += len(packed)
            piece = stream.decompress(packed, _PIECE)
            if not packed and not piece:
                return
            yield piece

    def start(self, entry: Entry) -> int:
        """Where an entry's content begins."""
        header = self.at(entry.offset, _LOCAL.size).ljust(_LOCAL.size, b"\0")
        magic, flags, method, name_size, extra_size = _LOCAL.unpack(header)
        if magic != LOCAL_MAGIC:
            raise Unreadable(f"{entry.name} is damaged: it is not where the ZIP directory says.")
        if method != entry.method:
            self._notes.add("ZIP headers that disagree, read by the central one", entry.name)
        if flags & 1:
            self._notes.add(_ENCRYPTED, entry.name)
        return entry.offset + _LOCAL.size + int(name_size + extra_size)

    def _read_directory(self, count: int) -> None:
        """Only as many entries as the end record declares."""
        within(count, limits.ENTRIES, "The archive", "entries")
        within(self.directory_size, limits.DIRECTORY_BYTES, "The ZIP directory")
        listing, position = self.at(self.directory_start, self.directory_size), 0
        for _ in range(count):
            entry, position = self._entry(listing, position)
            if self.entries.setdefault(entry.name, entry) is not entry:
                self.repeated.add(entry.name)
                self._notes.add("Several ZIP entries of one name", entry.name)
        if position < len(listing) and not count:
            raise Unreadable("The ZIP directory is damaged: it declares no entries.")
        if position < len(listing):
            self._notes.add("Spare bytes after the ZIP directory's entries, ignored")

    def _find_end_record(self) -> int:
        end = self._tail.rfind(END_MAGIC, 0, max(0, len(self._tail) - _END.size + 4))
        if end >= 0:
            return self._tail_start + end
        if self.at(0, 4) == LOCAL_MAGIC:
            raise Unreadable("The file is cut short: it has no ZIP directory.")
        raise NotAnApp("The file is no ZIP archive." if self.length else "The file is empty.")

    def _read_end_record(self) -> tuple[int, int, int]:
        """The directory's number of entries, size and offset."""
        count, size, offset = _END.unpack(self.at(self.end_record_start, _END.size))
        locator = self.at(max(0, self.end_record_start - 20), 16)
        if locator.startswith(b"PK\6\7"):
            record = self.at(int.from_bytes(locator[8:], "little"), _END64.size)
            whole = record.startswith(b"PK\6\6") and len(record) == _END64.size
            wide = _END64.unpack(record) if whole else (0, 0, 0)
            # Android turns to ZIP64 only where the plain record overflows.
            many = count == 0xFFFF and wide[1:] == (size, offset)
            if whole and (many or _IN_ZIP64 in (size, offset)):
                self.zip64, (count, size, offset) = True, wide
            elif wide != (count, size, offset):
                self._notes.add("A decoy ZIP64 directory, ignored")
        if self.at(0, 4) != LOCAL_MAGIC and self.at(offset, 4) != CENTRAL_MAGIC:
            raise NotAnApp("The file is no ZIP archive, or an empty one.")
        return count, size, offset

    def _entry(self, listing: bytes, position: int) -> tuple[Entry, int]:
        name_start = position + _CENTRAL.size
        if name_start > len(listing) or listing[position : position + 4] != CENTRAL_MAGIC:
            raise Unreadable("The ZIP directory is damaged.")
        fields = _CENTRAL.unpack_from(listing, position)
        version, flags, method, crc, packed, size, name_size, extra_size, comment, offset = fields
        extra_start = name_start + name_size
        name = listing[name_start:extra_start].decode("utf-8", "backslashreplace")
        if extra_size:
            places = [size, packed, offset]
            self._read_extra(listing[extra_start : extra_start + extra_size], name, places)
            size, _, offset = places
        if method not in (STORED, DEFLATED):
            self._notes.add("Unknown ZIP compression method, read as stored", name)
        if flags & 1:
            self._notes.add(_ENCRYPTED, name)
        if version & 0xFF > _NEWEST_VERSION or version >> 8 > 30:
            self._notes.add("Impossible ZIP version, ignored", name)
        entry = Entry(name, method, flags & 1 == 1, crc, size, offset)
        return entry, extra_start + extra_size + comment

    def _read_extra(self, extra: bytes, name: str, places: list[int]) -> None:
        """Fill in the sizes and offset that ZIP64 moved into the extra field."""
        position = 0
        while position + 4 <= len(extra):
            tag, size = struct.unpack_from("<HH", extra, position)
            body = extra[position + 4 : position + 4 + size]
            if len(body) < size:
                self._notes.add("Broken ZIP extra field, ignored", name)
            elif tag == 1 and _IN_ZIP64 in places:
                # A field with room for all three holds all three. Only the first field counts.
                moved = [i for i, value in enumerate(places) if value == _IN_ZIP64 or size >= 24]
                wide = struct.unpack_from(f"<{size // 8}Q", body)
                for index, value in zip(moved, wide, strict=False):
                    places[index] = value
                return
            position += 4 + size
