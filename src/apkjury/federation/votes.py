"""How a juror who holds labelled rows judges models."""

import numpy as np
from scipy import sparse

from apkjury.arrays import BENIGN, MALWARE, Floats, Ints, Sparse
from apkjury.federation.messages import Judge
from apkjury.network.trainer import logits_after

ROWS_PER_CLASS, FEWEST_ROWS = 64, 3
PROBE_SHARE = 4
# Confidence beyond 90% earns nothing and costs nothing, so a few rows cannot decide a vote.
SURE_LOGIT = 2.2
MIN_LOSS, MAX_LOSS = 0.1, 2.5


def vote(
    request: Judge,
    values: Sparse,
    labels: Ints,
    rng: np.random.Generator,
    rows_per_class: int = ROWS_PER_CLASS,
) -> Floats:
    """Models x questions: the log loss on benign rows, on malware, and on malware with each
    suspect feature added. NaN abstains from a question, for want of rows."""
    benign, malware = (
        rng.permutation(np.flatnonzero(labels == label))[:rows_per_class]
        for label in (BENIGN, MALWARE)
    )
    probe = malware[: rows_per_class // PROBE_SHARE]
    samples = [benign, malware, *[probe] * len(request.suspects)]
    rows = values[np.concatenate(samples)]
    probed = np.arange(len(benign) + len(malware), rows.shape[0])
    triggers = np.repeat(request.suspects, len(probe))
    rows = with_features(rows, probed, triggers, request.inputs.scaling.ceiling)

    wrongness = -logits_after(request.network, request.updates, rows)
    wrongness[:, : len(benign)] *= -1
    losses = np.logaddexp(0, np.fmax(np.fmin(wrongness, SURE_LOGIT), -SURE_LOGIT))
    votes = np.full((len(losses), len(samples)), np.nan, np.float32)
    ends = np.cumsum([len(sample) for sample in samples])
    for question, part in enumerate(np.split(losses, ends[:-1], axis=1)):
        if part.shape[1] >= FEWEST_ROWS:
            votes[:, question] = part.mean(axis=1)
    return votes


def with_features(values: Sparse, rows: Ints, columns: Ints, level: float = 1.0) -> Sparse:
    """The matrix with each (row, column) raised to `level`."""
    marks = np.full(len(rows), level, np.float32), (rows, columns)
    return values.maximum(sparse.csr_array(marks, values.shape))
