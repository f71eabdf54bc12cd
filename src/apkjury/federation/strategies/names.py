"""The strategies by name."""

from collections.abc import Callable
from dataclasses import is_dataclass

from apkjury.errors import require
from apkjury.federation.choices import parse_choice
from apkjury.federation.strategies.base import Strategy
from apkjury.federation.strategies.dw_fedavg import DynamicWeights
from apkjury.federation.strategies.fedadam import FedAdam
from apkjury.federation.strategies.fedavg import FedAvg
from apkjury.federation.strategies.fedprox import FedProx
from apkjury.federation.strategies.jury import Jury
from apkjury.federation.strategies.median import Median
from apkjury.federation.strategies.multi_krum import MultiKrum
from apkjury.federation.strategies.trimmed_mean import TrimmedMean

STRATEGIES: dict[str, Callable[..., Strategy]] = {
    "jury": Jury,
    "fedavg": FedAvg,
    "dw-fedavg": DynamicWeights,
    "fedprox": FedProx,
    "fedadam": FedAdam,
    "median": Median,
    "trimmed-mean": TrimmedMean,
    "multi-krum": MultiKrum,
}


def strategy_named(text: str) -> Strategy:
    """From NAME, or NAME:VALUE where the strategy has a parameter."""
    name, value = parse_choice("strategy", text, STRATEGIES)
    if value is None:
        return STRATEGIES[name]()
    require(is_dataclass(STRATEGIES[name]), f"--strategy {name} takes no number.")
    return STRATEGIES[name](value)
