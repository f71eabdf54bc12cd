"""From the files that were read to a labelled table, with one row for each distinct app."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from apkjury.apk.notes import shown_path
from apkjury.arrays import UNLABELLED, Ints
from apkjury.results.document import Source
from apkjury.tables.table import Table
from apkjury.triage.matrix import Columns
from apkjury.wording import counted, listed

if TYPE_CHECKING:
    from apkjury.triage.label_sheet import LabelSheet


@dataclass(frozen=True)
class ReadFile:
    path: Path
    sha256: str
    package: str
    columns: Ints
    label: int
    """What its folder says."""


def build_table(files: Sequence[ReadFile], columns: Columns, sheet: LabelSheet | None) -> Table:
    """The first file of each app stands for it; all its copies have a say in its label."""
    apps: dict[str, ReadFile] = {}
    claims: dict[str, set[int]] = defaultdict(set)
    for file in files:
        apps.setdefault(file.sha256, file)
        claims[file.sha256].add(file.label)
    copies = [file.path for file in files if apps[file.sha256] is not file]
    notes = _note("Left out as copies of other files", copies)
    extras = pl.DataFrame(
        [(app.sha256, app.package, shown_path(app.path)) for app in apps.values()],
        schema=["sha256", "package", "path"],
        orient="row",
    )
    if sheet:
        rows, sheet_notes = _rows_by_app(sheet, files)
        notes += sheet_notes
        for sha256, own in rows.items():
            claims[sha256].update(() if sheet.labels is None else sheet.labels[own].tolist())
        extras = _with_sheet(extras, sheet, [min(own, default=None) for own in rows.values()])

    given = [claim - {UNLABELLED} for claim in claims.values()]
    torn = [app.path for app, labels in zip(apps.values(), given, strict=True) if len(labels) > 1]
    notes += _note("Left unlabelled, because they are given as both malware and benign", torn)
    values, features = columns.matrix([app.columns for app in apps.values()])
    return Table(
        values=values,
        features=features,
        labels=np.array([min(own) if len(own) == 1 else UNLABELLED for own in given], np.int8),
        extras=extras,
        sources=(Source("apps", hashlib.sha256("".join(apps).encode()).hexdigest(), len(apps)),),
        source_of_row=np.zeros(len(apps), np.int32),
        known=np.ones((1, len(features)), bool),
        complete=True,
        extracted=True,
        notes=tuple(notes),
    )


def _rows_by_app(
    sheet: LabelSheet, files: Sequence[ReadFile]
) -> tuple[dict[str, list[int]], list[str]]:
    matches = sheet.match([(file.path, file.sha256) for file in files])
    rows: dict[str, list[int]] = defaultdict(list)
    for file, own in zip(files, matches.rows, strict=True):
        rows[file.sha256] += own
    unclear = set(matches.ambiguous)
    absent = [file.path for file in files if not rows[file.sha256] and file.path not in unclear]
    remark = f"Different apps of one name, so {sheet.path} must give their folders or SHA-256"
    notes = _note(remark, matches.ambiguous) + _note(f"Not in {sheet.path}", absent)
    if unused := sheet.other.height - len({row for own in rows.values() for row in own}):
        notes.append(f"No app was read for {counted(unused, 'row')} of {sheet.path}.")
    return rows, notes


def _with_sheet(extras: pl.DataFrame, sheet: LabelSheet, rows: list[int | None]) -> pl.DataFrame:
    """The sheet's other columns beside ours. Its own hash or path would say nothing new."""
    theirs = [
        cells.gather(pl.Series(rows, dtype=pl.Int64)).alias(
            f"sheet_{cells.name}" if cells.name.lower() == "package" else cells.name
        )
        for cells in sheet.other
        if cells.name.lower() not in ("sha256", "path")
    ]
    return extras.with_columns(theirs)


def _note(remark: str, paths: Sequence[Path]) -> list[str]:
    return [f"{remark}: {listed(shown_path(path) for path in paths)}."] if paths else []
