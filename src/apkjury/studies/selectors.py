"""Selectors x classifiers under cross-validation: what `apkjury compare selectors` does."""

import time
import warnings
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from importlib import import_module
from pathlib import Path
from threading import Event
from typing import Any, TypeAlias

import msgspec
from threadpoolctl import threadpool_limits

from apkjury.cores import available_cores
from apkjury.errors import require
from apkjury.features.sets import columns_in_sets, set_titles
from apkjury.files import PathLike, check_writable
from apkjury.progress import Progress, silent
from apkjury.results.selection import SelectorComparison
from apkjury.selection.methods import METHODS
from apkjury.studies.folds import Folded, fold_rows, split_by
from apkjury.studies.standings import standings
from apkjury.studies.trials import (
    ALL_FEATURES,
    BASELINES,
    CLASSIFIERS,
    KERNEL_SVMS,
    Trial,
    Trials,
    TrialSettings,
)
from apkjury.tables.load import TableLike, load_table
from apkjury.tables.table import Table
from apkjury.training.settings import require_choice, require_count
from apkjury.wording import listed

Plan: TypeAlias = Mapping[str, Sequence[str]]
"""The classifiers to fit after each selector."""


def compare_selectors(
    *data: TableLike,
    selectors: Sequence[str] = (),
    classifiers: Sequence[str] = (),
    folds: int = 10,
    plain_folds: bool = False,
    by: str | None = None,
    sets: Sequence[str] = (),
    metric: str = "accuracy",
    resume: PathLike | None = None,
    threads: int | None = None,
    progress: Progress = silent,
    **options: Any,
) -> SelectorComparison:
    """Cross-validate each selector (by default all) and all features, with each classifier.

    Without `classifiers`, the DBN follows each selector and the baselines get all features, as in
    the paper. Finished work is kept in the folder `resume`, and a later call picks it up.
    `options` are the fields of `TrialSettings`.

    >>> compare_selectors("drebin", folds=20, plain_folds=True).groups[0].entries
    """
    settings, plan = TrialSettings(**options), _plan(selectors, classifiers)
    require(folds >= 2, f"--folds must be at least 2, not {folds}.")
    require_choice("metric", metric, ("accuracy", "f1", "auc"))
    require_count("threads", threads)
    folder, stop = None if resume is None else Path(resume), Event()
    if folder:
        require(not folder.is_file(), f"--resume takes a folder, and {folder} is a file.")
        folder.mkdir(parents=True, exist_ok=True)
        check_writable(folder / "trial.json")

    table, start = load_table(*data, progress=progress), time.perf_counter()
    groups, notes = _fold_groups(_parts(table, by, sets), folds, settings.seed, plain_folds)
    runners = [Trials(group, settings, folder, stop) for group in groups]
    trials = _run_all(runners, plan, threads or available_cores(), stop, progress)
    largest = max(len(group.table) * (1 - 1 / group.folds) for group in groups)
    if largest > settings.svm_rows and set(KERNEL_SVMS) & set(plan[ALL_FEATURES]):
        notes.append(f"Kernel SVMs trained on at most {settings.svm_rows:,} rows (--svm-rows).")
    asked = {"folds": folds, "plain_folds": plain_folds, "by": by, "metric": metric}
    return SelectorComparison(
        sources=table.sources,
        notes=(*table.notes, *notes),
        settings=asked | msgspec.structs.asdict(settings) | {"sets": list(sets)},
        groups=tuple(standings(*each, plan, metric) for each in zip(groups, trials, strict=True)),
        set_titles=set_titles(),
        seconds=time.perf_counter() - start,
    )


def _plan(selectors: Sequence[str], classifiers: Sequence[str]) -> Plan:
    methods = _names("selector", selectors, (ALL_FEATURES, *METHODS)) or METHODS
    models = _names("classifier", classifiers, CLASSIFIERS)
    plan = {ALL_FEATURES: models or ["dbn", *BASELINES]}
    return plan | {name: models or ["dbn"] for name in methods if name != ALL_FEATURES}


def _names(option: str, given: Sequence[str], choices: Sequence[str]) -> list[str]:
    text = given if isinstance(given, str) else ",".join(given)
    names = text.lower().replace(",", " ").split()
    for name in names:
        require_choice(option, name, (*choices, "all"))
    return list(choices if "all" in names else dict.fromkeys(names))


def _parts(table: Table, by: str | None, sets: Sequence[str]) -> dict[str, Table]:
    parts = split_by(table, by)
    if not (sets and parts):
        return parts
    columns = columns_in_sets(next(iter(parts.values())).features, sets)
    return {name: part.keep(columns) for name, part in parts.items()}


def _fold_groups(
    parts: Mapping[str, Table], folds: int, seed: int, plain: bool
) -> tuple[list[Folded], list[str]]:
    folded = {name: fold_rows(name, part, folds, seed, plain=plain) for name, part in parts.items()}
    groups = [group for group in folded.values() if group]
    needed = f"at least two {'' if plain else 'distinct '}rows of each class"
    require(groups, f"Cross-validation needs {needed}{', in some group' * (len(parts) > 1)}.")
    skipped = [name for name, group in folded.items() if not group]
    capped = [f"{group.name} ({group.folds})" for group in groups if group.folds < folds]
    notes = [f"Left out for lack of {needed}: {listed(skipped)}."] if skipped else []
    if capped:
        notes.append(f"Too few rows for {folds} folds, so these have fewer: {listed(capped)}.")
    return groups, notes


def _run_all(
    runners: Sequence[Trials], plan: Plan, threads: int, stop: Event, progress: Progress
) -> list[dict[str, list[Trial]]]:
    """For each group and selector, its trial in every fold. Each trial has one core."""
    # The limits reach only the libraries that are loaded, and OpenMP's only the calling thread.
    import_module("scipy.linalg")
    if set(BASELINES) & set(plan[ALL_FEATURES]):
        import_module("apkjury.studies.baselines")
    pool = ThreadPoolExecutor(threads, initializer=threadpool_limits, initargs=(1, "openmp"))
    with threadpool_limits(1), warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="sklearn")  # the budgets of steps are deliberate
        try:
            futures = {
                pool.submit(runner.run, fold, selector, models): (index, selector)
                for index, runner in enumerate(runners)
                for fold in range(runner.folded.folds)
                for selector, models in plan.items()
            }
            progress("Comparing", 0, len(futures))
            for done, future in enumerate(as_completed(futures), 1):
                future.result()
                progress("Comparing", done, len(futures), runners[futures[future][0]].folded.name)
        finally:
            stop.set()
            pool.shutdown(cancel_futures=True)
    trials: list[dict[str, list[Trial]]] = [{name: [] for name in plan} for _ in runners]
    for future, (index, selector) in futures.items():
        trials[index][selector].append(future.result())
    return trials
