"""Lining tables up by feature name: for a detector, and with each other."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np
import polars as pl
from scipy import sparse

from apkjury.arrays import Bools, Floats, Sparse
from apkjury.disk.matrix import map_rows, stack
from apkjury.disk.records import batched
from apkjury.errors import require
from apkjury.features.coding import Ranges
from apkjury.features.feature import Feature
from apkjury.features.kinds import KINDS
from apkjury.features.matching import providers
from apkjury.features.names import identify
from apkjury.public import public
from apkjury.results.training import Card
from apkjury.tables.numbers import NumberColumn, as_text
from apkjury.tables.recode import in_one_coding, in_trained_coding
from apkjury.tables.sheet import from_columns
from apkjury.tables.table import Table, features_like, loaded
from apkjury.tables.unknown import of_kinds, sources_with, untraced_rows
from apkjury.text import counted, listed, option

if TYPE_CHECKING:
    from apkjury.tables.load import TableLike

MIN_COVERAGE = 0.75
NAMES_AT_ONCE = 100_000
_GROUP = re.compile(r"\w+?(:|List_)|[a-z]+_?(?=\d+$)")


class LinedUp(NamedTuple):
    """A table that a detector can score."""

    table: Table
    coverage: float
    """The share of the detector's features that the table has, weighted by how common they are."""
    notes: list[str]


class DetectorInputs(Protocol):
    """What a `Detector` says about the rows that it was trained on."""

    @property
    def features(self) -> tuple[Feature, ...]: ...
    @property
    def low(self) -> Floats: ...
    @property
    def high(self) -> Floats: ...
    @property
    def prevalence(self) -> Floats: ...
    @property
    def card(self) -> Card: ...
    def coverage(self, known: Bools) -> float: ...


def line_up_for(table: Table, detector: DetectorInputs, scored: Bools | None = None) -> LinedUp:
    """The table in a detector's columns and coding. Refuses a table that would get wrong scores.

    A caller that gives `scored`, from `scorable_rows`, must not use the other rows' scores.
    """
    features, filled = detector.features, detector.prevalence.max(axis=0)
    lined = line_up(table, features)
    scored = np.ones(len(table), bool) if scored is None else scored
    for kind, rows in untraced_rows(lined, detector.prevalence).items():
        require(
            not rows[scored].any(),
            f"The detector needs {KINDS[kind].needs}, and {rows.sum():,} of the table's "
            f"{counted(len(table), 'row')} have none. Extract the apps with {option('traces')}, or "
            f"train a detector with {option('drop', f'kind:{kind}')}.",
        )
    in_use = lined.known[np.bincount(lined.source_of_row[scored], minlength=len(lined.known)) > 0]
    coverage = min(map(detector.coverage, in_use), default=1.0)
    known, notes = in_use.all(axis=0), []
    aside = set(table.extras.columns)
    kept = [features[column].spelling for column in np.flatnonzero(known)]
    if kept := [name for name in kept if name in aside]:
        notes.append(f"The detector was trained on {listed(kept)}, so it still uses that.")
    if len(missing := np.flatnonzero(~known)):
        commonest = missing[np.argsort(-filled[missing], kind="stable")]
        examples = ", ".join(features[column].spelling for column in commonest[:3])
        account = (
            f"The table lacks {len(missing):,} of the detector's {len(features):,} features (such "
            f"as {examples}). Weighted by how common they are, its coverage is {coverage:.1%}"
        )
        require(
            coverage >= MIN_COVERAGE,
            f"{account}, and scores need {MIN_COVERAGE:.0%}. Train a detector on these columns.",
        )
        notes.append(f"{account}. The missing features count as absent.")
    lined, coding_notes = in_trained_coding(
        lined, Ranges(detector.low, detector.high, filled), detector.card
    )
    return LinedUp(lined, coverage, notes + coding_notes)


def scorable_rows(table: Table, detector: DetectorInputs) -> tuple[Bools, list[str]]:
    """The rows that have the traces which the detector needs, and a note on the others.

    If no row has them, all count, so that `line_up_for` refuses the table and says why.
    """
    needs_traces = any(KINDS[feature.kind].origin == "trace" for feature in detector.features)
    if needs_traces and (
        lacking := untraced_rows(line_up(table, detector.features), detector.prevalence)
    ):
        lacks = np.any(list(lacking.values()), axis=0)
        needs = " and ".join(KINDS[kind].needs for kind in lacking)
        if not lacks.all():
            return ~lacks, [f"No score for {counted(lacks.sum(), 'row')} without {needs}."]
    return np.ones(len(table), bool), []


@public()
def line_up(table: "TableLike", features: Sequence[Feature]) -> Table:
    """The `table` with exactly these `features`. One that it lacks holds 0 and is not `known`.

    >>> table = synthetic_sample(50)
    >>> len(line_up(table, table.features[:3]).features)
    3
    """
    if not isinstance(table, Table):
        from apkjury.tables.load import load_table  # which imports this module

        table = load_table(table, labelled=False)
    features = tuple(features)
    if features == table.features:
        return table
    found = _providers(features, table)
    # A detector may have been trained on a column that is no feature by default.
    kept = _in_extras(table, features, [i for i, columns in enumerate(found) if columns is None])
    for offset, index in enumerate(kept.values()):
        found[index] = [len(table.features) + offset]
    table = with_extras(table, {name: features[index] for name, index in kept.items()})
    if table.implicit_zeros:
        # Such a file leaves out what none of its apps has, but says nothing of other groups.
        groups = {*map(_group, table.features)} - {("other", "")}
        lacking = (i for i, given in enumerate(found) if given is None)
        for index in [i for i in lacking if _group(features[i]) in groups]:
            found[index] = []

    columns = np.fromiter(chain.from_iterable(given or () for given in found), np.int32)
    targets = np.repeat(np.arange(len(found), dtype=np.int32), [len(c or ()) for c in found])
    known = np.tile([given == [] for given in found], (len(table.known), 1)).astype(bool)
    if not table.known.all():
        # "No app has it" holds only for the rows in which its kind was recorded.
        for kind in {each.kind for each in table.features if KINDS[each.kind].is_new}:
            known[np.ix_(~sources_with(table, kind), of_kinds(features, [kind]))] = False
    np.logical_or.at(known.T, targets, table.known.T[columns])
    width = len(features)
    values = map_rows(
        lambda rows, _: _largest_of(rows, targets, width), table.values[:, columns], width
    )
    return replace(
        table,
        values=values,
        features=features,
        known=known,
        complete=False,
        extracted=False,
        implicit_zeros=False,
    )


def _providers(wanted: Sequence[Feature], table: Table) -> list[list[int] | None]:
    """As `providers`. Of names that are on disk, only those that bear on the answer are held."""
    if isinstance(table.features, tuple):
        return providers(wanted, table.features, complete=table.complete)
    held: dict[int, Feature] = {}
    for number, some in enumerate(batched(table.features, NAMES_AT_ONCE)):
        found = providers(wanted, some, complete=table.complete)
        # One feature of each kind shows that the kind was recorded.
        of_each_kind = {feature.kind: place for place, feature in enumerate(some)}.values()
        for place in sorted({*of_each_kind, *chain.from_iterable(filter(None, found))}):
            held[number * NAMES_AT_ONCE + place] = some[place]
    columns, found = list(held), providers(wanted, list(held.values()), complete=table.complete)
    return [places and [columns[place] for place in places] for places in found]


def _group(feature: Feature) -> tuple[str, str]:
    """A feature's kind and the start of its name, such as `url::`, or the `x` of `x12`."""
    start = _GROUP.match(feature.spelling)
    return feature.kind, start[0] if start else ""


def _in_extras(table: Table, features: Sequence[Feature], lacking: list[int]) -> dict[str, int]:
    names = table.extras.columns
    found = providers([features[index] for index in lacking], identify(names), complete=False)
    return {
        names[given[0]]: index
        for index, given in zip(lacking, found, strict=True)
        if given and not NumberColumn(table.extras[names[given[0]]]).is_text
    }


def _largest_of(values: Sparse, targets: Sparse, width: int) -> Sparse:
    """Move each column to its target. Where several share one, the largest value stands."""
    values.sort_indices()
    data, indices, starts = values.data, targets[values.indices], values.indptr
    if len(data) and (np.diff(targets) == 0).any():
        first = np.concatenate([[True], indices[1:] != indices[:-1]])
        first[starts[starts < len(data)]] = True
        runs = np.flatnonzero(first)
        data, indices = np.maximum.reduceat(data, runs), indices[runs]
        starts = np.searchsorted(runs, starts).astype(np.int32)
    return sparse.csr_array((data, indices, starts), shape=(values.shape[0], width))


def with_extras(table: Table, features: Mapping[str, Feature]) -> Table:
    """The table with these of its extra columns as further features."""
    if not features:
        return table
    columns = [NumberColumn(table.extras[name]).values(None) for name in features]
    # In a pool, a table that lacked the column has no value in it.
    known = np.full((len(table.known), len(columns)), len(table.known) == 1)
    for index, column in enumerate(columns):
        known[table.source_of_row[~np.isnan(column)], index] = True
    gaps = [name for name, column in zip(features, columns, strict=True) if np.isnan(column).any()]
    note = f"Used as features after all: {listed(features)}."
    added, width = from_columns(columns, len(table)), len(table.features) + len(columns)
    return replace(
        table,
        values=map_rows(
            lambda own, at: sparse.hstack([own, added[at]], "csr"), table.values, width
        ),
        features=features_like(table, chain(table.features, features.values())),
        known=np.hstack([table.known, known]),
        notes=(*table.notes, note + (f" Missing cells are 0 in {listed(gaps)}." if gaps else "")),
    )


def pool(tables: Sequence[Table]) -> Table:
    """The rows of all the tables, with every feature that any of them has, in one coding."""
    require(tables, "There is no table to pool.")
    if len(tables) == 1:
        return tables[0]
    tables = [loaded(table, values=False) for table in tables]
    union: dict[object, Feature] = {}
    for feature in chain.from_iterable(table.features for table in tables):
        union.setdefault(feature.key, feature)
    parts = [line_up(table, tuple(union.values())) for table in tables]
    pooled = stacked(parts, pooled_extras([part.extras for part in parts], list(map(len, parts))))
    known = pooled.known
    notes = list(dict.fromkeys(chain.from_iterable(part.notes for part in parts)))
    if not known.all():
        notes.append(
            f"The pooled tables share {known.all(axis=0).sum():,} of "
            f"{counted(len(union), 'feature')}. A feature that a table lacks is 0 in its rows."
        )
    pooled = replace(
        pooled,
        complete=all(table.complete for table in tables),
        notes=tuple(notes),
        implicit_zeros=all(table.implicit_zeros for table in tables),
        extracted=any(table.extracted for table in tables),
    )
    return in_one_coding(pooled)


def stacked(parts: Sequence[Table], extras: pl.DataFrame) -> Table:
    """The rows of tables that have the same features."""
    offsets = np.cumsum([0, *(len(part.sources) for part in parts)], dtype=np.int32)
    return Table(
        values=stack([part.values for part in parts]),
        features=parts[0].features,
        labels=np.concatenate([part.labels for part in parts]),
        extras=extras,
        sources=tuple(chain.from_iterable(part.sources for part in parts)),
        source_of_row=np.concatenate([p.source_of_row + offsets[i] for i, p in enumerate(parts)]),
        known=np.vstack([part.known for part in parts]),
    )


def pooled_extras(frames: Sequence[pl.DataFrame], heights: Sequence[int]) -> pl.DataFrame:
    """One frame below another, by name in any letter case. A frame may have no columns."""
    by_name: dict[str, dict[int, pl.Series]] = {}
    for index, frame in enumerate(frames):
        for cells in frame:
            name = cells.name.lower()
            taken = index in by_name.get(name, ())
            by_name.setdefault(f"\0{cells.name}" if taken else name, {})[index] = cells
    columns = {}
    for pieces in by_name.values():
        types = {cells.dtype for cells in pieces.values()}
        if len(types) > 1:
            numeric = all(dtype.is_numeric() for dtype in types)
            pieces = {i: c.cast(pl.Float64) if numeric else as_text(c) for i, c in pieces.items()}
        first = next(iter(pieces.values()))
        filled = [pieces.get(i, first.clear(height)) for i, height in enumerate(heights)]
        columns[first.name] = pl.concat(filled)
    return pl.DataFrame(columns)
