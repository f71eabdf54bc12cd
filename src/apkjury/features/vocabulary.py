"""The names that the public tables use without saying what kind of thing they are."""

from functools import cache
from pathlib import Path


def words(section: str) -> tuple[str, ...]:
    """The names under `[section]` in `vocabulary.txt`."""
    return _sections()[section]


@cache
def _sections() -> dict[str, tuple[str, ...]]:
    lines = Path(__file__).with_name("vocabulary.txt").read_text("utf-8").splitlines()
    text = "\n".join(line for line in lines if not line.startswith("#"))
    parts = (part.partition("]") for part in text.split("[")[1:])
    return {title: tuple(body.split()) for title, _, body in parts}
