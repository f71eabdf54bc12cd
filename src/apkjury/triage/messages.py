"""What passes between a run and its reader processes, each as a line of JSON."""

import msgspec

from apkjury.apk.dex import Lookup
from apkjury.results.apps import App


class Request(msgspec.Struct):
    files: list[tuple[bytes, bool]]
    """Each path, and whether it is expected to be an app."""
    lookup: Lookup
    features_only: bool


class Reply(msgspec.Struct):
    """An app, or the error that it gave. A file that is passed over has neither."""

    app: App | None = None
    error: str = ""
    sha256: str | None = None


def as_line(message: msgspec.Struct) -> bytes:
    return msgspec.json.encode(message) + b"\n"
