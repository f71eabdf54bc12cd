"""The result of `scan`."""

from typing import Literal

from apkjury.results.detector import Reason
from apkjury.results.document import Record, Result


class Verdict(Record, kw_only=True):
    """What the detector made of one file. An app that could not be read has no score."""

    path: str
    sha256: str | None
    verdict: Literal["suspicious", "unflagged", "error"]
    score: float | None = None
    reasons: tuple[Reason, ...] = ()
    notes: tuple[str, ...] = ()
    error: str | None = None
    package: str | None = None
    version_name: str | None = None
    target_sdk: int | None = None
    signers: tuple[str, ...] = ()


class Scan(Result, kw_only=True):
    """A verdict for each app, in the order of the paths. `sources` are the detector's tables."""

    detector: str
    threshold: float
    apps: list[Verdict]
    passed_over: list[str] = []
    """Files in the folders that are plainly no apps."""
    seconds: float

    def count(self, verdict: str) -> int:
        return sum(app.verdict == verdict for app in self.apps)

    @property
    def exit_status(self) -> int:
        """1 if anything is flagged, else 2 on any error, else 0."""
        return 1 if self.count("suspicious") else 2 if self.count("error") else 0
