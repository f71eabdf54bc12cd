"""The array types and labels that pass between packages, and hashes of rows."""

from collections.abc import Callable
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from apkjury.label_codes import BENIGN as BENIGN
from apkjury.label_codes import MALWARE as MALWARE
from apkjury.label_codes import UNLABELLED as UNLABELLED

Floats: TypeAlias = NDArray[np.floating[Any]]
Ints: TypeAlias = NDArray[np.integer[Any]]
Bools: TypeAlias = NDArray[np.bool_]
# A `scipy.sparse.csr_array`. SciPy has no types of its own, and `scan` must start without it.
# For a large stored table it can be a `disk.matrix.DiskMatrix`.
Sparse: TypeAlias = Any

ENTRIES_AT_ONCE = 1 << 16
LABEL_NAMES: dict[int, Literal["malware", "benign"]] = {MALWARE: "malware", BENIGN: "benign"}


def class_counts(labels: Ints) -> Ints:
    """The rows of each class, indexed by label: so the last counts those that are `UNLABELLED`."""
    return np.bincount(labels % 3, minlength=3)


def by_blocks(function: Callable[[Sparse], Any], values: Sparse) -> NDArray[Any]:
    """What a function of CSR rows gives for each row, also if they are in a `DiskMatrix`."""
    if not hasattr(values, "blocks"):
        return np.asarray(function(values))
    return np.concatenate([function(block) for block in values.blocks()])


def reuse_freed_memory(megabytes: int) -> None:
    """Before a loop that makes and drops arrays up to this size, which must be under 32 MB.

    glibc returns them to the system each time, and the page faults can double the loop's time.
    It stops once a larger block was freed: see M_MMAP_THRESHOLD in mallopt(3).
    """
    np.empty(megabytes << 20, np.uint8)


def row_hashes(values: Sparse) -> Ints:
    """A 64-bit hash of each row of a float32 CSR matrix without stored zeros."""
    if hasattr(values, "blocks"):
        return by_blocks(row_hashes, values)
    starts = values.indptr
    totals = np.zeros(len(starts), np.uint64)
    carried = np.uint64(0)
    for first in range(0, values.nnz, ENTRIES_AT_ONCE):
        block = slice(first, first + ENTRIES_AT_ONCE)
        entries = values.indices[block].astype(np.uint64) << np.uint64(32)
        entries |= values.data[block].astype(np.float32, copy=False).view(np.uint32)
        running = np.cumsum(scramble(entries)) + carried
        ends = slice(
            *np.searchsorted(starts, np.array([first, first + len(running)], starts.dtype), "right")
        )
        totals[ends] = running[starts[ends] - first - 1]
        carried = running[-1]
    return np.diff(totals)


def scramble(words: Any) -> Ints:
    """SplitMix64's finaliser: near words become unrelated ones."""
    words = (words ^ (words >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ (words >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray(words ^ (words >> np.uint64(31)))


def top(values: Floats, count: int) -> Ints:
    """The places of the largest values, largest first. Of equal ones, the earlier comes first."""
    least = np.partition(values, -count)[-count] if count < len(values) else -np.inf
    places = np.flatnonzero(values >= least)
    return places[np.argsort(-values[places], kind="stable")[:count]]
