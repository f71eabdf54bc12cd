"""Min-max scaling of a network's inputs."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from apkjury.arrays import Floats, Sparse


@dataclass(frozen=True, eq=False)
class Scaling:
    """Maps each feature's training range to [0, ceiling]; a value beyond it counts as its end.

    A feature that was constant in training maps to 0, since the network learnt nothing of it.
    """

    low: Floats
    high: Floats
    ceiling: float = 1.0

    def apply(self, values: Floats | Sparse) -> Floats | Sparse:
        """Scale dense or CSR rows, keeping their form."""
        if isinstance(values, np.ndarray):
            return self._scale(values, slice(None))
        if self._changes_nothing(values):
            return values
        at_zero = self._scale(np.zeros(len(self.low)), slice(None))
        data = self._scale(values.data, values.indices) - at_zero[values.indices]
        sparse = type(values)
        scaled = sparse((data, values.indices, values.indptr), values.shape)
        if at_zero.any():
            scaled = scaled + sparse(np.ones((values.shape[0], 1), np.float32)) @ sparse([at_zero])
        return scaled

    def _changes_nothing(self, values: Sparse) -> bool:
        """True for the usual 0/1 table, which then needs no copy."""
        if self.ceiling != 1 or self.low.any() or not np.isin(self.high, (0, 1)).all():
            return False
        within = values.data.min(initial=0) >= 0 and values.data.max(initial=0) <= 1
        return bool(within and (self.high.all() or not (self.high == 0)[values.indices].any()))

    def _scale(self, values: Floats, columns: Any) -> Floats:
        span = self.high.astype(np.float64) - self.low
        scaled = np.subtract(values, self.low[columns], dtype=np.float64)
        scaled /= np.where(span > 0, span, np.inf)[columns]
        return np.asarray(np.clip(scaled, 0, 1, out=scaled), np.float32) * np.float32(self.ceiling)
