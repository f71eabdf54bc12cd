"""The array types and labels that pass between packages."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.floating[Any]]
Ints: TypeAlias = NDArray[np.integer[Any]]
Bools: TypeAlias = NDArray[np.bool_]
# A `scipy.sparse.csr_array`. SciPy has no types of its own, and `scan` must start without it.
Sparse: TypeAlias = Any

MALWARE, BENIGN, UNLABELLED = 1, 0, -1


def class_counts(labels: Ints) -> Ints:
    """The rows of each class, indexed by label: so the last counts those that are `UNLABELLED`."""
    return np.bincount(labels % 3, minlength=3)
