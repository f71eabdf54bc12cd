"""Android's binary XML, read by its declared offsets.

`apk-info` 1.0 lets a decoy attribute without a resource id hide a permission, reads some manifests
that are cut short as ones without permissions, and passes over oddities in silence.
"""

import struct
from collections.abc import Iterator

from msgspec import Struct

from apkjury.apk import limits
from apkjury.apk.limits import NotAnApp, Unreadable, within
from apkjury.apk.notes import Notes

_POOL, _DOCUMENT, _START, _END, _RESOURCE_IDS = 0x1, 0x3, 0x102, 0x103, 0x180
_CHUNK = struct.Struct("<HHI")
_ELEMENT = struct.Struct("<4xIHHH")
_ATTRIBUTE = struct.Struct("<III3xBI")
_NODE_HEADER = 16
_REFERENCE, _STRING, _NUMBERS = 0x1, 0x3, (0x10, 0x11)
_LONGEST_TEXT = 1024
_DEEPEST = 5  # manifest, application, component, intent-filter, action


class Attribute(Struct, gc=False):
    namespace: str | None
    name: str | None
    resource_id: int
    raw: str | None
    """The text as written, which Android uses where it goes by the attribute's name."""
    value: str | int | None
    """What Android uses where it goes by resource id; None for a reference or another type."""
    is_reference: bool


class Element(Struct):
    tag: str | None
    attributes: list[Attribute]
    children: list["Element"]

    def all(self, *tags: str) -> list["Element"]:
        return [child for child in self.children if child.tag in tags]


def parse(data: bytes, notes: Notes) -> Element:
    """The document's root, with the five levels that say anything about an app."""
    if data.lstrip(b"\xef\xbb\xbf \r\n").startswith((b"<?xml", b"<manifest")):
        raise NotAnApp("The manifest is plain text, so this is a library or source, not an app.")
    try:
        return _Document(data, notes).root()
    except struct.error as error:
        raise Unreadable("The manifest is damaged: it points past its own end.") from error


class _Pool(dict[int, str | None]):
    """The strings by number, each decoded when it is first asked for."""

    def __init__(self, chunk: bytes, notes: Notes) -> None:
        self._chunk = chunk
        header = struct.unpack_from("<2xH4xIIII", chunk)
        self._offsets, self._count, styles, flags, self._start = header
        self._utf8 = bool(flags & 0x100)
        if self._offsets + 4 * (self._count + styles) != self._start:
            notes.add("False string count in the manifest, read by its offsets")

    def __missing__(self, index: int) -> str | None:
        try:
            self[index] = self._decode(index) if index < self._count else None
        except struct.error:
            self[index] = None
        return self[index]

    def _decode(self, index: int) -> str:
        position = self._start + struct.unpack_from("<I", self._chunk, self._offsets + 4 * index)[0]
        if self._utf8:
            position, _ = self._length(position, "<B", 1)
            position, size = self._length(position, "<B", 1)
        else:
            position, units = self._length(position, "<H", 2)
            size = 2 * units
        content = self._chunk[position : position + min(size, 2 * _LONGEST_TEXT)]
        return content.decode("utf-8" if self._utf8 else "utf-16-le", "backslashreplace")

    def _length(self, position: int, unit: str, width: int) -> tuple[int, int]:
        """A length is one unit, or two where the top bit of the first is set."""
        (first,) = struct.unpack_from(unit, self._chunk, position)
        top = 1 << (8 * width - 1)
        if first < top:
            return position + width, first
        (second,) = struct.unpack_from(unit, self._chunk, position + width)
        return position + 2 * width, (first - top) << (8 * width) | second


class _Document:
    def __init__(self, data: bytes, notes: Notes) -> None:
        self._data, self._notes = data, notes
        self._pool: _Pool | None = None
        self._ids = memoryview(b"").cast("I")
        self._items = 0

    def root(self) -> Element:
        top = Element(None, [], [])
        path, depth = [top], 0
        for kind, start, body, end in self._chunks():
            if kind == _START:
                depth += 1
                if depth <= _DEEPEST:
                    path[-1].children.append(self._element(start, body))
                    path.append(path[-1].children[-1])
            elif kind == _END and depth:
                del path[depth:]
                depth -= 1
                if not depth:
                    return top.children[0]
            elif kind == _POOL and not depth:
                self._pool = _Pool(self._data[start:end], self._notes)
            elif kind == _RESOURCE_IDS and not depth:
                self._ids = memoryview(self._data)[body : end - (end - body) % 4].cast("I")
        raise Unreadable("The manifest is damaged: it ends early.")

    def _chunks(self) -> Iterator[tuple[int, int, int, int]]:
        """Each chunk's type, and where it starts, where its body starts and where it ends."""
        kind, position, size = _CHUNK.unpack_from(self._data)
        if (kind, position, size) != (_DOCUMENT, _CHUNK.size, len(self._data)):
            self._notes.add("Altered first header in the manifest, ignored")
        if not _CHUNK.size <= position < len(self._data):
            position = _CHUNK.size
        while position + _CHUNK.size <= len(self._data):
            kind, header_size, size = _CHUNK.unpack_from(self._data, position)
            if not _CHUNK.size <= header_size <= size <= len(self._data) - position:
                raise Unreadable("The manifest is damaged: a chunk has an impossible size.")
            self._count(1)
            yield kind, position, position + header_size, position + size
            position += size

    def _count(self, items: int) -> None:
        self._items += items
        within(self._items, limits.MANIFEST_ITEMS, "The manifest", "tags and attributes")

    def _element(self, start: int, body: int) -> Element:
        tag, first, step, count = _ELEMENT.unpack_from(self._data, body)
        self._count(count)
        usual = (_NODE_HEADER, _ATTRIBUTE.size, _ATTRIBUTE.size)
        if count and (body - start, first, step) != usual:
            self._notes.add("Unusual attribute sizes in the manifest, read by their offsets")
        if (texts := self._pool) is None:
            raise Unreadable("The manifest is damaged: it has no strings.")
        attributes = []
        for index in range(count):
            place = body + first + step * index
            namespace, name, raw, kind, data = _ATTRIBUTE.unpack_from(self._data, place)
            resource_id = self._ids[name] if name < len(self._ids) else 0
            value = texts[data] if kind == _STRING else data if kind in _NUMBERS else None
            names = texts[namespace], texts[name], resource_id
            attributes.append(Attribute(*names, texts[raw], value, kind == _REFERENCE))
        return Element(texts[tag], attributes, [])
