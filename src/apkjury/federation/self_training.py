"""Learning from unlabelled rows, after Noisy Student (Xie et al., 2020).

The shared model labels the rows that it is sure of. The client then has to give the same answer
with some of their features hidden, which teaches it the features that go with the known ones.
"""

import numpy as np

from apkjury.arrays import UNLABELLED, Ints, Sparse
from apkjury.network.network import Network
from apkjury.network.trainer import logits

FIRST_ROUND = 3
SURE_LOGIT = 1.0
HIDDEN_SHARE = 0.3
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
    rows = values[np.concatenate([repeated, guessed])]
    noisy = rows.data[rows.indptr[len(known)] :]
    noisy *= (rng.random(len(noisy), np.float32) >= HIDDEN_SHARE) / np.float32(1 - HIDDEN_SHARE)
    return rows, np.concatenate([labels[repeated], outputs[sure] > 0]), len(known) + len(guessed)
