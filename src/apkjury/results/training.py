"""Metrics, the model card, and the results of `train`, `evaluate`, `predict` and `datasets`."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Literal, TypeAlias, overload

from apkjury.results.base import Record, Result, Row
from apkjury.results.findings import Finding

if TYPE_CHECKING:
    import polars as pl

    from apkjury.arrays import Floats

MIN_CLASS_ROWS = 10
"""With fewer rows of a class, even a perfect result has a 95% interval that reaches down to 70%."""

SettingValue: TypeAlias = bool | int | float | str | Sequence[int | float | str] | None
"""The value of an option, as a result records it for display."""


class Confusion(Record):
    """Counts of rows; malware is positive."""

    tp: int
    fp: int
    tn: int
    fn: int


class OperatingPoint(Record):
    """The lowest threshold that flags at most `max_fpr` of the benign rows, and its results.

    They are None if the rows are too few, as with under 1,000 benign rows for 0.1%.
    """

    max_fpr: float
    threshold: float | None = None
    recall: float | None = None
    fpr: float | None = None


class Metrics(Record):
    """A figure is None where the rows cannot support it."""

    rows: int
    threshold: float
    confusion: Confusion
    accuracy: float | None
    precision: float | None
    recall: float | None
    f1: float | None
    auc: float | None
    fpr: float | None
    fnr: float | None
    recall_at_1pct_fpr: float | None
    precision_at_share: float | None
    """The precision to expect where `malware_share` of all apps are malware."""
    malware_share: float
    intervals: dict[str, tuple[float, float] | None]
    """The 95% interval of each figure."""
    recall_at_0_1pct_fpr: float | None = None
    operating_points: tuple[OperatingPoint, ...] = ()

    def to_row(self) -> Row:
        return self._flat("intervals", "operating_points")

    def __repr__(self) -> str:
        values = {"accuracy": self.accuracy, "recall": self.recall, "fpr": self.fpr}
        figures = (f"{name}={value and round(value, 4)}" for name, value in values.items())
        return f"Metrics({', '.join(figures)}, ...)"

    @property
    def too_few_rows(self) -> str | None:
        """A sentence to show with the figures if a class has too few rows; otherwise None."""
        counts = self.confusion
        malware, benign = counts.tp + counts.fn, counts.fp + counts.tn
        if min(malware, benign) >= MIN_CLASS_ROWS:
            return None
        return (
            f"Too few rows to judge: {malware:,} malware and {benign:,} benign. "
            f"Figures for a class need at least {MIN_CLASS_ROWS} rows of it."
        )


class Curves(Record):
    """Operating points from the strictest threshold to the loosest."""

    fpr: tuple[float, ...]
    recall: tuple[float, ...]
    precision: tuple[float, ...]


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
    settings: dict[str, SettingValue] = {}
    metrics: Metrics | None = None
    unseen_metrics: Metrics | None = None
    metrics_by_table: dict[str, Metrics] = {}
    facts: dict[str, str] = {}
    limits: tuple[str, ...] = ()
    fingerprints: tuple[str, ...] = ()
    """One for each training table, by which `evaluate` knows a copy of it."""
    fractions: bool | None = None
    """Whether training had fractions in a feature of a known kind and range [0, 1], if known."""

    @property
    def is_published(self) -> bool:
        """Whether all training tables are public ones. Those hold only 0 and 1."""
        return bool(self.sources) and all(source.credit for source in self.sources)

    @property
    def had_fractions(self) -> bool | None:
        """`fractions`, also for a card that does not record it but names public tables."""
        return False if self.is_published else self.fractions

    @property
    def min_packages(self) -> int:
        """How many packages had each private name. Cards of 0.2.0 made no such promise."""
        value = self.settings.get("min_packages")
        return value if isinstance(value, int) else 1

    @property
    def dropped(self) -> tuple[str, ...]:
        """The values of the `drop` option in training."""
        value = self.settings.get("drop")
        return tuple(map(str, value)) if isinstance(value, list | tuple) else ()

    def _main_rows(self) -> Iterator[Row]:
        sets = {"test": self.metrics, "unseen": self.unseen_metrics}
        return _metric_rows(*sets.items(), *self.metrics_by_table.items())


class Rates(Record):
    """None where there is no app of the class. The intervals are Wilson's, at 95%."""

    detection: float | None
    detection_interval: tuple[float, float] | None
    fpr: float | None
    fpr_interval: tuple[float, float] | None


class Scanner(Record):
    """One scanner, on the labelled apps for which it gave a verdict."""

    name: str
    malware: int
    benign: int
    rates: Rates
    detector: Rates
    """The detector's, on exactly those apps."""
    seconds_per_app: float | None


class ScannerComparison(Record):
    matched_by: str
    scanners: tuple[Scanner, ...]
    detector_seconds_per_app: float
    """To score an app whose features were already extracted."""
    notes: tuple[str, ...]


class DatasetEntry(Record):
    name: str
    rows: int
    features: int
    benign: int
    malware: int
    credit: str
    terms: str
    caveat: str
    urls: tuple[str, ...]
    downloaded: bool


class Datasets(Result, kw_only=True):
    datasets: tuple[DatasetEntry, ...]
    folder: str
    """Where downloads go."""

    _main_table = "datasets"


class TrainResult(Result, kw_only=True):
    settings: dict[str, SettingValue]
    features: int
    training_rows: int
    metrics: Metrics
    """Over the test rows."""
    unseen_metrics: Metrics | None
    """Over the test rows that have no identical row in training."""
    curves: Curves | None
    train_seconds: float

    def _main_rows(self) -> Iterator[Row]:
        return _metric_rows(("test", self.metrics), ("unseen", self.unseen_metrics))


class Group(Record):
    """The rows of one month, year or value of a column."""

    name: str
    metrics: Metrics
    against: Metrics | None = None
    """The other detector's figures on the same rows."""

    def to_row(self) -> Row:
        other = self.against.to_row() if self.against else {}
        theirs = {f"against_{name}": value for name, value in other.items()}
        return {"name": self.name, **self.metrics.to_row(), **theirs}


class AreaUnderTime(Record):
    """The mean height of each figure's line over the periods. None with under two of them."""

    f1: float | None
    recall: float | None
    precision: float | None
    fpr: float | None
    accuracy: float | None


Change: TypeAlias = Literal["newly missed", "new false alarm", "newly caught", "false alarm gone"]
"""What the detector does with a row, where the other detector does the opposite."""


class ChangedRow(Record, gc=False):
    row: int
    """Counted from 1, without the header."""
    id: str | None
    change: Change
    score: float
    against_score: float


class Against(Record):
    """The other detector of an evaluation, at its own threshold."""

    detector: str
    detector_name: str
    detector_sha256: str | None
    coverage: float
    metrics: Metrics
    aut: AreaUnderTime | None
    changes: dict[Change, int]
    p_value: float
    """By McNemar's exact test: how likely so uneven a change is between equally good detectors."""


class EvaluateResult(Result, kw_only=True):
    detector: str
    coverage: float
    is_training_table: bool
    metrics: Metrics
    curves: Curves | None
    scanners: ScannerComparison | None
    detector_name: str = ""
    """Its file, "bundled" or "in memory". `detector` is its card's summary."""
    detector_sha256: str | None = None
    by: str | None = None
    groups: tuple[Group, ...] = ()
    aut: AreaUnderTime | None = None
    """Only for months and years."""
    against: Against | None = None
    changed: Sequence[ChangedRow] = ()
    """The rows on which the two detectors disagree, with new mistakes first."""

    def _main_rows(self) -> Iterator[Row]:
        other = self.against.metrics if self.against else None
        groups = ((group.name, group.metrics) for group in self.groups)
        return _metric_rows(("all", self.metrics), ("against", other), *groups)


class Prediction(Record, gc=False):
    row: int
    """Counted from 1, without the header."""
    id: str | None
    label: Literal["malware", "benign"] | None
    verdict: Literal["suspicious", "unflagged", "error"]
    """`error`, with no score, if the row lacks traces that the detector needs."""
    score: float | None
    reasons: tuple[Reason, ...]
    findings: tuple[Finding, ...] = ()
    """As far as the table's columns hold the evidence."""


class Predictions(Sequence[Prediction]):
    """Reads like a list. Reasons cost more than scores, so they are worked out when first read."""

    _BLOCK = 1 << 13

    def __init__(self, scores: "Floats") -> None:
        self.scores = scores
        self._blocks: dict[int, list[Prediction]] = {}

    @abstractmethod
    def take(self, places: Sequence[int]) -> list[Prediction]:
        """The predictions at these places, from 0."""

    @abstractmethod
    def to_polars(self, *, reasons: bool = True) -> "pl.DataFrame":
        """A row for each prediction. Its reasons are one text, and so are its findings."""

    def __len__(self) -> int:
        return len(self.scores)

    @overload
    def __getitem__(self, index: int) -> Prediction: ...
    @overload
    def __getitem__(self, index: slice) -> list[Prediction]: ...
    def __getitem__(self, index: int | slice) -> Prediction | list[Prediction]:
        places = range(len(self))[index]
        if isinstance(places, range):
            return self.take(places)
        return self._block(places - places % self._BLOCK)[places % self._BLOCK]

    def __iter__(self) -> Iterator[Prediction]:
        for start in range(0, len(self), self._BLOCK):
            yield from self._block(start)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, list | Predictions) and list(self) == list(other)

    def __repr__(self) -> str:
        return f"<Predictions for {len(self):,} rows>"

    def _block(self, start: int) -> list[Prediction]:
        if start not in self._blocks:
            self._blocks[start] = self[start : start + self._BLOCK]
        return self._blocks[start]


class PredictResult(Result, kw_only=True):
    detector: str
    coverage: float
    threshold: float
    rows: Predictions
    """Every row in order. With `to_label`, the rows to label, the most useful first."""
    to_label: int | None = None

    def to_polars(self, field: str | None = None) -> "pl.DataFrame":
        return self.rows.to_polars() if field in (None, "rows") else super().to_polars(field)


def _metric_rows(*sets: tuple[str, Metrics | None]) -> Iterator[Row]:
    return ({"set": name, **metrics.to_row()} for name, metrics in sets if metrics)
