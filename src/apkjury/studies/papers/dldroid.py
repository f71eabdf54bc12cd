"""The comparison in "DLDroid: Feature Selection based Malware Detection Framework"."""

import time
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np
from msgspec.structs import replace

from apkjury.errors import require
from apkjury.files import PathLike
from apkjury.progress import Progress, silent
from apkjury.results.papers import DldroidStudy, SelectorStanding
from apkjury.results.selection import GroupComparison
from apkjury.studies.papers.tables import load_each
from apkjury.studies.selectors import compare_selectors
from apkjury.studies.trials import ALL_FEATURES
from apkjury.tables.about import about
from apkjury.tables.load import TableLike
from apkjury.tables.table import Table
from apkjury.training.randomness import stream
from apkjury.training.splits import stratified_aside

TABLES = ("malgenome", "tuandromd", "drebin", "naticusdroid", "kronodroid", "md46k")
QUICK_TABLES = TABLES[:2]
SAMPLED_TABLES, SAMPLE_ROWS = ("kronodroid", "md46k"), 20_000
FOLDS = 20
QUICK_FOLDS, QUICK_ROWS = 3, 1_000
# The paper's means over its twelve categories.
PUBLISHED_ACCURACY = {ALL_FEATURES: 0.686, "rough-set": 0.921}

_STAND_IN_NOTE = (
    "The paper's own data is not available, so each table stands in for one of its categories."
)
_QUICK_NOTE = (
    f"This is the quick form: {QUICK_FOLDS} folds where the paper has {FOLDS}, so its figures are "
    "no reproduction."
)


def reproduce_dldroid(
    *data: TableLike,
    by: str | None = None,
    seed: int = 0,
    quick: bool = False,
    resume: PathLike | None = None,
    threads: int | None = None,
    progress: Progress = silent,
    **options: Any,
) -> DldroidStudy:
    """Cross-validate all features and every selector with the DBN, and the baselines.

    The categories are the values of the column `by` in one table, or else the tables themselves:
    by default the public ones, of which the two largest are sampled. Finished folds are kept in
    the folder `resume`, and a later call picks them up. `options` are those of `TrialSettings`.

    >>> reproduce_dldroid("apps.csv", by="category").standings[0].selector
    """
    require(by is None or len(data) == 1, "--by takes one table, which has that column.")
    require(seed >= 0, "--seed cannot be negative.")
    tables = load_each(data or (QUICK_TABLES if quick else TABLES), progress)
    notes = [_STAND_IN_NOTE] * (by is None) + [_QUICK_NOTE] * quick
    sampled = [] if by else list(tables) if quick else [] if data else list(SAMPLED_TABLES)
    for name in sampled:
        whole, rows = tables[name], QUICK_ROWS if quick else SAMPLE_ROWS
        if len(whole) > rows:
            tables[name] = _sample(whole, rows, seed)
            notes.append(
                f"{name}: a sample of {len(tables[name]):,} of its {len(whole):,} rows, with the "
                f"classes in proportion (seed {seed})."
            )

    start, parts, groups = time.perf_counter(), [], list[GroupComparison]()
    for name, table in tables.items():
        with about(name):
            part = compare_selectors(
                table,
                folds=QUICK_FOLDS if quick else FOLDS,
                plain_folds=True,
                by=by,
                seed=seed,
                resume=resume,
                threads=threads,
                progress=_part_of_all(progress, tables, name),
                **options,
            )
        parts.append(part)
        groups += part.groups if by else [replace(part.groups[0], name=name)]
    return DldroidStudy(
        sources=tuple(source for part in parts for source in part.sources),
        notes=tuple(dict.fromkeys([*notes, *(note for part in parts for note in part.notes)])),
        settings={"quick": quick} | parts[0].settings,
        groups=tuple(groups),
        set_titles=parts[0].set_titles,
        seconds=time.perf_counter() - start,
        stand_ins=by is None,
        standings=_standings(groups),
    )


def _sample(table: Table, rows: int, seed: int) -> Table:
    chosen = stratified_aside(table.labels, rows / len(table), stream(seed, "sample"))
    return table.take(np.flatnonzero(chosen))


def _part_of_all(progress: Progress, tables: Mapping[str, Table], name: str) -> Progress:
    """One table's progress as a stretch of the study's, as long as its share of the rows."""
    sizes, place = [len(table) for table in tables.values()], list(tables).index(name)

    def advance(task: str, done: int, total: int | None, detail: str = "") -> None:
        reached = sum(sizes[:place]) + sizes[place] * done // (total or 1)
        progress(task, reached, sum(sizes), name if len(tables) > 1 else detail)

    return advance


def _standings(groups: Sequence[GroupComparison]) -> tuple[SelectorStanding, ...]:
    standings = (_standing(picks.selector, groups) for picks in groups[0].picks)
    return tuple(sorted(standings, key=lambda each: -each.accuracy))


def _standing(selector: str, groups: Sequence[GroupComparison]) -> SelectorStanding:
    def features(group: GroupComparison, name: str) -> float:
        return next(fmean(picks.features) for picks in group.picks if picks.selector == name)

    entries = [
        entry
        for group in groups
        for entry in group.entries
        if (entry.selector, entry.classifier) == (selector, "dbn")
    ]
    changes = [entry.against_all_features for entry in entries if entry.against_all_features]
    return SelectorStanding(
        selector,
        kept=fmean(features(each, selector) / features(each, ALL_FEATURES) for each in groups),
        accuracy=fmean(entry.mean["accuracy"] or 0 for entry in entries),
        f1=fmean(entry.mean["f1"] or 0 for entry in entries),
        change=fmean(each.mean for each in changes) if changes else 0.0,
        better=sum(each.significant and each.mean > 0 for each in changes),
        worse=sum(each.significant and each.mean < 0 for each in changes),
        published_accuracy=PUBLISHED_ACCURACY.get(selector),
    )
