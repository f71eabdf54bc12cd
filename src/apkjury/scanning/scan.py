"""Verdicts for files and folders of apps."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from apkjury.apk.dex import Lookup
from apkjury.cores import available_cores
from apkjury.files import PathLike
from apkjury.progress import Progress, silent
from apkjury.public import public
from apkjury.results.apps import Scan, Verdict
from apkjury.results.findings import Severity
from apkjury.scanning.discovery import Apps, Candidate, Paths
from apkjury.scanning.messages import Reply
from apkjury.scanning.scanner import FoundFiles, Scanner, found_files
from apkjury.scanning.settings import SCAN

if TYPE_CHECKING:
    from apkjury.detector import DetectorLike


@public(SCAN)
def scan(
    *paths: Apps,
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
    progress: Progress = silent,
    on_verdict: Callable[[Verdict], object] | None = None,
) -> Scan:
    """Give a verdict on each app: `suspicious`, `unflagged`, or `error` if it cannot be read.

    `paths` are apps, folders of apps, an app's bytes, or lists of these. `on_verdict` receives each
    verdict, in order, while the scan still runs. To scan again and again, keep a `Scanner`.

    >>> [app.package for app in scan("app.apk").apps]
    ['org.example.inert']
    """
    with (
        found_files(paths, follow_links) as found,
        _SingleScanner(
            found,
            detector=detector,
            threshold=threshold,
            rules=rules,
            fail_on=fail_on,
            allow=allow,
            indicators=indicators,
            traces=traces,
            scheduler=scheduler,
            threads=max(1, min(len(found.files), threads or available_cores())),
        ) as scanner,
    ):
        return scanner.scan_files(found, progress, on_verdict)


class _SingleScanner(Scanner):
    """Knows its files from the start, and so has them read while NumPy and the detector load."""

    def __init__(self, found: FoundFiles, **options: Any) -> None:
        self._found = found
        self._early_lookup: Lookup | None = None
        super().__init__(**options)

    def _before_loading(self, detector: DetectorLike) -> None:
        from apkjury.detector_header import peek_features
        from apkjury.features.matching import lookup_for
        from apkjury.features.names import up_to_date

        if features := peek_features(detector):
            self._early_lookup = lookup_for(up_to_date(features), self.rules.features)
            self._begun = super()._read_all(self._found, self._early_lookup)

    def _read_all(
        self, found: FoundFiles, lookup: Lookup
    ) -> tuple[list[Candidate], Iterator[Reply]]:
        return self._begun if lookup == self._early_lookup else super()._read_all(found, lookup)
