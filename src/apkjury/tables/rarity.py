"""What only a few packages have, and so would give those apps away.

Everything here counts packages, because the versions of one app are many rows but one secret. A
row without a package name counts as a package of its own.
"""

from typing import NamedTuple

import numpy as np
import polars as pl
from scipy import sparse

from apkjury.arrays import Bools, Floats, Ints, Sparse
from apkjury.disk.matrix import DiskMatrix, column_counts, in_memory, is_binary, map_rows
from apkjury.errors import require
from apkjury.features.feature import Feature
from apkjury.features.meaning import can_identify_app
from apkjury.tables.settings import MIN_PACKAGES
from apkjury.tables.table import Table
from apkjury.text import counted

# The name of a platform permission or method is no secret, but that one app uses it may be.
PUBLIC_NAME_PACKAGES = 2
TOO_FEW_PACKAGES = (
    "Every feature belongs to so few packages that its name could reveal them. Add more apps."
)


def package_numbers(table: Table) -> Ints:
    """For each row, a number from 0 that the versions of a package share."""
    names = table.packages
    if not names.count():
        return np.arange(len(table))
    numbers = names.rank("dense").cast(pl.Int64).fill_null(0).to_numpy() - 1
    unnamed = numbers < 0
    numbers[unnamed] = numbers.max() + 1 + np.arange(unnamed.sum())
    return np.asarray(numbers)


def count_packages(packages: Ints) -> int:
    return int(np.count_nonzero(np.bincount(packages)))


def packages_having(values: Sparse, packages: Ints) -> Ints:
    """For each column, the packages in which some version is not 0."""
    if isinstance(values, DiskMatrix):
        return values.count_groups(packages)
    if count_packages(packages) < len(packages):
        values = _rows_by_package(values, packages)
    return column_counts(values)


def packages_having_pairs(values: Sparse, packages: Ints) -> Ints:
    """For each two columns, a lower bound on the packages in which some version has both."""
    order = np.argsort(packages, kind="stable")
    first = np.searchsorted(packages[order], packages[order])
    versions = np.arange(len(order)) - first
    # The first versions of all packages are different packages, and so are the second versions.
    most = sparse.csr_array((values.shape[1],) * 2, dtype=np.int32)
    for version in range(versions.max(initial=-1) + 1):
        fired = (values[order[versions == version]] != 0).astype(np.int32)
        most = most.maximum(fired.T @ fired)
    pairs = np.asarray(most.toarray())
    np.fill_diagonal(pairs, packages_having(values, packages))
    return pairs


def _rows_by_package(values: Sparse, packages: Ints) -> Sparse:
    """Packages x columns: how many of a package's rows are not 0."""
    rows = np.arange(len(packages))
    members = sparse.csr_array((np.ones(len(rows), np.int32), (packages, rows)))
    return members @ (values != 0).astype(np.int32)


class CommonRange(NamedTuple):
    """For each column, the lowest and the highest value that several packages reach.

    Statisticians call clipping to it top and bottom coding. A 0/1 feature that only a few packages
    have becomes 0 in every row, and one that only a few lack becomes 1.
    """

    low: Floats
    high: Floats

    @classmethod
    def of(cls, values: Sparse, packages: Ints, least: int) -> "CommonRange":
        """The range that at least `least` packages reach at each end."""
        sizes, width = np.bincount(packages), values.shape[1]
        total = count_packages(packages)
        having = packages_having(values, packages)
        high, low = (having >= least).astype(np.float32), np.zeros(width, np.float32)
        if len(usual := np.flatnonzero(total - having < least)):
            rows = _rows_by_package(in_memory(values[:, usual]), packages).tocoo()
            always = np.bincount(rows.col[rows.data == sizes[rows.row]], minlength=len(usual))
            low[usual] = high[usual] * (total - always < least)

        if is_binary(values):
            return cls(low, high)
        values = in_memory(values)
        amounts = np.unique(values.indices[values.data != 1])
        if len(amounts := amounts[having[amounts] >= least]):
            order = np.argsort(packages, kind="stable")
            by_column, owners = values[:, amounts][order].tocsc(), packages[order]
            for place, column in enumerate(amounts.tolist()):
                cells = slice(*by_column.indptr[place : place + 2])
                data, own = by_column.data[cells], owners[by_column.indices[cells]]
                high[column] = _reached(data, own, sizes, total, least)
                low[column] = -_reached(-data, own, sizes, total, least)
        # With very few packages the ends can cross, and then either could be one app's value.
        crossed = low > high
        return cls(np.where(crossed, 0, low + 0), np.where(crossed, 0, high))

    def clip(self, values: Sparse) -> Sparse:
        filler = np.clip(0, *self).astype(np.float32)
        full = np.flatnonzero(filler)
        return map_rows(lambda rows, _: self._clip(rows, filler, full), values, len(filler))

    def _clip(self, values: Sparse, filler: Floats, full: Ints) -> Sparse:
        low, high = self
        data = np.clip(values.data, low[values.indices], high[values.indices])
        if not len(full) and np.array_equal(data, values.data):
            return values
        data[filler[values.indices] != 0] = 0
        clipped = sparse.csr_array((data, values.indices, values.indptr), values.shape, copy=True)
        if len(full):
            block = np.clip(values[:, full].toarray(), low[full], high[full])
            own = sparse.csr_array(block)
            places = full.astype(own.indices.dtype)[own.indices]
            clipped = clipped + sparse.csr_array((own.data, places, own.indptr), values.shape)
        clipped.eliminate_zeros()
        return clipped


def _reached(data: Floats, owners: Ints, sizes: Ints, total: int, least: int) -> float:
    """The highest value that `least` packages reach, from a column's cells in package order."""
    starts = np.flatnonzero(np.diff(owners, prepend=-1))
    tops = np.maximum.reduceat(data, starts)
    has_zero = np.diff(starts, append=len(data)) < sizes[owners[starts]]
    tops[has_zero] = tops[has_zero].clip(min=0)
    tops = np.append(tops, np.zeros(min(least, total - len(tops)), np.float32))
    return float(np.partition(tops, -least)[-least])


def is_private_name(feature: Feature) -> bool:
    """Whether this is the kind of name that an app's author chooses, such as an activity's."""
    return feature.kind != "other" and can_identify_app(feature)


def nameable(table: Table, least: int | None = None) -> Bools:
    """Which features may be named to others: in a detector, a feature list or a report.

    A private name needs `least` packages. If the table's columns came from its own apps, a name of
    unknown kind is private too, and a public name needs two packages.
    """
    least, allowed = least or MIN_PACKAGES, np.ones(len(table.features), bool)
    published = all(source.credit for source in table.sources) and not table.extracted
    if least == 1 or published:
        return allowed
    having = packages_having(table.values, package_numbers(table))
    if table.extracted:
        allowed = having >= PUBLIC_NAME_PACKAGES
    is_private = can_identify_app if table.extracted else is_private_name
    rare = np.flatnonzero(allowed & (having < least))
    allowed[rare] = [not is_private(table.features[column]) for column in map(int, rare)]
    return allowed


def nameable_columns(table: Table, least: int | None = None) -> tuple[Ints, list[str]]:
    """The columns that may be named to others, and a note if there are any others."""
    columns = np.flatnonzero(nameable(table, least))
    require(len(columns), TOO_FEW_PACKAGES)
    hidden = len(table.features) - len(columns)
    return columns, [rare_names_note(hidden)] if hidden else []


def with_nameable_features(table: Table, least: int | None = None) -> tuple[Table, list[str]]:
    columns, notes = nameable_columns(table, least)
    return table.keep(columns) if notes else table, notes


def rare_names_note(count: int) -> str:
    features = counted(count, "feature")
    return f"Left out {features} of very few packages, because a name could reveal those apps."
