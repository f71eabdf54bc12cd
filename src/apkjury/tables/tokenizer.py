"""Delimited text to cells at the speed of array comparisons.

Cells of one digit all have the same length. So a cell's place follows from its byte offset and the
lengths of the few other cells before it, and the separators never have to be counted.

Polars' reader does not serve, because it pays for every 0 and every column. Whole, it holds each
cell in memory; by blocks, loading takes 1.5 to 4 times as long (`benchmarks/tables.py
readers`). Polars does split the text that has few cells of one digit.
"""

from collections import Counter

import numpy as np
import polars as pl

from apkjury.arrays import Bools, Ints
from apkjury.tables.cells import Block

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
    nonzero = np.flatnonzero(short[: len(digit)] & (digit != ZERO))
    before = np.diff(np.searchsorted(nonzero, text_ends), prepend=0, append=len(nonzero))
    return Block(
        rows=len(last_cells),
        text_at=(text_ends - surplus[1:]) // stride,
        texts=_split(packed, packed_ends, quoted=QUOTE in raw),
        digit_at=(nonzero - np.repeat(surplus, before)) // stride,
        digits=digit[nonzero] - np.uint8(ZERO),
        digit_form=form.strip(b' "').decode(),
    )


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
