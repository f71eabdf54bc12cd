"""A trained detector. Scoring needs NumPy alone."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from apkjury.arrays import Bools, Floats, Sparse
from apkjury.detector.reasons import effects, strongest_reasons
from apkjury.features.feature import Feature
from apkjury.files import PathLike
from apkjury.network.network import Network, sigmoid
from apkjury.network.scaling import Scaling
from apkjury.results.detector import Card, Reason

CELLS_AT_ONCE = 1 << 21
ROWS_AT_ONCE = 1024
SYNTHETIC = "The detector was trained on synthetic rows, and says nothing about real apps."


@dataclass(frozen=True, eq=False)
class Detector:
    """Scores rows of `features` between 0 and 1; a score above `threshold` is suspicious."""

    features: tuple[Feature, ...]
    scaling: Scaling
    network: Network
    threshold: float
    prevalence: Floats
    """Training tables x features: the share of rows in which each feature fired."""
    card: Card

    @property
    def warnings(self) -> tuple[str, ...]:
        """What to say wherever the detector is used."""
        return (SYNTHETIC,) if any(source.synthetic for source in self.card.sources) else ()

    def score(self, values: Floats | Sparse) -> Floats:
        """Scores for unscaled rows, dense or sparse, whose columns are `features`."""
        logits = [self.network.logits(rows) for rows in self._scaled(values, ROWS_AT_ONCE)]
        return sigmoid(np.concatenate(logits)) if logits else np.empty(0)

    def explain(self, values: Floats | Sparse) -> list[tuple[Reason, ...]]:
        """For each row, the features that did most to its score."""
        reasons = []
        at_once = min(ROWS_AT_ONCE, max(1, CELLS_AT_ONCE // len(self.features)))
        for rows in self._scaled(values, at_once):
            logits, row_effects = effects(self.network, rows)
            flagged = sigmoid(logits) > self.threshold
            reasons += strongest_reasons(self.features, logits, row_effects, flagged)
        return reasons

    def coverage(self, known: Bools) -> float:
        """The share of feature firings that these features made, in the best-covered table."""
        totals = self.prevalence.sum(axis=1)
        return float(((self.prevalence * known).sum(axis=1) / np.maximum(totals, 1e-12)).max())

    def save(self, path: PathLike) -> None:
        """Write the detector as one safetensors file, atomically."""
        from apkjury.detector.file import save_detector

        save_detector(self, path)

    def _scaled(self, values: Floats | Sparse, at_once: int) -> Iterator[Floats | Sparse]:
        values = values.tocsr() if hasattr(values, "tocsr") else np.asarray(values)
        if values.ndim != 2 or values.shape[1] != len(self.features):
            raise ValueError(f"expected rows of {len(self.features)} features, got {values.shape}")
        for start in range(0, values.shape[0], at_once):
            yield self.scaling.apply(values[start : start + at_once])
