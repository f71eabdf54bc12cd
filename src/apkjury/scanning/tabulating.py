"""From the files that were read to a labelled table, with one row for each distinct app."""

from __future__ import annotations

import hashlib
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, compress, count, groupby, pairwise
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from apkjury.apk.notes import shown_path
from apkjury.arrays import BENIGN, MALWARE, UNLABELLED, Bools, Ints, Sparse
from apkjury.disk.matrix import BLOCK_CELLS, collect, row_blocks
from apkjury.disk.records import batched, collect_records, external_sort
from apkjury.errors import UserError, require
from apkjury.features.feature import Feature
from apkjury.features.meaning import observed_columns, recorded_kinds
from apkjury.features.names import key_of
from apkjury.results.base import Source
from apkjury.scanning.inputs import InputFile
from apkjury.scanning.journal import Journal
from apkjury.tables.align import pooled_extras
from apkjury.tables.formats import is_parquet
from apkjury.tables.stored import read_origin, read_stored
from apkjury.tables.streams import Content
from apkjury.tables.table import TRACES_COLUMN, Table, about
from apkjury.tables.unknown import NO_TRACES, known_by_traces
from apkjury.text import counted, listed, option

if TYPE_CHECKING:
    from apkjury.scanning.label_sheet import LabelSheet
    from apkjury.traces.folder import TraceFolder

_MOST_REMARKS, _ROWS_AT_ONCE = 10, 20_000
_OWN = "sha256", "package", "path"
_FILE = {**dict.fromkeys(_OWN, pl.String), "label": pl.Int8, "stamp": pl.UInt64, "place": pl.Int64}

Files = Callable[[], Iterable[InputFile]]
"""Gives the files that are apps, each time in the same order, until the table is built."""


class EarlierTable(NamedTuple):
    """The table that apps are added to."""

    table: Table
    stamps: pl.Series
    rows_by_stamp: dict[int, int]

    @classmethod
    def at(cls, path: Path, rules_digest: str) -> EarlierTable:
        advice = "Extract the new apps to a second table, and give both tables to `train`."
        with about(path):
            content = Content(path)
            origin = read_origin(content) if is_parquet(content) else None
            table = origin and read_stored(content, streamed=True)
            if origin is None or table is None:
                raise UserError(f"It does not say which files `extract` read for it. {advice}")
            require(
                origin.rules_digest == rules_digest,
                f"It was extracted with other rules, so its findings would not match. Give the "
                f"same {option('rules')} and use the same version of apkjury. Or: {advice}",
            )
        stamps = enumerate(origin.files)
        rows = {int(stamp): row for row, own in stamps for stamp in own.split()}
        return cls(table, origin.files, rows)


class Tabulated(NamedTuple):
    table: Table
    stamps: pl.Series
    """For each row, those of its files, as text."""
    copies: int


def build_table(
    files: Files,
    journal: Journal,
    earlier: EarlierTable | None,
    sheet: LabelSheet | None,
    traces: TraceFolder | None,
) -> Tabulated:
    """The first file of each app stands for it; the labels of all its copies must agree.

    The rows of an `earlier` table come first. They change only where this run gives a label.
    """
    old = earlier.table if earlier else None
    read, used = _described(files, journal, earlier)
    row_of_file, firsts = _rows_of(read["sha256"], old)
    copies = read["path"].filter(~read["sha256"].is_first_distinct())
    notes = _note("Skipped copies of other files", copies)
    extras, kept = read.select(_OWN)[firsts], len(old or ())
    if old:
        extras = pooled_extras([old.extras, extras], [kept, len(firsts)])
        notes.append(f"Added {counted(len(firsts), 'app')} to the {kept:,} that the table had.")

    claims = [(row_of_file, read["label"].to_numpy())]
    if sheet:
        rows, lines, sheet_notes = _sheet_lines(sheet, files, read, row_of_file, is_whole=not old)
        claims += [] if sheet.labels is None else [(rows, sheet.labels[lines])]
        extras, notes = _with_sheet(extras, sheet, rows, lines), notes + sheet_notes
    labels, label_notes = _labels(claims, extras["path"], old)
    notes += label_notes

    cells: Iterable[bytes] = (journal.row(place).columns for place in read["place"][firsts])
    trace_names: list[str] = []
    if traces:
        paths = compress((file.path for file in files()), np.isin(np.arange(len(read)), firsts))
        observed = _Observed(paths, extras, kept, traces, journal.name_count)
        cells, trace_names = map(bytes.__add__, cells, observed.cells), observed.names
        extras, notes = observed.extras, notes + observed.notes
    if TRACES_COLUMN in extras.columns:
        extras = extras.with_columns(pl.col(TRACES_COLUMN).fill_null(NO_TRACES))
    stamps = _stamps(read["stamp"], row_of_file, len(labels), earlier)
    # A million files take some hundred megabytes here, which the names need next.
    del read, row_of_file, firsts, claims
    journal.free_memory()
    if earlier:
        earlier.rows_by_stamp.clear()

    # Columns are numbered as in the journal, then as in the traces, and then as in the old table.
    old_names = (feature.spelling for feature in old.features) if old else ()
    used = np.append(used, np.ones(len(trace_names) + len(old.features if old else ()), bool))
    features, places = _features(chain(journal.names(), trace_names, old_names), used)
    del used
    first_old = journal.name_count + len(trace_names)
    old_blocks = (
        (first_old + b.indices, b.indptr) for b in (row_blocks(old.values) if old else ())
    )
    blocks = (_matrix(*each, places, len(features)) for each in chain(old_blocks, _joined(cells)))
    table = Table(
        values=collect(blocks, len(features), share=0.25),
        features=features,
        labels=labels,
        extras=extras,
        sources=(Source("apps", _digest(extras["sha256"]), len(labels)),),
        source_of_row=np.zeros(len(labels), np.int32),
        known=np.ones((1, len(features)), bool),
        complete=True,
        extracted=True,
        notes=tuple(notes),
    )
    return Tabulated(known_by_traces(table), stamps, len(copies))


def _described(
    files: Files, journal: Journal, earlier: EarlierTable | None
) -> tuple[pl.DataFrame, Bools]:
    """A row for each file, and which of the journal's names they use."""
    used = np.zeros(journal.name_count, bool)  # A file may have gone since an interrupted run.

    def described(file: InputFile) -> tuple[object, ...]:
        path = shown_path(file.path)
        if earlier and (known := earlier.rows_by_stamp.get(file.stamp)) is not None:
            return earlier.table.extras["sha256"][known], None, path, file.label, file.stamp, None
        row = journal.row(place := journal.places[file.stamp])
        used[np.frombuffer(row.columns, np.int32)] = True
        return row.sha256, row.package, path, file.label, file.stamp, place

    parts = batched(map(described, files()), _ROWS_AT_ONCE)
    return pl.concat(pl.DataFrame(part, _FILE, orient="row") for part in parts), used


def _rows_of(hashes: pl.Series, old: Table | None) -> tuple[Ints, Ints]:
    """Each file's row in the table, and the first file of each new row."""
    kept = len(old or ())
    every = pl.concat([old.extras["sha256"], hashes]) if old else hashes
    ranks = every.rank("dense").to_numpy() - 1  # Grouping would take more memory.
    first = np.unique(ranks, return_index=True)[1][ranks]
    firsts, rows = np.unique(first, return_inverse=True)
    return rows[kept:], firsts[kept:].astype(np.int64) - kept


def _labels(
    claims: Sequence[tuple[Ints, Ints]], paths: pl.Series, old: Table | None
) -> tuple[Ints, list[str]]:
    """Each row's label, from pairs of rows and what is said of them."""
    rows, said = map(np.concatenate, zip(*claims, strict=True))
    malware, benign = (
        np.bincount(rows, said == each, len(paths)) > 0 for each in (MALWARE, BENIGN)
    )
    before = np.full(len(paths), UNLABELLED)
    if old:
        before[: len(old)] = old.labels
    labels = np.select([malware & benign, malware, benign], [UNLABELLED, MALWARE, BENIGN], before)
    disputed = "Left without a label, because they are given as both malware and benign"
    changed = paths.filter((before != UNLABELLED) & (labels == 1 - before))
    notes = _note(disputed, paths.filter(malware & benign)) + _note("Changed the label of", changed)
    return labels.astype(np.int8), notes


def _digest(hashes: pl.Series) -> str:
    digest = hashlib.sha256()
    for part in batched(hashes, _ROWS_AT_ONCE):
        digest.update("".join(part).encode())
    return digest.hexdigest()


def _stamps(stamps: pl.Series, rows: Ints, height: int, earlier: EarlierTable | None) -> pl.Series:
    frame = pl.DataFrame({"row": rows, "stamps": stamps.cast(pl.String)})
    # Few apps have several files, and joining takes some hundred bytes for each group.
    has_copies = np.bincount(rows)[rows] > 1
    joined = frame.filter(has_copies).group_by("row").agg(pl.col("stamps").str.join(" "))
    now = pl.concat([frame.filter(~has_copies), joined])
    before = earlier.stamps if earlier else pl.Series(dtype=pl.String)
    return before.extend_constant(None, height - len(before)).scatter(now["row"], now["stamps"])


def _features(names: Iterable[str], used: Bools) -> tuple[tuple[Feature, ...], Ints]:
    """The features in sorted order, and each name's column or -1. Names of one meaning share it."""
    numbered = compress(enumerate(names), used.data)
    keyed = ((*key, name, number) for number, name in numbered if (key := key_of(name)))
    by_key = groupby(external_sort(keyed, tuple[str, str, str, int]), itemgetter(0, 1))
    groups = (list(group) for _, group in by_key)
    merged = (
        (min((each[2] for each in own), key=_is_odd), *own[0][:2], [each[3] for each in own])
        for own in groups
    )
    places = array("i", [-1]) * len(used)

    def in_order() -> Iterator[Feature]:
        ordered = external_sort(merged, tuple[str, str, str, list[int]])
        for column, (spelling, kind, name, numbers) in enumerate(ordered):
            for number in numbers:
                places[number] = column
            yield Feature(kind, name, spelling.strip())

    features = collect_records(in_order(), Feature)
    require(features, "These apps have no features at all, so there is no table.")
    return features, np.frombuffer(places, np.int32)


def _is_odd(spelling: str) -> bool:
    """One app's `ANDROID.PERMISSION.CAMERA` must not name the column of all the others."""
    return " " in spelling or not spelling.rpartition(".")[0].islower()


def _joined(rows: Iterable[bytes]) -> Iterator[tuple[Ints, Ints]]:
    """Blocks of rows, each as the numbers of its names and the places where rows start."""
    numbers, starts = bytearray(), [0]
    for row in rows:
        if starts[-1] > BLOCK_CELLS:
            yield np.frombuffer(numbers, np.int32), np.array(starts, np.int32)
            numbers, starts = bytearray(), [0]
        numbers += row
        starts.append(len(numbers) // 4)
    yield np.frombuffer(numbers, np.int32), np.array(starts, np.int32)


def _matrix(numbers: Ints, starts: Ints, places: Ints, width: int) -> Sparse:
    columns = places[numbers]
    for start, stop in pairwise(starts.tolist()):  # Many times quicker than SciPy's sort.
        columns[start:stop].sort()
    values = csr_array(
        (columns >= 0, columns.clip(0, out=columns), starts), (len(starts) - 1, width)
    )
    values.sum_duplicates()
    values.eliminate_zeros()
    return values.astype(np.float32)


class _Observed:
    """The traces of the apps from row `start` on. Their names are numbered from `first`."""

    def __init__(
        self,
        paths: Iterable[Path],
        extras: pl.DataFrame,
        start: int,
        folder: TraceFolder,
        first: int,
    ) -> None:
        # Repackaged malware must not get the traces of the app whose name it took.
        packages = Counter(package.lower() for package in extras["package"])
        apps = zip(paths, extras["sha256"][start:], extras["package"][start:], strict=True)
        found = [
            folder.traces_of(path, sha256, package, is_shared=packages[package.lower()] > 1)
            for path, sha256, package in apps
        ]
        remarks = list(dict.fromkeys(note for each in found for note in each.notes))
        self.notes = folder.summary(found) + remarks[:_MOST_REMARKS]
        if len(remarks) > _MOST_REMARKS:
            self.notes.append(
                f"There are {len(remarks) - _MOST_REMARKS:,} more such remarks on traces."
            )
        numbers: dict[str, int] = defaultdict(count(first).__next__)
        own = (map(numbers.__getitem__, observed_columns(each)) for each in found)
        self.cells = [array("i", each).tobytes() for each in own]
        self.names = list(numbers)
        before = extras.get_column(TRACES_COLUMN, default=pl.Series([None] * start))[:start]
        kinds = [*before, *(" ".join(recorded_kinds(each)) or None for each in found)]
        self.extras = extras.with_columns(pl.Series(TRACES_COLUMN, kinds, pl.String))


def _sheet_lines(
    sheet: LabelSheet, files: Files, read: pl.DataFrame, row_of_file: Ints, *, is_whole: bool
) -> tuple[Ints, Ints, list[str]]:
    """Pairs of a row of the table and a line of the sheet about it, and notes."""
    matches = sheet.match(zip((file.path for file in files()), read["sha256"], strict=True))
    rows = np.repeat(row_of_file, [len(own or ()) for own in matches])
    lines = np.fromiter(chain.from_iterable(filter(None, matches)), np.int64)
    lacking, unclear = ~np.isin(row_of_file, rows), np.array([own is None for own in matches])
    remark = f"Different apps share a file name, so {sheet.path} must give their paths or hashes"
    notes = _note(remark, read["path"].filter(lacking & unclear))
    notes += _note(f"Not in {sheet.path}", read["path"].filter(lacking & ~unclear))
    if is_whole and (unused := sheet.other.height - len(np.unique(lines))):
        notes.append(f"No app was read for {counted(unused, 'row')} of {sheet.path}.")
    return rows, lines, notes


def _with_sheet(extras: pl.DataFrame, sheet: LabelSheet, rows: Ints, lines: Ints) -> pl.DataFrame:
    """The sheet's other columns beside ours. Its own hash or path would say nothing new."""
    theirs = pl.DataFrame(
        cells.alias(f"sheet_{cells.name}" if cells.name.lower() == "package" else cells.name)
        for cells in sheet.other
        if cells.name.lower() not in ("sha256", "path")
    )
    before = extras.drop(_OWN)
    # A row takes the first line of the sheet that is about it, or else keeps what it had.
    source = sheet.other.height + np.arange(len(extras))
    np.minimum.at(source, rows, lines)
    both = pooled_extras([theirs, before], [sheet.other.height, len(extras)])
    given = {name.lower() for name in theirs.columns}
    cells = [c.gather(source) if c.name.lower() in given else before[c.name] for c in both]
    return extras.select(_OWN).with_columns(cells)


def _note(remark: str, paths: pl.Series) -> list[str]:
    return [f"{remark}: {listed(paths)}."] if len(paths) else []
