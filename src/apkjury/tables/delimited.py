"""CSV and TSV: the separator, the header, and a tokenizer that is fast for tables of 0 and 1.

Cells of one digit all have the same length. So a cell's place follows from its byte offset and the
lengths of the few other cells before it, and the separators never have to be counted.

Polars' reader pays for every 0 and every column. Whole, it holds each cell in memory; by blocks,
loading takes 1.5 to 4 times as long (`benchmarks/tables.py readers`).
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, groupby, islice

import numpy as np
import polars as pl

from apkjury.arrays import Bools, Ints
from apkjury.errors import UserError, require
from apkjury.tables.numbers import FALSE, TRUE, Mark, shown_mark
from apkjury.tables.screening import is_identifier
from apkjury.tables.sheet import Block, Sheet, Wanted, check_shape, numbered, sheet_of_blocks
from apkjury.tables.streams import Content, Text
from apkjury.tables.table import MAX_LINE
from apkjury.text import counted, unguard

ROWS_SEARCHED, COLUMNS_SEARCHED = 40, 100
_VALUE = re.compile(rf"[+-]?[\d.,]+(e[+-]?\d+)?|{'|'.join(TRUE[:2] + FALSE[:2])}", re.IGNORECASE)
_UNSPLIT = re.compile(r"\w[,;\t]\w|^(\S+ +){4}")
_HASH = re.compile(r"([0-9a-f]{8}){4,8}(\.apk)?", re.IGNORECASE)
_IN_TITLE = re.compile(r"^#.|^\d|:$")


def find_header(rows: Sequence[Sequence[str]]) -> tuple[int, bool]:
    """The index of the table's first row, below titles and comments, and whether it is a header."""
    filled = {
        index: cells
        for index, row in enumerate(rows)
        if (cells := {i: c.strip() for i, c in enumerate(row[:COLUMNS_SEARCHED]) if c.strip()})
    }
    require(filled, "It is empty.")
    uncommented = [index for index in filled if not rows[index][0].startswith("#")]
    lengths = Counter(len(rows[index]) for index in uncommented or filled)
    length = max(lengths, key=lambda length: (length * lengths[length], length))
    used = len(set().union(*(cells for i, cells in filled.items() if len(rows[i]) == length)))
    lines = {index: list(cells.values()) for index, cells in filled.items()}
    following: list[list[str]] = [*lines.values(), []][1:]
    for (index, names), below in zip(lines.items(), following, strict=True):
        if names[0].startswith("#") and (used == 1 or _is_header(below)):
            continue
        named = len(names) + (0 not in filled[index] and len(names) == used - 1)  # pandas' index
        if named >= used or (2 * named > used and not _is_title(names, len(rows[index]) < length)):
            require(
                used > 1 or not _UNSPLIT.search(names[0]),
                f"All its cells are in one column: {names[0][:40]!r}. Save it with a column for "
                "each, or with commas between them.",
            )
            return index, not _is_data(names)
    raise UserError(f"None of its first {ROWS_SEARCHED} rows names the columns. Add a header.")


def _is_header(cells: Sequence[str]) -> bool:
    values = any(_VALUE.fullmatch(cell) or _HASH.fullmatch(cell) for cell in cells)
    return not values and any(map(is_identifier, cells))


def _is_title(cells: Sequence[str], short: bool) -> bool:
    return len(cells) <= 4 and (short or any(map(_IN_TITLE.search, cells)))


def _is_data(cells: Sequence[str]) -> bool:
    values = [cell for cell in cells if _VALUE.fullmatch(cell)]
    counting = any(values == [str(i + first) for i in range(len(values))] for first in (0, 1))
    numeric = 2 * len(values) > len(cells) and not (counting and len(values) > 2)
    return numeric or any(map(_HASH.fullmatch, cells)) or cells[0].lower().endswith(".apk")


NEWLINE, QUOTE, ZERO, CUT = b'\n"0\x1f'
# How programs write a cell of one digit.
_FORMS: tuple[bytes, ...] = (b"0", b"0.0", b'"0"', b" 0", b"0,0", b"0.00", b"0.000000")
# And those that spell 0 as a word, where 1 is an ordinary cell of text.
_FORMS += (b"FALSE", b"False", b"false", b"no", b"No", b"NO")


def tokenize(text: str, separator: str, width: int) -> Block | None:
    """The cells of whole lines; None if a line has another width or its quoting is irregular."""
    raw = text.encode() if text.endswith("\n") else f"{text}\n".encode()
    form, share = _commonest_form(raw, separator.encode())
    if share < 0.2 and QUOTE not in raw:
        return _all_as_text(text, separator, width)
    data = np.frombuffer(raw, np.uint8)
    line_ends = data == NEWLINE
    ends = (data == ord(separator)) | line_ends
    if QUOTE in raw:
        outside = _outside_quotes(data, ends)
        if outside is None:
            return None
        ends &= outside
        line_ends &= outside

    stride = len(form) + 1
    short = _short_cells(data, ends, form)
    other = ~short
    for shift in range(1, stride):
        other[shift:] &= ~short[:-shift]
    text_ends = np.flatnonzero(ends & other)
    packed, packed_ends = data[:0], text_ends
    if len(text_ends):
        packed, packed_ends = data[other], np.flatnonzero(ends[other])
    # How much longer than so many short cells the first 0, 1, 2... other cells are.
    surplus = np.concatenate([[0], packed_ends + 1 - stride * np.arange(1, len(text_ends) + 1)])

    row_ends = np.flatnonzero(line_ends)
    last_cells = (row_ends - surplus[np.searchsorted(text_ends, row_ends, "right")]) // stride
    if CUT in raw or (last_cells != np.arange(1, len(last_cells) + 1) * width - 1).any():
        return None
    digit = data[form.index(ZERO) :] if ZERO in form else data[:0]
    nonzero = _places(short[: len(digit)] & (digit != ZERO))
    before = np.diff(np.searchsorted(nonzero, text_ends), prepend=0, append=len(nonzero))
    return Block(
        rows=len(last_cells),
        text_at=(text_ends - surplus[1:]) // stride,
        texts=_split(packed, packed_ends, quoted=QUOTE in raw),
        digit_at=(nonzero - np.repeat(surplus, before)) // stride,
        digits=digit[nonzero] - np.uint8(ZERO),
        digit_form=form.strip(b' "').decode(),
    )


def _places(marks: Bools) -> Ints:
    """As `np.flatnonzero`, whose method for up to 10% of marks is twice as slow near that share."""
    count = np.count_nonzero(marks)
    if len(marks) / 25 < count <= len(marks) / 10:
        marks = np.append(marks, np.ones(len(marks) // 8 - count, bool))
    return np.flatnonzero(marks)[:count]


def _all_as_text(text: str, separator: str, width: int) -> Block | None:
    rows = pl.Series(text.removesuffix("\n").split("\n")).str.split(separator)
    if (rows.list.len() != width).any():
        return None
    return Block(len(rows), np.arange(len(rows) * width), rows.explode())


def _outside_quotes(data: Ints, ends: Bools) -> Bools | None:
    is_quote = data == QUOTE
    quotes = np.flatnonzero(is_quote)
    edge = ends | is_quote
    # Before the first byte, index -1 finds the closing newline.
    if len(quotes) % 2 or not (edge[quotes[::2] - 1].all() and edge[quotes[1::2] + 1].all()):
        return None
    stretches = np.diff(quotes, prepend=0, append=len(data))
    return np.repeat(np.arange(len(stretches)) % 2 == 0, stretches)


def _commonest_form(raw: bytes, separator: bytes) -> tuple[bytes, float]:
    """The form of most cells at the start of the text, and their share."""
    counts = Counter(raw[:2000].replace(b"1", b"0").replace(b"\n", separator).split(separator))
    form = max(_FORMS, key=counts.__getitem__)
    return form, counts[form] / counts.total()


def _short_cells(data: Ints, ends: Bools, form: bytes) -> Bools:
    """Where a cell starts that is the form, with any digit for its first 0."""
    short = np.zeros(len(data), bool)
    count = len(data) - len(form)
    if count > 0:
        found = short[:count]
        found[0] = ends[len(form)]
        np.logical_and(ends[: count - 1], ends[len(form) + 1 :], out=found[1:])
        for offset, byte in enumerate(form):
            seen = data[offset : offset + count]
            found &= seen - np.uint8(ZERO) < 10 if offset == form.find(ZERO) else seen == byte
    return short


def _split(packed: Ints, ends: Ints, *, quoted: bool) -> pl.Series:
    if not len(ends):
        return pl.Series(dtype=pl.String)
    packed[ends] = CUT
    cells = pl.Series([packed[:-1].tobytes().decode()]).str.split(chr(CUT))[0]
    if quoted:
        cells = cells.str.strip_prefix('"').str.strip_suffix('"')
        cells = cells.str.replace_all('""', '"', literal=True)
    return pl.Series(cells)


SEPARATORS = "\t;|,"  # the earlier wins a tie, since numbers can hold commas


def read_delimited(content: Content, wanted: Wanted) -> Sheet:
    """Read text whose separator, and the row of whose header, are still to be found."""
    csv.field_size_limit(max(MAX_LINE, csv.field_size_limit()))
    with content.text() as text:
        head = text.block() + text.line() + text.line()
        # Of a long comment at the top, only the last few lines can be the header.
        above = re.match(r"(#.*\n|\n)*(?=(#.*\n|\n){4}.)|", head)
        skipped, head = (above[0].count("\n"), head[above.end() :]) if above else (0, head)
        separator = _separator(head)
        first = list(islice(_rows(head, text, separator, skipped, strict=False), ROWS_SEARCHED))
    start, has_header = find_header([row for row, _ in first])
    names, body_start = first[start]
    if not has_header:
        names, body_start = numbered(len(names)), first[start - 1][1] if start else skipped
    elif re.match(r'# ?"|# (?!of )', names[0]):  # NumPy and feeds write their header as a comment.
        names[0] = names[0][1:].strip(' "')
    ignored: Counter[str] = Counter()

    def blocks() -> Iterator[Block]:
        ignored.clear()
        with content.text() as text:
            last = text.skip(body_start)
            # Where a header has no letter, a row could look the same.
            repeatable = has_header and len(names) > 1 and any(map(str.isalpha, last))
            header = last if repeatable else None
            parts = (_only_rows(p, header, separator, names, ignored) for p in iter(text.block, ""))
            yield from _blocks(parts, text, separator, len(names), body_start)

    mark, likely = _decimal_marks(head, separator, [row for row, _ in first[start + has_header :]])
    sheet = sheet_of_blocks([unguard(name.strip()) for name in names], blocks, wanted, mark)
    titles = skipped + sum(any(map(str.strip, row)) for row, _ in first[:start])
    notes = [f"Skipped {counted(titles, 'row')} above the table."] if titles else []
    notes += [f"Skipped {counted(count, what)}." for what, count in ignored.items()]
    return replace(
        sheet, notes=(*notes, *sheet.notes), decimal_mark=likely, headerless=not has_header
    )


def _decimal_marks(
    head: str, separator: str, rows: list[list[str]]
) -> tuple[Mark | None, Mark | None]:
    """The mark to read numbers with at once, and the one for columns that turn out to show none."""
    usual: Mark | None = "." if separator == "," else None
    # Where decimals follow a comma, as they mostly do between semicolons, 1.234 can be 1234.
    comma_numbers = r'"-?[\d.]+,\d+"' if separator == "," else r"\d,\d"
    if separator != ";" and not re.search(comma_numbers, head[-(1 << 16) :]):
        return ".", usual
    shown = shown_mark(cell for row in rows for cell in row[:COLUMNS_SEARCHED])
    return shown, shown or usual


def _separator(head: str) -> str:
    """The separator that gives the longest run of equally wide rows: a header and its data.

    `csv.Sniffer` fails below a title. CleverCSV does not, but its import takes 0.15 s, which would
    add a third to the time of loading a small table.
    """
    lines = [line for line in head.split("\n", 200)[:200] if line.strip()][:ROWS_SEARCHED]
    lines = [line for line in lines if not line.startswith("# ")] or lines

    def longest_run(separator: str) -> tuple[int, int]:
        widths = map(len, csv.reader(lines, delimiter=separator, skipinitialspace=True))
        runs = ((len(list(run)), width) for width, run in groupby(widths) if width > 1)
        return max(runs, default=(0, 0))

    return max(SEPARATORS, key=longest_run)


def _rows(
    block: str, rest: Text, separator: str, line: int, *, strict: bool
) -> Iterator[tuple[list[str], int]]:
    """The rows that start in a block, each with its last line's number.

    A quoted cell may run on into the rest of the text.
    """
    lines = io.StringIO(block).readlines()
    onward = chain(lines, iter(rest.line, ""))
    reader = csv.reader(onward, delimiter=separator, skipinitialspace=True, strict=strict)
    while (start := reader.line_num) < len(lines):
        try:
            yield next(reader), line + reader.line_num
        except csv.Error as error:
            raise UserError(
                f"Line {line + start + 1} opens a quotation mark that does not close at the end of "
                "its cell."
            ) from error


def _only_rows(
    part: str, header: str | None, separator: str, names: list[str], ignored: Counter[str]
) -> str:
    """Blank out comments, and the header where joined files repeat it. Line numbers stay."""
    # The search for one character is much quicker, so it goes first.
    has_comment = "#" in part and "\n#" in f"\n{part}"
    if not (has_comment or (header and header[0] in part and header[:200] in part)):
        return part
    lines = io.StringIO(part).readlines()
    quoted = False
    for number, line in enumerate(lines):
        if line.removeprefix("\ufeff") == header:
            lines[number] = "\n"
            ignored["repeated header"] += 1
        elif line[0] == "#" and not quoted and line.count(separator) < max(len(names) - 1, 1):
            lines[number] = "\n"
            ignored["comment line"] += 1
        else:
            quoted ^= line.count('"') % 2 == 1
    return "".join(lines)


def _blocks(
    parts: Iterable[str], text: Text, separator: str, width: int, line: int
) -> Iterator[Block]:
    """Python's `csv` takes the blocks that the tokenizer cannot, and finds any line at fault."""
    for lines in parts:
        check_shape(line - 1, width)  # empty rows count too, or they could go on for hours
        if lines.isspace():
            line += lines.count("\n")
        elif block := tokenize(lines, separator, width):
            line += lines.count("\n") if '"' in lines else block.rows
            yield block
        elif block := _without_gaps(lines, separator, width):
            line += lines.count("\n")
            yield block
        else:
            rows = list(_rows(lines, text, separator, line, strict=True))
            cells = list(chain.from_iterable(_fitted(row, width, end) for row, end in rows))
            line, texts = rows[-1][1], pl.Series(cells, dtype=pl.String)
            yield Block(len(cells) // width, np.arange(len(cells)), texts)


def _without_gaps(lines: str, separator: str, width: int) -> Block | None:
    if '"' in lines:  # An empty line may be part of a cell.
        return None
    return tokenize(re.sub("\n\n+", "\n", lines).lstrip("\n"), separator, width)


def _fitted(row: list[str], width: int, line: int) -> Sequence[str]:
    if len(row) >= width and not any(map(str.strip, row[width:])):
        return row[:width]
    if not any(map(str.strip, row)) or row[0].startswith("# "):  # a comment with many commas
        return ()
    cause = "cut off, or not part of the table" if len(row) < width else "missing quotation marks"
    raise UserError(
        f"Line {line} has {counted(len(row), 'cell')}, but the header has {width:,}. It may be "
        f"{cause}. It starts with {row[0][:40]!r}."
    )
