"""Cutting a numeric column into levels by Fayyad and Irani's MDL rule."""

import math

import numpy as np

from apkjury.arrays import Floats, Ints
from apkjury.selection.counts import total_entropy


def mdl_cuts(values: Floats, cells: Ints) -> Floats:
    """The cuts for ascending distinct values, given their classes x values counts.

    As in Weka's evaluators, the penalty counts candidate cuts, not rows.
    """
    found, spans = [], [(0, len(values))]
    while spans:
        start, stop = spans.pop()
        if left := _accepted_split(cells[:, start:stop]):
            found.append(start + left)
            spans += [(start, start + left), (start + left, stop)]
    above = np.array(sorted(found), np.int64)
    low, high = values[above - 1].astype(np.float64), values[above].astype(np.float64)
    middle = low / 2 + high / 2
    # Between neighbouring floats the middle may round up, and a value on a cut lies below it.
    return np.where(middle < high, middle, low)


def _accepted_split(cells: Ints) -> int:
    """How many values lie left of the best cut, or 0 if that cut does not pay for itself."""
    candidates = cells.shape[1] - 1
    if not candidates:
        return 0
    whole = cells.sum(axis=1)
    left = cells[:, :-1].cumsum(axis=1)
    remaining = total_entropy(left) + total_entropy(whole[:, None] - left)
    best = int(remaining.argmin())
    parts = np.column_stack([whole, left[:, best], whole - left[:, best]])
    classes, entropies = np.count_nonzero(parts, axis=0), total_entropy(parts)
    coded = classes * entropies / parts.sum(axis=0)
    penalty = math.log2(candidates * (3 ** int(classes[0]) - 2)) - coded[0] + coded[1] + coded[2]
    return best + 1 if entropies[0] - remaining[best] > max(penalty, 1e-9) else 0
