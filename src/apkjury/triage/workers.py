"""Reading apps on all cores, each in a process whose crash or hang harms no other app.

The processes are plain subprocesses. `multiprocessing` would either fork a process that has
threads or run the caller's script again, and its pools cannot stop a single task.
"""

import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

import msgspec

from apkjury.apk import limits
from apkjury.apk.dex import Lookup
from apkjury.cores import available_cores
from apkjury.errors import require
from apkjury.triage.messages import Reply, Request, receive, send

# -P keeps the working folder, which may hold untrusted files, off the module path.
COMMAND = (sys.executable, "-P", "-m", "apkjury.triage.worker")


class Readers:
    """A pool of reader processes. They start on entry, while the caller can still prepare."""

    def __init__(self, files: int, threads: int | None = None) -> None:
        require(threads is None or threads >= 1, "The number of threads must be at least 1.")
        self._count = max(1, min(files, threads or available_cores()))

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="apkjury-"))
            self._threads = stack.enter_context(ThreadPoolExecutor(self._count))
            self._workers = []
            for _ in range(self._count):
                self._workers.append(_Worker(scratch))
                stack.callback(self._workers[-1].close)
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def read(
        self, paths: Sequence[Path], lookup: Lookup, *, features_only: bool = False
    ) -> Iterator[tuple[int, Reply]]:
        """Each path's index and reply, as they come. Workers wait for a slow caller."""
        waiting = iter(enumerate(paths))
        running: dict[Future[Reply], tuple[int, _Worker]] = {}

        def assign(worker: _Worker) -> None:
            if task := next(waiting, None):
                index, path = task
                request = Request(bytes(path), lookup, features_only)
                running[self._threads.submit(worker.read, request)] = index, worker

        for worker in self._workers:
            assign(worker)
        while running:
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                index, worker = running.pop(future)
                assign(worker)
                yield index, future.result()


class _Worker:
    def __init__(self, scratch: str) -> None:
        # The caller may have found this package through a changed `sys.path`.
        search_path = os.pathsep.join(filter(os.path.isabs, map(str, sys.path)))
        self._environment = os.environ | {"PYTHONPATH": search_path, "TMPDIR": scratch}
        self._lock = threading.Lock()
        self._closed = False
        self._process = self._start()

    def _start(self) -> subprocess.Popen[bytes]:
        pipe, quiet = subprocess.PIPE, subprocess.DEVNULL
        # In a group of its own, it does not take Ctrl-C for a fault of the app in hand.
        return subprocess.Popen(
            COMMAND,
            stdin=pipe,
            stdout=pipe,
            stderr=quiet,
            env=self._environment,
            process_group=0,
        )

    def read(self, request: Request) -> Reply:
        with self._lock:
            if self._process.poll() is not None and not self._closed:
                self._stop()
                self._process = self._start()
        seconds, late = _time_allowed(Path(os.fsdecode(request.path))), threading.Event()
        timer = threading.Timer(seconds, self._give_up, [late])
        timer.start()
        try:
            message = self._ask(request)
        finally:
            timer.cancel()
            timer.join()
        if message is None or late.is_set():
            self._stop()
        if message is not None:
            return msgspec.msgpack.decode(message, type=Reply)
        if late.is_set():
            return Reply(error=f"Reading it took longer than the limit of {seconds:.0f} seconds.")
        return Reply(error=f"The reader crashed on it (exit status {self._process.returncode}).")

    def _ask(self, request: Request) -> bytes | None:
        assert self._process.stdin and self._process.stdout
        with suppress(OSError, ValueError):  # The pipes of a dead process are broken or closed.
            send(self._process.stdin, msgspec.msgpack.encode(request))
            return receive(self._process.stdout)
        return None

    def _give_up(self, late: threading.Event) -> None:
        late.set()
        self._process.kill()

    def _stop(self) -> None:
        with suppress(OSError), self._process:  # Leaving closes its pipes.
            self._process.kill()
        self._process.wait()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._stop()


def _time_allowed(path: Path) -> float:
    size = 0
    with suppress(OSError, ValueError):
        size = min(path.stat().st_size, limits.FILE_BYTES)
    return limits.SECONDS + limits.SECONDS_PER_MB * size / limits.MB
