"""The eleven selectors by name, on rows or on summed counts. Needs no scikit-learn."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from apkjury.arrays import Floats, Ints
from apkjury.disk.matrix import DiskMatrix
from apkjury.errors import UserError, require
from apkjury.selection import rankers
from apkjury.selection.counts import Counts
from apkjury.selection.rows import Rows
from apkjury.selection.subsets import cfs, filtered
from apkjury.text import option

Top: TypeAlias = int | str | None
"""How many ranked features to keep: a number, "log2", or None for the method's own rule."""

_SCORES: dict[str, Callable[[Counts], Floats]] = {
    "chi-squared": rankers.chi_squared,
    "info-gain": rankers.info_gain,
    "gain-ratio": rankers.gain_ratio,
    "oner": rankers.one_rule,
}
RANKERS = (*_SCORES, "logistic", "pca")
METHODS = (*RANKERS, "cfs", "consistency", "filtered", "classifier", "rough-set")
NEED_PAIRS = ("logistic", "cfs")
FROM_COUNTS = (*_SCORES, *NEED_PAIRS)


@dataclass(frozen=True, eq=False)
class Selection:
    """What a selector chose."""

    columns: list[int]
    """Ascending, and never none."""
    order: list[int]
    """The same columns, best or first added first."""
    scores: Floats | None = None
    """One for every column, from a ranker."""
    merit: float | None = None
    """What a search made of the subset."""
    notes: tuple[str, ...] = ()


def select_columns(
    values: Any, labels: Any, method: str, *, top: Top = None, seed: int = 0
) -> Selection:
    """Choose among the columns of a dense or sparse matrix.

    `labels` are class numbers from 0; rows labelled -1 are left out. Only `filtered` uses `seed`.
    """
    check_method(method, top)
    return select_from_rows(Rows.of(values, labels), method, top=top, seed=seed)


def select_from_rows(rows: Rows, method: str, *, top: Top = None, seed: int = 0) -> Selection:
    """As `select_columns`. Methods that are given the same `Rows` share its counts."""
    if method not in _SCORES and isinstance(rows.values, DiskMatrix):
        rows = Rows(rows.values.tocsr(), rows.labels, rows.classes)
    counts = rows.single_counts if method in _SCORES else rows.counts
    _check_classes(counts)
    if method in FROM_COUNTS:
        return _from_counts(counts, method, top, rows)
    if method == "pca":
        from apkjury.selection.correlation import HIGH_LOADING, highest_loadings

        scores = highest_loadings(rows)
        order = rankers.ranking(scores, counts)
        return _ranked(scores, order, int((scores > HIGH_LOADING).sum()), top)
    return _searched(*_search(rows, method, seed), counts)


def count_features(values: Any, labels: Any, *, pairs: bool = False) -> Counts:
    """One table's share of the counts for `select_from_counts`; it may lack a class.

    The record holds integer arrays, and adds to another with `+`: `classes` (2), `present`
    (2 x features) and, for the methods in `NEED_PAIRS`, `pairs` (features x features).
    """
    rows = Rows.of(values, labels)
    require(
        not len(rows.numeric),
        f"Selecting from counts needs 0/1 features, and {len(rows.numeric):,} hold other values.",
    )
    counts = rows.counts
    together = np.array([counts.together(each) for each in range(counts.width)]) if pairs else None
    return Counts(counts.classes, counts.present, together)


def select_from_counts(counts: Counts, method: str, *, top: Top = None) -> Selection:
    """What `select_columns` gives on all the rows whose counts were summed."""
    check_method(method, top, from_counts=True)
    _check_classes(counts)
    require(
        counts.pairs is not None or method not in NEED_PAIRS,
        f"{method} needs the counts of feature pairs too.",
    )
    return _from_counts(counts, method, top, None)


def check_method(method: str, top: Top = None, *, from_counts: bool = False) -> None:
    """Refuse a wrong choice before any work is done."""
    require(method in METHODS, f"No selector is called {method!r}. Use {', '.join(METHODS)}.")
    require(
        method in FROM_COUNTS or not from_counts,
        f"{method} needs the rows themselves, which a federation does not pool. "
        f"These work from counts: {', '.join(FROM_COUNTS)}.",
    )
    if top is not None:
        require(
            method in RANKERS,
            f"{method} decides for itself how many to keep. "
            f"{option('top')} goes with {', '.join(RANKERS)}.",
        )
        _count_to_keep(top, 1)


def _count_to_keep(top: int | str, width: int) -> int:
    text = str(top).strip().lower()
    if text == "log2":
        return max(1, math.ceil(math.log2(width)))
    if not (text.isdecimal() and int(text)):
        raise UserError(f"{option('top')} takes a whole number from 1, or log2, not {top!r}.")
    return int(text)


def _check_classes(counts: Counts) -> None:
    require(
        np.count_nonzero(counts.classes) > 1,
        "Selecting features needs labelled rows of more than one class.",
    )


def _from_counts(counts: Counts, method: str, top: Top, rows: Rows | None) -> Selection:
    if method == "cfs":
        return _searched(*cfs(counts), counts)
    if method == "logistic":
        from apkjury.selection.correlation import logistic

        scores, passed = logistic(counts, rows)
        order = rankers.ranking(scores, counts)
        passed_first = order[np.argsort(~np.isin(order, passed), kind="stable")]
        return _ranked(scores, passed_first, len(passed), top)
    scores = _SCORES[method](counts)
    order = rankers.ranking(scores, counts)
    return _ranked(scores, order, rankers.enough(order, counts), top)


def _search(rows: Rows, method: str, seed: int) -> tuple[Sequence[int], float | None]:
    # Numba takes longer to import than the other methods take to run.
    if method == "filtered":
        return filtered(rows, seed)
    if method == "classifier":
        from apkjury.selection.bayes import naive_bayes_subset

        return naive_bayes_subset(rows)
    from apkjury.selection.consistency import consistency, reduct

    return consistency(rows) if method == "consistency" else (reduct(rows), None)


def _ranked(scores: Floats, order: Ints, own_count: int, top: Top) -> Selection:
    count = own_count if top is None else _count_to_keep(top, len(order))
    kept = order[: max(1, count)].tolist()
    notes = () if count else ("No feature met the method's rule, so the best one was kept.",)
    return Selection(sorted(kept), kept, scores=scores, notes=notes)


def _searched(features: Sequence[int], merit: float | None, counts: Counts) -> Selection:
    if features:
        return Selection(sorted(features), list(features), merit=merit)
    best = [int(rankers.info_gain(counts).argmax())]
    note = "The search found no feature that helps, so the most informative one was kept."
    return Selection(best, best, notes=(note,))
