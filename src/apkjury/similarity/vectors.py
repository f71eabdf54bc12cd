"""Apps as unit vectors, whose dot product is their similarity.

Features become terms. Each group of terms has its own cosine, so that 5,000 methods do not drown
30 permissions. A component's name becomes its words and its shape, since an obfuscator renames the
classes of every build, but in the same style.
"""

import math
from collections.abc import Sequence
from itertools import chain
from typing import TypeAlias

import numpy as np
from scipy import sparse

from apkjury.arrays import Floats, Ints, Sparse
from apkjury.features.feature import Feature, Key, is_partial, plain_name
from apkjury.features.matching import Matcher
from apkjury.tables.table import Table

Term: TypeAlias = tuple[str, str]
"""A group, and a text."""

GROUP_WEIGHTS = {
    "permission": 1.5,
    "intent": 1.0,
    "code": 1.0,
    "word": 1.0,
    "shape": 0.5,
    "hardware": 0.3,
    "other": 0.3,
}
_GROUPS = {name: number for number, name in enumerate(GROUP_WEIGHTS)}
_CODE_KINDS = "api", "indirect", "string", "syscall"
# Terms that occur in under 1% of the apps are all about equally telling.
_IDF_RESOLUTION = 100
# What one app alone has is most often a random name.
_SINGLE_APP_WEIGHT = 0.5
_DENSE_CELLS = 1 << 21
# From this share of the rows on, a term's products are quicker dense than sparse.
_COMMON_SHARE = 0.05
ROWS_AT_ONCE = 4096


def terms_of(feature: Feature) -> list[Term]:
    kind, name = feature.kind, plain_name(feature)
    if kind == "component":
        role, _, path = name.partition(":")
        words = path.split(".")
        shape = f"{role} {len(words)} {int(1.5 * math.log2(1 + len(words[-1])))}"
        return [("shape", shape), *(("word", word) for word in dict.fromkeys(words) if word)]
    group = kind if kind in _GROUPS else "code" if kind in _CODE_KINDS else "other"
    return [(group, f"{kind}:{name}")]


class VectorSpace:
    """The terms of a table of known apps, weighted by how rare they are (inverse frequency).

    `row_shares` add up to 1, and say how much each app counts towards a term's frequency.
    """

    def __init__(self, table: Table, row_shares: Floats) -> None:
        self._table = table
        self._numbers: dict[Term, int] = {}
        to_terms = incidence([self._numbered(each, self._numbers) for each in table.features])
        self._groups = np.array([_GROUPS[group] for group, _ in self._numbers], np.int8)
        self._column_of = {feature.key: column for column, feature in enumerate(table.features)}
        self._partial = [c for c, feature in enumerate(table.features) if is_partial(feature)]
        self._matcher = Matcher([table.features[column] for column in self._partial])
        self._highest = _highest(table.values)

        blocks = _term_blocks(table.values, self._highest, to_terms)
        apps, shares = np.zeros((2, len(self._groups)))
        for start, block in zip(range(0, len(table), ROWS_AT_ONCE), blocks, strict=True):
            apps += np.bincount(block.indices, minlength=len(apps))
            shares += row_shares[start : start + ROWS_AT_ONCE] @ (block > 0)
        self._weights = _term_weights(apps, shares)
        self._has_group = np.bincount(self._groups, apps, len(_GROUPS)) > 0
        self.known = _unit_vectors(blocks, self._weights, self._groups)
        """Known apps x terms."""

    def vectors(self, queries: Table) -> tuple[Sparse, Sparse]:
        """The rows' vectors, and which of the known table's features each row has."""
        used = np.flatnonzero(np.bincount(queries.values.indices))
        features = [queries.features[column] for column in used.tolist()]
        columns = [self._columns(feature.key, in_full=queries.complete) for feature in features]
        unknown: dict[Term, int] = {}
        terms = [
            self._query_terms(feature, found, unknown, queries)
            for feature, found in zip(features, columns, strict=True)
        ]
        width, values = len(self._groups), queries.values[:, used]
        highest = np.array([self._highest[found[0]] if found else 1 for found in columns])
        blocks = _term_blocks(values, highest, incidence(terms, width + len(unknown)))
        weights = np.append(self._weights, _term_weights(*np.zeros((2, len(unknown)))))
        groups = np.append(self._groups, np.array([_GROUPS[g] for g, _ in unknown], np.int8))
        # A group that no known app has cannot be compared, so it must not lower the similarity.
        vectors = _unit_vectors(blocks, weights * self._has_group[groups], groups)[:, :width]
        return vectors, (values > 0) @ incidence(columns, len(self._table.features))

    def _columns(self, key: Key, *, in_full: bool) -> list[int]:
        """The known table's columns that a feature sets, as `com.shop.BILLING` sets `BILLING`."""
        same = [self._column_of[key]] if key in self._column_of else []
        if same and not in_full:
            return same
        return [*dict.fromkeys(same + [self._partial[i] for i in self._matcher.matches(key)])]

    def _query_terms(
        self, feature: Feature, columns: Sequence[int], unknown: dict[Term, int], queries: Table
    ) -> list[int]:
        """Terms that no known app has get further numbers. They set an app apart from all."""
        table, numbers = self._table, []
        sources = [table.features[c] for c in columns if feature.kind != "component"] or [feature]
        for term in dict.fromkeys(chain.from_iterable(map(terms_of, sources))):
            if term in self._numbers:
                numbers.append(self._numbers[term])
            # A whole app has far more than another tool's table records, above all in its code.
            elif table.complete or not queries.complete or _lists_all(table, term[0]):
                numbers.append(unknown.setdefault(term, len(self._numbers) + len(unknown)))
        return numbers

    @staticmethod
    def _numbered(feature: Feature, numbers: dict[Term, int]) -> list[int]:
        return [numbers.setdefault(term, len(numbers)) for term in terms_of(feature)]


def _lists_all(table: Table, group: str) -> bool:
    return table.implicit_zeros and group not in ("code", "other")


def incidence(lists: Sequence[Sequence[int]], width: int | None = None) -> Sparse:
    """A matrix with a row for each list, which is 1 in the columns that the list names."""
    starts = np.cumsum([0, *map(len, lists)], dtype=np.int32)
    columns = np.fromiter(chain.from_iterable(lists), np.int32)
    shape = len(lists), columns.max(initial=-1) + 1 if width is None else width
    return sparse.csr_array((np.ones(len(columns), np.float32), columns, starts), shape)


def _highest(values: Sparse) -> Floats:
    highest = np.ones(values.shape[1], np.float32)
    large = values.data > 1
    np.maximum.at(highest, values.indices[large], values.data[large])
    return highest


def _term_blocks(values: Sparse, highest: Floats, to_terms: Sparse) -> list[Sparse]:
    """Blocks of rows x terms, from 0 to 1. A count is on a log scale, and -1 means absent."""
    blocks = []
    for start in range(0, values.shape[0], ROWS_AT_ONCE):
        block = values[start : start + ROWS_AT_ONCE]
        amounts = np.log1p(block.data.clip(0)) / np.log1p(highest[block.indices], dtype=np.float32)
        terms = sparse.csr_array((amounts, block.indices, block.indptr), block.shape) @ to_terms
        terms.data.clip(max=1, out=terms.data)
        blocks.append(terms)
    return blocks


def _term_weights(apps: Floats, shares: Floats) -> Floats:
    rarity = np.log((1 + _IDF_RESOLUTION) / (1 + _IDF_RESOLUTION * shares)) + 0.1
    return np.asarray(np.sqrt(rarity) * np.where(apps > 1, 1, _SINGLE_APP_WEIGHT), np.float32)


def _unit_vectors(blocks: Sequence[Sparse], weights: Floats, groups: Ints) -> Sparse:
    """Each group that a row has gets its weight's part of the row's length. Changes the blocks."""
    for block in blocks:
        rows = block.shape[0]
        block.data *= weights[block.indices]
        cells = np.repeat(np.arange(rows) * len(_GROUPS), np.diff(block.indptr))
        cells += groups[block.indices]
        squares = np.bincount(cells, block.data**2, rows * len(_GROUPS)).reshape(rows, -1)
        parts = (squares > 0) * np.array(list(GROUP_WEIGHTS.values()))
        scales = np.sqrt(parts / np.maximum(squares * parts.sum(axis=1, keepdims=True), 1e-30))
        block.data *= scales.ravel().astype(np.float32)[cells]
    return sparse.vstack(blocks, format="csr")


def dot_products(vectors: Sparse, by_term: Sparse) -> Floats:
    """Rows x others, where `by_term` is the others' vectors as terms x others."""
    used = np.unique(vectors.indices)
    others, vectors = by_term[used], vectors[:, used]
    # Common terms are quicker as a dense product, and rare ones as a sparse one.
    pairs = np.diff(others.indptr) * np.bincount(vectors.indices, minlength=len(used))
    common = pairs > others.shape[1] * (1 + vectors.shape[0] / 200)
    products = (vectors[:, ~common] @ others[~common]).toarray()
    if common.any():
        products += vectors[:, common].toarray() @ others[common].toarray()
    return np.asarray(products)


def gram_matrix(vectors: Sparse) -> Floats:
    """The similarity of each row to each other. A row's similarity to itself is 1."""
    rows, counts = vectors.shape[0], np.bincount(vectors.indices)
    # Most terms are in one row only, and so add nothing.
    shared = np.flatnonzero(counts > 1)
    if rows * len(shared) <= _DENSE_CELLS:
        dense = vectors[:, shared].toarray()
        products = dense @ dense.T
    else:
        # Apps share tens of thousands of methods, so only some of them are dense at a time.
        by_term, is_common = vectors.T.tocsr(), counts[shared] > rows * _COMMON_SHARE
        rare, common = by_term[shared[~is_common]], shared[is_common]
        products = (rare.T.tocsr() @ rare).toarray()
        for start in range(0, len(common), ROWS_AT_ONCE):
            dense = by_term[common[start : start + ROWS_AT_ONCE]].toarray()
            products += dense.T @ dense
    np.fill_diagonal(products, 1)
    return np.asarray(products)
