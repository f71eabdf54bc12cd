"""The documents of a federation."""

from apkjury.results.document import Record
from apkjury.results.metrics import Metrics
from apkjury.results.training import TrainResult


class RoundRecord(Record):
    number: int
    seconds: float
    merged: int
    """How many updates were usable."""
    weights: tuple[float, ...] | None
    """Each client's share of the merged model; None where the strategy has no weights."""
    absent: tuple[str, ...]
    """Clients that were asked and did not answer."""
    rejected: dict[str, str]
    """Clients whose reply was unusable, and why."""
    discounted: dict[str, str]
    """Clients that the strategy weighed down, and why."""
    bytes_up: int
    """Model parameters that the clients sent, in all."""
    bytes_down: int
    metrics: Metrics | None = None


class ClientRecord(Record):
    name: str
    benign: int
    malware: int
    unlabelled: int
    fault: str | None = None
    alone: Metrics | None = None
    """With baselines: a detector from this client's rows only; None if it has one class."""
    federated: Metrics | None = None
    """With baselines: the federation's detector on the same test rows."""


class PrivacyRecord(Record):
    epsilon: float
    delta: float


class SimulateResult(TrainResult, kw_only=True):
    rounds: tuple[RoundRecord, ...]
    clients: tuple[ClientRecord, ...]
    pooled: Metrics | None = None
    """With baselines: a detector from all clients' rows at one site."""
    backdoor_success: float | None = None
    """The share of detected test malware that goes unflagged once it has the trigger."""
    privacy: PrivacyRecord | None = None
