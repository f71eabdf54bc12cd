"""The documents of `reproduce`."""

from typing import Any

from apkjury.results.document import Record, Result
from apkjury.results.selection import SelectorComparison
from apkjury.results.strategies import Outcome


class Spread(Record):
    """A figure's mean and standard deviation over the rounds of a run."""

    mean: float
    sd: float


class PaperCell(Record):
    """One of the 48 runs in DW-FedAvg's tables. The dictionaries go by metric."""

    table: str
    clients: int
    rounds: int
    strategy: str
    ours: dict[str, Spread]
    """Averaged over the seeds."""
    published: dict[str, Spread] | None
    """The column printed as FPR stands under `fnr`. None where the paper has no such run."""


class Ending(Record):
    """How one strategy stood after the last round, paired with FedAvg on the same seeds."""

    table: str
    clients: int
    outcome: Outcome
    curve: tuple[float, ...]
    """The accuracy after each round, averaged over the seeds."""


class DwFedAvgStudy(Result, kw_only=True):
    settings: dict[str, Any]
    seeds: tuple[int, ...]
    cells: tuple[PaperCell, ...]
    endings: tuple[Ending, ...]
    train_seconds: float
    """Summed over the runs, each on one core, whenever they were made."""


class SelectorStanding(Record):
    """One selector with the DBN. The figures are plain means over the categories."""

    selector: str
    kept: float
    """Its share of the features."""
    accuracy: float
    f1: float
    change: float
    """Its accuracy less that of all features."""
    better: int
    """The categories in which it is significantly ahead of all features."""
    worse: int
    published_accuracy: float | None


class DldroidStudy(SelectorComparison, kw_only=True):
    stand_ins: bool
    """Whether public tables took the place of the paper's categories."""
    standings: tuple[SelectorStanding, ...]
    """From the highest accuracy."""
