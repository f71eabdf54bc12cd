"""What a selector chose, and how selectors and classifiers compare."""

from typing import Any

from apkjury.results.document import Record, Result

ALL_FEATURES = "all-features"
"""Stands in a comparison where a selector's name would."""


class FeatureAlone(Record):
    """One feature, and the detector that it would make alone on the rows that were counted."""

    name: str
    set: str
    protection: str | None
    """A platform permission's level: normal, dangerous, signature or internal."""
    selected: bool
    score: float | None
    flags: str
    """The values commoner in malware: "present", "absent", ranges, or "never"."""
    recall: float
    fpr: float


class SetCount(Record):
    name: str
    title: str
    features: int
    selected: int


class SelectResult(Result, kw_only=True):
    settings: dict[str, Any]
    rows: int
    selected: tuple[str, ...]
    """From the best, or the first that a search added."""
    scores: dict[str, float]
    """Of every feature, from a ranker; empty after a search."""
    merit: float | None
    features: tuple[FeatureAlone, ...]
    """The selected ones in their order, then the rest by falling score or information gain."""
    sets: tuple[SetCount, ...]
    select_seconds: float


class Difference(Record):
    """One entry's mean less another's, by the corrected paired test on the same folds."""

    mean: float
    interval: tuple[float, float]
    """95%, for this one comparison."""
    p: float
    """After Holm's correction."""
    significant: bool


class Picks(Record):
    """What one selector chose in each fold."""

    selector: str
    features: tuple[int, ...]
    sets: tuple[dict[str, int], ...]
    """The chosen features in each feature set."""
    seconds: tuple[float, ...]


class Entry(Record):
    """A selector with a classifier. The dictionaries go by metric."""

    selector: str
    classifier: str
    folds: dict[str, tuple[float | None, ...]]
    """None where a fold's test rows cannot support the metric."""
    mean: dict[str, float | None]
    spread: dict[str, float | None]
    """The standard deviation over the folds."""
    fit_seconds: float
    """The mean of a fold."""
    against_leader: Difference | None = None
    against_all_features: Difference | None = None
    """With the same classifier."""

    @property
    def name(self) -> str:
        return f"{self.selector} with {self.classifier}"


class GroupComparison(Record):
    """The comparison on one category of apps, or on all."""

    name: str
    rows: int
    malware: int
    folds: int
    picks: tuple[Picks, ...]
    entries: tuple[Entry, ...]
    """From the highest mean of the deciding metric: the first is the leader."""
    winner: str | None
    """The leader, but only if it is significantly ahead of every other entry."""


class SelectorComparison(Result, kw_only=True):
    settings: dict[str, Any]
    groups: tuple[GroupComparison, ...]
    set_titles: dict[str, str]
    seconds: float
