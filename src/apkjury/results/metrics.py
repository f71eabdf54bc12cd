"""How well a detector did on labelled rows."""

from apkjury.results.document import Record


class Confusion(Record):
    """Counts of rows; malware is positive."""

    tp: int
    fp: int
    tn: int
    fn: int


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


class Curves(Record):
    """Operating points from the strictest threshold to the loosest."""

    fpr: tuple[float, ...]
    recall: tuple[float, ...]
    precision: tuple[float, ...]
