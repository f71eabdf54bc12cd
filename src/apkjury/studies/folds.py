"""Dealing rows to stratified folds, in all or for each category of apps."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from apkjury.arrays import UNLABELLED, Floats, Ints
from apkjury.errors import require
from apkjury.features.sets import columns_in_sets
from apkjury.seeds import stream
from apkjury.studies.settings import ComparisonSettings
from apkjury.tables.table import Table, rows_by_value, set_aside
from apkjury.text import counted, listed, option
from apkjury.training.splits import NONE_HELD_OUT, USED, class_sizes, row_groups, selection_rows

MAX_GROUPS = 500


@dataclass(frozen=True, eq=False)
class Folded:
    """Labelled rows, each with the fold in which it is tested."""

    name: str
    table: Table
    fold_of_row: Ints
    folds: int


def fold_tables(
    tables: Mapping[str, Table], settings: ComparisonSettings
) -> tuple[list[Folded], list[str]]:
    """The folds of each group that has enough rows, and notes on those that are short of them."""
    folds, plain = settings.folds, settings.plain_folds
    tables, notes = _without_selection_rows(tables)
    folded = {
        name: fold_rows(name, part, folds, settings.seed, plain=plain)
        for title, table in tables.items()
        for name, part in _groups(title, table, settings).items()
    }
    groups = [group for group in folded.values() if group]
    needed = f"at least two {'rows' if plain else 'distinct apps'} of each class"
    require(groups, f"Cross-validation needs {needed}{', in some group' * (len(folded) > 1)}.")
    skipped = [name for name, group in folded.items() if not group]
    capped = [f"{group.name} ({group.folds})" for group in groups if group.folds < folds]
    notes += [f"Left out for lack of {needed}: {listed(skipped)}."] if skipped else []
    if capped:
        notes.append(f"Too few rows for {folds} folds, so these have fewer: {listed(capped)}.")
    return groups, notes


def _without_selection_rows(tables: Mapping[str, Table]) -> tuple[dict[str, Table], list[str]]:
    """Every row is tested in some fold, so none may have helped `select` to choose the features."""
    fair, notes = dict(tables), []
    for title, table in tables.items():
        if (used := selection_rows(table, USED)).all():
            notes.append(NONE_HELD_OUT)
        elif used.any():
            fair[title] = table.take(np.flatnonzero(~used))
            notes.append(
                f"Left out {counted(used.sum(), 'row')} on which `select` chose the features of "
                f"{title}. To use all rows, give the table from before that choice."
            )
    return fair, notes


def _groups(title: str, table: Table, settings: ComparisonSettings) -> dict[str, Table]:
    """The labelled rows for each value of the column `by`, which is then no feature; or all."""
    if (table.labels == UNLABELLED).any():
        table = table.take(np.flatnonzero(table.labels != UNLABELLED))
    table = table if settings.by is None else set_aside(table, settings.by)
    table = table.keep(columns_in_sets(table.features, settings.sets)) if settings.sets else table
    if settings.by is None:
        return {title: table}
    groups = rows_by_value(table, settings.by)
    require(
        len(groups) <= MAX_GROUPS,
        f"{settings.by!r} has {len(groups):,} values. {option('by')} takes at most {MAX_GROUPS}.",
    )
    return {name: table.take(rows) for name, rows in groups.items()}


def fold_rows(name: str, table: Table, folds: int, seed: int, *, plain: bool) -> Folded | None:
    """At most `folds` folds, which part no package and no identical rows unless `plain`.

    Gives None where the rows cannot make two folds that leave both classes to train on.
    """
    group_of_row = np.arange(len(table)) if plain else row_groups(table)
    sizes = class_sizes(group_of_row, table.labels)
    folds = min(folds, int(np.count_nonzero(sizes, axis=0).min()))
    if folds < 2:
        return None
    fold_of_row = _deal(sizes, folds, stream(seed, "folds"))[group_of_row]
    if np.count_nonzero(class_sizes(fold_of_row, table.labels), axis=0).min() < 2:
        return None
    return Folded(name, replace(table, extras=table.extras.select()), fold_of_row, folds)


def _deal(sizes: Floats, folds: int, rng: np.random.Generator) -> Ints:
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
