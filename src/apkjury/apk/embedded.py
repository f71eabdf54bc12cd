"""The files that an app carries: other apps, DEX code, archives, native code and opaque data.

A file is known by its first bytes, whatever its name. Apps and DEX files are read as payloads.
Other files, such as images, are searched for an archive that starts further in.
"""

import hashlib
import io
import math
import re
import struct
import tempfile
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import IO, TypeAlias, cast

import stringzilla  # type: ignore[import-not-found]
from isal import isal_zlib

from apkjury.apk import dex, limits
from apkjury.apk.archive import DEFLATED, END_MAGIC, LOCAL_MAGIC, Archive, Entry, InflateError
from apkjury.apk.limits import NotAnApp, Unreadable, within
from apkjury.apk.notes import Notes
from apkjury.results.apps import INSIDE, App, EmbeddedFile

_BY_MAGIC = {dex.MAGIC: "dex", LOCAL_MAGIC: "archive", b"\x7fELF": "native"}
_CODE_MAGICS = (dex.MAGIC, LOCAL_MAGIC)
_BY_SUFFIX = {".apk": "archive", ".jar": "archive", ".zip": "archive", ".so": "native"}
_GZIP = b"\x1f\x8b\x08"
_COMPRESSED = (_GZIP, b"\xfd7zXZ", b"BZh", b"7z\xbc\xaf", b"\x28\xb5\x2f\xfd", b"Rar!")
# Images, sound, video and fonts, which look as random as encrypted data does.
_MEDIA = re.compile(
    rb"\x89PNG\r\n\x1a\n\0\0\0\rIHDR|\xff\xd8\xff|GIF8[79]a|RIFF|OggS|fLaC|ID3|\xff[\xe2-\xfb]"
    rb"|....ftyp|\x1aE\xdf\xa3|wOF[F2]|%PDF-|UnityFS|FSB5",
    re.DOTALL,
)
_BLOB_SAMPLE, _ENTROPY_SAMPLE = 8 << 10, 64 << 10
_BLOB_ENTROPY = 7.9  # bits a byte; a sample of random bytes has 7.98
_SMALLEST_CARRIER = 512
_ASSET = re.compile(r"(?:^|/)(?:assets|res)/")
_END_RECORD = struct.Struct("<12xIIH")
_COMPILED = (b"\3\0\x08\0", b"\2\0\x0c\0")  # XML and the resource table; their size follows

Reader: TypeAlias = Callable[[str, str, "Archive | bytes", "Embedded"], App]
"""Reads a payload from its name, hash and content. It raises `NotAnApp` for a plain archive."""
_ReadAt: TypeAlias = Callable[[int, int], bytes]
"""Gives the bytes of an offset and a size."""


@dataclass
class Budget:
    """What all the payloads of one app have used, at every depth."""

    size: int = 0
    payloads: int = 0
    archives: int = 0
    entries: int = 0
    hashed: int = 0
    searched: int = 0
    carriers: int = 0

    def spend(self, size: int) -> None:
        """A file that is too large uses nothing, so that smaller ones are still read."""
        within(self.size + size, limits.EMBEDDED_BYTES, "The size of the embedded files")
        self.size += size


class Embedded:
    """Gathers what one app carries. With `details`, each file is hashed too."""

    def __init__(self, read: Reader, *, details: bool) -> None:
        self._read, self._details = read, details
        self._depth = 0
        self.budget = Budget()
        self.notes = Notes()
        self.names: dict[str, set[str]] = {}
        self.files: list[EmbeddedFile] = []
        self.payloads: list[App] = []
        self._unread: list[tuple[str, str]] = []

    def search(self, archive: Archive, known: Container[str], prefix: str = "") -> None:
        """Take in the entries of an archive, but for the known ones."""
        for entry in archive.entries.values():
            if entry.size and entry.name not in known:
                try:
                    self._add(archive, entry, prefix + entry.name)
                except Unreadable as error:
                    self._add_unread(prefix + entry.name, str(error))

    def _add(self, archive: Archive, entry: Entry, name: str) -> None:
        head = archive.head(entry, 16 if entry.method == DEFLATED else _BLOB_SAMPLE)
        suffix = name[name.rfind(".") :].lower()
        kind = _BY_MAGIC.get(head[:4]) or _BY_SUFFIX.get(suffix)
        if not kind and self._depth and entry.encrypted:
            raise Unreadable("It may have a password.")
        if not kind and suffix == ".dex":
            self.notes.add("Named .dex but no DEX file, not analysed", name)
        if kind == "archive":
            try:
                self._add_archive(archive, entry, name)
            except NotAnApp:
                self.notes.add("Named as an archive but no ZIP file, not analysed", name)
                kind = None
        elif kind == "dex":
            self._add_dex(archive, entry, name)
        elif kind:
            self._list(archive, entry, name, kind)
            self.notes.add("Native code, not analysed", name)
        if not kind and head.startswith(_COMPRESSED):
            self._list(archive, entry, name, "compressed")
            if head.startswith(_GZIP) and _gunzipped_start(archive, entry) in _CODE_MAGICS:
                self._add_gzipped(archive, entry, name)
        elif not kind and _is_blob(archive, entry, head):
            self._list(archive, entry, name, "blob")
        if not kind and _may_carry(entry, head):
            self._search_carrier(archive, entry, name, head)

    def _search_carrier(self, archive: Archive, entry: Entry, name: str, head: bytes) -> None:
        """Look for archives that start at an offset, such as an APK that follows an image."""
        pieces: Iterable[bytes] = [head]
        if len(head) < entry.size:
            cost = entry.size if entry.method == DEFLATED else entry.size // 16
            if self.budget.carriers + cost > limits.CARRIER_BYTES:
                self.notes.add("Files past the limit, not searched for an APK inside", name)
                return
            self.budget.carriers += cost
            pieces = archive.pieces(entry)
        elif END_MAGIC not in head:
            return
        if ends := list(islice(_end_records(pieces), limits.EMBEDDED_ARCHIVES + 1)):
            before = len(self.payloads)
            with self._opened(archive, entry) as file:
                self._search_stretches(partial(_read_at, file), ends, name)
            if len(self.payloads) > before:
                self._list(archive, entry, name, "archive")

    def _search_stretches(self, at: _ReadAt, ends: list[int], name: str) -> None:
        """An archive's end record says how far before it the archive starts."""
        covered, found = math.inf, 0
        for end in reversed(ends):
            self._count_archive()
            record = at(end, _END_RECORD.size).ljust(_END_RECORD.size, b"\0")
            directory, offset, comment = _END_RECORD.unpack(record)
            start, inner = end - directory - offset, self._inner()
            if start < 0 or not directory or end > covered:
                continue
            size = end - start + _END_RECORD.size + len(at(end + _END_RECORD.size, comment))
            own_name = f"{name}@{start}" if found else name
            try:
                archive = Archive(_window(at, start, size), inner.notes)
            except NotAnApp:
                continue
            except Unreadable as error:
                self._add_unread(own_name, str(error))
                continue
            self.notes.add("A ZIP archive inside a file of another format, also searched", name)
            self._search_archive(archive, own_name, inner)
            first = min((entry.offset for entry in archive.entries.values()), default=size)
            covered, found = start + first, found + 1

    def _add_dex(self, archive: Archive, entry: Entry, name: str) -> None:
        self._list(archive, entry, name, "dex")
        inner = self._inner()
        self.budget.spend(entry.size)
        self._add_code(archive.read(entry, limits.DEX_BYTES), name, inner)

    def _add_code(self, data: bytes, name: str, inner: "Embedded") -> None:
        within(self.budget.payloads + 1, limits.PAYLOADS, "The embedded code", "files")
        self._add_payload(self._read(name, hashlib.sha256(data).hexdigest(), data, inner))

    def _add_gzipped(self, archive: Archive, entry: Entry, name: str) -> None:
        inner = self._inner()
        self.budget.spend(entry.size)
        packed, stream = archive.read(entry, limits.GZIP_BYTES), isal_zlib.decompressobj(31)
        data = b""
        with suppress(InflateError):
            data = stream.decompress(packed, limits.GZIP_BYTES + 1)
        self.budget.spend(len(data))
        within(len(data), limits.GZIP_BYTES, "The content of the gzip file")
        if not stream.eof:
            raise Unreadable("It is a damaged gzip file.")
        if data.startswith(dex.MAGIC):
            self._add_code(data, name, inner)
        else:
            self._count_archive()
            self._search_archive(Archive(io.BytesIO(data), inner.notes), name, inner)

    def _count_archive(self) -> None:
        self.budget.archives += 1
        within(self.budget.archives, limits.EMBEDDED_ARCHIVES, "The app", "embedded archives")
        within(self.budget.entries, limits.ENTRIES, "What the app embeds", "entries")

    def _add_archive(self, archive: Archive, entry: Entry, name: str) -> None:
        try:
            self._count_archive()
            inner = self._inner()
            with self._opened(archive, entry) as file:
                self._search_archive(Archive(file, inner.notes), name, inner)
        except NotAnApp:
            raise
        except Unreadable as error:
            self._add_unread(name, str(error))
        self._list(archive, entry, name, "archive")

    def _search_archive(self, archive: Archive, name: str, inner: "Embedded") -> None:
        self.budget.entries += len(archive.entries)
        try:
            if any(each.endswith("AndroidManifest.xml") for each in archive.entries):
                within(self.budget.payloads + 1, limits.PAYLOADS, "The embedded code", "files")
                self.budget.spend(archive.length)
                self._add_payload(self._read(name, archive.sha256(), archive, inner))
                for path, cause in inner._unread:
                    self._add_unread(name + INSIDE + path, cause)
                return
        except NotAnApp:
            pass
        except Unreadable as error:  # A class loader needs no manifest, so the code still counts.
            self._add_unread(name, str(error))
        self._depth += 1
        self.search(archive, (), name + INSIDE)
        self._depth -= 1

    def _inner(self) -> "Embedded":
        within(self._depth + 1, limits.EMBEDDED_DEPTH, "Its nesting", "levels")
        inner = Embedded(self._read, details=self._details)
        inner.budget, inner._depth = self.budget, self._depth + 1
        return inner

    @contextmanager
    def _opened(self, archive: Archive, entry: Entry) -> Iterator[IO[bytes]]:
        """A stored entry is read in place, so a game's large archive of assets costs little."""
        if entry.method != DEFLATED:
            start = archive.start(entry)
            yield _window(archive.at, start, max(0, min(entry.size, archive.length - start)))
            return
        self.budget.spend(entry.size)
        with tempfile.SpooledTemporaryFile(16 * limits.MB) as file:
            file.writelines(archive.pieces(entry))
            yield file

    def _add_payload(self, payload: App) -> None:
        self.budget.payloads += 1
        self.payloads.append(payload)
        self.notes.add("Embedded apps or DEX code, also read", payload.path)

    def _add_unread(self, name: str, cause: str) -> None:
        self._unread.append((name, cause))
        self.names.setdefault("unread", set()).add(name)
        # Most causes begin with the entry's own name, which would make a note of each.
        cause = cause.replace(name.rpartition(INSIDE)[2] + " ", "It ", 1).removesuffix(".")
        self.notes.add(f"Embedded files that were not read. {cause}", name)

    def _list(self, archive: Archive, entry: Entry, name: str, kind: str) -> None:
        self.names.setdefault(kind, set()).add(name)
        if not self._details:
            return
        file = EmbeddedFile(name=name, kind=kind, size=entry.size)
        self.files.append(file)
        with suppress(Unreadable):
            file.entropy = round(_entropy(archive.head(entry, _ENTROPY_SAMPLE)), 2)
            within(self.budget.hashed + entry.size, limits.HASHED_BYTES, "The hashed size")
            self.budget.hashed += entry.size
            digest = hashlib.sha256()
            for piece in archive.pieces(entry):
                digest.update(piece)
            file.sha256 = digest.hexdigest()


def _gunzipped_start(archive: Archive, entry: Entry) -> bytes:
    with suppress(InflateError):
        return isal_zlib.decompressobj(31).decompress(archive.head(entry, _BLOB_SAMPLE), 4)
    return b""


def _may_carry(entry: Entry, head: bytes) -> bool:
    """Libraries keep much data outside the app's assets, and inflating it all would be slow."""
    if entry.size < _SMALLEST_CARRIER:
        return False
    if head.startswith(_COMPILED) and int.from_bytes(head[4:8], "little") == entry.size:
        return False
    return entry.method != DEFLATED or bool(_ASSET.search(entry.name) or _MEDIA.match(head))


def _end_records(pieces: Iterable[bytes]) -> Iterator[int]:
    """Each place that has the first bytes of a ZIP archive's end record."""
    done, carried = 0, b""
    with suppress(Unreadable):
        for piece in pieces:
            data, place = carried + piece, -1
            while (place := stringzilla.find(data, END_MAGIC, place + 1)) >= 0:
                yield done - len(carried) + place
            done, carried = done + len(piece), data[1 - len(END_MAGIC) :]


def _is_blob(archive: Archive, entry: Entry, head: bytes) -> bool:
    """Whether an entry looks encrypted: random, and in no format that explains this."""
    if entry.size < _BLOB_SAMPLE or _MEDIA.match(head):
        return False
    sample = head if len(head) == _BLOB_SAMPLE else archive.head(entry, _BLOB_SAMPLE)
    # Compressing takes a tenth of the time of counting, and settles nearly every file.
    ratio = len(isal_zlib.compress(sample, 1)) / _BLOB_SAMPLE
    return ratio > 1 or (ratio > 0.97 and _entropy(sample) > _BLOB_ENTROPY)


def _entropy(data: bytes) -> float:
    """Shannon's, in bits a byte."""
    shares = (count / len(data) for count in Counter(data).values())
    return sum(share * math.log2(1 / share) for share in shares)


def _read_at(file: IO[bytes], offset: int, size: int) -> bytes:
    file.seek(offset)
    return file.read(size)


def _window(at: _ReadAt, start: int, size: int) -> IO[bytes]:
    return cast(IO[bytes], _Window(at, start, size))


class _Window:
    """A stretch of a file, with as much of a file's methods as `Archive` uses."""

    def __init__(self, at: _ReadAt, start: int, size: int) -> None:
        self._at, self._start, self._size, self._position = at, start, size, 0

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (self._size if whence == io.SEEK_END else 0)
        return self._position

    def read(self, size: int) -> bytes:
        return self._at(
            self._start + self._position, max(0, min(size, self._size - self._position))
        )
