"""The methods that an app's code refers to, and the texts in it, from the DEX tables alone.

`apk-info` reads no DEX, and Androguard builds an object for everything in the file.
"""

import re
import struct
from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import compress, count, filterfalse, repeat

import msgspec
import stringzilla  # type: ignore[import-not-found]

from apkjury.apk import limits
from apkjury.apk.limits import Unreadable, within
from apkjury.apk.notes import Notes
from apkjury.apk.platform import ALWAYS_SUPPLIED, FRAMEWORK_PACKAGES

MAGIC = b"dex\n"
_VERSION = re.compile(rb"dex\n(\d{3})\0")
_FIRST_CONTAINER = 41
_HEADER_SIZE = 112
_STRING_IDS, _TYPE_IDS, _METHOD_IDS, _CLASS_DEFS = 56, 64, 88, 96
_MOST_TYPES = 1 << 16  # A method names its class in two bytes.
# Far above the framework's longest name; it keeps overlapping strings from filling memory.
_NAME = rb"[^\0]{0,300}"
_LENGTH = rb"[\x80-\xff]{0,4}[\0-\x7f]"
_ANY_NAME = re.compile(b"%b(%b)" % (_LENGTH, _NAME))
_FRAMEWORK = tuple(f"L{package}".encode() for package in FRAMEWORK_PACKAGES)


class Lookup(msgspec.Struct, frozen=True):
    """What to look for in code."""

    strings: dict[str, bytes] = {}
    """A name for each text, to the bytes that the string pool would hold."""
    methods: frozenset[str] = frozenset()
    """`lclass;->name` in lower case. These count even where the app bundles the class."""
    classes: tuple[bytes, ...] = (b"",)
    """The framework's methods are listed for the classes that end so, in lower case."""


@dataclass
class Code:
    """Gathers what all the DEX files of one app hold."""

    lookup: Lookup
    notes: Notes
    strings: set[str] = field(default_factory=set)
    library_methods: set[str] = field(default_factory=set)
    own_classes: set[bytes] = field(default_factory=set)
    """The classes that the app defines inside the framework's packages."""
    _methods: set[tuple[bytes, bytes]] = field(default_factory=set)

    def framework_methods(self) -> list[str]:
        """Sorted, as `Lclass;->name`, without those of classes that the app brings along."""
        bundled = set(filterfalse(ALWAYS_SUPPLIED.match, self.own_classes))
        return sorted(_spelled(pair for pair in self._methods if pair[0] not in bundled))

    def add(self, name: str, data: bytes) -> None:
        """Take in a DEX file, or each of the files of a container."""
        try:
            headers = _headers(data)
            for header in headers:
                self._add_tables(_Tables(data, header))
        except (IndexError, ValueError, struct.error) as error:
            raise Unreadable(f"{name} is damaged: its tables point outside it.") from error
        if len(headers) > 1:
            self.notes.add("Several DEX files in one container, all read", name)

    def _add_tables(self, tables: "_Tables") -> None:
        types = tables.names(tables.type_names)
        ours = list(map(bytes.startswith, types, repeat(_FRAMEWORK)))
        self.own_classes.update(types[index] for index in tables.defined if ours[index])
        for index in compress(count(), ours):
            ours[index] = types[index].lower().endswith(self.lookup.classes)
        self._methods.update(tables.methods_of(types, ours))
        within(len(self._methods), limits.METHODS, "The code", "framework methods")
        libraries = {method.partition("->")[0].encode() for method in self.lookup.methods}
        if libraries and not libraries.isdisjoint(map(bytes.lower, types)):
            theirs = [name.lower() in libraries for name in types]
            found = _spelled(tables.methods_of(types, theirs))
            self.library_methods.update(m for m in found if m.lower() in self.lookup.methods)
        for name, text in self.lookup.strings.items():
            if name not in self.strings and tables.has_text(text):
                self.strings.add(name)


def _spelled(methods: Iterable[tuple[bytes, bytes]]) -> list[str]:
    text = b"\0".join(map(b"->".join, methods)).decode(errors="backslashreplace")
    return text.split("\0") if text else []


def _headers(data: bytes) -> list[int]:
    """Where each header starts. From version 041 on, one follows another."""
    starts, position = [], 0
    while version := _VERSION.match(data, position):
        starts.append(position)
        within(len(starts), limits.PARTS, "A DEX container", "files")
        (size,) = struct.unpack_from("<I", data, position + 32)
        if not _HEADER_SIZE <= size <= len(data) - position:
            break
        if int(version[1]) < _FIRST_CONTAINER:
            return starts
        (container_size,) = struct.unpack_from("<I", data, position + _HEADER_SIZE)
        position += size
        if position >= container_size:
            return starts
    raise ValueError("no whole DEX file here")


class _Tables:
    """Views of one file's tables. Even in a container, offsets count from the very start."""

    def __init__(self, data: bytes, header: int) -> None:
        self._data, self._header = data, header
        self._strings = self._table(_STRING_IDS, 4).cast("I")
        self.type_names = self._table(_TYPE_IDS, 4).cast("I")[:_MOST_TYPES]
        self.defined = self._table(_CLASS_DEFS, 32).cast("I")[::8]
        methods = self._table(_METHOD_IDS, 8)
        self._owners, self._method_names = methods.cast("H")[::4], methods.cast("I")[1::2]
        self._starts = sorted(self._strings.tolist())
        self._end = data.index(0, self._content(self._starts[-1])) if self._starts else 0

    def _table(self, field_offset: int, row_size: int) -> memoryview:
        rows, start = struct.unpack_from("<II", self._data, self._header + field_offset)
        within(rows, limits.DEX_ROWS, "A DEX table", "rows")
        if rows and start + rows * row_size > len(self._data):
            raise ValueError("a table outside the file")
        return memoryview(self._data)[start : start + rows * row_size]

    def _content(self, start: int) -> int:
        """Where a string's bytes begin, after its length of up to five bytes."""
        for position in range(start, start + 5):
            if self._data[position] < 0x80:
                return position + 1
        raise ValueError("an endless string length")

    def names(self, indices: Iterable[int]) -> list[bytes]:
        """The strings of these numbers, cut to the length of a name."""
        found = map(_ANY_NAME.match, repeat(self._data), map(self._strings.__getitem__, indices))
        return [match[1] if match else b"" for match in found]

    def methods_of(self, types: list[bytes], chosen: list[bool]) -> Iterable[tuple[bytes, bytes]]:
        """The class and name of each method whose class is chosen."""
        rows = list(compress(count(), map(chosen.__getitem__, self._owners))) if any(chosen) else []
        within(len(rows), limits.METHODS, "The code", "framework methods")
        names = self.names(map(self._method_names.__getitem__, rows))
        return zip([types[self._owners[row]] for row in rows], names, strict=True)

    def has_text(self, text: bytes) -> bool:
        """Whether some string holds the text. A match in a length, or between strings, is none."""
        position = self._starts[0] if self._starts else 0
        while (
            position < self._end
            and (hit := stringzilla.find(self._data, text, position, self._end)) >= 0
        ):
            following = bisect_right(self._starts, hit)
            content = self._content(self._starts[following - 1])
            if hit < content:
                position = content
            elif self._data.find(0, content, hit) < 0:
                return True
            else:
                position = self._starts[following]
        return False
