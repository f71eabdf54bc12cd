"""Android's binary XML, read as its `ResXMLTree` reads it."""

import struct
from collections.abc import Iterator

from msgspec import Struct

from apkjury.apk import limits
from apkjury.apk.chunks import HEADER, STRING, STRING_POOL, StringPool, chunks
from apkjury.apk.limits import NotAnApp, Unreadable, within
from apkjury.apk.notes import Notes

_DOCUMENT, _START, _END, _RESOURCE_MAP = 0x3, 0x102, 0x103, 0x180
_NODES = range(0x100, 0x180)
_NODE_HEADER = 16
_ELEMENT = struct.Struct("<4xIHHH")
_ATTRIBUTE = struct.Struct("<III3xBI")
_USUAL_SIZES = _NODE_HEADER, _ATTRIBUTE.size, _ATTRIBUTE.size


class Attribute(Struct, gc=False):
    namespace: str | None
    name: str | None
    resource_id: int
    raw: str | None
    """The text as written, which Android uses where it goes by the attribute's name."""
    type: int
    data: int
    text: str | None
    """What `data` stands for, if the type is a string."""


class Element(Struct):
    tag: str | None
    attributes: list[Attribute]
    children: list["Element"]


def parse(data: bytes, notes: Notes) -> list[Element]:
    """The document's root, and then any elements that follow its end tag."""
    if data.lstrip(b"\xef\xbb\xbf \r\n").startswith((b"<?xml", b"<manifest")):
        raise NotAnApp("The manifest is plain text, so this is a library or source, not an app.")
    document = _Document(data, notes)
    try:
        document.read()
    except struct.error as error:
        if not document.root_ended:  # Android never looks at what follows the root.
            raise Unreadable("The manifest is damaged: it points past its own end.") from error
    if not document.root_ended:
        if document.cut_short or not document.roots:
            raise Unreadable("The manifest is damaged: it ends early.")
        notes.add("Missing end tags in the manifest, read up to its end")
    return document.roots


class _Document:
    def __init__(self, data: bytes, notes: Notes) -> None:
        self._data, self._notes = data, notes
        self._pool: StringPool | None = None
        self._resource_ids = memoryview(b"").cast("I")
        self.roots: list[Element] = []
        self.root_ended = self.cut_short = False

    def read(self) -> None:
        unfinished: list[Element] = []
        past_first_node, items = False, 0
        for kind, start, body, end in self._chunks():
            if kind == _START:
                element = self._element(start, body)
                (unfinished[-1].children if unfinished else self.roots).append(element)
                unfinished.append(element)
                items += len(element.attributes)
            elif kind == _END and unfinished:
                unfinished.pop()
                if not unfinished:
                    self.root_ended = True
            elif kind in (STRING_POOL, _RESOURCE_MAP):
                if past_first_node:
                    self._notes.add("A decoy string pool or resource map in the manifest, ignored")
                elif kind == STRING_POOL:
                    self._pool = StringPool(self._data, start)
                else:
                    table = memoryview(self._data)[body : end - (end - body) % 4]
                    self._resource_ids = table.cast("I")
            past_first_node = past_first_node or kind in _NODES
            if (items := items + 1) > limits.MANIFEST_ITEMS:
                within(items, limits.MANIFEST_ITEMS, "The manifest", "tags and attributes")
        if self._pool is not None and self._pool.has_false_count:
            self._notes.add("False string count in the manifest, read by its offsets")
        if self._pool is not None and self._pool.malformed:
            self._notes.add("Malformed UTF-8 in the manifest, decoded as Android does")

    def _chunks(self) -> Iterator[tuple[int, int, int, int]]:
        length = len(self._data)
        kind, position, end = HEADER.unpack_from(self._data)
        if (kind, position, end) != (_DOCUMENT, HEADER.size, length):
            self._notes.add("Altered first header in the manifest, ignored")
        if not HEADER.size <= position < length:
            position = HEADER.size
        if not position < end <= length:
            self.cut_short, end = True, length
        return chunks(self._data, position, end)

    def _element(self, start: int, body: int) -> Element:
        tag, first, step, count = _ELEMENT.unpack_from(self._data, body)
        if count and (body - start, first, step) != _USUAL_SIZES:
            self._notes.add("Unusual attribute sizes in the manifest, read by their offsets")
        if (texts := self._pool) is None:
            raise Unreadable("The manifest is damaged: it has no strings.")
        attributes, ids = [], self._resource_ids
        for index in range(count):
            place = body + first + step * index
            namespace, key, raw, kind, data = _ATTRIBUTE.unpack_from(self._data, place)
            resource_id = ids[key] if key < len(ids) else 0
            text = texts[data] if kind == STRING else None
            attribute = Attribute(
                texts[namespace], texts[key], resource_id, texts[raw], kind, data, text
            )
            # Android compares the bytes of names, so a malformed one equals no other.
            if texts.malformed and not texts.malformed.isdisjoint((namespace, key)):
                attribute.name = None
            attributes.append(attribute)
        return Element(texts[tag], attributes, [])
