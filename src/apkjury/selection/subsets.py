"""Best-first search for a subset, and correlation-based selection (Hall, 1999), as in Weka."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, Protocol, Self

import numpy as np

from apkjury.arrays import Bools, Floats
from apkjury.selection.counts import Counts, in_stages
from apkjury.selection.rankers import symmetrical_uncertainty
from apkjury.selection.rows import Rows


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
        better = np.flatnonzero(merits - best.merit > least_gain)
        # Weka takes them in turn, so only one that leads all those before it can become the best.
        for feature in better[merits[better] == np.maximum.accumulate(merits[better])].tolist():
            if merits[feature] - best.merit > least_gain:
                best, stale = _Candidate(float(merits[feature]), (*features, feature), subset), 0
        lowest = max(0, len(merits) - patience)
        leading = np.flatnonzero(merits >= np.partition(merits, lowest)[lowest])
        leading = leading[np.argsort(-merits[leading], kind="stable")[:patience]]
        waiting += [
            _Candidate(float(merits[feature]), (*features, feature), subset)
            for feature in leading.tolist()
            if merits[feature] > -np.inf
        ]
        waiting = sorted(waiting, key=lambda candidate: -candidate.merit)[:patience]
    return best.features, best.merit


NEGLIGIBLE = 1e-6
REMEMBERED = 256


@dataclass(frozen=True, eq=False)
class _CfsSubset:
    relevance: Floats
    redundancy: Callable[[int], Floats]
    overlaps: Floats
    """Each feature's summed redundancy with the members."""
    numerator: float = 0.0
    denominator: float = 0.0

    def merits(self) -> Floats:
        spread = np.sqrt(self.denominator + 1 + 2 * self.overlaps)
        return np.asarray((self.numerator + self.relevance) / spread)

    def plus(self, feature: int) -> "_CfsSubset":
        return _CfsSubset(
            self.relevance,
            self.redundancy,
            self.overlaps + self.redundancy(feature),
            self.numerator + self.relevance[feature],
            self.denominator + 1 + 2 * self.overlaps[feature],
        )


def cfs(counts: Counts, *, locally_predictive: bool = True) -> tuple[tuple[int, ...], float]:
    """The chosen features and their merit."""
    relevance = _as_weka_keeps(symmetrical_uncertainty(counts), 0)
    redundancy = lru_cache(REMEMBERED)(_redundancy(counts))
    subset = _CfsSubset(relevance, redundancy, np.zeros(counts.width))
    features, merit = best_first(subset, 0.0)
    if not (locally_predictive and features):
        return features, merit

    closest = np.zeros(counts.width)
    for feature in features:
        subset, closest = subset.plus(feature), np.maximum(closest, redundancy(feature))
    eligible = closest <= relevance
    eligible[list(features)] = False
    added, merit = _locally_predictive(counts, subset, eligible)
    return (*features, *added), merit


def _locally_predictive(
    counts: Counts, subset: _CfsSubset, eligible: Bools
) -> tuple[list[int], float]:
    """Add, best first, each feature that is closer to the class than to any that was chosen."""
    added, overlaps = list[int](), subset.overlaps.copy()
    numerator, denominator = subset.numerator, subset.denominator
    order = np.argsort(-subset.relevance, kind="stable")
    for features, own, places in in_stages(order, eligible, counts):
        relevance, overlap, left = (
            subset.relevance[features],
            overlaps[features],
            eligible[features],
        )
        redundancy_with = _redundancy(own)
        for place in places.tolist():
            if left[place]:
                added.append(int(features[place]))
                numerator += relevance[place]
                denominator = denominator + 1 + 2 * overlap[place]
                redundancy = redundancy_with(place)
                overlap += redundancy
                left &= redundancy <= relevance
        overlaps[features], eligible[features] = overlap, left
    return added, float(numerator / np.sqrt(denominator))


def _redundancy(counts: Counts) -> Callable[[int], Floats]:
    """A function from a feature to its redundancy with each feature.

    For two 0/1 features, that follows from their sizes and the rows that they share. A wide table
    has far fewer such cases than features, so each case is worked out once.
    """
    sizes, places = np.unique(counts.level_sizes[: counts.width], return_inverse=True)

    @lru_cache(REMEMBERED)
    def of_cases(size: int) -> Floats:
        shared = np.arange(size + 1).repeat(len(sizes))
        present = np.array([shared, np.tile(sizes, size + 1) - shared])
        cases = Counts(np.array([size, counts.rows - size]), present)
        return _as_weka_keeps(symmetrical_uncertainty(cases), 1)

    def of_feature(feature: int) -> Floats:
        size = int(counts.level_sizes[feature])
        if counts.further or (size + 1) * len(sizes) > counts.width:
            return _as_weka_keeps(symmetrical_uncertainty(counts, feature), 1)
        return of_cases(size).take(counts.together(feature) * len(sizes) + places, mode="clip")

    return of_feature


def filtered(rows: Rows, seed: int) -> tuple[tuple[int, ...], float]:
    """CFS, without its last step, on as many rows of each class as the smallest has."""
    rng = np.random.default_rng(seed)
    members = [np.flatnonzero(rows.labels == label) for label in range(rows.classes)]
    smallest = min(map(len, members))
    kept = np.concatenate([rng.choice(each, smallest, replace=False) for each in members])
    return cfs(rows.take(np.sort(kept)).counts, locally_predictive=False)


def _as_weka_keeps(uncertainty: Floats, negligible_as: float) -> Floats:
    rounded = uncertainty.astype(np.float32).astype(np.float64)
    return np.where(uncertainty < NEGLIGIBLE, negligible_as, rounded)
