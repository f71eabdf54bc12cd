"""What binary XML and `resources.arsc` share: chunks, string pools and typed values."""

import re
import struct
from codecs import utf_16_le_decode
from collections.abc import Iterator

HEADER = struct.Struct("<HHI")
STRING_POOL = 0x1

# The types of a value.
NULL, STRING, FLOAT, BOOLEAN = 0x0, 0x3, 0x4, 0x12
REFERENCES = (0x1, 0x7)
INTEGERS = range(0x10, 0x20)

_POOL_HEADER = struct.Struct("<2xHIIIIII")
_OFFSET, _UNIT = struct.Struct("<I"), struct.Struct("<H")
_UTF8_FLAG = 0x100
_LONGEST_TEXT = 2048
# Android takes a character's length from its first byte, and checks no other.
_LOOSE_CHARACTER = re.compile(
    rb"[\x80-\x9f\xc0-\xdf].|[\xa0-\xaf\xe0-\xef]..|[\xb0-\xbf\xf0-\xff]...|.", re.DOTALL
)


def chunks(data: bytes, position: int, end: int) -> Iterator[tuple[int, int, int, int]]:
    """Each chunk's type, start, start of its body, and end. A false size is a `struct.error`."""
    unpack, least = HEADER.unpack_from, HEADER.size
    while position + least <= end:
        kind, header_size, size = unpack(data, position)
        if not least <= header_size <= size <= end - position:
            raise struct.error("a chunk has an impossible size")
        yield kind, position, position + header_size, position + size
        position += size


def signed(number: int) -> int:
    """A value's 32 bits as Java's `int`."""
    return number - (number >> 31 << 32)


class StringPool(dict[int, str | None]):
    """The strings by number, decoded when first asked for. One that Android rejects is None."""

    def __init__(self, data: bytes, start: int) -> None:
        header_size, size, count, styles, flags, first, end = _POOL_HEADER.unpack_from(data, start)
        self._data, self._count, self._utf8 = data, count, bool(flags & _UTF8_FLAG)
        self._offsets, self._first = start + header_size, start + first
        self._end = start + (end if styles and first < end < size else size)
        self.has_false_count = header_size + 4 * (count + styles) != first
        self.malformed: set[int] = set()
        """The strings met so far whose bytes are not the UTF-8 of their text."""

    def __missing__(self, index: int) -> str | None:
        text = None
        try:
            if index < self._count:
                (offset,) = _OFFSET.unpack_from(self._data, self._offsets + 4 * index)
                text = self._narrow(offset, index) if self._utf8 else self._wide(offset)
        except (struct.error, IndexError):
            pass
        self[index] = text
        return text

    def content(self) -> bytes:
        """All the strings with their lengths, in UTF-8."""
        data = self._data[self._first : self._end]
        return data if self._utf8 else data.decode("utf-16-le", "replace").encode()

    def _wide(self, offset: int) -> str | None:
        """A length is one unit, or two where the top bit of the first is set."""
        data, start = self._data, self._first + (offset & ~1) + 2
        (units,) = _UNIT.unpack_from(data, start - 2)
        if units >= 0x8000:
            start, units = start + 2, (units - 0x8000) << 16 | _UNIT.unpack_from(data, start)[0]
        end = start + 2 * units
        if not data.startswith(b"\0\0", end, self._end):
            return None
        content = data[start : end if 2 * units < _LONGEST_TEXT else start + _LONGEST_TEXT]
        return utf_16_le_decode(content, "backslashreplace", True)[0]

    def _narrow(self, offset: int, index: int) -> str | None:
        """Two lengths come first, in characters and in bytes. Each takes one byte or two."""
        data, start = self._data, self._first + offset
        start += 2 if data[start] < 0x80 else 3
        if (size := data[start - 1]) >= 0x80:
            start, size = start + 1, (size - 0x80) << 8 | data[start]
        # The old aapt kept only 15 bits of a length, so Android tries each that ends in them.
        for stop in range(start + size, self._end, 1 << 15):
            if not data[stop]:
                break
        else:
            return None
        content = data[start : min(stop, start + _LONGEST_TEXT)]
        text = content.decode(errors="replace")
        if "\0" not in text and text.encode() == content:
            return text
        self.malformed.add(index)
        return _as_java_reads(content)


def _as_java_reads(content: bytes) -> str:
    """The text ends at a zero byte, and a letter may be spelled in more bytes than it needs."""
    characters = []
    for first, *rest in _LOOSE_CHARACTER.findall(content.partition(b"\0")[0]):
        code = first & 0x3F >> len(rest) if rest else first
        for byte in rest:
            code = code << 6 | byte & 0x3F
        characters.append(chr(min(code, 0x10FFFF)))
    units = "".join(characters).encode("utf-16-le", "surrogatepass")
    return units.decode("utf-16-le", "backslashreplace")
