"""A trained detector. Scoring needs NumPy alone."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from apkjury.arrays import Bools, Floats, Ints, Sparse
from apkjury.cores import available_cores
from apkjury.detector.reasons import as_reasons, effects, strongest
from apkjury.features.feature import Feature
from apkjury.files import PathLike
from apkjury.network.network import Network, sigmoid
from apkjury.network.scaling import Scaling
from apkjury.results.detector import Card, Reason

CELLS_AT_ONCE = 1 << 21
ROWS_AT_ONCE, BLOCKS_FOR_THREADS = 512, 16
DENSE_FROM = 0.1  # the density at which a dense product is the quicker
SYNTHETIC = "The detector was trained on synthetic rows, and says nothing about real apps."

Found = TypeVar("Found")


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
        return sigmoid(np.concatenate(self._by_block(self.network.logits, values, ROWS_AT_ONCE)))

    def explain(self, values: Floats | Sparse) -> list[tuple[Reason, ...]]:
        """For each row, the features that did most to its score."""
        return self.judge(values)[1]

    def judge(self, values: Floats | Sparse) -> tuple[Floats, list[tuple[Reason, ...]]]:
        """`score` and `explain` in one pass."""

        def weigh(rows: Floats | Sparse) -> tuple[Floats, Ints, Floats]:
            logits, row_effects = effects(self.network, rows)
            return logits, *strongest(row_effects, sigmoid(logits) > self.threshold)

        at_once = int(np.clip(CELLS_AT_ONCE // len(self.features), 1, ROWS_AT_ONCE))
        blocks = self._by_block(weigh, values, at_once)
        logits, columns, sizes = map(np.concatenate, zip(*blocks, strict=True))
        scores, is_flag = sigmoid(logits), (self.scaling.low == 0) & (self.scaling.high == 1)
        flagged = scores > self.threshold
        return scores, as_reasons(self.features, is_flag, columns, sizes, logits, flagged)

    def coverage(self, known: Bools) -> float:
        """The share of feature firings that these features made, in the best-covered table."""
        totals = self.prevalence.sum(axis=1)
        return float(((self.prevalence * known).sum(axis=1) / np.maximum(totals, 1e-12)).max())

    def save(self, path: PathLike) -> None:
        """Write the detector as one safetensors file, atomically."""
        from apkjury.detector.file import save_detector

        save_detector(self, path)

    def _by_block(
        self, work: Callable[[Floats | Sparse], Found], values: Floats | Sparse, at_once: int
    ) -> list[Found]:
        """What `work` makes of each block of scaled rows; of an empty one if there are no rows."""
        values = values.tocsr() if hasattr(values, "tocsr") else np.asarray(values)
        if values.ndim != 2 or values.shape[1] != len(self.features):
            raise ValueError(f"expected rows of {len(self.features)} features, got {values.shape}")

        def on_block(start: int) -> Found:
            rows = self.scaling.apply(values[start : start + at_once])
            if not isinstance(rows, np.ndarray) and rows.nnz > DENSE_FROM * np.prod(rows.shape):
                rows = rows.toarray()
            return work(rows)

        starts = range(0, max(1, values.shape[0]), at_once)
        if len(starts) < BLOCKS_FOR_THREADS:
            return list(map(on_block, starts))
        from threadpoolctl import threadpool_limits  # not for a small scan, which must start fast

        with threadpool_limits(1), ThreadPoolExecutor(available_cores()) as pool:
            return list(pool.map(on_block, starts))
