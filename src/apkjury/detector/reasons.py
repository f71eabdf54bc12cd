"""Which features drove a score: DeepLIFT's rescale rule, against an app with no features."""

from collections.abc import Sequence
from itertools import islice

import numpy as np

from apkjury.arrays import Bools, Floats, Ints, Sparse
from apkjury.features.feature import Feature
from apkjury.features.meaning import describe
from apkjury.network.network import Network
from apkjury.results.detector import Reason

MAX_REASONS = 5
NOTHING_LOWERS = "shows too few of the features that lower the score"


def effects(network: Network, inputs: Floats | Sparse) -> tuple[Floats, Floats]:
    """Each row's logit, and its features' effects, which sum to that less the empty app's."""
    sums, empty = network.sums(inputs), network.sums(np.zeros((1, network.sizes[0])))
    slopes = np.ones_like(sums[-1])
    for layer in range(len(sums) - 1, 0, -1):
        run = sums[layer - 1] - empty[layer - 1]
        rise = network.activate(sums[layer - 1]) - network.activate(empty[layer - 1])
        run[run == 0] = 1
        slopes = slopes @ network.precise_layers[layer][:-1].T
        slopes *= np.divide(rise, run, out=rise)
    dense = inputs if isinstance(inputs, np.ndarray) else inputs.toarray()
    return sums[-1][:, 0].astype(np.float32), dense * (slopes @ network.precise_layers[0][:-1].T)


def strongest(row_effects: Floats, flagged: Bools) -> tuple[Ints, Floats]:
    """Rows x `MAX_REASONS` columns, and their effects, which are 0 where a row has no more.

    They are what raised a flagged row's score most; for other rows, what moved it most either way.
    """
    strength = np.where(flagged[:, None], row_effects, np.abs(row_effects))
    rows, columns, sizes = np.arange(len(strength)), [], []
    for _ in range(MAX_REASONS):
        best = strength.argmax(axis=1)
        columns.append(best)
        sizes.append(np.where(strength[rows, best] > 0, row_effects[rows, best], 0).round(4))
        strength[rows, best] = 0
    return np.transpose(columns), np.transpose(sizes)


def as_reasons(
    features: Sequence[Feature],
    is_flag: Bools,
    columns: Ints,
    sizes: Floats,
    logits: Floats,
    flagged: Bools,
) -> list[tuple[Reason, ...]]:
    """What `strongest` found, in words."""
    found = sizes != 0
    used, places = np.unique(columns[found], return_inverse=True)
    named = [(features[c].spelling, describe(features[c], is_flag[c])) for c in used.tolist()]
    words = np.array(named, np.object_)
    every = map(Reason, *words.reshape(-1, 2)[places].T.tolist(), sizes[found].tolist())
    reasons = [tuple(islice(every, count)) for count in found.sum(axis=1).tolist()]
    for row in np.flatnonzero(flagged & ~found.any(axis=1)):
        reasons[row] = (Reason("", NOTHING_LOWERS, round(float(logits[row]), 4)),)
    return reasons
