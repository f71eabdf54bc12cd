"""The consistency subset and the rough-set reduct, both by splitting the rows into blocks.

Rows share a block while the chosen features cannot tell them apart. A block is settled once all
its patterns have the same mix of classes: no split can then gain anything, so it is dropped.
"""

from dataclasses import dataclass, replace

import numpy as np

from apkjury.arrays import Floats, Ints, scramble
from apkjury.jit import compiled
from apkjury.models.vectors import prefetch
from apkjury.selection.counts import n_log_n
from apkjury.selection.rows import DistinctRows, Rows
from apkjury.selection.subsets import best_first

# What a block costs: rows outside its majority, total entropy, or pairs of unlike class.
ERRORS, ENTROPY, PAIRS = range(3)
NO_GAIN = 1e-7
AHEAD = 8


@dataclass(frozen=True, eq=False)
class _Blocks:
    """The unsettled blocks: `rows[starts[b]:starts[b + 1]]` is block b."""

    table: DistinctRows
    mixes: Ints
    logs: Floats
    rows: Ints
    starts: Ints

    @classmethod
    def whole(cls, table: DistinctRows) -> "_Blocks":
        every, logs = np.arange(len(table.labels)), n_log_n(np.arange(table.counts.rows + 1))
        blocks = cls(table, _class_mixes(table), logs, every, np.array([0, len(every)]))
        return blocks.regrouped(np.zeros_like(every))

    def regrouped(self, keys: Ints, *, are_runs: bool = True) -> "_Blocks":
        """The blocks of these rows with equal keys. The stable sort is the quicker on runs."""
        order = np.argsort(keys, kind="stable" if are_runs else None)
        rows, starts = _unsettled(self.rows[order], keys[order], self.mixes)
        return replace(self, rows=rows, starts=starts)

    def split(self, feature: int) -> "_Blocks":
        sizes, levels = np.diff(self.starts), self.table.counts.cells.shape[1]
        block = np.repeat(np.arange(len(sizes)), sizes)
        return self.regrouped(block * levels + self.table.levels(feature)[self.rows])

    def gains(self, cost: int) -> Floats:
        """How far a split by each feature would lower a cost."""
        table, counts = self.table, self.table.counts
        gains = np.zeros(counts.width)
        cells = np.zeros((counts.cells.shape[1], len(counts.classes)), np.int64)
        data = *table.entries, table.labels, table.weights
        _add_gains(gains, self.rows, self.starts, *data, counts.owners, cells, cost, self.logs)
        return gains


@dataclass(frozen=True, eq=False)
class _Consistency:
    blocks: _Blocks
    correct_with: Floats
    """The rows in the majority of their block, with each feature added."""

    def merits(self) -> Floats:
        return self.correct_with / self.blocks.table.counts.rows

    def plus(self, feature: int) -> "_Consistency":
        blocks = self.blocks.split(feature)
        return _Consistency(blocks, self.correct_with[feature] + blocks.gains(ERRORS))


def consistency(rows: Rows) -> tuple[tuple[int, ...], float]:
    """Liu and Setiono's subset, and the share of rows in the majority class of their pattern."""
    blocks, majority = _Blocks.whole(rows.distinct()), int(rows.counts.classes.max())
    empty = _Consistency(blocks, majority + blocks.gains(ERRORS))
    return best_first(empty, majority / rows.counts.rows)


def reduct(rows: Rows) -> tuple[int, ...]:
    """Features that leave the class as certain as all features do, with none to spare."""
    table = rows.distinct()
    blocks, steps = _Blocks.whole(table), []
    while len(blocks.rows):
        gains = blocks.gains(ENTROPY)
        gains = gains if gains.max() > NO_GAIN else blocks.gains(PAIRS)
        feature = int(np.argmax(gains >= gains.max() - NO_GAIN / 2))
        steps.append((feature, blocks))
        blocks = blocks.split(feature)

    # Going backwards, a feature is spare if the later ones settle the blocks that it once split.
    words = scramble(np.arange(1, table.counts.cells.shape[1] + 1, dtype=np.uint64))
    later, kept = np.zeros(len(table.labels), np.uint64), []
    for feature, before in reversed(steps):
        sizes = np.diff(before.starts)
        block = np.repeat(np.arange(len(sizes), dtype=np.uint64), sizes)
        if len(before.regrouped((later[before.rows] + block).view(np.int64), are_runs=False).rows):
            kept.append(feature)
            later += words[table.levels(feature)]
    return tuple(reversed(kept))


def _class_mixes(table: DistinctRows) -> Ints:
    """For each row, a hash of the proportions of the classes among the rows of its pattern."""
    starts = np.flatnonzero(np.diff(table.patterns, prepend=-1))
    lowest_terms = table.weights // np.gcd.reduceat(table.weights, starts)[table.patterns]
    parts = scramble((lowest_terms * len(table.counts.classes) + table.labels).astype(np.uint64))
    return np.asarray(np.add.reduceat(parts, starts)[table.patterns])


@compiled
def _unsettled(rows: Ints, keys: Ints, mixes: Ints) -> tuple[Ints, Ints]:
    """Keep the runs of equal keys that hold more than one mix."""
    kept, starts = np.empty_like(rows), np.zeros(len(rows) + 1, np.int64)
    blocks, size, mixed = 0, 0, False
    for i in range(len(rows)):
        kept[size] = rows[i]
        size += 1
        mixed |= mixes[rows[i]] != mixes[kept[starts[blocks]]]
        if i + 1 == len(rows) or keys[i + 1] != keys[i]:
            if mixed:
                blocks += 1
                starts[blocks] = size
            size, mixed = starts[blocks], False
    return kept[:size].copy(), starts[: blocks + 1].copy()


@compiled
def _add_gains(
    gains: Floats,
    rows: Ints,
    starts: Ints,
    entry_starts: Ints,
    entries: Ints,
    labels: Ints,
    weights: Ints,
    owners: Ints,
    cells: Ints,
    cost: int,
    logs: Floats,
) -> None:
    """Count each block's indicators by class. A feature absent from a block cannot split it."""
    indicators, classes = len(owners), cells.shape[1]
    whole, seen = np.zeros((1, classes), np.int64), np.empty(indicators + 1, np.uint32)
    last_block = np.full(len(cells), -1)
    for block in range(len(starts) - 1):
        whole[:], found = 0, 0
        for place in range(starts[block], starts[block + 1]):
            # A block's rows lie all over the table. Waiting for memory would take most of the time.
            row, soon = rows[place], rows[min(place + AHEAD, len(rows) - 1)]
            later = rows[min(place + 2 * AHEAD, len(rows) - 1)]
            prefetch((entry_starts, later))
            prefetch((labels, soon))
            prefetch((weights, soon))
            prefetch((entries, entry_starts[soon]))
            prefetch((entries, entry_starts[soon + 1]))
            own, weight = np.uint64(labels[row]), weights[row]
            whole[0, own] += weight
            for entry in range(entry_starts[row], entry_starts[row + 1]):
                seen[found] = indicator = entries[entry]
                cells[indicator, own] += weight
                found += last_block[indicator] != block
                last_block[indicator] = block
        before = _cost(whole, 0, cost, logs)
        for indicator in seen[:found]:
            feature = owners[indicator]
            base = indicators + feature
            # A feature's levels leave its base level one at a time, and their gains add up.
            first = last_block[base] != block
            last_block[base] = block
            gain = before if first else _cost(cells, base, cost, logs)
            for label in range(classes):
                left = whole[0, label] if first else cells[base, label]
                cells[base, label] = left - cells[indicator, label]
            gain -= _cost(cells, indicator, cost, logs) + _cost(cells, base, cost, logs)
            gains[feature] += gain
            for label in range(classes):
                cells[indicator, label] = 0


@compiled
def _cost(cells: Ints, level: int, cost: int, logs: Floats) -> float:
    total, most, squares, summed_logs = 0, 0, 0, 0.0
    for label in range(cells.shape[1]):
        count = cells[level, label]
        total, most = total + count, max(most, count)
        squares, summed_logs = squares + count * count, summed_logs + logs[count]
    if cost == ENTROPY:
        return float(logs[total] - summed_logs)
    return float(total - most if cost == ERRORS else (total * total - squares) // 2)
