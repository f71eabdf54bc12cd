"""Loading tables from files and by name."""

import hashlib
import os
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Literal, TypeAlias

import numpy as np
from scipy import sparse

from apkjury.arrays import UNLABELLED
from apkjury.errors import UserError, require
from apkjury.files import PathLike, sha256_of
from apkjury.progress import Progress, silent
from apkjury.results.document import Source
from apkjury.tables.about import about
from apkjury.tables.align import pool
from apkjury.tables.choices import Choices, apply_choices, suggestion
from apkjury.tables.download import fetch, local_path
from apkjury.tables.frames import is_parquet, read_sheet
from apkjury.tables.labels import blank_note, relabelled
from apkjury.tables.registry import REGISTRY, Dataset
from apkjury.tables.roles import TableBuilder, without_label_copies
from apkjury.tables.sample import SYNTHETIC_NOTE
from apkjury.tables.stored import read_stored
from apkjury.tables.streams import Content
from apkjury.tables.table import Table
from apkjury.wording import listed

TableLike: TypeAlias = PathLike | Table
"""A file, a name from the registry, or a table."""


def load_table(
    *data: TableLike,
    label: str | None = None,
    positive: str | None = None,
    drop: Sequence[str] | None = (),
    keep: Sequence[str] | None = (),
    labelled: bool | Literal["column"] = True,
    progress: Progress = silent,
) -> Table:
    """Read tables and pool them by feature name.

    `label` names the label column and `positive` its value for malware, where those are not
    obvious. `drop` leaves features out, and `keep` uses columns that look like none; both take
    names, wildcards, `kind:KIND` and `non-apk`. With `labelled=False`, labels may be absent;
    with `"column"`, a table needs a label column, which may be empty.

    >>> table = load_table("drebin", "ours.csv", drop=["non-apk"])  # doctest: +SKIP
    """
    require(data, "Name a table: a file, or one that `apkjury datasets` lists.")
    choices = Choices(label, positive, _patterns(drop), _patterns(keep), bool(labelled))
    tables = [_load(item, choices, progress, alone=len(data) == 1) for item in data]
    names = listed(source.name for table in tables for source in table.sources)
    require(
        labelled is not True or any((table.labels != UNLABELLED).any() for table in tables),
        f"{names}: No row has a label. Name a column of labels with --label; `extract` takes "
        "labels from --labels, or from --malware and --benign.",
    )
    table = pool(tables)
    return apply_choices(without_label_copies(table) if len(tables) > 1 else table, choices)


def input_paths(data: TableLike | Iterable[TableLike]) -> list[Path]:
    """The files that loading would read, so that no output overwrites one."""
    paths: list[Path] = []
    for item in [data] if isinstance(data, str | os.PathLike | Table) else data:
        if dataset := _dataset(item):
            paths += map(local_path, dataset.files)
        elif not isinstance(item, Table):
            paths.append(Path(item))
    return paths


def _patterns(given: Sequence[str] | None) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given or ())


def _dataset(item: TableLike) -> Dataset | None:
    named = isinstance(item, str) and item.lower() in REGISTRY and not Path(item).is_file()
    return REGISTRY[str(item).lower()] if named else None


def _load(item: TableLike, choices: Choices, progress: Progress, *, alone: bool) -> Table:
    if isinstance(item, Table):
        return relabelled(item, choices.label, choices.positive) if alone else item
    require(
        isinstance(item, str | os.PathLike),
        f"Data is a file name or a Table, not {type(item).__name__}. `table_from` makes a Table of "
        "a frame or matrix, and what `extract` or `select` returns has one as `.table`.",
    )
    dataset = _dataset(item)
    with about(item):
        if dataset:
            # In a pool, `label` and `positive` describe the user's own files.
            table = _load_dataset(dataset, choices if alone else Choices(), progress)
        else:
            table = _load_file(Path(item), choices, progress)
    name = dataset.name if dataset else Path(item).name
    return replace(table, notes=tuple(f"{name}: {note}" for note in table.notes))


def _load_file(path: Path, choices: Choices, progress: Progress) -> Table:
    if not path.exists():
        hint = suggestion(str(path).lower(), list(REGISTRY))
        raise UserError(f"There is no such file, and `apkjury datasets` has no such name.{hint}")
    content = Content(path, progress)
    with ThreadPoolExecutor(1) as background:
        digest = background.submit(sha256_of, path)
        table = _read(content, choices)
    synthetic = any(source.synthetic for source in table.sources)
    if synthetic:
        table = replace(table, notes=(*table.notes, SYNTHETIC_NOTE))
    if len(table.sources) > 1:
        return table
    source = Source(path.name, digest.result(), len(table), synthetic, table.sources[0].credit)
    return replace(table, sources=(source,))


def _read(content: Content, choices: Choices) -> Table:
    if is_parquet(content) and (stored := read_stored(content)) is not None:
        require(len(stored), "It has no rows.")
        stored = relabelled(stored, choices.label, choices.positive)
        return replace(stored, notes=blank_note(stored.labels))
    builder = TableBuilder(choices)
    return builder.table(read_sheet(content, builder.wanted))


def _load_dataset(dataset: Dataset, choices: Choices, progress: Progress) -> Table:
    contents = [Content(fetch(file, progress), progress, "utf-8") for file in dataset.files]
    with ThreadPoolExecutor(len(contents)) as readers:
        parts = list(readers.map(lambda content: _read(content, choices), contents))
    table, digest = parts[0], dataset.files[0].sha256
    if len(parts) > 1:
        digest = hashlib.sha256("".join(f.sha256 for f in dataset.files).encode()).hexdigest()
        table = replace(
            table,
            values=sparse.hstack([part.values for part in parts], format="csr"),
            features=tuple(feature for part in parts for feature in part.features),
            known=np.hstack([part.known for part in parts]),
        )
    packaging = {note for content in contents for note in content.notes}
    notes = [dataset.caveat, *(note for part in parts for note in part.notes)]
    return replace(
        table,
        sources=(Source(dataset.name, digest, len(table), credit=dataset.credit),),
        notes=tuple(note for note in notes if note and note not in packaging),
    )
