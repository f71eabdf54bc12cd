"""Framework methods that code calls on the app's own classes, which inherit them.

`this.getPackageManager()` in an activity names the app's class, not `Activity`. Such a call is
listed under the nearest ancestor that the framework has.
"""

import mmap
import tempfile
from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Sequence
from itertools import compress, count, filterfalse, repeat
from typing import cast

from apkjury.apk import limits
from apkjury.apk.dex_tables import Tables
from apkjury.apk.platform import FRAMEWORK_PREFIXES, is_public_class

_OBJECT = b"Ljava/lang/Object;"
_OBJECT_METHODS = {
    *(b"clone", b"equals", b"finalize", b"getClass", b"hashCode"),
    *(b"notify", b"notifyAll", b"toString", b"wait"),
}
_NOT_INHERITED = (b"<init>", b"<clinit>")
# Interfaces without methods.
_MARKERS = (b"Ljava/io/Serializable;", b"Ljava/lang/Cloneable;", b"Ljava/util/RandomAccess;")
_KEPT_IN_MEMORY = 32 * limits.MB


class Hierarchy:
    """The classes of all of an app's DEX files. As in Android, the first of one name counts."""

    def __init__(self) -> None:
        self.files: list[Tables] = []
        self.inherited_rows: dict[Tables, dict[int, tuple[bytes, bytes]]] = defaultdict(dict)
        """The rows that refer to the methods that `inherited_methods` was asked to locate."""
        self._bytes_kept = 0
        self._classes: dict[bytes, tuple[Tables, int]] = {}
        self._known_parents: dict[bytes, list[bytes]] = {}
        self._ancestries: dict[bytes, tuple[bytes, bytes]] = {}
        """The nearest superclass and interface in the framework. Either may be empty."""
        self._declarations: dict[bytes, tuple[Sequence[int], list[bytes]]] = {}

    def add(self, tables: Tables) -> None:
        """A class may extend one of a later file, so the files are kept until all are in."""
        names = list(map(tables.types.__getitem__, tables.defined))
        if all(map(self._classes.__contains__, names)):
            return  # None of its code can run.
        self._bytes_kept += len(tables.data)
        if self._bytes_kept > _KEPT_IN_MEMORY:
            tables = tables.moved_to(_on_disk(tables.data))
        self.files.append(tables)
        new = dict(zip(names, zip(repeat(tables), count()), strict=False))
        for name in new.keys() & self._classes.keys():
            del new[name]
        self._classes.update(new)

    def class_names(self) -> list[bytes]:
        return sorted(self._classes)

    def inherited_methods(
        self, located: Container[tuple[bytes, bytes]]
    ) -> set[tuple[bytes, bytes]]:
        """The framework class and the name of each."""
        in_framework = map(bytes.startswith, self._classes, repeat(FRAMEWORK_PREFIXES))
        for name in list(compress(self._classes, in_framework)):
            if is_public_class(name):  # Android loads its own class, not the copy.
                del self._classes[name]
        found = set()
        for tables in self.files:
            for owner, rows in self._undeclared_references(tables):
                superclass, interface = self._ancestries[owner]
                for row, name in zip(rows, tables.method_names(rows), strict=True):
                    on_interface = superclass == _OBJECT and name not in _OBJECT_METHODS
                    ancestor = interface if on_interface else superclass
                    if (
                        ancestor
                        and name not in _NOT_INHERITED
                        and ((ancestor, name) not in found or (ancestor, name) in located)
                        and not self._is_own(owner, name, tables, row)
                    ):
                        found.add((ancestor, name))
                        if (ancestor, name) in located:
                            self.inherited_rows[tables][row] = ancestor, name
        return found

    def _undeclared_references(self, tables: Tables) -> Iterator[tuple[bytes, Sequence[int]]]:
        """The app's classes, each with the rows of methods that it may not declare itself."""
        object_methods = set(map(tables.string_id, _OBJECT_METHODS))
        for number, references in Counter(tables.owners).items():
            owner = tables.types[number]
            home, definition = self._classes.get(owner, (None, 0))
            # Most classes declare as many methods as are referred to, and need no closer look.
            if home is None or (home is tables and home.declared_count(definition) == references):
                continue
            if owner not in self._ancestries:
                self._find_ancestry(owner)
            superclass, interface = self._ancestries[owner]
            rows: Sequence[int] = tables.rows_of(number)
            if not interface and superclass in (_OBJECT, b""):
                names = map(tables.method_name_ids.__getitem__, rows)
                rows = list(compress(rows, map(object_methods.__contains__, names)))
            elif home is tables:
                rows = list(set(rows).difference(tables.declared_rows(definition)))
            if rows:
                yield owner, rows

    def _parents(self, name: bytes) -> list[bytes]:
        """One of the app's classes' superclass, and then its interfaces."""
        if name not in self._known_parents:
            tables, definition = self._classes[name]
            self._known_parents[name] = tables.parents(definition)
        return self._known_parents[name]

    def _find_ancestry(self, start: bytes) -> None:
        # No recursion, since a chain may be very long, or a cycle.
        known = self._ancestries
        waiting: list[tuple[bytes, list[bytes] | None]] = [(start, None)]
        while waiting:
            name, parents = waiting.pop()
            if parents is not None:
                superclass, interface = known[parents[0]]
                for parent in parents[1:]:
                    is_framework = known[parent][0] == parent and parent not in _MARKERS
                    interface = interface or (parent if is_framework else known[parent][1])
                known[name] = superclass, interface
            elif name in known:
                continue
            elif name in self._classes:
                known[name] = b"", b""  # until its parents are known
                waiting.append((name, parents := self._parents(name)))
                waiting += zip(filterfalse(known.__contains__, parents), repeat(None))
            else:
                known[name] = name if name.startswith(FRAMEWORK_PREFIXES) else b"", b""

    def _is_own(self, owner: bytes, name: bytes, tables: Tables, row: int) -> bool:
        """Whether the class, or an ancestor in the app, declares this very method."""
        waiting, seen = [owner], {owner}
        for ancestor in waiting:
            home, _ = self._classes[ancestor]
            rows, names = self._declared(ancestor)
            if name in names:
                namesakes = compress(rows, map(name.__eq__, names))
                if tables.prototype(row) in map(home.prototype, namesakes):
                    return True
            for parent in self._parents(ancestor):
                if parent in self._classes and parent not in seen:
                    seen.add(parent)
                    waiting.append(parent)
        return False

    def _declared(self, name: bytes) -> tuple[Sequence[int], list[bytes]]:
        """The rows and the names of the methods that a class declares."""
        if name not in self._declarations:
            tables, definition = self._classes[name]
            rows: Sequence[int] = tables.rows_of(tables.defined[definition])
            if len(rows) != tables.declared_count(definition):
                rows = tables.declared_rows(definition)
            self._declarations[name] = rows, tables.method_names(rows)
        return self._declarations[name]


def _on_disk(data: bytes) -> bytes:
    """A view of a temporary copy, of which only the pages that are read take memory."""
    with tempfile.TemporaryFile() as file:
        file.write(data)
        file.flush()
        return cast(bytes, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
