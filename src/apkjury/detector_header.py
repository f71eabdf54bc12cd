"""The part of a detector's file that can be read without NumPy."""

import os
from contextlib import suppress
from pathlib import Path

import msgspec

from apkjury.features.feature import Feature

# One key only: safetensors orders several at random, and equal detectors should be equal files.
METADATA_KEY = "apkjury"
BUNDLED = Path(__file__).with_name("default.safetensors")
_MOST_BYTES = 1 << 21  # Reading a larger header twice would cost more than it saves.


def peek_features(source: object) -> list[Feature]:
    """The features that a file seems to have, or none. Only `load_detector` checks the file."""
    path = BUNDLED if source is None else source
    with suppress(OSError, ValueError, TypeError, LookupError, RecursionError):
        if isinstance(path, str | os.PathLike) and Path(path).is_file():
            with Path(path).open("rb") as file:
                size = int.from_bytes(file.read(8), "little")
                header = msgspec.json.decode(file.read(size if size < _MOST_BYTES else 0))
            envelope = msgspec.json.decode(header["__metadata__"][METADATA_KEY])
            return msgspec.convert(envelope["detector"]["features"], list[Feature])
    return []
