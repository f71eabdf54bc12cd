"""CSV and TSV."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, groupby, islice

import numpy as np
import polars as pl

from apkjury.errors import UserError
from apkjury.features.names import identify
from apkjury.spreadsheet import unguard
from apkjury.tables.cells import Block, sheet_of_blocks
from apkjury.tables.header import COLUMNS_SEARCHED, ROWS_SEARCHED, find_header
from apkjury.tables.limits import MAX_LINE
from apkjury.tables.numbers import Mark, shown_mark
from apkjury.tables.sheet import Sheet, Wanted, check_shape
from apkjury.tables.streams import Content, Text
from apkjury.tables.tokenizer import tokenize
from apkjury.wording import counted

SEPARATORS = "\t;|,"  # the earlier wins a tie, since numbers can hold commas


def read_delimited(content: Content, wanted: Wanted) -> Sheet:
    """Read text whose separator, and the row of whose header, are still to be found."""
    csv.field_size_limit(max(MAX_LINE, csv.field_size_limit()))
    with content.text() as text:
        head = text.block() + text.line() + text.line()
        separator = _separator(head)
        first = list(islice(_rows(head, text, separator, 0, strict=False), ROWS_SEARCHED))
    header = find_header([row for row, _ in first])
    names, header_end = first[header]
    if names[0].startswith("# ") and identify([names[0][2:]])[0].kind != "other":
        names[0] = names[0][2:]  # NumPy writes its header as a comment.
    repeats: list[int] = []

    def blocks() -> Iterator[Block]:
        repeats.clear()
        with content.text() as text:
            header_line = text.skip(header_end)
            parts: Iterable[str] = iter(text.block, "")
            if len(names) > 1 and any(map(str.isalpha, header_line)):  # so no row looks like it
                parts = _without_line(parts, header_line, repeats)
            yield from _blocks(parts, text, separator, len(names), header_end)

    mark, likely = _decimal_marks(head, separator, [row for row, _ in first[header + 1 :]])
    sheet = sheet_of_blocks([unguard(name.strip()) for name in names], blocks, wanted, mark)
    titles = sum(any(map(str.strip, row)) for row, _ in first[:header])
    notes: tuple[str, ...] = ()
    if titles:
        notes += (f"Skipped {counted(titles, 'row')} above the header.",)
    if repeats:
        notes += (f"Skipped {counted(sum(repeats), 'repeat')} of the header.",)
    return replace(sheet, notes=notes + sheet.notes, decimal_mark=likely)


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


def _without_line(parts: Iterable[str], line: str, counts: list[int]) -> Iterator[str]:
    """Files that were joined repeat their header. It is blanked, so lines keep their numbers."""
    start = line[:200]
    for part in parts:
        if start not in part:
            yield part
            continue
        lines = io.StringIO(part).readlines()
        again = [each.removeprefix("\ufeff") == line for each in lines]
        if any(again):
            counts.append(sum(again))
        yield "".join("\n" if blank else each for each, blank in zip(lines, again, strict=True))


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
    if not any(map(str.strip, row)):
        return ()
    cause = "cut off, or no part of the table" if len(row) < width else "missing quotation marks"
    raise UserError(
        f"Line {line} has {counted(len(row), 'cell')}, but the header has {width:,}. It may be "
        f"{cause}. It starts with {row[0][:40]!r}."
    )
