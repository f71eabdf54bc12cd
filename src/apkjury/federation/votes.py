"""How a juror who holds labelled rows judges models."""

from collections.abc import Sequence

import numpy as np

from apkjury.arrays import BENIGN, MALWARE, Floats, Ints, Sparse
from apkjury.network.network import Network
from apkjury.network.trainer import logits_after

ROWS_PER_CLASS, FEWEST_ROWS = 64, 3
MAX_LOSS = 20.0


def vote(
    network: Network,
    updates: Sequence[Floats] | Floats,
    values: Sparse,
    labels: Ints,
    rng: np.random.Generator,
    rows_per_class: int = ROWS_PER_CLASS,
) -> Floats:
    """Each updated model's log loss on a sample of each class; NaN for too few rows."""
    samples = [
        rng.permutation(np.flatnonzero(labels == label))[:rows_per_class]
        for label in (BENIGN, MALWARE)
    ]
    outputs = logits_after(network, updates, values[np.concatenate(samples)])
    benign, malware = np.split(outputs, [len(samples[BENIGN])], axis=1)
    votes = np.full((len(updates), 2), np.nan, np.float32)
    for label, wrongness in ((BENIGN, benign), (MALWARE, -malware)):
        if wrongness.shape[1] >= FEWEST_ROWS:
            votes[:, label] = np.fmin(np.logaddexp(0, wrongness), MAX_LOSS).mean(axis=1)
    return votes
