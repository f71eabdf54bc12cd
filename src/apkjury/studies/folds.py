"""Dealing rows to stratified folds, in all or for each category of apps."""

from dataclasses import dataclass

import numpy as np

from apkjury.arrays import BENIGN, MALWARE, UNLABELLED, Ints
from apkjury.errors import require
from apkjury.tables.groups import rows_by_value, set_aside
from apkjury.tables.identity import row_hashes
from apkjury.tables.table import Table
from apkjury.training.randomness import stream

MAX_GROUPS = 500


@dataclass(frozen=True, eq=False)
class Folded:
    """Labelled rows, each with the fold in which it is tested."""

    name: str
    table: Table
    fold_of_row: Ints
    folds: int


def fold_rows(name: str, table: Table, folds: int, seed: int, *, plain: bool) -> Folded | None:
    """At most `folds` folds, with identical rows in the same one unless `plain`.

    Gives None where the rows cannot make two folds that leave both classes to train on.
    """
    alike = np.arange(len(table)) if plain else row_hashes(table.values)
    group_of_row = np.unique(alike, return_inverse=True)[1]
    sizes = _class_sizes(group_of_row, table.labels)
    folds = min(folds, int(np.count_nonzero(sizes, axis=0).min()))
    if folds < 2:
        return None
    fold_of_row = _deal(sizes, folds, stream(seed, "folds"))[group_of_row]
    if np.count_nonzero(_class_sizes(fold_of_row, table.labels), axis=0).min() < 2:
        return None
    return Folded(name, table, fold_of_row, folds)


def _class_sizes(groups: Ints, labels: Ints) -> Ints:
    return np.column_stack([np.bincount(groups, labels == label) for label in (BENIGN, MALWARE)])


def _deal(sizes: Ints, folds: int, rng: np.random.Generator) -> Ints:
    """Largest groups first, each to the fold that has least of its classes.

    scikit-learn's StratifiedGroupKFold does much the same, in far longer than the selectors take.
    """
    shares, loads = sizes / sizes.sum(axis=0), np.zeros((folds, 2))
    pulls = shares + 1e-9 * shares.min(where=shares > 0, initial=1)  # ties go to the emptier fold
    order, fold_of_group = rng.permutation(len(sizes)), np.empty(len(sizes), np.int64)
    for group in order[np.argsort(-shares.max(axis=1)[order], kind="stable")].tolist():
        fold_of_group[group] = fold = (loads @ pulls[group]).argmin()
        loads[fold] += shares[group]
    return fold_of_group


def split_by(table: Table, column: str | None) -> dict[str, Table]:
    """The labelled rows for each value of a column, which is then no feature; or all of them."""
    table = table.take(np.flatnonzero(table.labels != UNLABELLED))
    if column is None:
        return {"All apps": table}
    table = set_aside(table, column)
    groups = rows_by_value(table, column)
    require(
        len(groups) <= MAX_GROUPS,
        f"{column!r} has {len(groups):,} values, and --by takes at most {MAX_GROUPS}.",
    )
    return {name: table.take(rows) for name, rows in groups.items()}
