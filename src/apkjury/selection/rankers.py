"""The scores of single features, and how many of a ranking to keep."""

import math

import numpy as np

from apkjury.arrays import Floats, Ints
from apkjury.selection.counts import Counts, total_entropy

# Chosen on validation rows of the public tables; docs/selection.md gives what it costs.
KEPT_INFORMATION = 0.99


def chi_squared(counts: Counts) -> Floats:
    expected = np.outer(counts.classes, counts.level_sizes / counts.rows)
    return counts.by_feature(_ratio((counts.cells - expected) ** 2, expected).sum(axis=0))


def info_gain(counts: Counts) -> Floats:
    return counts.information(counts.cells)


def gain_ratio(counts: Counts) -> Floats:
    return _ratio(info_gain(counts), counts.entropies)


def one_rule(counts: Counts) -> Floats:
    return 100 * counts.by_feature(counts.cells.max(axis=0)) / counts.rows


def symmetrical_uncertainty(counts: Counts, feature: int | None = None) -> Floats:
    """Of each feature with another, or with the class."""
    if feature is None:
        cells, entropy = counts.cells, total_entropy(counts.classes) / counts.rows
    else:
        cells, entropy = counts.cells_against(feature), counts.entropies[feature]
    return _ratio(2 * counts.information(cells), counts.entropies + entropy)


def ranking(scores: Floats, counts: Counts) -> Ints:
    """The features by falling score; ties go by information gain, then by column."""
    return np.lexsort((-info_gain(counts), -scores))


def enough(order: Ints, counts: Counts) -> int:
    """The length of the shortest head of a ranking that holds nearly all the information gain.

    Each gain first loses what chance alone would give it, or thousands of useless columns would
    add up. The rule reads counts only, so a federation cuts where the pooled table would.
    """
    freedom = (counts.by_feature(counts.level_sizes > 0) - 1) * (len(counts.classes) - 1)
    chance = freedom * math.log2(counts.rows) / (2 * counts.rows)
    held = np.maximum(info_gain(counts) - chance, 0)[order].cumsum()
    return int(np.searchsorted(held, KEPT_INFORMATION * held[-1])) + 1


def _ratio(above: Floats, below: Floats) -> Floats:
    return np.asarray(np.divide(above, below, out=np.zeros(above.shape), where=below > 0))
