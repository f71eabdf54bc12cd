"""Naming the table in an error."""

from collections.abc import Iterator
from contextlib import contextmanager

from apkjury.errors import UserError


@contextmanager
def about(name: object) -> Iterator[None]:
    """Say which table an error is about."""
    try:
        yield
    except UserError as error:
        raise UserError(f"{name}: {error}") from error
