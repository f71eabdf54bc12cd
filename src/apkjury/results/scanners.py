"""Other scanners beside a detector, on the same apps."""

from apkjury.results.document import Record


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
