"""Names for the array types that pass between packages."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.floating[Any]]
Ints: TypeAlias = NDArray[np.integer[Any]]
Bools: TypeAlias = NDArray[np.bool_]
# A `scipy.sparse.csr_array`. SciPy has no types of its own, and `scan` must start without it.
Sparse: TypeAlias = Any

MALWARE, BENIGN, UNLABELLED = 1, 0, -1
