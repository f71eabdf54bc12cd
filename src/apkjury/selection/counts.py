"""The counting core: how often each feature occurs in each class, and with each other feature.

A feature with L levels has L - 1 indicators; its base level, the one that holds 0, has none. A 0/1
feature is thus its own indicator. Counts of 0/1 features add up across tables, which lets a
federation select features without pooling rows.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from scipy.sparse import csr_array

from apkjury.arrays import Bools, Floats, Ints, Sparse
from apkjury.errors import require

# What reading one sparse entry, and slicing rows at all, cost in counted words.
ENTRY_COST, SLICE_COST = 2, 50_000
# Slicing one row in Python costs this much. For a few rows, that is less than SciPy's slice.
ROW_COST = 200
ROWS_A_FEATURE = 10
# Leaving features out reads the whole table, which pays only where many remain to be compared.
MANY_FEATURES = 500
MOST_BYTES = 1 << 24


class PairCounts(Protocol):
    """A square matrix of co-occurrence counts, or something that makes its rows on demand."""

    def __getitem__(self, indicator: int, /) -> Any: ...


@dataclass(frozen=True, eq=False)
class Counts:
    """All that the rankers, `logistic` and `cfs` need to know of a table."""

    classes: Ints
    """The rows of each class."""
    present: Ints
    """Classes x indicators: the rows that have each."""
    pairs: PairCounts | None = None
    """Indicators x indicators: the rows that have both."""
    further: tuple[int, ...] = ()
    """Indicator i is feature i's first. This names the features of the rest, in order."""

    def __add__(self, other: "Counts") -> "Counts":
        require(
            self.present.shape == other.present.shape and not (self.further or other.further),
            "Only counts of the same 0/1 features can be added.",
        )
        both = self.pairs is not None and other.pairs is not None
        pairs = np.asarray(self.pairs) + np.asarray(other.pairs) if both else None
        return Counts(self.classes + other.classes, self.present + other.present, pairs)

    @cached_property
    def rows(self) -> int:
        return int(self.classes.sum())

    @property
    def width(self) -> int:
        """The number of features."""
        return int(self.present.shape[1]) - len(self.further)

    @cached_property
    def owners(self) -> Ints:
        """The feature of each indicator."""
        return np.concatenate([np.arange(self.width), np.array(self.further, np.int64)])

    @cached_property
    def cells(self) -> Ints:
        """Classes x levels: every feature's table against the class, base levels last."""
        return self.with_base_levels(self.present, self.classes)

    @cached_property
    def level_sizes(self) -> Ints:
        return np.asarray(self.cells.sum(axis=0))

    @cached_property
    def varying(self) -> Bools:
        """False for a feature whose rows all lie in one level."""
        return self.by_feature(self.level_sizes > 0) > 1

    @cached_property
    def entropies(self) -> Floats:
        """Each feature's entropy."""
        return (n_log_n(self.rows) - self.by_feature(n_log_n(self.level_sizes))) / self.rows

    def indicators_of(self, feature: int) -> list[int]:
        return [feature, *range(*self._further_starts[feature : feature + 2])]

    @cached_property
    def _further_starts(self) -> Ints:
        return self.width + np.searchsorted(self.further, np.arange(self.width + 1))

    def with_base_levels(self, present: Ints, totals: Ints) -> Ints:
        """Extend groups x indicators counts by the rest of each group, for each feature."""
        base = totals[:, None] - present[:, : self.width]
        if self.further:
            np.subtract.at(base.T, self.owners[self.width :], present[:, self.width :].T)
        return np.hstack([present, base])

    def by_feature(self, by_level: Any) -> Floats:
        """Sum a figure over the levels of each feature."""
        own, base = by_level[: len(self.owners)], by_level[len(self.owners) :]
        summed = np.bincount(self.owners, own) if self.further else own
        return np.asarray(np.add(summed, base, dtype=np.float64))

    def together(self, indicator: int) -> Ints:
        """The rows that have this indicator and each other one."""
        assert self.pairs is not None
        return np.asarray(self.pairs[indicator], np.int64)

    def cells_against(self, feature: int) -> Ints:
        """Like `cells`, with one feature's levels in place of the classes."""
        own = self.indicators_of(feature)
        inside = self.with_base_levels(
            np.array([self.together(each) for each in own]), self.level_sizes[own]
        )
        return np.vstack([inside, self.level_sizes - inside.sum(axis=0)])

    def information(self, cells: Ints) -> Floats:
        """Each feature's mutual information with whatever the rows of `cells` stand for."""
        groups = cells[:, [*self.indicators_of(0), len(self.owners)]].sum(axis=1)
        by_level = self._size_logs - self._n_log_n(cells).sum(axis=0)
        gain = (total_entropy(groups) - self.by_feature(by_level)) / self.rows
        return np.asarray(np.maximum(gain, 0))

    @cached_property
    def _n_log_n(self) -> Callable[[Ints], Floats]:
        """In a wide table the same few counts come again and again, so they are looked up."""
        if self.rows > ROWS_A_FEATURE * self.width:
            return n_log_n
        logs = n_log_n(np.arange(self.rows + 1))
        return lambda counts: logs.take(counts, mode="clip")

    @cached_property
    def _size_logs(self) -> Floats:
        return n_log_n(self.level_sizes)

    def keep(self, features: Ints) -> "Counts":
        """The counts of these features, which must ascend."""
        further = self.width + np.flatnonzero(np.isin(self.further, features))
        indicators = np.concatenate([features, further])
        pairs = self.pairs
        if isinstance(pairs, BitColumns):
            pairs = pairs.keep(indicators)
        elif pairs is not None:
            pairs = np.asarray(pairs)[np.ix_(indicators, indicators)]
        owners = np.searchsorted(features, self.owners[further])
        return Counts(self.classes, self.present[:, indicators], pairs, tuple(owners.tolist()))


class BitColumns:
    """Co-occurrence counts on demand, from columns packed 64 rows to a word."""

    def __init__(self, indicators: Sparse) -> None:
        self._indicators = indicators

    @cached_property
    def _words(self) -> Ints:
        starts, (rows, width) = self._indicators.indptr, self._indicators.shape
        bits = np.uint64(1) << np.arange(rows, dtype=np.uint64) % np.uint64(64)
        merged = np.append(starts[:-1:64], starts[-1])
        # SciPy sums the entries that share a cell, and a sum of distinct bits is their union.
        entries = np.repeat(bits, np.diff(starts)), self._indicators.indices, merged
        return np.asarray(csr_array(entries, (len(merged) - 1, width)).toarray())

    @cached_property
    def _bytes(self) -> Ints:
        """The processor adds up rows of bytes 32 cells at a time."""
        return np.asarray(self._indicators.astype(np.uint8).toarray())

    def __getitem__(self, indicator: int) -> Ints:
        column, (rows, width) = self._words[:, indicator].astype("<u8"), self._indicators.shape
        count = int(np.bitwise_count(column).sum())
        if count < 256 and width >= MANY_FEATURES and rows * width <= MOST_BYTES:
            return np.asarray(self._bytes.take(_set_bits(column), 0).sum(axis=0, dtype=np.uint8))
        used = np.flatnonzero(column)
        entries = count * len(self._indicators.indices) / max(rows, 1)
        if entries * ENTRY_COST + min(count * ROW_COST, SLICE_COST) < len(used) * width:
            # In a sparse table, adding up the few rows that have the indicator is less work.
            return np.bincount(self._entries(_set_bits(column)), minlength=width)
        shared = self._words[used]
        shared &= shared[:, [indicator]]
        return np.asarray(np.bitwise_count(shared).sum(axis=0, dtype=np.uint32))

    def _entries(self, rows: Ints) -> Ints:
        starts, indices = self._indicators.indptr, self._indicators.indices
        if not 0 < len(rows) * ROW_COST < SLICE_COST:
            return np.asarray(self._indicators[rows].indices)
        spans = zip(starts[rows].tolist(), starts[rows + 1].tolist(), strict=True)
        return np.concatenate([indices[start:stop] for start, stop in spans], dtype=np.intp)

    def keep(self, indicators: Ints) -> "BitColumns":
        return BitColumns(self._indicators[:, indicators])


def _set_bits(words: Ints) -> Ints:
    return np.unpackbits(words.view(np.uint8), bitorder="little").view(bool).nonzero()[0]


def in_stages(order: Ints, eligible: Bools, counts: Counts) -> Iterator[tuple[Ints, Counts, Ints]]:
    """Split a greedy pass, in which each feature that is taken can rule out later ones.

    A stage gives the features that still matter, their counts, and the places among them of the
    next ones in `order`. The caller keeps `eligible` up to date.
    """
    features: Ints = np.arange(counts.width)
    while len(order := order[eligible[order]]):
        if len(features) >= MANY_FEATURES or counts.further:
            left = np.sort(order)
            features, counts = left, counts.keep(np.searchsorted(features, left))
        length = len(order) if len(order) < MANY_FEATURES else len(order) // 3
        yield features, counts, np.searchsorted(features, order[:length])
        order = order[length:]


def n_log_n(counts: Any) -> Floats:
    return np.asarray(counts * np.log2(np.maximum(counts, 1)))


def total_entropy(counts: Ints) -> Floats:
    """The entropy in bits of each column of counts, times the column's sum."""
    return np.asarray(n_log_n(counts.sum(axis=0)) - n_log_n(counts).sum(axis=0))
