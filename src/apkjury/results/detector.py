"""What a detector says of itself and of its verdicts."""

from typing import Any

from apkjury.results.document import Record, Result
from apkjury.results.metrics import Metrics


class Reason(Record, gc=False):
    """A feature that moved a score. There can be millions, so the collector passes them over."""

    feature: str
    text: str
    effect: float
    """Its part of the log-odds: above 0 it raises the score."""

    def __str__(self) -> str:
        return f"{self.text} ({self.effect:+.2f})"


class Card(Result, kw_only=True):
    """The model card. It is stored in the detector file, so a new field needs a default."""

    summary: str
    settings: dict[str, Any] = {}
    metrics: Metrics | None = None
    unseen_metrics: Metrics | None = None
    metrics_by_table: dict[str, Metrics] = {}
    facts: dict[str, str] = {}
    limits: tuple[str, ...] = ()
    fingerprints: tuple[str, ...] = ()
    """One for each training table, by which `evaluate` knows a copy of it."""
