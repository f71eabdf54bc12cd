"""Tables in a terminal and in a pipe."""

import io
import os
from contextlib import redirect_stdout
from unittest.mock import patch

from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

from apkjury.report.blocks import Grid
from apkjury.report.terminal import print_blocks


def printed(*blocks, **environment):
    with patch.dict(os.environ, environment, clear=True), redirect_stdout(io.StringIO()) as out:
        print_blocks(blocks)
    return out.getvalue().splitlines()


def test_columns_line_up_and_text_stays_text():
    rows = [["[red]日本", "1,000", "one\ntwo"], ["\x1b[2J", "-", ""]]
    assert printed(Grid("Title", ["App", "Rows", "Why"], rows, "Caption"), "[b]end") == [
        "Title",
        "App         Rows  Why",
        "─────────  ─────  ───",
        "[red]日本  1,000  one",
        "                  two",
        "\\x1b[2J        -",
        "Caption",
        "",
        "[b]end",
    ]


def test_a_pipe_keeps_long_lines_whole():
    path, sentence = "folder/" * 60, "many words " * 30 + "end"
    lines = printed(Grid("", [], [[path, "a"], ["short", "b"]]), sentence)
    assert lines[0] == f"{path}  a" and len(lines[1]) < 110 and lines[3] == sentence


@given(st.lists(st.text("ab 日\n", max_size=60), min_size=1, max_size=4), st.integers(30, 90))
def test_a_terminal_gets_every_character_within_its_width(cells, width):
    lines = printed(Grid("", [], [cells]), TTY_COMPATIBLE="1", COLUMNS=str(width))
    assert max(map(cell_len, lines)) <= width
    for character in "ab日":
        assert "".join(lines).count(character) == "".join(cells).count(character)
