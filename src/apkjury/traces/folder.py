"""A folder of traces: which files are an app's, and what they say together."""

import codecs
import gzip
import hashlib
import os
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from apkjury.apk.notes import Notes, shown_path
from apkjury.errors import UserError, require
from apkjury.results.apps import Traces
from apkjury.text import counted, listed, option
from apkjury.traces import android, mobsf, strace

MAX_BYTES = 1 << 29
"""Of one file, once inflated."""
_GLANCE, _MOST_NULS = 4096, 4
"""A file with more NUL bytes at its start is not text."""
_COLOUR = re.compile(r"\x1b\[[\d;]*+[mK]")
_MOBSF_LOG = "mobsf_api_monitor.txt"
_HASH = re.compile(r"(?<![0-9a-z])(?:[0-9a-f]{64}|[0-9a-f]{40}|[0-9a-f]{32})(?![0-9a-z])")
_WORD = "s?traces?|syscalls|summary|dumpsys|package|appops|mobsf|api_monitor"
_BEFORE = re.compile(rf"^(?:(?:{_WORD})[._-])+")
# `strace -ff` adds the number of each process.
_AFTER = re.compile(rf"(?:[._-](?:{_WORD})|\.(?:txt|log|out|jsonl?|gz|apk)|[.-]\d+)$")


class TraceFolder:
    """Finds an app's traces by its hash or package, in the name of a file or of a folder."""

    def __init__(self, folder: Path) -> None:
        require(
            os.path.isdir(folder),  # noqa: PTH112 (`Path` would raise for a bad name)
            f"{option('traces')} needs a folder, and {shown_path(folder)} is not one.",
        )
        self._folder = folder
        self._all = sorted(_files_in(folder))
        require(self._all, f"There are no files in {shown_path(folder)}, the folder of traces.")
        self._by_hash: dict[str, list[Path]] = defaultdict(list)
        self._by_package: dict[str, list[Path]] = defaultdict(list)
        for path in self._all:
            *folders, name = (part.lower() for part in path.relative_to(folder).parts)
            # A hash names one version of an app, so the package beside it must not match others.
            if hashes := _HASH.findall(" ".join([*folders, name])):
                self._by_hash[hashes[-1]].append(path)
            else:
                for package in {folder.resolve().name.lower(), *folders, *_packages_in(name)}:
                    self._by_package[package].append(path)
        # The folder itself may be one app's, as in MobSF's uploads.
        for digest in _HASH.findall(folder.resolve().name.lower()):
            self._by_hash.setdefault(digest, self._all)
        lengths = set(map(len, self._by_hash))
        self._algorithms = [name for size, name in ((32, "md5"), (40, "sha1")) if size in lengths]

    def traces_of(
        self, path: Path, sha256: str, package: str, *, is_shared: bool = False
    ) -> Traces:
        """What was recorded of the app in this file.

        `is_shared` says that other apps have its package, so that only a hash can tell whose a
        trace is. Otherwise the package's files give what those with the hash do not.
        """
        notes = Notes()
        hashes = [sha256, *(_digest(path, name) for name in self._algorithms)]
        exact = [file for each in hashes for file in self._by_hash.get(each, ())]
        named = [file for file in self._by_package.get(package.lower(), ()) if file not in exact]
        if named and is_shared:
            notes.add("Traces not used, because several apps have their package", package)
            named = []
        first, second = _read(exact, package, notes), _read(named, package, notes)
        return Traces(
            files=first.files + second.files,
            syscalls=second.syscalls if first.syscalls is None else first.syscalls,
            granted=second.granted if first.granted is None else first.granted,
            appops=second.appops if first.appops is None else first.appops,
            calls=second.calls if first.calls is None else first.calls,
            notes=notes.sentences(),
        )

    def is_named_by_package(self, package: str) -> bool:
        return package.lower() in self._by_package

    def summary(self, found: Sequence[Traces]) -> list[str]:
        """Notes on how many of these apps have traces, and on the files that none of them got."""
        traced = sum(bool(traces.files) for traces in found)
        notes = [f"Found traces for {traced:,} of {counted(len(found), 'app')}."]
        used = {name for traces in found for name in traces.files}
        if unused := [name for name in map(shown_path, self._all) if name not in used]:
            notes.append(
                f"Did not use {counted(len(unused), 'file')} in the folder of traces: "
                f"{listed(unused, 3)}. The name of a trace, or of its folder, must be an app's "
                "hash or package."
            )
        return notes


def _files_in(folder: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise UserError(f"Cannot list the traces in {error.filename}: {error.strerror}.")

    for parent, folders, names in os.walk(folder, onerror=refuse):
        folders[:] = [name for name in folders if not name.startswith((".", "__MACOSX"))]
        is_unpacked = _MOBSF_LOG in names or "AndroidManifest.xml" in names
        if is_unpacked and f"{Path(parent).name}.apk" in names:
            # MobSF unpacks the app here, and the app's own files must not pass for its traces.
            folders[:], names[:] = [], [_MOBSF_LOG]
        paths = (Path(parent, name) for name in names if not name.startswith("."))
        yield from filter(Path.is_file, paths)


def _packages_in(name: str) -> Iterator[str]:
    """What a file's name can stand for: `com.shop.strace.412` is `com.shop`, with endings."""
    while True:
        yield from (name, _BEFORE.sub("", name))
        name, endings = _AFTER.subn("", name)
        if not endings:
            return


def _digest(path: Path, algorithm: str) -> str:
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, lambda: hashlib.new(algorithm, usedforsecurity=False))
    return digest.hexdigest()


def _read(files: Iterable[Path], package: str, notes: Notes) -> Traces:
    """Each file's content tells its format. One file can hold the output of several tools."""
    found, logged, summed, called = Traces(), Counter[str](), Counter[str](), Counter[str]()
    for path in files:
        name = shown_path(path)
        try:
            text = _text_of(path)
        except (OSError, EOFError, zlib.error, UserError) as error:
            notes.add("Traces that cannot be read", f"{name} ({error})")
            continue
        calls, is_whole = mobsf.read_calls(text)
        if calls:
            called += calls
            if not is_whole:
                notes.add("Traces that are damaged or cut off, and were read up to there", name)
        else:
            log, summary = strace.read_log(text), strace.read_summary(text)
            granted = (
                android.read_granted(text, package)
                if "ackage [" in text or "granted" in text
                else None
            )
            appops = android.read_appops(text, package)
            if (log, summary, granted, appops) == (None,) * 4:
                notes.add("Files that hold no trace of the app in a known format", name)
                continue
            logged.update(log)
            summed.update(summary)
            found.granted = _union(found.granted, granted)
            found.appops = _union(found.appops, appops)
        found.files.append(name)
    # A log and a summary may be of the same run, so the larger count stands.
    found.syscalls = dict(sorted((logged | summed).items())) or None
    found.calls = dict(sorted(called.items())) or None
    return found


def _union(earlier: list[str] | None, more: set[str] | None) -> list[str] | None:
    return earlier if more is None else sorted(more.union(earlier or ()))


def _text_of(path: Path) -> str:
    """The text with plain line ends. PowerShell writes UTF-16, and `adb shell` can add CRs."""
    with path.open("rb") as raw:
        file = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw
        start = file.read(_GLANCE)
        is_wide = start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        if start.count(0) > _MOST_NULS and not is_wide:
            return ""
        too_large = f"it is over {MAX_BYTES >> 20} MB; split it, or use `strace -c`"
        require(path.stat().st_size <= MAX_BYTES, too_large)
        content = bytearray(start)
        while piece := file.read(1 << 20):
            content += piece
            require(len(content) <= MAX_BYTES, too_large)
    text = content.decode("utf-16" if is_wide else "utf-8-sig", "replace")
    del content
    text = re.sub(r"\r++\n?", "\n", text) if "\r" in text else text
    text = _COLOUR.sub("", text).replace("\xa0", " ").replace("\0", "")
    return text if text.endswith("\n") else text + "\n"
