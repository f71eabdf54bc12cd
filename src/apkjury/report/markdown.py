"""Blocks as Markdown."""

import re
from collections.abc import Iterable, Iterator

from apkjury.report.blocks import Block, Grid, Heading, printable

# What could begin markup, a link, a formula or a new cell; and a list's marker at the start.
_MARKUP = re.compile(r"[\\`*_\[\]<>|&~#$@]|:(?=//)|(?<=www)\.|^[-+=]\B|^[-+](?= )")
_NUMBERED = re.compile(r"^\d+(?=[.)]( |$))")


def markdown(title: str, blocks: Iterable[Block | Heading]) -> str:
    """A document with GitHub's tables. Nothing in a block is read as markup."""
    parts = [f"# {_text(title)}"]
    for block in blocks:
        if isinstance(block, Grid):
            parts += _grid(block)
        else:
            parts.append(f"## {_text(block.text)}" if isinstance(block, Heading) else _text(block))
    return "\n\n".join(parts) + "\n"


def _grid(grid: Grid) -> Iterator[str]:
    headings = grid.columns or ["", ""]
    rules = ["--:" if grid.is_numeric(column) else "---" for column in range(len(headings))]
    lines = [map(_text, headings), rules, *(map(_text, row) for row in grid.rows)]
    if grid.title:
        yield f"### {_text(grid.title)}"
    yield "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
    if grid.caption:
        yield _text(grid.caption)


def _text(text: str) -> str:
    escaped = _MARKUP.sub(r"\\\g<0>", printable(text).strip())
    return _NUMBERED.sub(r"\g<0>\\", escaped).replace("\n", "<br>")
