"""The pieces that a view is made of. They hold plain text, which each renderer escapes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias


@dataclass(frozen=True)
class Grid:
    """A table of text. Without column headings it is a list of names and values."""

    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    caption: str = ""


Block: TypeAlias = Grid | str
"""A table or a paragraph."""


def number(value: float | None, digits: int = 4) -> str:
    """A figure to a fixed number of digits, or a dash where there is none."""
    return "-" if value is None else f"{value:.{digits}f}"


def printable(text: str) -> str:
    """Spell out control and direction characters, so that text cannot drive a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)
