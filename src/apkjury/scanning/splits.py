"""Split APKs that lie loose in a folder, as `adb pull` leaves them, joined to their base APK."""

import os
import stat
import struct
import zlib
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from apkjury.apk.limits import DIRECTORY_BYTES, MB
from apkjury.scanning.discovery import Candidate
from apkjury.scanning.workers import Readers

_MANIFEST = b"AndroidManifest.xml"
_END_RECORD_BYTES = 22 + 0xFFFF
# The attribute's name, with its length, in the two encodings of a manifest's strings.
_SPLIT = (b"\5\5split\0", "\5split\0".encode("utf-16-le"))


def join_splits(files: Sequence[Candidate], readers: Readers) -> list[Candidate]:
    """The files, with each split moved into the base APK of its folder, package and version.

    A split without a base stays a file of its own.
    """
    folders = defaultdict(list)
    for file in files:
        folders[file.absolute.rpartition(os.sep)[0]].append(file)
    suspects = [
        (folder, file)
        for folder, group in folders.items()
        if len(group) > 1 and any(may_be_split(file.path) for file in group)
        for file in group
    ]
    bases: dict[object, list[Path]] = defaultdict(list)
    splits: dict[object, list[Path]] = defaultdict(list)
    replies = readers.identify([file for _, file in suspects])
    for (folder, file), reply in zip(suspects, replies, strict=True):
        if reply.identity:
            package, version_code, split = reply.identity
            (splits if split else bases)[folder, package, version_code].append(file.path)
    parts = {base: tuple(splits[app]) for app in bases.keys() & splits for base in bases[app]}
    joined = {path for app in bases.keys() & splits for path in splits[app]}
    if not parts:  # Hashing every path takes time.
        return list(files)
    return [
        file._replace(splits=parts.get(file.path, ())) for file in files if file.path not in joined
    ]


def may_be_split(path: Path) -> bool:
    """Whether the manifest holds the word `split`.

    Few folders hold splits. This glance spares all the others a second parse of each app.
    """
    with suppress(OSError, ValueError, struct.error, zlib.error):
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            return False
        file = os.open(path, os.O_RDONLY)
        try:
            tail = os.pread(file, _END_RECORD_BYTES, max(0, status.st_size - _END_RECORD_BYTES))
            size, start = struct.unpack_from("<II", tail, tail.rindex(b"PK\5\6") + 12)
            if start == 0xFFFFFFFF:
                return True  # ZIP64, which only the reader knows
            listing = os.pread(file, min(size, DIRECTORY_BYTES), start)
            at = listing.index(_MANIFEST, 46)
            while not listing.startswith(b"PK\1\2", at - 46):
                at = listing.index(_MANIFEST, at + 1)
            method, size, start = struct.unpack_from("<10xH8xI18xI", listing, at - 46)
            start += 30 + sum(struct.unpack("<26xHH", os.pread(file, 30, start)))
            content = os.pread(file, min(size, MB), start)
        finally:
            os.close(file)
        if method == zlib.DEFLATED:
            content = zlib.decompressobj(-15).decompress(content, MB)
        return any(word in content for word in _SPLIT)
    return False
