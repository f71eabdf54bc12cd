"""A reader process: it answers requests on standard input until that closes."""

import hashlib
import os
import stat
import sys
from contextlib import suppress
from pathlib import Path

import msgspec

from apkjury.apk import limits
from apkjury.apk.reader import read_app
from apkjury.triage.finding import APP_SUFFIXES
from apkjury.triage.messages import Reply, Request, receive, send


def answer(request: Request) -> Reply:
    path = Path(os.fsdecode(request.path))
    try:
        mode = path.stat().st_mode
        if stat.S_ISDIR(mode):
            return Reply(error="The folder cannot be listed.")
        if not stat.S_ISREG(mode):
            return Reply(error="This is no regular file.")
        return Reply(read_app(path, request.lookup, features_only=request.features_only))
    except OSError as error:
        return Reply(error=f"{error.strerror or error}.")
    except limits.NotAnApp as error:
        sha256 = _sha256(path) if path.suffix.lower() in APP_SUFFIXES else None
        return Reply(error=str(error), is_other_file=True, sha256=sha256)
    except limits.Unreadable as error:
        return Reply(error=str(error), sha256=_sha256(path))
    except MemoryError:
        return Reply(error="Reading it needs more memory than allowed.")
    except Exception as error:
        return Reply(error=f"The reader failed: {error!r}.")


def _sha256(path: Path) -> str | None:
    """So that an analyst can look up a sample that cannot be read."""
    with suppress(OSError), path.open("rb") as file:
        if path.stat().st_size <= limits.FILE_BYTES:
            return hashlib.file_digest(file, "sha256").hexdigest()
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
    while message := receive(sys.stdin.buffer):
        reply = answer(msgspec.msgpack.decode(message, type=Request))
        send(sys.stdout.buffer, msgspec.msgpack.encode(reply))


if __name__ == "__main__":
    main()
