"""Rows that stand in for a client's own, drawn from the counts that it has already declared.

They let the coordinator vote on each client's behalf, so that no client sees another's model.
"""

from collections.abc import Mapping

import numpy as np
from scipy import sparse

from apkjury.arrays import BENIGN, MALWARE, UNLABELLED, Floats, Ints, Sparse
from apkjury.federation.votes import ROWS_PER_CLASS
from apkjury.training.survey import Survey

# Counts say how often a feature is not 0, which describes a 0/1 feature and no other.
LEAST_FLAG_SHARE = 0.9


def firing_rates(surveys: Mapping[int, Survey], clients: int, merged: Survey) -> Floats | None:
    """Clients x (benign, malware) x features, or None where such rows would not resemble apps."""
    if merged.is_flag.mean() < LEAST_FLAG_SHARE or not merged.labelled:
        return None
    rates = np.zeros((clients, 2, len(merged.low)), np.float32)
    for client, survey in surveys.items():
        rates[client] = survey.fired[:UNLABELLED] / np.maximum(survey.rows[:UNLABELLED, None], 1)
    return rates * merged.is_flag


def draw(rates: Floats, class_rows: Ints, rng: np.random.Generator) -> tuple[Sparse, Ints]:
    """One client's stand-in rows and their labels, with each feature drawn on its own."""
    counts = np.minimum(class_rows[:UNLABELLED], ROWS_PER_CLASS) * rates.any(axis=1)
    labels = np.repeat([BENIGN, MALWARE], counts)
    fired = rng.random((len(labels), rates.shape[1]), np.float32) < rates[labels]
    return sparse.csr_array(fired, dtype=np.float32), labels
