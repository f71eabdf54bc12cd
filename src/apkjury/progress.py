"""How long work tells its caller where it stands."""

import logging
from typing import Protocol

# For what a user should hear while the work runs. The command line prints it to standard error.
log = logging.getLogger("apkjury")


class Progress(Protocol):
    """Called as a named task advances; `total` is None when it is not known."""

    def __call__(self, task: str, done: int, total: int | None, detail: str = "") -> None: ...


def silent(task: str, done: int, total: int | None, detail: str = "") -> None:
    """Show no progress."""
