"""Growing trees on very many rows of 0 and 1, which are held as one bit a cell.

The method is LightGBM's, which splits the best leaf first, and its parameters keep their names.
But LightGBM takes two bytes for such a cell, and adds a row's gradient once for each feature. Here
eight features make a byte, and the gradient is added once, to the bin of that byte's value.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from apkjury.arrays import Floats, Ints, Sparse
from apkjury.disk.matrix import row_blocks
from apkjury.jit import compiled

Slopes: TypeAlias = NDArray[np.complex128]
"""Gradients as real parts and hessians as imaginary parts, so that both are summed together."""

CUT = float(np.nextafter(np.float32(1e-35), np.inf))  # where LightGBM parts 0 from 1
WORDS_AT_ONCE = 32  # 64 features of this many words fit in the processor's first cache


@dataclass(eq=False)
class _Leaf:
    rows: Ints
    total: complex
    sums: Slopes
    """For each of the tree's features, over the leaf's rows that have it."""
    feature: int = 0
    parent: "_Leaf | None" = None
    """The leaf that this one was split from, by `feature`."""
    gain: float = field(init=False)
    best: int = field(init=False)


class BitBooster:
    """Grows one tree at a time, and keeps the sum of the trees for each row in `logits`."""

    def __init__(self, rows: Sparse, parameters: Mapping[str, Any]) -> None:
        height, width = rows.shape
        words = -(-height // (64 * WORDS_AT_ONCE)) * WORDS_AT_ONCE
        self._columns, first = np.zeros((width, words), np.uint64), 0
        for block in row_blocks(rows):
            _set_bits(self._columns, block.indptr, block.indices, first)
            first += block.shape[0]
        self._count = max(1, round(width * parameters["feature_fraction"]))
        self._words = np.empty((-(-self._count // 64), 64 * words), np.uint64)
        self._parameters, self._rng = parameters, np.random.default_rng(parameters["seed"])
        self.logits = np.zeros(height)

    def grow(self, gradients: Floats, hessians: Floats) -> list[tuple[float, int, float, int]]:
        """The next tree's leaves, each with a value, feature, cut and parent as in `Forest`."""
        features = np.sort(self._rng.choice(len(self._columns), self._count, replace=False))
        _transpose(self._words, self._columns, features)
        slopes = gradients + 1j * hessians

        def leaf_of(rows: Ints) -> _Leaf:
            own = slopes[rows]
            return _Leaf(rows, own.sum(), _sums(self._words, rows, own)[: self._count])

        leaves = [self._rated(leaf_of(np.arange(len(slopes), dtype=np.uint32)))]
        while len(leaves) < self._parameters["num_leaves"]:
            leaf = max(leaves, key=lambda each: each.gain)
            if leaf.gain <= 0:
                break
            feature = int(features[leaf.best])
            lacking, having = _split(self._columns[feature], leaf.rows)
            # Only the smaller side is summed, since the other has the rest.
            if len(having) <= len(lacking):
                far = leaf_of(having)
            else:
                near = leaf_of(lacking)
                far = _Leaf(having, leaf.total - near.total, leaf.sums - near.sums)
            far.feature, far.parent = feature, leaf
            leaf.rows, leaf.total, leaf.sums = lacking, leaf.total - far.total, leaf.sums - far.sums
            leaves.insert(leaves.index(self._rated(leaf)) + 1, self._rated(far))

        steps = self._steps(np.array([leaf.total for leaf in leaves]))
        values = (steps * self._parameters["learning_rate"] * (len(leaves) > 1)).tolist()
        for leaf, value in zip(leaves, values, strict=True):
            self.logits[leaf.rows] += value
        return [
            (value, leaf.feature, *((CUT, leaves.index(leaf.parent)) if leaf.parent else (0.0, 0)))
            for leaf, value in zip(leaves, values, strict=True)
        ]

    def _rated(self, leaf: _Leaf) -> _Leaf:
        """The leaf, with its best split and the gain of that."""
        sides = np.stack([leaf.sums, leaf.total - leaf.sums])
        is_heavy = (sides.imag >= self._parameters["min_sum_hessian_in_leaf"]).all(axis=0)
        gains = np.where(is_heavy, self._gains(sides).sum(axis=0), -np.inf)
        leaf.best = int(gains.argmax())
        leaf.gain = float(gains[leaf.best] - self._gains(np.array(leaf.total)))
        return leaf

    def _curvatures(self, sums: Slopes) -> Floats:
        return np.asarray(sums.imag + (self._parameters.get("lambda_l2", 0) + 1e-15))

    def _steps(self, sums: Slopes) -> Floats:
        """Newton's step for leaves with these sums."""
        most = self._parameters["max_delta_step"]
        return np.asarray((-sums.real / self._curvatures(sums)).clip(-most, most))

    def _gains(self, sums: Slopes) -> Floats:
        """Twice the fall in the loss that those steps bring."""
        steps = self._steps(sums)
        return -(2 * sums.real + self._curvatures(sums) * steps) * steps


# In these loops, unsigned indices spare Numba's test for negative ones.


@compiled
def _set_bits(columns: Ints, starts: Ints, features: Ints, first: int) -> None:
    """Enter CSR rows, from row `first` on. A feature's bits for 64 rows make a word."""
    for row in range(first, first + len(starts) - 1):
        word, bit = np.uint32(row >> 6), np.uint64(1 << (row & 63))
        for feature in features[starts[row - first] : starts[row - first + 1]]:
            columns[np.uint32(feature), word] |= bit


@compiled
def _transpose(words: Ints, columns: Ints, features: Ints) -> None:
    """Turn these features' bits, so that a row's bits for 64 features make a word."""
    square = np.zeros((64, WORDS_AT_ONCE), np.uint64)
    for group in range(len(words)):
        for first in range(0, columns.shape[1], WORDS_AT_ONCE):
            for place, feature in enumerate(features[64 * group : 64 * group + 64]):
                source = columns[feature, first : first + WORDS_AT_ONCE]
                for word in range(WORDS_AT_ONCE):
                    square[place, word] = source[word]
            # Swap the two off-diagonal quarters of the square, then those of each quarter.
            size, mask = 32, np.uint64(0xFFFFFFFF)
            while size:
                for place in range(64):
                    if not place & size:
                        upper, lower, shift = square[place], square[place + size], np.uint64(size)
                        for word in range(WORDS_AT_ONCE):
                            moved = (upper[word] >> shift ^ lower[word]) & mask
                            upper[word] ^= moved << shift
                            lower[word] ^= moved
                size >>= 1
                mask ^= mask << np.uint64(size)
            out = words[group, 64 * first : 64 * (first + WORDS_AT_ONCE)]
            for word in range(WORDS_AT_ONCE):
                for place in range(64):
                    out[64 * word + place] = square[place, word]


@compiled
def _sums(words: Ints, rows: Ints, slopes: Slopes) -> Slopes:
    """For each feature in `words`, the sum of the slopes of those of the rows that have it."""
    sums, bins = np.zeros(64 * len(words), np.complex128), np.empty((8, 256), np.complex128)
    own = np.empty(len(rows), np.uint64)
    for group in range(len(words)):
        for place in range(len(rows)):  # On its own, this loop waits for many rows at once.
            own[place] = words[group, rows[place]]
        bins.fill(0)
        for place in range(len(rows)):
            word, slope = own[place], slopes[place]
            for byte in range(8):
                bins[byte, word >> np.uint64(8 * byte) & np.uint64(255)] += slope
        for byte in range(8):
            for bit in range(7, -1, -1):  # The upper half of the bins has this bit. Fold it down.
                lower, upper, total = bins[byte], bins[byte, 1 << bit :], 0j
                for value in range(1 << bit):
                    total += upper[value]
                    lower[value] += upper[value]
                sums[64 * group + 8 * byte + bit] = total
    return sums


@compiled
def _split(column: Ints, rows: Ints) -> tuple[Ints, Ints]:
    """The rows that lack a feature, and those that have it."""
    sides, having = np.empty((2, len(rows)), np.uint32), np.int64(0)
    for place, row in enumerate(rows):
        sides[0, np.uint64(place - having)] = sides[1, np.uint64(having)] = row
        having += np.int64(column[row >> np.uint32(6)] >> np.uint64(row & 63) & np.uint64(1))
    return sides[0, : len(rows) - having].copy(), sides[1, :having].copy()
