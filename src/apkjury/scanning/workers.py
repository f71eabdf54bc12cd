"""Reading apps on all cores, each in a process whose crash or hang harms no other app.

The processes are plain subprocesses, or forks where that is sound. `multiprocessing` would either
fork a process that has threads or run the caller's script again, and one crash breaks its pool.
"""

import fcntl
import os
import signal
import sys
import tempfile
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from itertools import islice
from pathlib import Path
from queue import SimpleQueue
from subprocess import DEVNULL, PIPE, Popen
from typing import Self

import msgspec

from apkjury.apk.dex import Lookup
from apkjury.apk.limits import MB, size_of
from apkjury.cores import available_cores
from apkjury.errors import require
from apkjury.scanning import forking
from apkjury.scanning.discovery import Candidate
from apkjury.scanning.messages import VERIFYING, Reply, Request, Task, as_line, seconds_for

# -P keeps the working folder, which may hold untrusted files, off the module path.
COMMAND = (sys.executable, "-P", "-m", "apkjury.scanning.worker")
_MOST_FILES_A_REQUEST, _MOST_BYTES_A_REQUEST = 64, 16 * MB
_REQUESTS_AHEAD = 8  # for each process; they bound the memory of replies that wait for their turn
_PIPE_BYTES = MB
_decode = msgspec.json.Decoder(Reply).decode


def readers_for(
    file_count: int, threads: int | None, scheduler: str | None, *, features_only: bool = False
) -> "Readers":
    """Readers on this machine, or on the cluster of a Dask scheduler."""
    if scheduler is None:
        return Readers(file_count, threads, features_only=features_only)
    from apkjury.scanning.cluster_readers import ClusterReaders

    return ClusterReaders(scheduler, file_count, threads, features_only=features_only)


class Readers:
    """A pool of reader processes. They start on entry, while the caller can still prepare."""

    def __init__(
        self, file_count: int, threads: int | None = None, *, features_only: bool = False
    ) -> None:
        require(threads is None or threads >= 1, "The number of threads must be at least 1.")
        self._features_only = features_only
        self._count = max(1, min(file_count, threads or available_cores()))
        self._idle = SimpleQueue[ReaderProcess]()

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="apkjury-"))
            processes = [
                stack.enter_context(ReaderProcess(scratch, self._features_only))
                for _ in range(self._count)
            ]
            self._threads = ThreadPoolExecutor(self._count)
            stack.callback(self._threads.shutdown, cancel_futures=True)
            for process in processes:
                self._idle.put(process)
                stack.callback(process.abandon)
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def read(self, files: Sequence[Candidate], lookup: Lookup) -> Iterator[Reply]:
        """A reply for each file, in order. The reading begins at once."""
        return self._run(files, Task(lookup, self._features_only))

    def identify(self, files: Sequence[Candidate]) -> Iterator[Reply]:
        """As `read`, but only the manifest is read, for each reply's `identity`."""
        return self._run(files, Task())

    def submit(self, file: Candidate, lookup: Lookup) -> Future[Reply]:
        """As `read`, for one file, without waiting."""
        task = Task(lookup, self._features_only)
        return self._threads.submit(lambda: _decode(self._ask([file], task)[0]))

    def _ask(self, files: Sequence[Candidate], task: Task) -> list[bytes]:
        process = self._idle.get()
        try:
            return list(process.read(files, task))
        finally:
            self._idle.put(process)

    def _run(self, files: Sequence[Candidate], task: Task) -> Iterator[Reply]:
        parts = self._parts(files)
        first = list(islice(parts, _REQUESTS_AHEAD * self._count))
        # The largest begin first, or one of them would keep a small run waiting at its end.
        order = sorted(range(len(first)), key=lambda place: -first[place][1])
        begun = {place: self._threads.submit(self._ask, first[place][0], task) for place in order}
        ahead = deque(begun[place] for place in range(len(first)))
        requests = (self._threads.submit(self._ask, part, task) for part, _ in parts)

        def replies() -> Iterator[Reply]:
            while ahead:
                ahead.extend(islice(requests, 1))
                yield from map(_decode, ahead.popleft().result())

        return replies()

    def _parts(self, files: Sequence[Candidate]) -> Iterator[tuple[list[Candidate], int]]:
        """Each request's files and bytes. The last are few, so that the processes end together."""
        part, size = [], 0
        for done, file in enumerate(files, 1):
            part.append(file)
            size += size_of(file.path)
            most = min((len(files) - done) // (8 * self._count), _MOST_FILES_A_REQUEST)
            if len(part) >= most or size >= _MOST_BYTES_A_REQUEST:
                yield part, size
                part, size = [], 0


class ReaderProcess:
    """A reader process, which is replaced when an app ends it."""

    def __init__(self, scratch: str, features_only: bool) -> None:
        # The caller may have found this package through a changed `sys.path`.
        search_path = os.pathsep.join(filter(os.path.isabs, map(str, sys.path)))
        self._environment = os.environ | {"PYTHONPATH": search_path, "TMPDIR": scratch}
        self._arguments = () if features_only else (VERIFYING,)
        self._abandoned = False

    def __enter__(self) -> Self:
        self._child: forking.ForkedReader | Popen[bytes]
        if forking.can_fork():
            self._child = forking.ForkedReader(
                self._arguments, self._environment["TMPDIR"], _PIPE_BYTES
            )
        else:
            # In a group of its own, it does not take Ctrl-C for a crash on the current app.
            self._child = Popen(
                (*COMMAND, *self._arguments),
                _PIPE_BYTES,
                stdin=PIPE,
                stdout=PIPE,
                stderr=DEVNULL,
                env=self._environment,
                process_group=0,
            )
        assert self._child.stdout
        # With room for many replies, it need not wait while the caller's threads are busy.
        with suppress(AttributeError, OSError):  # Only Linux can, and within a quota.
            fcntl.fcntl(self._child.stdout, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError), self._child:  # Leaving closes its pipes.
            self._child.kill()
        self._child.wait()

    def abandon(self) -> None:
        """Make a `read` in another thread return."""
        self._abandoned = True
        self._child.kill()

    def read(self, files: Sequence[Candidate], task: Task) -> Iterator[bytes]:
        """An encoded reply for each file."""
        waiting = deque(files)
        while waiting and not self._abandoned:
            if self._child.poll() is not None:  # It was ended while idle, which is no app's doing.
                self.__exit__()
                self.__enter__()
            assert self._child.stdin and self._child.stdout
            # The caller may have changed its working folder since the process started.
            names = [(list(map(_absolute, file.paths)), file.expected) for file in waiting]
            request = Request(msgspec.Raw(msgspec.json.encode(task)), names)
            with suppress(OSError):  # It has died, which the missing reply will show.
                self._child.stdin.write(as_line(request))
                self._child.stdin.flush()
            while waiting:
                file, line = waiting.popleft(), self._child.stdout.readline()
                if not line.endswith(b"}\n"):
                    yield as_line(Reply(error=self._replace(file)))
                    break
                yield line

    def _replace(self, file: Candidate) -> str:
        """Start another process, and say what became of this one."""
        self.__exit__()
        status = self._child.returncode
        if not self._abandoned:
            self.__enter__()
        if status == -signal.SIGALRM:
            seconds = seconds_for(file.paths)
            return f"Reading it took longer than the limit of {seconds:.0f} seconds."
        return f"The reader crashed on it (exit status {status})."


def _absolute(path: Path) -> bytes:
    """As `Path.absolute`, which takes several times as long."""
    name = bytes(path)
    return name if name.startswith(b"/") else os.getcwdb() + b"/" + name  # noqa: PTH109
