"""Finding the header among the first rows of a sheet."""

import re
from collections import Counter
from collections.abc import Sequence

from apkjury.errors import UserError, require
from apkjury.tables.numbers import FALSE, TRUE

ROWS_SEARCHED, COLUMNS_SEARCHED = 40, 100
_VALUE = re.compile(rf"[+-]?[\d.,]+(e[+-]?\d+)?|{'|'.join(TRUE[:2] + FALSE[:2])}", re.IGNORECASE)
_UNSPLIT = re.compile(r"\w[,;\t]\w|^(\S+ +){4}")
_IN_TITLE = re.compile(r"^#.|^\d|:$")


def find_header(rows: Sequence[Sequence[str]]) -> int:
    """The index of the row that names the columns. Rows above it are titles and remarks."""
    filled = {
        index: cells
        for index, row in enumerate(rows)
        if (cells := {i: c.strip() for i, c in enumerate(row[:COLUMNS_SEARCHED]) if c.strip()})
    }
    require(filled, "It is empty.")
    lengths = Counter(len(rows[index]) for index in filled)
    length = max(lengths, key=lambda length: (length * lengths[length], length))
    used = len(set().union(*(cells for i, cells in filled.items() if len(rows[i]) == length)))
    for index, cells in filled.items():
        names = list(cells.values())
        named = len(names) + (0 not in cells and len(names) == used - 1)  # as pandas' index
        if named >= used or (2 * named > used and not _is_title(names, len(rows[index]) < length)):
            require(
                used > 1 or not _UNSPLIT.search(names[0]),
                f"All its cells are in one column: {names[0][:40]!r}. Save it with a column for "
                "each, or with commas between them.",
            )
            require(
                not _is_data(names),
                f"It has no header: row {index + 1} holds values. Features go by name, so add a "
                "row that names each column.",
            )
            return index
    raise UserError(f"None of its first {ROWS_SEARCHED} rows names the columns. Add a header.")


def _is_title(cells: Sequence[str], short: bool) -> bool:
    return len(cells) <= 4 and (short or any(map(_IN_TITLE.search, cells)))


def _is_data(cells: Sequence[str]) -> bool:
    values = [cell for cell in cells if _VALUE.fullmatch(cell)]
    numbered = any(values == [str(i + first) for i in range(len(values))] for first in (0, 1))
    return 2 * len(values) > len(cells) and not (numbered and len(values) > 2)
