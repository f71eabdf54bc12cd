"""Which features drove a score: DeepLIFT's rescale rule, against an app with no features."""

from collections.abc import Sequence

import numpy as np

from apkjury.arrays import Bools, Floats, Sparse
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
        slopes = slopes @ network.precise_layers[layer][:-1].T * rise / np.where(run, run, 1)
    dense = inputs if isinstance(inputs, np.ndarray) else inputs.toarray()
    return sums[-1][:, 0].astype(np.float32), dense * (slopes @ network.precise_layers[0][:-1].T)


def strongest_reasons(
    features: Sequence[Feature], logits: Floats, row_effects: Floats, flagged: Bools
) -> list[tuple[Reason, ...]]:
    """What raised a flagged row's score most; for other rows, what moved it most either way."""
    strength = np.where(flagged[:, None], row_effects, np.abs(row_effects))
    rows, picks = np.arange(len(strength)), []
    for _ in range(MAX_REASONS):
        best = strength.argmax(axis=1)
        effect = np.where(strength[rows, best] > 0, row_effects[rows, best], 0).round(4)
        picks.append(zip(best.tolist(), effect.tolist(), strict=True))
        strength[rows, best] = 0

    texts: dict[int, str] = {}

    def reason(column: int, effect: float) -> Reason:
        if column not in texts:
            texts[column] = describe(features[column])
        return Reason(features[column].spelling, texts[column], effect)

    reasons = [tuple(reason(*pick) for pick in row if pick[1]) for row in zip(*picks, strict=True)]
    for row in np.flatnonzero(flagged):
        if not reasons[row]:
            reasons[row] = (Reason("", NOTHING_LOWERS, round(float(logits[row]), 4)),)
    return reasons
