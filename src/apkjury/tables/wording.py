"""Short phrases for notes and errors."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from apkjury.errors import UserError

SHOWN = 6


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: Iterable[object]) -> str:
    """The first few names, and how many more there are."""
    texts = [str(name)[:80] for name in names]
    rest = f" and {len(texts) - SHOWN:,} more" if len(texts) > SHOWN else ""
    return ", ".join(texts[:SHOWN]) + rest


@contextmanager
def about(name: object) -> Iterator[None]:
    """Say which table an error is about."""
    try:
        yield
    except UserError as error:
        raise UserError(f"{name}: {error}") from error
