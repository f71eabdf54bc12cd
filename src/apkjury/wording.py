"""Short phrases for notes and errors."""

from collections.abc import Iterable

LONGEST_NAME = 300


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: Iterable[object], shown: int = 6) -> str:
    """The first few names, and how many more there are."""
    texts = [str(name)[:LONGEST_NAME] for name in names]
    rest = f" and {len(texts) - shown:,} more" if len(texts) > shown else ""
    return ", ".join(texts[:shown]) + rest


def flag(name: str) -> str:
    """A keyword as the command line spells it."""
    return "--" + name.replace("_", "-")
