"""Giving the apps of one scan their traces."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from apkjury.files import sha256_of
from apkjury.results.apps import App, Traces
from apkjury.scanning.discovery import Candidate
from apkjury.scanning.workers import Readers
from apkjury.traces.folder import TraceFolder


class ScanTraces:
    """Lists the folder when the scan begins, so a scanner that is kept sees new traces."""

    def __init__(self, path: Path, files: Sequence[Candidate], readers: Readers) -> None:
        self._folder, self._found = TraceFolder(path), list[Traces]()
        # Verdicts are given one by one, so apps that share a package must be known beforehand.
        self._hashes: dict[str, set[str]] = defaultdict(set)
        for file, reply in zip(files, readers.identify(files), strict=True):
            if reply.identity and self._folder.is_named_by_package(reply.identity[0]):
                with suppress(OSError):
                    self._hashes[reply.identity[0].lower()].add(sha256_of(file.path))

    def add_to(self, app: App, file: Candidate) -> None:
        hashes = self._hashes[app.package.lower()]
        hashes.add(app.sha256)
        traces = self._folder.traces_of(
            file.path, app.sha256, app.package, is_shared=len(hashes) > 1
        )
        app.traces, app.notes = traces, (*app.notes, *traces.notes)
        self._found.append(Traces(files=traces.files))

    def notes(self) -> list[str]:
        return self._folder.summary(self._found)
