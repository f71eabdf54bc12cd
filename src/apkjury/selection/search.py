"""The forward search that the subset methods share."""

from typing import NamedTuple, Protocol, Self

import numpy as np

from apkjury.arrays import Floats


class Subset(Protocol):
    """Some features, with whatever makes it cheap to judge one more."""

    def merits(self) -> Floats:
        """The merit that the subset would have with each feature added."""

    def plus(self, feature: int) -> Self: ...


class _Candidate(NamedTuple):
    merit: float
    features: tuple[int, ...]
    parent: Subset
    """The subset without the last feature: most candidates are never expanded."""


def best_first(
    empty: Subset, merit: float, *, patience: int = 5, least_gain: float = 1e-5
) -> tuple[tuple[int, ...], float]:
    """Weka's best-first search: the features in the order they were added, and their merit.

    It stops after `patience` expansions without a gain. A patience of 1 makes it greedy.
    """
    best = _Candidate(merit, (), empty)
    waiting, stale = [best], 0
    while waiting and stale < patience:
        _, features, parent = waiting.pop(0)
        subset = parent.plus(features[-1]) if features else parent
        merits = subset.merits()
        merits[list(features)] = -np.inf

        stale += 1
        for feature in np.flatnonzero(merits - best.merit > least_gain).tolist():
            if merits[feature] - best.merit > least_gain:
                best, stale = _Candidate(float(merits[feature]), (*features, feature), subset), 0
        leading = np.flatnonzero(merits >= np.sort(merits)[-patience:][0])
        leading = leading[np.argsort(-merits[leading], kind="stable")[:patience]]
        waiting += [
            _Candidate(float(merits[feature]), (*features, feature), subset)
            for feature in leading.tolist()
            if merits[feature] > -np.inf
        ]
        waiting = sorted(waiting, key=lambda candidate: -candidate.merit)[:patience]
    return best.features, best.merit
