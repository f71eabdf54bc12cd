"""What a reader process and its caller send each other. The caller never imports the reader."""

from collections.abc import Iterable
from pathlib import Path

import msgspec

from apkjury.apk import limits
from apkjury.apk.dex import Lookup
from apkjury.results.apps import App

VERIFYING = "verifying"


class Task(msgspec.Struct):
    """What to read of each file. Without a lookup, that is only its identity."""

    lookup: Lookup | None = None
    features_only: bool = False


class Request(msgspec.Struct):
    task: msgspec.Raw
    """A `Task`. It seldom changes, so a reader decodes it only when it does."""
    files: list[tuple[list[bytes], bool]]
    """For each: its path followed by those of its splits, and whether it must be an app."""


class Reply(msgspec.Struct):
    """An app, or the error that it gave. A file that is skipped has neither."""

    app: App | None = None
    error: str = ""
    sha256: str | None = None
    identity: tuple[str, int | None, str | None] | None = None
    """The package, the version code and the split's name."""


def as_line(message: msgspec.Struct) -> bytes:
    return msgspec.json.encode(message) + b"\n"


def seconds_for(paths: Iterable[Path]) -> float:
    """The time allowed for one app: as for its first file, and more for the size of its splits."""
    first, *splits = map(limits.seconds_for, paths)
    return first + sum(seconds - limits.SECONDS for seconds in splits)
