"""Learning from unlabelled rows, after Noisy Student (Xie et al., 2020).

The shared model labels the rows that it is sure of. The client then has to give the same answer
with some of their features swapped for another row's, which teaches it the features
that go with the known ones.
"""

import numpy as np

from apkjury.arrays import UNLABELLED, Bools, Ints, Sparse
from apkjury.network.network import Network
from apkjury.network.trainer import logits

FIRST_ROUND = 3
SURE_LOGIT = 1.0
SWAPPED_SHARE = 0.15
# Labelled rows are repeated until they are this share of the guessed ones.
LABELLED_SHARE = 0.5


def with_guesses(
    network: Network, values: Sparse, labels: Ints, rng: np.random.Generator
) -> tuple[Sparse, Ints, int]:
    """Rows and labels to train on, and how many distinct rows they come from."""
    known, unknown = np.flatnonzero(labels != UNLABELLED), np.flatnonzero(labels == UNLABELLED)
    outputs = logits(network, values, unknown)
    sure = np.abs(outputs) > SURE_LOGIT
    guessed = unknown[sure]
    repeated = np.tile(known, max(1, round(LABELLED_SHARE * len(guessed) / max(1, len(known)))))
    rows = _blend(values, np.concatenate([repeated, guessed]), len(known), rng)
    return rows, np.concatenate([labels[repeated], outputs[sure] > 0]), len(known) + len(guessed)


def _blend(values: Sparse, rows: Ints, intact: int, rng: np.random.Generator) -> Sparse:
    """These rows, where all but the first `intact` take some columns from another row."""
    own, other = values[rows], values[rng.integers(values.shape[0], size=len(rows))]
    row_offsets, column_offsets = rng.random(len(rows)), rng.random(values.shape[1])

    def swapped(part: Sparse) -> Bools:
        row = np.repeat(np.arange(len(rows)), np.diff(part.indptr))
        drawn = (row_offsets[row] + column_offsets[part.indices]) % 1 < SWAPPED_SHARE
        return np.asarray(drawn & (row >= intact))

    own.data *= ~swapped(own)
    other.data *= swapped(other)
    return own + other
