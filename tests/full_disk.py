"""A disk that fills up, without needing one."""

import resource
from contextlib import contextmanager
from unittest.mock import patch


@contextmanager
def files_of_at_most(size):
    """Writing past this size fails as on a full disk, since Python ignores the signal for it."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        # Python would keep a compiled module that was cut short.
        with (
            patch("sys.dont_write_bytecode", True),
            patch.dict("os.environ", PYTHONDONTWRITEBYTECODE="1"),
        ):
            yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
