"""The feature table."""

import signal
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import polars as pl

from apkjury.arrays import Bools, Ints, Sparse
from apkjury.features.feature import Feature
from apkjury.results.document import Source

# Importing Polars makes system calls restart after Ctrl-C, which a waiting thread then never feels.
if sys.platform != "win32":
    signal.siginterrupt(signal.SIGINT, True)


def index_of(name: str, names: Sequence[str]) -> int | None:
    """Where a name is as it is spelled, or else in another letter case."""
    folded, key = [each.strip().casefold() for each in names], name.strip().casefold()
    return names.index(name) if name in names else folded.index(key) if key in folded else None


@dataclass(frozen=True, eq=False)
class Table:
    """Apps by features, with a label for each app."""

    values: Sparse
    """Rows x features: finite float32, with sorted int32 indices and no stored zeros."""
    features: tuple[Feature, ...]
    labels: Ints
    """int8 `MALWARE`, `BENIGN` or `UNLABELLED`."""
    extras: pl.DataFrame
    """The columns that are no features (identifiers, dates, categories); there may be none."""
    sources: tuple[Source, ...]
    source_of_row: Ints
    """Each row's index into `sources`."""
    known: Bools
    """Sources x features: false where a pooled table lacked the column, which then holds 0."""
    complete: bool = False
    """True for a table made by `extract`, where a column that it lacks is 0, not unknown."""
    notes: tuple[str, ...] = ()
    """What the reader left out or filled in."""
    extracted: bool = False
    """True where the list of columns came from the table's own apps, and so tells of them."""

    def __len__(self) -> int:
        return len(self.labels)

    def extra(self, name: str) -> pl.Series | None:
        """The extra column of this name, in any letter case."""
        index = index_of(name, self.extras.columns)
        return None if index is None else self.extras.to_series(index)

    def take(self, rows: Ints) -> Self:
        """The table of these rows."""
        return replace(
            self,
            values=self.values[rows],
            labels=self.labels[rows],
            extras=self.extras[rows] if self.extras.width else self.extras,
            source_of_row=self.source_of_row[rows],
        )

    def keep(self, columns: Sequence[int] | Ints) -> Self:
        """The table of these features."""
        return replace(
            self,
            values=self.values[:, columns].sorted_indices(),
            features=tuple(self.features[column] for column in columns),
            known=self.known[:, columns],
            complete=False,
        )
