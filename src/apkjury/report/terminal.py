"""Blocks in a terminal."""

from collections.abc import Iterable

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from apkjury.report.blocks import Block, Grid, printable

PIPE_WIDTH = 160


def print_blocks(blocks: Iterable[Block]) -> None:
    """Print to standard output. Nothing in a block is read as markup."""
    console = Console()
    if not console.is_terminal:
        console.width = PIPE_WIDTH
    for index, block in enumerate(blocks):
        if index:
            console.print()
        if isinstance(block, Grid):
            _print_grid(console, block)
        else:
            console.print(_text(block))


def _print_grid(console: Console, grid: Grid) -> None:
    headings = grid.columns or ["", ""]
    table = Table(
        *(Column(_text(heading), overflow="fold") for heading in headings),
        box=box.SIMPLE_HEAD if grid.columns else None,
        show_header=bool(grid.columns),
        show_edge=False,
        pad_edge=False,
    )
    for row in grid.rows:
        table.add_row(*map(_text, row))
    if grid.title:
        console.print(_text(grid.title, "bold"))
    console.print(table)
    if grid.caption:
        console.print(_text(grid.caption, "dim"))


def _text(text: str, style: str = "") -> Text:
    return Text(printable(text), style)
