"""Selecting the features of a table: what `apkjury select` does."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from apkjury.apk.platform import protection_levels
from apkjury.arrays import BENIGN, MALWARE, UNLABELLED, Bools, Floats
from apkjury.features.feature import Feature, plain_name
from apkjury.features.sets import columns_in_sets, set_of, set_titles
from apkjury.progress import Progress, silent
from apkjury.public import public
from apkjury.results.base import Run
from apkjury.results.studies import FeatureAlone, SelectResult, SetCount
from apkjury.selection.methods import Selection, Top, check_method, select_from_rows
from apkjury.selection.rankers import info_gain
from apkjury.selection.rows import Rows
from apkjury.selection.settings import SELECT
from apkjury.tables.load import TableLike, open_table
from apkjury.tables.rarity import with_nameable_features
from apkjury.tables.table import Table, loaded
from apkjury.tables.unknown import learnable
from apkjury.text import counted, option
from apkjury.training.settings import TrainSettings
from apkjury.training.splits import marked_by_selection, split_rows


def univariate_rules(rows: Rows) -> list[tuple[str, float, float]]:
    """For each feature: the values that are commoner in malware, their recall and their FPR."""
    counts = rows.single_counts
    shares = counts.cells / counts.classes[:, None]
    flagged = shares[MALWARE] > shares[BENIGN]
    recall, fpr = (counts.by_feature(shares[label] * flagged) for label in (MALWARE, BENIGN))
    present, absent = flagged[: counts.width], flagged[-counts.width :]
    rules = np.select([present, absent], ["present", "absent"], "never").tolist()
    for column, (cuts, _) in rows.levels.items():
        others = flagged[counts.indicators_of(column)][: len(cuts)]
        rules[column] = _ranges(cuts, np.insert(others, (cuts < 0).sum(), absent[column]))
    return list(zip(rules, recall.tolist(), fpr.tolist(), strict=True))


def _ranges(cuts: Floats, flagged: Bools) -> str:
    """The flagged levels in words, neighbours joined."""
    edges = np.flatnonzero(np.diff(flagged, prepend=False, append=False)).reshape(-1, 2)
    phrases = []
    for first, stop in edges.tolist():
        above = [f"above {cuts[first - 1]:.7g}"] if first else []
        up_to = [f"up to {cuts[stop - 1]:.7g}"] if stop <= len(cuts) else []
        phrases.append(" ".join(above + up_to))
    return ", or ".join(phrases) or "never"


@dataclass(frozen=True)
class Selected(Run):
    """The table with only the chosen features, and the account of the choice."""

    table: Table
    result: SelectResult


@public(SELECT)
def select(
    *data: TableLike,
    method: str = "info-gain",
    top: Top = None,
    sets: Sequence[str] = (),
    label: str | None = None,
    positive: str | None = None,
    drop: Sequence[str] = (),
    keep: Sequence[str] = (),
    test_share: float = 0.2,
    seed: int = 0,
    progress: Progress = silent,
) -> Selected:
    """Choose the features that best tell malware from benign apps.

    Returns the reduced `.table`, and the `.result` with each feature's score. The table has all
    rows. It marks those that were held out of the choice, and `train` tests on them.

    >>> len(select("apps.csv", method="chi-squared", top=5).result.selected)
    5
    """
    check_method(method, top)
    sets = [sets] if isinstance(sets, str) else list(sets)
    reading: dict[str, Any] = {"label": label, "positive": positive, "drop": drop, "keep": keep}
    table = learnable(open_table(*data, **reading, progress=progress), keep)
    table = table.keep(columns_in_sets(table.features, sets)) if sets else table
    table, hidden = with_nameable_features(table)
    table = loaded(table, values=False)
    split = split_rows(table, TrainSettings(seed=seed), test_share, "test")
    labels = table.labels.copy()
    labels[split.aside] = UNLABELLED
    progress("Selecting", 0, None, method)
    _load_code(method)
    start = time.perf_counter()
    rows = Rows.of(table.values, labels)
    selection = select_from_rows(rows, method, top=top, seed=seed)
    seconds = time.perf_counter() - start

    features = _describe(table.features, rows, selection)
    if len(split.aside):
        hidden.append(
            f"Held {counted(len(split.aside), 'row')} out of the choice, so that `train` can test "
            f"the reduced table on them. {option('test_share', 0)} uses all rows."
        )
    settings = {"method": method, "top": top, "sets": sets, "test_share": test_share, "seed": seed}
    result = SelectResult(
        sources=table.sources,
        notes=(*table.notes, *hidden, *selection.notes),
        settings=settings | reading,
        rows=len(rows.labels),
        selected=tuple(each.name for each in features if each.selected),
        scores={each.name: each.score for each in features if each.score is not None},
        merit=selection.merit,
        features=features,
        sets=_count_sets(features),
        select_seconds=seconds,
    )
    return Selected(marked_by_selection(loaded(table.keep(selection.columns)), split), result)


def _load_code(method: str) -> None:
    """Importing and compiling are no part of a method's time, so a tiny table goes first."""
    select_from_rows(Rows.of(np.eye(2), [0, 1]), method)


def _describe(
    features: Sequence[Feature], rows: Rows, selection: Selection
) -> tuple[FeatureAlone, ...]:
    scores, chosen, rules = selection.scores, set(selection.order), univariate_rules(rows)
    ranked = info_gain(rows.single_counts) if scores is None else scores
    by_score = np.argsort(-ranked, kind="stable")
    return tuple(
        FeatureAlone(
            features[column].spelling,
            set_of(features[column]),
            _protection(features[column]),
            column in chosen,
            None if scores is None else float(scores[column]),
            *rules[column],
        )
        for column in dict.fromkeys(selection.order + by_score.tolist())
    )


def _protection(feature: Feature) -> str | None:
    if feature.kind != "permission":
        return None
    name, levels = plain_name(feature), protection_levels()
    return levels.get(f"android.permission.{name}") or levels.get(name)


def _count_sets(features: Sequence[FeatureAlone]) -> tuple[SetCount, ...]:
    sizes = Counter(each.set for each in features)
    chosen = Counter(each.set for each in features if each.selected)
    titles = set_titles().items()
    return tuple(SetCount(name, title, sizes[name], chosen[name]) for name, title in titles)
