"""The document of `compare strategies`."""

from statistics import fmean
from typing import Any

from apkjury.results.document import Record, Result


class Outcome(Record):
    """One strategy under one partition and fault. Each tuple has a value for every seed."""

    strategy: str
    partition: str
    fault: str | None
    accuracy: tuple[float, ...]
    recall: tuple[float, ...]
    fpr: tuple[float, ...]
    change: float
    """Mean accuracy less that of fault-free FedAvg on the same seeds."""
    change_interval: tuple[float, float] | None
    """95%, by a paired t-test; None for one seed."""
    recall_change: float
    backdoor_success: float | None
    shut_out: float | None
    """The share of honest clients that ended below a quarter of their share of the rows."""

    @property
    def mean_accuracy(self) -> float:
        return fmean(self.accuracy)


class StrategyComparison(Result, kw_only=True):
    settings: dict[str, Any]
    seeds: tuple[int, ...]
    outcomes: tuple[Outcome, ...]
    seconds: float
