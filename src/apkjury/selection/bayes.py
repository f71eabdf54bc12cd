"""Classifier-subset selection: a greedy search on the training error of naive Bayes."""

from dataclasses import dataclass, replace

import numpy as np

from apkjury.arrays import Floats, Ints
from apkjury.jit import compiled
from apkjury.selection.rows import DistinctRows, Rows
from apkjury.selection.subsets import best_first


@dataclass(frozen=True, eq=False)
class _BayesSubset:
    table: DistinctRows
    evidence: Floats
    """Levels x classes: the log probability of each level in each class."""
    beliefs: Floats
    """Rows x classes: the log prior plus the evidence of the members."""

    def merits(self) -> Floats:
        table, counts = self.table, self.table.counts
        data = *table.entries, table.labels, table.weights, counts.owners
        reach = np.ptp(self.evidence, axis=1)
        right, leads = _margins(self.beliefs, table.labels)
        changes = _changes(self.beliefs, self.evidence, reach, leads, leads.argsort(), right, *data)
        correct = table.weights[right].sum() + changes
        return np.where(counts.varying, correct / counts.rows, -np.inf)

    def plus(self, feature: int) -> "_BayesSubset":
        evidence = self.evidence.take(self.table.levels(feature), axis=0)
        return replace(self, beliefs=self.beliefs + evidence)


def naive_bayes_subset(rows: Rows) -> tuple[tuple[int, ...], float]:
    """The chosen features and the accuracy of naive Bayes on them, with Laplace's correction."""
    table, counts = rows.distinct(), rows.counts
    owners = np.append(counts.owners, np.arange(counts.width))
    evidence = np.log((counts.cells.T + 1) / (counts.classes + np.bincount(owners)[owners, None]))
    prior = np.tile(np.log(counts.classes + 1), (len(table.labels), 1))
    empty = _BayesSubset(table, np.ascontiguousarray(evidence), prior)
    return best_first(empty, int(counts.classes.max()) / counts.rows, patience=1, least_gain=0)


@compiled
def _margins(beliefs: Floats, labels: Ints) -> tuple[Ints, Floats]:
    """Whether each row is classified rightly, and how far its class is from the best other."""
    right, leads = np.empty(len(labels), np.bool_), np.empty(len(labels))
    nothing = np.zeros((1, beliefs.shape[1]))
    for row, own in enumerate(labels):
        rival = -np.inf
        for label in range(beliefs.shape[1]):
            rival = rival if label == own else max(rival, beliefs[row, label])
        right[row] = _verdict(beliefs, row, nothing, 0) == own
        leads[row] = abs(beliefs[row, own] - rival) - 1e-9
    return right, leads  # type: ignore[return-value]


@compiled
def _changes(
    beliefs: Floats,
    evidence: Floats,
    reach: Floats,
    leads: Floats,
    by_lead: Ints,
    right: Ints,
    entry_starts: Ints,
    entries: Ints,
    labels: Ints,
    weights: Ints,
    owners: Ints,
) -> Ints:
    """The change in correct rows with each feature. Only a lead within its reach can be undone."""
    indicators = len(owners)
    changes = np.zeros(len(evidence) - indicators, np.int64)
    # First as if every row lay in the base level, then mended for the rows that do not.
    near = by_lead[: np.searchsorted(leads[by_lead], reach[indicators:].max(), "right")]
    # Copies in this order are read from front to back, once for each feature.
    near_beliefs, near_leads, near_labels = beliefs[near], leads[near], labels[near]
    near_weights, near_right = weights[near], right[near]
    for base in range(indicators, len(evidence)):
        change = 0
        for row in range(np.searchsorted(near_leads, reach[base], "right")):
            now = _verdict(near_beliefs, row, evidence, base) == near_labels[row]
            change += near_weights[row] * (int(now) - int(near_right[row]))
        changes[base - indicators] = change
    either = np.maximum(reach[:indicators], reach[indicators + owners])
    for row in range(len(labels)):
        for entry in range(entry_starts[row], entry_starts[row + 1]):
            level = entries[entry]
            if leads[row] <= either[level]:
                now = _verdict(beliefs, row, evidence, level) == labels[row]
                assumed = (
                    _verdict(beliefs, row, evidence, indicators + owners[level]) == labels[row]
                )
                changes[owners[level]] += weights[row] * (int(now) - int(assumed))
    return changes


@compiled
def _verdict(beliefs: Floats, row: int, evidence: Floats, level: int) -> int:
    best, highest = 0, -np.inf
    for label in range(beliefs.shape[1]):
        belief = beliefs[row, label] + evidence[level, label]
        if belief > highest:
            best, highest = label, belief
    return best
