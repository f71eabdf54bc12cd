"""A reader process. It answers requests on standard input, a line of JSON each, until that ends."""

import gc
import os
import signal
import stat
import sys
from contextlib import suppress
from functools import lru_cache
from importlib import import_module
from pathlib import Path

import msgspec

from apkjury.apk import limits
from apkjury.apk.reader import identify, read_app
from apkjury.files import sha256_of
from apkjury.scanning.messages import VERIFYING, Reply, Request, Task, as_line, seconds_for


def answer(paths: list[Path], expected: bool, task: Task) -> Reply:
    path, *splits = paths
    try:
        mode = path.stat().st_mode
        if stat.S_ISDIR(mode):
            return Reply(error="The folder cannot be listed.")
        if not stat.S_ISREG(mode):
            return Reply(error="Not a regular file.")
        if task.lookup is None:
            return Reply(identity=identify(path))
        return Reply(read_app(path, task.lookup, features_only=task.features_only, splits=splits))
    except OSError as error:
        return Reply(error=f"{error.strerror or error}.")
    except limits.Unreadable as error:
        if task.lookup is None or (isinstance(error, limits.NotAnApp) and not expected):
            return Reply()
        return Reply(error=str(error), sha256=_sha256(path))
    except MemoryError:
        return Reply(error="Reading it needs more memory than allowed.")
    except Exception as error:
        return Reply(error=f"The reader failed: {error!r}.")


def _sha256(path: Path) -> str | None:
    """So that an analyst can look up a sample that cannot be read."""
    with suppress(OSError):
        if path.stat().st_size <= limits.FILE_BYTES:
            return sha256_of(path)
    return None


def _limit_resources() -> None:
    """A backstop for native code, which the reader's own limits do not reach."""
    if sys.platform == "linux":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
        if not 0 <= soft <= limits.PROCESS_BYTES:
            resource.setrlimit(resource.RLIMIT_DATA, (limits.PROCESS_BYTES, hard))


def main() -> None:
    _limit_resources()
    if VERIFYING in sys.argv:  # The caller is still loading its detector, so this costs no time.
        import_module("apkjury.apk.signing.verification")
    gc.set_threshold(100_000)  # Reading makes many small objects, and hardly a cycle.
    # By default, this signal ends the process, even inside native code.
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
    task_of = lru_cache(2)(msgspec.json.Decoder(Task).decode)
    for request in map(msgspec.json.Decoder(Request).decode, sys.stdin.buffer):
        task = task_of(bytes(request.task))
        for names, expected in request.files:
            paths = [Path(os.fsdecode(name)) for name in names]
            signal.setitimer(signal.ITIMER_REAL, seconds_for(paths))
            reply = answer(paths, expected, task)
            signal.setitimer(signal.ITIMER_REAL, 0)
            sys.stdout.buffer.write(as_line(reply))
            sys.stdout.flush()
        gc.collect(0)  # Any cycle would pile up in a reader that runs for days.


if __name__ == "__main__":
    main()
