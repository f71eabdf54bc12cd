"""The documents of `train`, `evaluate` and `predict`."""

from typing import Any, Literal

from apkjury.results.detector import Reason
from apkjury.results.document import Record, Result
from apkjury.results.metrics import Curves, Metrics
from apkjury.results.scanners import ScannerComparison


class TrainResult(Result, kw_only=True):
    settings: dict[str, Any]
    features: int
    training_rows: int
    metrics: Metrics
    """Over the test rows."""
    unseen_metrics: Metrics | None
    """Over the test rows that have no identical row in training."""
    curves: Curves | None
    train_seconds: float


class EvaluateResult(Result, kw_only=True):
    detector: str
    coverage: float
    is_training_table: bool
    metrics: Metrics
    curves: Curves | None
    scanners: ScannerComparison | None


class Prediction(Record, gc=False):
    row: int
    """Counted from 1, without the header."""
    id: str | None
    label: Literal["malware", "benign"] | None
    verdict: Literal["suspicious", "unflagged"]
    score: float
    reasons: tuple[Reason, ...]


class PredictResult(Result, kw_only=True):
    detector: str
    coverage: float
    threshold: float
    rows: list[Prediction]
