"""Folders of apps to a feature table."""

import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from apkjury.apk.notes import shown_path
from apkjury.arrays import BENIGN, MALWARE, UNLABELLED
from apkjury.errors import require
from apkjury.features.of_app import columns_of, lookup_for
from apkjury.files import PathLike, check_writable
from apkjury.progress import Progress, log, silent
from apkjury.results.apps import Extraction, Failure
from apkjury.tables.table import Table
from apkjury.tables.write import check_table_path, write_table
from apkjury.triage.finding import Candidate, Paths, as_paths, find_files, passed_over
from apkjury.triage.journal import Journal, Row, Stamp, stamp_of
from apkjury.triage.labelling import ReadFile, build_table
from apkjury.triage.matrix import Columns
from apkjury.triage.workers import Readers
from apkjury.wording import counted, listed

if TYPE_CHECKING:
    from apkjury.triage.label_sheet import LabelSheet


@dataclass(frozen=True)
class Extracted:
    """A table, and the account of the run that made it."""

    table: Table
    result: Extraction


def extract(
    *paths: Paths,
    output: PathLike | None = None,
    malware: Paths = (),
    benign: Paths = (),
    labels: PathLike | None = None,
    label: str | None = None,
    positive: str | None = None,
    threads: int | None = None,
    progress: Progress = silent,
) -> Extracted:
    """Read every app in these files and folders into a table with one row an app.

    Labels come from the folders `malware` and `benign`, or from the sheet `labels`, which is keyed
    by SHA-256 or file name. With an `output`, the table is written there, and a run that was
    interrupted goes on where it stopped.

    >>> table = extract(malware="bad", benign="good", output="apps.parquet").table  # doctest: +SKIP
    """
    start = time.perf_counter()
    groups = {MALWARE: as_paths(malware), BENIGN: as_paths(benign), UNLABELLED: as_paths(*paths)}
    files = _find(groups)
    if output is not None:
        check_table_path(output)
        named = (path for group in groups.values() for path in group)
        check_writable(output, [*named, *([] if labels is None else [labels])])
    has_folders = bool(groups[MALWARE] or groups[BENIGN])
    sheet = _open_sheet(labels, label, positive, needs_labels=not has_folders)

    batch = _Batch(files)
    with Journal(None if output is None else Path(output)) as journal:
        batch.resume(journal)
        batch.read(journal, threads, progress)
        table = batch.table(sheet)
        if output is not None:
            write_table(table, output)
    classes = Counter(table.labels.tolist())
    result = Extraction(
        output=None if output is None else shown_path(Path(output)),
        rows=len(table),
        malware=classes[MALWARE],
        benign=classes[BENIGN],
        unlabelled=classes[UNLABELLED],
        features=dict(Counter[str](feature.kind for feature in table.features).most_common()),
        duplicates=len(batch.done) - len(table),
        resumed=batch.resumed,
        failures=sorted(batch.failures, key=lambda failure: failure.path),
        seconds=time.perf_counter() - start,
        sources=table.sources,
        notes=(*table.notes, *batch.notes()),
    )
    return Extracted(table, result)


def _find(groups: dict[int, list[Path]]) -> list[tuple[Candidate, int]]:
    """Each file once, with the label of the folder that it is in."""
    require(any(groups.values()), "Name apps or folders of them, or give --malware and --benign.")
    found: dict[Path, tuple[Candidate, int]] = {}
    for label, paths in groups.items():
        for path in paths:
            require(path.exists(), f"There is no file or folder {shown_path(path)}.")
        for file in find_files(paths):
            _, earlier = found.setdefault(file.absolute, (file, label))
            require(
                label in (earlier, UNLABELLED),
                f"{shown_path(file.path)} is under both --malware and --benign.",
            )
    return list(found.values())


def _open_sheet(
    path: PathLike | None, label: str | None, positive: str | None, *, needs_labels: bool
) -> "LabelSheet | None":
    if path is None:
        require(label is None and positive is None, "--label and --positive go with --labels.")
        return None
    from apkjury.triage.label_sheet import LabelSheet  # The readers of sheets are slow to import.

    sheet = LabelSheet(path, label, positive)
    require(
        sheet.labels is not None or not needs_labels,
        f"{path}: no column looks like the label (such as `label`). Name it with --label.",
    )
    return sheet


@dataclass
class _Batch:
    """The files of a run, and what has become of each."""

    files: list[tuple[Candidate, int]]
    done: dict[int, ReadFile] = field(default_factory=dict)
    failures: list[Failure] = field(default_factory=list)
    others: list[str] = field(default_factory=list)
    resumed: int = 0
    _columns: Columns = field(default_factory=Columns)
    _stamps: list[Stamp] = field(default_factory=list)

    def resume(self, journal: Journal) -> None:
        # Taken before reading, so that a file which changes meanwhile is read again next time.
        self._stamps = [stamp_of(file.absolute) for file, _ in self.files]
        index_of = {stamp: index for index, stamp in enumerate(self._stamps)}
        for row in journal.earlier_rows():
            if row.stamp in index_of:
                self._keep(index_of[row.stamp], row)
        self.resumed = len(self.done)
        if self.resumed:
            log.info(f"Going on after the {counted(self.resumed, 'app')} of an interrupted run.")

    def read(self, journal: Journal, threads: int | None, progress: Progress) -> None:
        left = [index for index in range(len(self.files)) if index not in self.done]
        progress("Reading apps", self.resumed, len(self.files))
        with Readers(len(left), threads) as readers:
            paths = [self.files[index][0].path for index in left]
            replies = readers.read(paths, lookup_for(), features_only=True)
            for count, (place, reply) in enumerate(replies, self.resumed + 1):
                index = left[place]
                file = self.files[index][0]
                if app := reply.app:
                    row = Row(self._stamps[index], app.sha256, app.package, list(columns_of(app)))
                    journal.add(row)
                    self._keep(index, row)
                elif file.is_passed_over(reply):
                    self.others.append(shown_path(file.path))
                else:
                    self.failures.append(Failure(shown_path(file.path), reply.error))
                progress("Reading apps", count, len(self.files))

    def _keep(self, index: int, row: Row) -> None:
        file, label = self.files[index]
        columns = self._columns.numbered(row.columns)
        self.done[index] = ReadFile(file.path, row.sha256, row.package, columns, label)

    def notes(self) -> Iterator[str]:
        if failed := sorted(failure.path for failure in self.failures):
            yield f"The table lacks {counted(len(failed), 'unreadable file')}: {listed(failed)}."
        yield from passed_over(sorted(self.others))

    def table(self, sheet: "LabelSheet | None") -> Table:
        causes = [
            f"{failure.path} ({failure.error.removesuffix('.')})" for failure in self.failures
        ]
        require(self.done or not causes, f"No app could be read: {listed(causes, 3)}.")
        require(self.done, "There are no apps in these paths.")
        table = build_table([self.done[index] for index in sorted(self.done)], self._columns, sheet)
        require(table.features, "These apps have no features at all, so there is no table.")
        return table
