"""Reading the families of known apps, and naming the family of a new one.

The nearest app alone is a poor guide, as families share most of their features. Kernel ridge
regression on the similarities learns what tells the families apart, and gives each a vote. Some
family always wins that vote, so the winner is named only if the app is also about as near to it as
its own apps are to each other.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import polars as pl
from scipy.linalg import cho_factor, cho_solve

from apkjury.arrays import BENIGN, Floats, Ints, Sparse, row_hashes, top
from apkjury.errors import UserError, require
from apkjury.similarity.vectors import dot_products, gram_matrix
from apkjury.tables.numbers import MISSING, as_text
from apkjury.tables.table import Table
from apkjury.text import listed, option

UNNAMED = -1
RIDGE = 0.05
"""For each app of a family, so that large and small families count alike."""
MIN_VOTE, MIN_SIMILARITY = 0.2, 0.33
"""What a family needs to be named: its scaled vote, and the similarity of its nearest app."""
USUAL_COHESION = 0.7
"""Counts as one more app of each family, because a small family says little about its spread."""
COHESION_SAMPLE = 100
TWIN_SIMILARITY = 0.95
"""From here on the nearest app decides, however unusual it is for its family."""
MOST_FITTED_AT_ONCE = 4000
"""With more distinct apps, each query has a fit of its own, on the nearest of the near families."""
NEAR_FAMILIES, NEAREST_OF_A_FAMILY = 40, 6

# AVClass writes SINGLETON and the app's hash where the scanners agree on no family.
_NO_FAMILY = r"^(singleton\b.*|benign|goodware|clean|unlabell?ed)$"


@dataclass(frozen=True, eq=False)
class Families:
    """Each known app's class. Benign apps without a family are class 0, which has no name."""

    column: str | None
    names: list[str | None]
    of_row: Ints
    """An index into `names`, or `UNNAMED`."""

    @classmethod
    def of(cls, table: Table, column: str | None) -> Self:
        cells = _family_cells(table, column)
        if cells is None:
            return cls(None, [None], np.full(len(table), UNNAMED))
        texts = as_text(cells).str.strip_chars()
        keys = texts.str.normalize("NFKC").str.replace_all(r"\s+", " ").str.to_lowercase()
        keys = keys.set((keys.is_in(MISSING) | keys.str.contains(_NO_FAMILY)).fill_null(True), None)
        numbers = keys.rank("dense").cast(pl.Int64).fill_null(UNNAMED).to_numpy()
        first = np.unique(numbers, return_index=True)[1]
        names = texts.gather(first[numbers[first] != UNNAMED]).to_list()
        is_benign = (numbers == UNNAMED) & (table.labels == BENIGN)
        return cls(cells.name, [None, *names], np.where(is_benign, 0, numbers))

    @property
    def count(self) -> int:
        return len(self.names) - 1

    def name_of_row(self, row: int) -> str | None:
        return self.names[max(0, self.of_row[row])]

    @property
    def row_shares(self) -> Floats:
        """Every family has the same share, and the other apps have half of the whole."""
        named = self.of_row > 0
        sizes = np.bincount(self.of_row.clip(0))[self.of_row.clip(0)]
        shares = np.where(named, 1, max(1, self.count)) / sizes
        return np.asarray(shares / shares.sum())


def _family_cells(table: Table, column: str | None) -> pl.Series | None:
    if (cells := table.extra(column or "family")) is not None:
        return cells
    if column is not None:
        others = listed(table.extras.columns, 30) or "none"
        raise UserError(f"The known table has no column {column!r}. Its extra columns: {others}.")
    found = [n for n in table.extras.columns if "family" in n.lower() or n.lower() == "avclass"]
    require(
        len(found) < 2,
        f"The columns {listed(found)} could each hold the family. "
        f"Choose one with {option('family_column')}.",
    )
    return table.extras[found[0]] if found else None


class Naming(NamedTuple):
    family: str | None = None
    vote: float | None = None
    """From 0 to 1. It is not a probability."""


class FamilyClassifier:
    """Names an app's family from its similarities to all known apps."""

    def __init__(self, families: Families, vectors: Sparse, values: Sparse) -> None:
        self._families, self._vectors = families, vectors
        rows = np.flatnonzero(families.of_row != UNNAMED)
        # Copies of a row teach nothing new.
        keys = row_hashes(values)[rows] + families.of_row[rows].astype(np.uint64)
        rows = rows[np.unique(keys, return_index=True)[1]]
        self._rows = rows[np.lexsort((rows, families.of_row[rows]))]
        self._classes, starts = np.unique(families.of_row[self._rows], return_index=True)
        self._starts, self._ends = starts, np.append(starts[1:], len(rows))
        self._cohesions: dict[int, float] = {}
        self._coefficients = self._fit(self._rows) if len(rows) <= MOST_FITTED_AT_ONCE else None

    def name(self, similarities: Floats) -> Naming:
        near = similarities[self._rows]
        nearest = np.maximum.reduceat(near, self._starts)
        if self._coefficients is not None:
            classes, votes = np.arange(len(nearest)), near @ self._coefficients
        else:
            classes = np.sort(np.argsort(-nearest, kind="stable")[:NEAR_FAMILIES])
            spans = zip(self._starts[classes], self._ends[classes], strict=True)
            places = np.concatenate([a + top(near[a:b], NEAREST_OF_A_FAMILY) for a, b in spans])
            votes = near[places] @ self._fit(self._rows[places])
        has_twin = nearest.max() >= TWIN_SIMILARITY
        if has_twin:
            # Where twins disagree, the votes choose between them.
            votes = np.where(nearest[classes] >= nearest.max() - 1e-5, votes, -np.inf)
        best = int(classes[votes.argmax()])
        name = self._families.names[self._classes[best]]
        # Benign apps are too varied to win a vote, so a nearer one prevents a name.
        least = max(MIN_SIMILARITY, nearest[0] if self._classes[0] == 0 else 0)
        if name is None or nearest[best] < least:
            return Naming()
        vote = float(votes.max() * nearest[best]) / self._cohesion(best)
        if vote < MIN_VOTE and not has_twin:
            return Naming()
        return Naming(name, round(min(1.0, max(MIN_VOTE, vote)), 4))

    def _cohesion(self, family: int) -> float:
        """The mean similarity of a family's apps to the nearest other app of that family."""
        if family not in self._cohesions:
            members = self._vectors[self._rows[self._starts[family] : self._ends[family]]]
            count = members.shape[0]
            sample = np.linspace(0, count - 1, min(count, COHESION_SAMPLE)).astype(np.intp)
            similarities = dot_products(members[sample], members.T.tocsr())
            similarities[np.arange(len(sample)), sample] = 0
            total = float(similarities.max(axis=1).sum())
            self._cohesions[family] = (total + USUAL_COHESION) / (len(sample) + 1)
        return self._cohesions[family]

    def _fit(self, rows: Ints) -> Floats:
        """Rows x their classes: how much the similarity to a row adds to each class's vote."""
        _, classes, sizes = np.unique(
            self._families.of_row[rows], return_inverse=True, return_counts=True
        )
        kernel = gram_matrix(self._vectors[rows])
        kernel[np.diag_indices(len(rows))] += RIDGE * sizes[classes]
        targets = (classes[:, None] == np.arange(len(sizes))).astype(np.float32)
        return np.asarray(
            cho_solve(cho_factor(kernel.T, overwrite_a=True), targets, check_finite=False)
        )
