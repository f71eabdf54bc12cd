"""Starting a reader by a fork, which spares it most of the start-up of a new Python.

A fork is sound only in a process that has one thread and a small heap, since the reader inherits
any lock that is held, and has a limit on its memory. So only the `apkjury` command allows it.
"""

import gc
import os
import signal
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NoReturn, Self

from apkjury import cores


def can_fork() -> bool:
    """Linux lists native threads too. Until NumPy is loaded, the command has read no table."""
    is_fresh = cores.owns_process and sys.platform == "linux" and "numpy" not in sys.modules
    with suppress(OSError):
        return is_fresh and len(list(Path("/proc/self/task").iterdir())) == 1
    return False


class ForkedReader:
    """A reader process, with as much of `Popen`'s interface as `workers` uses."""

    def __init__(self, arguments: Sequence[str], scratch: str, buffer: int) -> None:
        (requests, to_reader), (from_reader, replies) = os.pipe(), os.pipe()
        self._pid = os.fork()
        if not self._pid:
            _become_reader(requests, replies, arguments, scratch)
        os.close(requests)
        os.close(replies)
        self.stdin, self.stdout = os.fdopen(to_reader, "wb"), os.fdopen(from_reader, "rb", buffer)
        self.returncode: int | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stdout.close()
        self.stdin.close()

    def kill(self) -> None:
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self._pid, signal.SIGKILL)

    def poll(self) -> int | None:
        return self._reap(os.WNOHANG)

    def wait(self) -> int | None:
        return self._reap(0)

    def _reap(self, options: int) -> int | None:
        if self.returncode is None:
            try:
                ended, status = os.waitpid(self._pid, options)
            except ChildProcessError:  # Another thread was first, or SIGCHLD is ignored.
                ended, status = self._pid, 0
            if ended:
                self.returncode = os.waitstatus_to_exitcode(status)
        return self.returncode


def _become_reader(requests: int, replies: int, arguments: Sequence[str], scratch: str) -> NoReturn:
    """Nothing of the command may run here again, not even its clean-up."""
    try:
        gc.freeze()  # A search for cycles would copy every inherited page.
        os.setpgid(0, 0)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        os.dup2(requests, 0)
        os.dup2(replies, 1)
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        os.closerange(3, os.sysconf("SC_OPEN_MAX"))  # the other readers' pipes among them
        sys.stdin, sys.stdout = os.fdopen(0), os.fdopen(1, "w")
        sys.argv[1:], tempfile.tempdir = arguments, scratch
        from apkjury.scanning.worker import main

        main()
    finally:
        os._exit(1)
