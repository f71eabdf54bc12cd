"""The methods that an app's code refers to, and the texts in it, from the DEX tables alone."""

import struct
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import compress, count, repeat

import msgspec

from apkjury.apk import limits
from apkjury.apk.dex_tables import Strings, Tables, headers
from apkjury.apk.inheritance import Hierarchy
from apkjury.apk.limits import Unreadable, within
from apkjury.apk.notes import Notes
from apkjury.apk.platform import FRAMEWORK_PREFIXES, is_decoy, is_platform_class

MAGIC = b"dex\n"
_SYNTHETIC = 0x1000
_REMEMBERED_CLASSES = 1 << 14
DAMAGE = (IndexError, ValueError, struct.error)


class Lookup(msgspec.Struct, frozen=True):
    """What to look for in code."""

    strings: dict[str, bytes] = {}
    """A name for each text, to the bytes that the string pool would hold."""
    methods: frozenset[str] = frozenset()
    """`lclass;->name` in lower case. These count even where the app bundles the class."""
    classes: tuple[bytes, ...] = (b"",)
    """The framework's methods are listed for the classes that end so, in lower case."""
    indirect: bool = False
    """Also list those that are called through the app's own classes, which takes longer."""
    details: bool = False
    """With `indirect`, also find what only `inspect` shows: see `details.py`."""
    calls: frozenset[str] = frozenset()
    """With `details`, the callers of these methods are found. Each is `Lclass;->name`."""


@dataclass
class Code:
    """Gathers what all the DEX files of one app hold."""

    lookup: Lookup
    notes: Notes
    on_strings: Callable[[Strings], None] | None = None
    """Is given the strings of each file."""
    strings: set[str] = field(default_factory=set)
    library_methods: set[str] = field(default_factory=set)
    _own_classes: dict[bytes, int] = field(default_factory=dict)
    """The classes that the app defines inside the framework's packages, with their flags."""
    _methods: dict[tuple[bytes, bytes], None] = field(default_factory=dict)
    """In the order of the files, which makes sorting quick."""
    hierarchy: Hierarchy = field(default_factory=Hierarchy)

    def add(self, name: str, data: bytes) -> None:
        """Take in a DEX file, or each of the files of a container."""
        try:
            starts = headers(data)
            for start in starts:
                self._add_tables(Tables(data, start))
        except DAMAGE as error:
            raise Unreadable(f"{name} is damaged: its tables point outside it.") from error
        if len(starts) > 1:
            self.notes.add("Several DEX files in one container, all read", name)

    def framework_methods(self) -> tuple[list[str], list[str]]:
        """All of them, sorted, as `Lclass;->name`; and those that are only called indirectly.

        An indirect call names a class that the app defines: a subclass of the framework's class,
        or a copy of it that the build added.
        """
        bundled = set()
        for name, flags in sorted(self._own_classes.items()):
            if is_decoy(name, synthetic=bool(flags & _SYNTHETIC)):
                remark = "Defines decoys of framework classes, whose methods still count"
                self.notes.add(remark, name.decode(errors="backslashreplace"))
            else:
                bundled.add(name)
        direct = [method for method in self._methods if method[0] not in bundled]
        indirect = self._indirect_methods(bundled) if self.lookup.indirect else set()
        if indirect:
            indirect.difference_update(direct)
        within(len(direct) + len(indirect), limits.METHODS, "The code", "framework methods")
        return sorted(_spelled([*direct, *indirect])), sorted(_spelled(indirect))

    def rows_of_calls(self, tables: Tables) -> dict[int, str]:
        """A file's rows that refer to the lookup's `calls`. Ask after `framework_methods`."""
        classes = {owner for owner, _ in self._calls}
        chosen = list(map(classes.__contains__, tables.types))
        rows = compress(count(), map(chosen.__getitem__, tables.owners))
        methods = dict(zip(rows, tables.methods_of(chosen), strict=True))
        methods |= self.hierarchy.inherited_rows[tables]
        return {row: self._calls[each] for row, each in methods.items() if each in self._calls}

    @cached_property
    def _calls(self) -> dict[tuple[bytes, bytes], str]:
        return {method.encode().partition(b"->")[::2]: method for method in self.lookup.calls}

    def _indirect_methods(self, bundled: set[bytes]) -> set[tuple[bytes, bytes]]:
        copies = set(filter(is_platform_class, bundled))
        try:
            inherited = self.hierarchy.inherited_methods(self._calls)
        except DAMAGE as error:
            raise Unreadable("The code is damaged: a class points outside its file.") from error
        # Every stub has a `<clinit>`, which no code can call.
        called = (method for method in self._methods if method[0] in copies) if copies else ()
        return inherited | {method for method in called if method[1] != b"<clinit>"}

    def _add_tables(self, tables: Tables) -> None:
        types = tables.types
        ours = list(map(bytes.startswith, types, repeat(FRAMEWORK_PREFIXES)))
        for row in compress(count(), map(ours.__getitem__, tables.defined)):
            self._own_classes.setdefault(types[tables.defined[row]], tables.class_flags[row])
        if b"" not in self.lookup.classes:
            is_wanted = _class_filter(self.lookup.classes)
            for index in compress(count(), ours):
                ours[index] = is_wanted(types[index])
        self._methods.update(zip(tables.methods_of(ours), repeat(None)))
        within(len(self._methods), limits.METHODS, "The code", "framework methods")
        libraries = _classes_of(self.lookup.methods)
        if libraries and not libraries.isdisjoint(map(bytes.lower, types)):
            found = _spelled(tables.methods_of([name.lower() in libraries for name in types]))
            self.library_methods.update(m for m in found if m.lower() in self.lookup.methods)
        pool = Strings(tables)
        if self.on_strings:
            self.on_strings(pool)
        missing = self.lookup.strings
        if self.strings:
            missing = {name: text for name, text in missing.items() if name not in self.strings}
        self.strings.update(pool.holding(missing))
        if self.lookup.indirect:
            self.hierarchy.add(tables)


@lru_cache(4)
def _class_filter(endings: tuple[bytes, ...]) -> Callable[[bytes], bool]:
    """Most apps use the same framework classes."""
    return lru_cache(_REMEMBERED_CLASSES)(lambda name: name.lower().endswith(endings))


@lru_cache(4)
def _classes_of(methods: frozenset[str]) -> frozenset[bytes]:
    return frozenset(method.partition("->")[0].encode() for method in methods)


def _spelled(methods: Iterable[tuple[bytes, bytes]]) -> list[str]:
    text = b"\0".join(map(b"->".join, methods)).decode(errors="backslashreplace")
    return text.split("\0") if text else []
