"""What passes between a run and its reader processes, and into the journal of `extract`."""

from typing import IO

import msgspec

from apkjury.apk.dex import Lookup
from apkjury.results.apps import App


class Request(msgspec.Struct):
    path: bytes
    lookup: Lookup
    features_only: bool


class Reply(msgspec.Struct):
    """An app, or why there is none."""

    app: App | None = None
    error: str = ""
    is_other_file: bool = False
    """True for a file that is plainly no app, false for one that may be a damaged app."""
    sha256: str | None = None


def send(stream: IO[bytes], content: bytes) -> None:
    stream.write(len(content).to_bytes(4, "little") + content)
    stream.flush()


def receive(stream: IO[bytes]) -> bytes | None:
    """The next message, or None where the stream ends before it is whole."""
    size = int.from_bytes(stream.read(4), "little")
    content = stream.read(size)
    return content if size and len(content) == size else None
