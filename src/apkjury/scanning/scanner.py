"""A scanner that stays ready: its detector, rules and lists are loaded, and its readers run."""

from __future__ import annotations

import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self

from apkjury.apk.dex import Lookup
from apkjury.apk.notes import shown_path
from apkjury.cores import available_cores
from apkjury.disk.records import batched
from apkjury.errors import require
from apkjury.files import PathLike
from apkjury.progress import Progress, silent
from apkjury.public import public
from apkjury.results.apps import Scan, Verdict
from apkjury.results.findings import Severity
from apkjury.scanning.discovery import Apps, Candidate, Paths, Search, as_files, as_paths
from apkjury.scanning.messages import Reply
from apkjury.scanning.settings import SCAN
from apkjury.scanning.splits import join_splits
from apkjury.scanning.workers import readers_for
from apkjury.text import listed

if TYPE_CHECKING:
    from apkjury.detector import DetectorLike
    from apkjury.scanning.drift import FeatureCounts
    from apkjury.scanning.tracing import ScanTraces

_APPS_AT_ONCE = 32
_CAVEAT = "An unflagged app can still be malware."
_BUNDLED_CAVEAT = f"{_CAVEAT} Malware that asks for few powers, as droppers do, is usually missed."


class FoundFiles(NamedTuple):
    """The files of one scan."""

    given: list[Path]
    files: list[Candidate]
    names: dict[Path, str]
    """What to call each app that was given as bytes."""
    search: Search
    start: float


@contextmanager
def found_files(paths: tuple[Apps, ...], follow_links: bool) -> Iterator[FoundFiles]:
    start = time.perf_counter()
    with as_files(*paths) as (given, names):
        require(given, "Name at least one app or folder to scan.")
        search = Search(given, follow_links=follow_links)
        yield FoundFiles(given, search.files(given), names, search, start)


class Scanner:
    """Scans many times without starting again. It takes the options of `scan`.

    Several threads may call `scan` at once. Use it in a `with` block, or call `close`, to end its
    reader processes.

    >>> with Scanner(threads=1) as scanner:
    ...     scanner.scan("app.apk")[0].verdict
    'unflagged'
    """

    @public(SCAN)
    def __init__(
        self,
        *,
        detector: DetectorLike = None,
        threshold: float | None = None,
        rules: Paths = (),
        fail_on: Severity | None = None,
        allow: Paths = (),
        indicators: Paths = (),
        traces: PathLike | None = None,
        threads: int | None = None,
        scheduler: str | None = None,
        follow_links: bool = False,
    ) -> None:
        self._follow_links = follow_links
        self._traces = None if traces is None else Path(traces)
        with ExitStack() as stack:
            readers = readers_for(threads or available_cores(), threads, scheduler)
            self.readers = stack.enter_context(readers)
            from apkjury.rules.ruleset import load_rules

            self.rules = load_rules(as_paths(rules))
            self._before_loading(detector)
            # NumPy loads while the readers start.
            from apkjury.detector import detector_identity, load_detector
            from apkjury.rules.risk import Policy
            from apkjury.scanning.lists import AllowList, Indicators
            from apkjury.scanning.verdicts import Judge

            self.detector = load_detector(detector, threshold=threshold)
            self._name, self._sha256 = detector_identity(detector)
            self._caveat = _BUNDLED_CAVEAT if detector is None else _CAVEAT
            self._judge = Judge(
                self.detector,
                self.rules,
                Policy(self.detector.threshold, detector is None, fail_on),
                AllowList(as_paths(allow)),
                Indicators(as_paths(indicators)),
                has_traces=traces is not None,
            )
            self._close = weakref.finalize(self, stack.pop_all().close)

    def _before_loading(self, detector: DetectorLike) -> None:
        """For a subclass that has work for the readers already."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Scanner: detector {self._name}, {len(self.rules.summaries)} rules>"

    def close(self) -> None:
        """End the reader processes."""
        self._close()

    @public()
    def scan(
        self,
        *paths: Apps,
        progress: Progress = silent,
        on_verdict: Callable[[Verdict], object] | None = None,
    ) -> Scan:
        """Scan apps, folders or an app's bytes, as the function `scan` does."""
        with found_files(paths, self._follow_links) as found:
            return self.scan_files(found, progress, on_verdict)

    def scan_files(
        self, found: FoundFiles, progress: Progress, on_verdict: Callable[[Verdict], object] | None
    ) -> Scan:
        """`scan`, for a caller that has looked for the files already."""
        from apkjury.scanning.drift import FeatureCounts

        require(self._close.alive, "This scanner is closed.")
        progress("Scanning", 0, len(found.files))
        files, replies = self._read_all(found, self._judge.lookup)
        counts = FeatureCounts(self.detector)
        verdicts, not_apps, traces = [], [], None
        if self._traces:
            from apkjury.scanning.tracing import ScanTraces

            traces = ScanTraces(self._traces, files, self.readers)
        with ExitStack() as stack:
            if len(files) > _APPS_AT_ONCE:  # Idle BLAS threads would spin on the readers' cores.
                from threadpoolctl import threadpool_limits

                stack.enter_context(threadpool_limits(1, "blas"))
            batches = batched(zip(files, replies, strict=True), _APPS_AT_ONCE)
            judged = (each for batch in batches for each in self._judged(batch, counts, traces))
            for done, (file, verdict) in enumerate(judged, 1):
                progress("Scanning", done, len(files))
                shown = [found.names.get(path) or shown_path(path) for path in file.paths]
                if verdict is None:
                    not_apps.append(shown[0])
                    continue
                verdict.path, verdict.splits = shown[0], tuple(shown[1:])
                verdicts.append(verdict)
                if on_verdict:
                    on_verdict(verdict)
        skipped = found.search.notes(not_apps)
        nothing = f"There are no apps in {listed(map(shown_path, found.given))}."
        require(verdicts, " ".join([nothing, *skipped]))
        result = self.result(verdicts, time.perf_counter() - found.start)
        result.passed_over, result.skipped_links = not_apps, found.search.skipped_links
        result.notes += (*(traces.notes() if traces else ()), *counts.notes(), *skipped)
        return result

    def read(self, file: Candidate) -> Future[Reply]:
        """Begin to read one app, for `judge`."""
        return self.readers.submit(file, self._judge.lookup)

    def judge(self, replies: Sequence[tuple[Candidate, Reply]]) -> list[Verdict]:
        """The verdicts on apps that come from different callers, none of which affects another."""
        from apkjury.scanning.drift import FeatureCounts

        for file, reply in replies:
            if self._traces and reply.app:
                from apkjury.scanning.tracing import ScanTraces

                ScanTraces(self._traces, (), self.readers).add_to(reply.app, file)
        judged = self._judged(replies, FeatureCounts(self.detector), None)
        return [verdict for _, verdict in judged if verdict]

    def result(self, verdicts: list[Verdict], seconds: float = 0.0) -> Scan:
        """Verdicts of this scanner as one scan."""
        return Scan(
            detector=self._name,
            detector_sha256=self._sha256,
            threshold=self.detector.threshold,
            caveat=self._caveat,
            apps=verdicts,
            rules=self._judge.summaries(verdicts),
            seconds=seconds,
            sources=self.detector.card.sources,
            notes=(*self.detector.warnings, *self._judge.notes),
        )

    def _read_all(
        self, found: FoundFiles, lookup: Lookup
    ) -> tuple[list[Candidate], Iterator[Reply]]:
        """The apps, with their splits joined, and a reply for each. The reading begins at once."""
        files = join_splits(found.files, self.readers)
        return files, self.readers.read(files, lookup)

    def _judged(
        self,
        batch: Sequence[tuple[Candidate, Reply]],
        counts: FeatureCounts,
        traces: ScanTraces | None,
    ) -> Iterator[tuple[Candidate, Verdict | None]]:
        """Each file with its verdict, which is None if it is not an app."""
        read = [(file, reply.app) for file, reply in batch if reply.app]
        if traces:
            for file, app in read:
                traces.add_to(app, file)
        verdicts = self._judge.verdicts(read, counts)
        for file, reply in batch:
            if reply.app:
                yield file, next(verdicts)
            elif reply.error:
                yield file, self._judge.unreadable(file, reply.sha256, reply.error)
            else:
                yield file, None
