"""The examples that the manual prints."""

import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parents[1]


def examples(page, language):
    """The code blocks of a page such as "docs/training.md"."""
    text = (ROOT / page).read_text()
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def commands(block):
    """The arguments of each `apkjury` line in a shell example."""
    lines = (shlex.split(line, comments=True) for line in block.replace("\\\n", "").splitlines())
    return [words[1:] for words in lines if words[:1] == ["apkjury"]]
