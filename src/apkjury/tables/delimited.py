"""CSV and TSV."""

import csv
import io
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice

import clevercsv
import numpy as np
import polars as pl

from apkjury.errors import UserError
from apkjury.spreadsheet import unguard
from apkjury.tables.cells import Block, sheet_of_blocks
from apkjury.tables.header import ROWS_SEARCHED, find_header
from apkjury.tables.limits import MAX_LINE
from apkjury.tables.numbers import Mark
from apkjury.tables.sheet import Sheet, Wanted
from apkjury.tables.streams import Content, Text
from apkjury.tables.tokenizer import tokenize
from apkjury.tables.wording import counted

SEPARATORS = [",", ";", "\t", "|"]
SNIFFED = 4096


def read_delimited(content: Content, wanted: Wanted) -> Sheet:
    """Read text whose separator, and the row of whose header, are still to be found."""
    csv.field_size_limit(max(MAX_LINE, csv.field_size_limit()))
    with content.text() as text:
        head = text.block()
        separator = _separator(head)
        rows = _Rows(head, text, separator)
        first = [(row, rows.lines_read) for row in islice(rows, ROWS_SEARCHED)]
    header = find_header([row for row, _ in first])
    names, header_end = first[header]

    def blocks() -> Iterator[Block]:
        with content.text() as text:
            text.skip(header_end)
            yield from _blocks(text, separator, len(names), header_end)

    # Semicolons come from the countries where 1.234 can be a thousand and more.
    mark: Mark | None = None if separator == ";" else "."
    sheet = sheet_of_blocks([unguard(name.strip()) for name in names], blocks, wanted, mark)
    titles = sum(any(map(str.strip, row)) for row, _ in first[:header])
    notes = (f"Skipped {counted(titles, 'row')} above the header.",) if titles else ()
    likely = sheet.decimal_mark if separator == "," else None
    return replace(sheet, notes=notes + sheet.notes, decimal_mark=likely)


def _separator(head: str) -> str:
    sample = head[:SNIFFED].rpartition("\n")[0] if "\n" in head[SNIFFED // 2 : SNIFFED] else head
    dialect = clevercsv.Detector().detect(sample[:SNIFFED].strip() or ",", delimiters=SEPARATORS)
    return dialect.delimiter if dialect and dialect.delimiter in SEPARATORS else ","


class _Rows:
    """The rows that start in a block. A quoted cell may run on into the text after it."""

    def __init__(self, block: str, rest: Text, separator: str, lines_before: int = 0) -> None:
        self._lines = io.StringIO(block).readlines()
        self._lines_before = lines_before
        lines = chain(self._lines, iter(rest.line, ""))
        self._reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        self._rest = rest

    @property
    def lines_read(self) -> int:
        return self._lines_before + self._reader.line_num

    def __iter__(self) -> Iterator[list[str]]:
        while self._reader.line_num < len(self._lines):
            start = self.lines_read + 1
            try:
                row = next(self._reader)
            except csv.Error as error:
                raise UserError(f"Line {start} cannot be read: {error}.") from error
            if self._rest.exhausted:
                raise UserError(f"Line {start} opens a quotation mark that is never closed.")
            yield row


def _blocks(text: Text, separator: str, width: int, line: int) -> Iterator[Block]:
    for lines in iter(text.block, ""):
        if block := tokenize(lines, separator, width):
            line += lines.count("\n") if '"' in lines else block.rows
            yield block
        else:
            rows = _Rows(lines, text, separator, line)
            cells = list(chain.from_iterable(_fitted(row, width, rows.lines_read) for row in rows))
            line = rows.lines_read
            yield Block(len(cells) // width, np.arange(len(cells)), pl.Series(cells, dtype=str))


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
