"""The tables of a DEX file, viewed in place."""

import re
import struct
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import accumulate, compress, count, repeat

import stringzilla  # type: ignore[import-not-found]

from apkjury.apk import limits
from apkjury.apk.limits import within

_VERSION = re.compile(rb"dex\n(\d{3})\0")
_FIRST_CONTAINER = 41
_HEADER_SIZE = 112
_STRING_IDS, _TYPE_IDS, _PROTO_IDS, _METHOD_IDS, _CLASS_DEFS = 56, 64, 72, 88, 96
_MOST_TYPES = 1 << 16  # A method names its class in two bytes.
# A ULEB128 number. Android takes the fifth byte as the last, whatever its top bit.
_NUMBER = re.compile(rb"[\0-\x7f]|[\x80-\xff]{0,4}[\0-\xff]")
# Far above the framework's longest name; the cut keeps overlapping strings from filling memory.
_NAME = re.compile(rb"[\x80-\xff]{0,4}+[\0-\xff]([^\0]{0,300}+)")


@lru_cache(1 << 12)
def _number(encoded: bytes) -> int:
    return sum((byte & 0x7F) << 7 * place for place, byte in enumerate(encoded)) & 0xFFFFFFFF


def _offsets(encoded: list[bytes]) -> list[int]:
    """As `_number` for each, but quick for numbers that seldom repeat, and below 256 MB."""
    return [
        n & 0x7F | n >> 1 & 0x3F80 | n >> 2 & 0x1FC000 | n >> 3 & 0xFE00000
        for n in [int.from_bytes(each, "little") for each in encoded]
    ]


def headers(data: bytes) -> list[int]:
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


class Tables:
    """Views of one file's tables. Even in a container, offsets count from the very start."""

    def __init__(self, data: bytes, header: int) -> None:
        self.data, self._header = data, header
        self.string_offsets = self._table(_STRING_IDS, 4).cast("I")
        self.types = self.names(self._table(_TYPE_IDS, 4).cast("I")[:_MOST_TYPES])
        self._classes = self._table(_CLASS_DEFS, 32).cast("I")
        self.defined, self.class_flags = self._classes[::8], self._classes[1::8]
        """For each class that the file defines: its number in `types`, and its access flags."""
        methods = self._table(_METHOD_IDS, 8)
        self.owners, self._method_prototypes = methods.cast("H")[::4], methods.cast("H")[1::4]
        self.method_name_ids = methods.cast("I")[1::2]

    def moved_to(self, data: bytes) -> "Tables":
        """The same tables in a copy of the file."""
        return Tables(data, self._header)

    def _table(self, field_offset: int, row_size: int) -> memoryview:
        rows, start = struct.unpack_from("<II", self.data, self._header + field_offset)
        within(rows, limits.DEX_ROWS, "A DEX table", "rows")
        if rows and start + rows * row_size > len(self.data):
            raise ValueError("a table outside the file")
        return memoryview(self.data)[start : start + rows * row_size]

    def names(self, indices: Iterable[int]) -> list[bytes]:
        """The strings of these numbers, cut to the length of a name."""
        found = map(_NAME.match, repeat(self.data), map(self.string_offsets.__getitem__, indices))
        return [match[1] if match else b"" for match in found]

    def string_id(self, text: bytes) -> int | None:
        """The number of a string, which the file keeps sorted."""
        numbers = range(len(self.string_offsets))
        place = bisect_left(numbers, [text], key=lambda number: self.names([number]))
        return place if place in numbers and self.names([place]) == [text] else None

    def method_names(self, rows: Iterable[int]) -> list[bytes]:
        return self.names(map(self.method_name_ids.__getitem__, rows))

    def methods_of(self, chosen: list[bool]) -> Iterable[tuple[bytes, bytes]]:
        """The class and name of each method whose class is chosen."""
        rows = list(compress(count(), map(chosen.__getitem__, self.owners))) if any(chosen) else []
        within(len(rows), limits.METHODS, "The code", "framework methods")
        owners = [self.types[self.owners[row]] for row in rows]
        return zip(owners, self.method_names(rows), strict=True)

    def prototype(self, row: int) -> list[bytes]:
        """A method's return type, and then its parameters' types."""
        (table,) = struct.unpack_from("<4xI", self.data, self._header + _PROTO_IDS)
        place = table + 12 * self._method_prototypes[row]
        returns, parameters = struct.unpack_from("<4xII", self.data, place)
        return [self.types[returns], *self._type_list(parameters)]

    def parents(self, definition: int) -> list[bytes]:
        """A defined class's superclass, which is empty if it has none, and then its interfaces."""
        superclass = self._classes[8 * definition + 2]
        name = self.types[superclass] if superclass < len(self.types) else b""
        return [name, *self._type_list(self._classes[8 * definition + 3])]

    def _type_list(self, offset: int) -> list[bytes]:
        if not offset:
            return []
        (size,) = struct.unpack_from("<I", self.data, offset)
        within(size, _MOST_TYPES, "A DEX type list", "types")
        return [self.types[i] for i in struct.unpack_from(f"<{size}H", self.data, offset + 4)]

    def _member_counts(self, definition: int) -> tuple[int, int, int, int]:
        """Where a class lists its members; its numbers of fields, direct and virtual methods."""
        offset = self._classes[8 * definition + 6]
        if not offset:
            return 0, 0, 0, 0
        if (short := self.data[offset : offset + 4]).isascii():
            return offset + 4, short[0] + short[1], short[2], short[3]
        numbers = _NUMBER.findall(self.data, offset, offset + 20)[:4]
        static, instance, direct, virtual = map(_number, numbers)
        return offset + sum(map(len, numbers)), static + instance, direct, virtual

    def declared_count(self, definition: int) -> int:
        """How many methods a defined class declares."""
        offset = self._classes[8 * definition + 6]
        counts = self.data[offset : offset + 4]
        if offset and counts.isascii():  # Nearly always, and this is asked of every class.
            return counts[2] + counts[3]
        return sum(self._member_counts(definition)[2:])

    def rows_of(self, owner: int) -> range:
        """The rows of all the methods of a type, which the file keeps sorted."""
        return range(bisect_left(self.owners, owner), bisect_right(self.owners, owner))

    def declared_rows(self, definition: int) -> list[int]:
        """The rows of a defined class's own methods. A field is two numbers, and a method three."""
        numbers, direct = self._method_numbers(definition)
        steps = list(map(_number, numbers[::3]))
        return [*accumulate(steps[:direct]), *accumulate(steps[direct:])]

    def _method_numbers(self, definition: int) -> tuple[list[bytes], int]:
        """Each method's step to its row, flags and code offset; and how many methods are direct."""
        start, fields, direct, virtual = self._member_counts(definition)
        within(fields + direct + virtual, limits.DEX_ROWS, "A class", "members")
        methods = direct + virtual
        needed = 2 * fields + 3 * methods
        # The usual sizes are tried first. Only a further number shows that the last one is whole.
        numbers = _NUMBER.findall(self.data, start, start + 3 * fields + 7 * methods + 12)
        if len(numbers) <= needed:
            numbers = _NUMBER.findall(self.data, start, start + 5 * needed)
        return numbers[2 * fields : needed], direct

    def code_owners(self) -> tuple[list[int], list[int]]:
        """The offsets of all methods' code, sorted, and for each the defined class that has it."""
        encoded: list[bytes] = []
        owners: list[int] = []
        for definition in range(len(self.defined)):
            encoded += self._method_numbers(definition)[0][2::3]
            owners += repeat(definition, len(encoded) - len(owners))
            within(len(owners), limits.DEX_ROWS, "A DEX file", "methods")
        offsets = _offsets(encoded)
        # Abstract and native methods have the offset 0.
        order = sorted(compress(count(), offsets), key=offsets.__getitem__)
        return list(map(offsets.__getitem__, order)), list(map(owners.__getitem__, order))

    def rows_by_code(self, definition: int) -> dict[int, list[int]]:
        """For the offset of each code of a defined class, the rows of the methods that have it."""
        rows = defaultdict(list)
        offsets = _offsets(self._method_numbers(definition)[0][2::3])
        for offset, row in zip(offsets, self.declared_rows(definition), strict=False):
            rows[offset].append(row)
        return rows


class Strings:
    """A file's strings, for searching."""

    def __init__(self, tables: Tables) -> None:
        self.data, self._starts = tables.data, sorted(tables.string_offsets.tolist())
        self._end = self.data.index(0, self._content(self._starts[-1])) if self._starts else 0

    @property
    def span(self) -> tuple[int, int]:
        """Where the first string begins, and where the last one ends."""
        return self._starts[0] if self._starts else 0, self._end

    def _content(self, start: int) -> int:
        """Where a string's bytes begin, after its length of up to five bytes."""
        for position in range(start, start + 4):
            if self.data[position] < 0x80:
                return position + 1
        return start + 5

    def holding(self, texts: Mapping[str, bytes]) -> Iterator[str]:
        """The names of the texts that some string holds."""
        first, end = self.span
        hits = map(stringzilla.find, repeat(self.data), texts.values(), repeat(first), repeat(end))
        for (name, text), hit in zip(texts.items(), hits, strict=True):
            if hit >= 0 and self._has_text(text, hit):
                yield name

    def _has_text(self, text: bytes, position: int) -> bool:
        """Whether some string holds the text. A match in a length, or between strings, is none."""
        while (
            position < self._end
            and (hit := stringzilla.find(self.data, text, position, self._end)) >= 0
        ):
            following = bisect_right(self._starts, hit)
            content = self._content(self._starts[following - 1])
            if hit < content:
                position = content
            elif self.data.find(0, content, hit) < 0:
                return True
            else:
                position = self._starts[following]
        return False
