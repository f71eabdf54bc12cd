"""Setting rows aside for a test or for validation: at random, by identical rows, or by date.

Versions of one app are nearly the same row, so a model that has met one recognises the others.
Every split but `rows` therefore keeps all versions of a package on one side.
"""

import zlib
from dataclasses import dataclass, replace
from datetime import date

import numpy as np
import polars as pl
from scipy.sparse import coo_array

from apkjury.arrays import BENIGN, MALWARE, UNLABELLED, Bools, Floats, Ints, row_hashes, scramble
from apkjury.errors import require
from apkjury.seeds import stream
from apkjury.tables.align import line_up
from apkjury.tables.dates import UNDATED, row_dates
from apkjury.tables.table import Table
from apkjury.text import counted, option
from apkjury.training.settings import TrainSettings

SELECTION_COLUMN, USED, HELD_OUT = "apkjury_selection", "used", "held out"
"""The extra column in which `select` says whether a row's label helped to choose the features."""
NONE_HELD_OUT = (
    "`select` chose this table's features with the labels of all its rows, so test figures are "
    "too good."
)


@dataclass(frozen=True)
class Split:
    """Row numbers on each side. Unlabelled rows are never set aside; a row may be on neither."""

    kept: Ints
    aside: Ints
    notes: tuple[str, ...] = ()


def split_rows(table: Table, settings: TrainSettings, share: float, purpose: str) -> Split:
    """Set about `share` of the labelled rows aside, in the way that the settings name.

    A row whose label helped `select` to choose the table's features is no fair test. A random
    split of such a table therefore tests on the rows that `select` held out, whatever the share.
    """
    if not share:
        return Split(np.arange(len(table)), np.arange(0))
    packages = None if settings.split == "rows" else _Packages.of(table)
    split = _split(table, packages, settings, share, purpose)
    if purpose != "test" or not (used := selection_rows(table, USED)).any():
        return split
    if not (~used & (table.labels != UNLABELLED)).any():
        return replace(split, notes=(*split.notes, NONE_HELD_OUT))
    kept, aside = split.kept, split.aside
    if settings.split in ("random", "rows"):
        is_held = selection_rows(table, HELD_OUT) & (table.labels != UNLABELLED)
        apps = packages.of_row if packages else np.arange(len(table))
        aside = np.union1d(aside, np.flatnonzero(is_held))
        aside = aside[~np.isin(apps[aside], apps[used])]
        kept = np.flatnonzero(~np.isin(apps, apps[aside]))
    note = "Tested only on rows that `select` held out when it chose this table's features."
    return Split(kept, aside[~used[aside]], (*split.notes, note))


def selection_rows(table: Table, mark: str) -> Bools:
    """The rows that `select` has marked as `USED`, or as `HELD_OUT`."""
    if (cells := table.extra(SELECTION_COLUMN)) is None:
        return np.zeros(len(table), bool)
    return np.asarray(cells.cast(pl.String).str.to_lowercase().eq_missing(mark))


def marked_by_selection(table: Table, split: Split) -> Table:
    """The table whose features were chosen without the rows that the split sets aside."""
    is_held = np.zeros(len(table), np.uint8)
    is_held[split.aside] = 1
    is_held[selection_rows(table, USED)] = 0
    marks = pl.Series(SELECTION_COLUMN, [USED, HELD_OUT]).gather(is_held)
    others = (cells for cells in table.extras if cells.name.lower() != SELECTION_COLUMN)
    return replace(table, extras=pl.DataFrame([*others, marks]))


def _split(
    table: Table, packages: "_Packages | None", settings: TrainSettings, share: float, purpose: str
) -> Split:
    rng = stream(settings.seed, purpose)
    if settings.split == "date":
        cutoff = settings.cutoff_day() if purpose == "test" else None
        by_date = _by_date(table, settings.date_column, share, cutoff)
        if cutoff:
            share = len(by_date.aside) / (len(by_date.aside) + len(by_date.kept))
        return _separate_packages(by_date, packages, share, rng) if packages else by_date
    if settings.split == "grouped":
        groups = row_groups(table)
        sizes = class_sizes(groups, table.labels)
        quota = np.round(share * sizes.sum(axis=0))
        chosen = _fill(sizes, rng.permutation(len(sizes)), quota)[groups]
    else:
        chosen = _at_random(table, packages, share, settings.seed, purpose)
    aside = chosen & (table.labels != UNLABELLED)
    if packages is None:
        return Split(np.flatnonzero(~aside), np.flatnonzero(aside))
    # An unlabelled version of a package that was set aside must not be learnt from either.
    kept = ~np.isin(packages.of_row, packages.of_row[aside])
    return Split(np.flatnonzero(kept), np.flatnonzero(aside), packages.notes)


def unseen_rows(test: Table, *training: Table) -> Bools:
    """Which test rows have neither their package nor an identical row in any training table."""
    hashes, packages = row_hashes(test.values), test.packages
    unseen = np.ones(len(test), bool)
    for table in training:
        lined = table if table.features is test.features else line_up(table, test.features)
        unseen &= ~np.isin(hashes, row_hashes(lined.values))
        if packages.count():
            known = table.packages.drop_nulls().implode()
            unseen &= ~packages.is_in(known).fill_null(False).to_numpy()
    return unseen


def row_groups(table: Table) -> Ints:
    """A number from 0 for each row, which identical rows and versions of a package share."""
    packages = _Packages.of(table)
    patterns = np.unique(row_hashes(table.values), return_inverse=True)[1]
    if packages is None:
        return patterns
    from scipy.sparse.csgraph import connected_components  # slow to import, and seldom needed

    # Each row links its package to its pattern of values.
    links = np.ones(len(table), bool), (packages.of_row, len(table) + patterns)
    components = connected_components(coo_array(links, (2 * len(table),) * 2), directed=False)[1]
    return np.unique(components[packages.of_row], return_inverse=True)[1]


def class_sizes(groups: Ints, labels: Ints) -> Floats:
    """Groups x 2: the benign and malware rows of each group."""
    return np.column_stack([np.bincount(groups, labels == label) for label in (BENIGN, MALWARE)])


def stratified_aside(labels: Ints, share: float, rng: np.random.Generator) -> Bools:
    """A random share of each class, without regard to packages. One row of each always stays."""
    aside = np.zeros(len(labels), bool)
    for label in (BENIGN, MALWARE):
        rows = rng.permutation(np.flatnonzero(labels == label))
        aside[rows[: min(round(share * len(rows)), len(rows) - 1)]] = True
    return aside


@dataclass(frozen=True)
class _Packages:
    """Packages by number: first those with names, then one for each row that names none."""

    names: list[str]
    of_row: Ints

    @staticmethod
    def of(table: Table) -> "_Packages | None":
        cells = table.packages
        if not cells.count():
            return None
        of_row = cells.rank("dense").cast(pl.Int64).fill_null(0).to_numpy() - 1
        names, unnamed = cells.drop_nulls().unique().sort().to_list(), of_row < 0
        of_row[unnamed] = len(names) + np.arange(unnamed.sum())
        return _Packages(names, of_row)

    @property
    def notes(self) -> tuple[str, ...]:
        repeated = int((np.bincount(self.of_row) > 1).sum())
        note = (
            "Kept all versions of a package on one side of the split "
            f"({counted(repeated, 'package')} with several rows)."
        )
        return (note,) if repeated else ()

    def draws(self, rng: np.random.Generator) -> Floats:
        """A random number in [0, 1] for each package.

        It depends on the name and the seed alone, so sites that share a package draw alike.
        """
        hashes = np.array([zlib.crc32(name.encode()) for name in self.names], np.uint64)
        named = scramble(hashes + rng.integers(2**63, dtype=np.uint64)) / 2.0**64
        return np.append(named, rng.random(self.of_row.max() + 1 - len(named)))


def _at_random(
    table: Table, packages: _Packages | None, share: float, seed: int, purpose: str
) -> Bools:
    """Each source on its own, so that it splits alike when pooled and at its own site."""
    aside, decided = np.zeros((2, len(table)), bool)
    for source in range(len(table.sources)):
        rows, rng = np.flatnonzero(table.source_of_row == source), stream(seed, purpose)
        labels = table.labels[rows]
        if packages is None or (packages.of_row[rows] >= len(packages.names)).all():
            aside[rows] = stratified_aside(labels, share, rng)
            continue
        present, first, groups = np.unique(
            packages.of_row[rows], return_index=True, return_inverse=True
        )
        named = [packages.names[each] for each in present[present < len(packages.names)].tolist()]
        order = np.argsort(_Packages(named, groups).draws(rng), kind="stable")
        sizes = class_sizes(groups, labels)
        totals = sizes.sum(axis=0)
        # A package that an earlier source also holds already has its side.
        quota = np.minimum(np.round(share * totals), totals - 1) - sizes[aside[rows[first]]].sum(0)
        chosen = _fill(sizes, order[~decided[rows[first]][order]], quota.clip(0))
        aside |= np.isin(packages.of_row, present[chosen])
        decided |= np.isin(packages.of_row, present)
    return aside


def _fill(sizes: Floats, order: Ints, quota: Floats) -> Bools:
    """Choose whole groups in this order, passing over any that a class has no room left for."""
    chosen, (benign_left, malware_left) = np.zeros(len(sizes), bool), quota.tolist()
    for group, benign, malware in zip(order.tolist(), *sizes[order].T.tolist(), strict=True):
        if benign <= benign_left and malware <= malware_left:
            chosen[group] = True
            benign_left, malware_left = benign_left - benign, malware_left - malware
    return chosen


def _by_date(table: Table, column: str | None, share: float, cutoff: date | None) -> Split:
    """The newest rows go aside, and no date is on both sides."""
    dates = row_dates(table, column)
    dated, labelled = ~np.isnat(dates), table.labels != UNLABELLED
    days, counts = np.unique(dates[dated & labelled], return_counts=True)
    require(len(days) > 1, f"{option('split', 'date')} needs labelled rows of at least two dates.")
    later = 1 - counts.cumsum()[:-1] / counts.sum()
    cut = np.datetime64(cutoff) if cutoff else days[1 + np.abs(later - share).argmin()]
    require(
        days[0] < cut <= days[-1],
        f"{option('cutoff', str(cutoff))} must have labelled rows on both sides, but they are "
        f"dated {days[0]} to {days[-1]}.",
    )
    notes = [f"Rows dated {cut.astype('datetime64[D]')} or later were set aside."]
    if not dated.all():
        notes.append(f"Left out {(~dated).sum():,} rows that have {UNDATED}.")
    return Split(np.flatnonzero(dates < cut), np.flatnonzero((dates >= cut) & labelled), (*notes,))


def _separate_packages(
    split: Split, packages: _Packages, share: float, rng: np.random.Generator
) -> Split:
    """Give each package that spans the cut-off date to one side, and drop its other versions.

    Moving those versions instead would put later rows into training. Giving all such packages to
    training would leave nothing to test where every app is updated.
    """
    before, after = packages.of_row[split.kept], packages.of_row[split.aside]
    spanning = np.intersect1d(before, after)
    if not len(spanning):
        return split
    tested = packages.draws(rng)[spanning] < share
    kept = split.kept[~np.isin(before, spanning[tested])]
    aside = split.aside[~np.isin(after, spanning[~tested])]
    left_out = len(before) + len(after) - len(kept) - len(aside)
    note = (
        f"Left out {counted(left_out, 'row')} of {counted(len(spanning), 'package')} with versions "
        "both before and after that date, so that no package is on both sides."
    )
    return Split(kept, aside, (*split.notes, note))
