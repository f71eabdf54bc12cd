"""Folders of apps to a feature table."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, filterfalse
from pathlib import Path
from typing import TYPE_CHECKING

from apkjury.apk.dex import Lookup
from apkjury.apk.notes import shown_path
from apkjury.disk.records import batched
from apkjury.errors import require
from apkjury.features.matching import lookup_for
from apkjury.files import PathLike, check_writable
from apkjury.label_codes import BENIGN, MALWARE, UNLABELLED
from apkjury.progress import Progress, log, silent
from apkjury.public import public
from apkjury.results.apps import Extraction, Failure
from apkjury.results.base import Run
from apkjury.rules.ruleset import RuleSet, load_rules
from apkjury.scanning.discovery import Paths, Search, as_paths
from apkjury.scanning.inputs import InputFile, find_files, no_apps, with_splits_joined
from apkjury.scanning.journal import Journal
from apkjury.scanning.messages import Reply
from apkjury.scanning.settings import EXTRACT
from apkjury.scanning.workers import Readers, readers_for
from apkjury.text import counted, listed, option
from apkjury.traces.folder import TraceFolder

if TYPE_CHECKING:
    import polars as pl

    from apkjury.scanning.label_sheet import LabelSheet
    from apkjury.scanning.tabulating import EarlierTable, Tabulated
    from apkjury.tables.table import Table

FILES_AT_ONCE = 20_000


@dataclass(frozen=True)
class Extracted(Run):
    """A feature table, and a summary of the run that made it."""

    _table: Table
    result: Extraction

    @cached_property
    def table(self) -> Table:
        """The whole table. A large one stays on disk until this is first used."""
        from apkjury.tables.table import loaded

        return loaded(self._table)

    def to_polars(self, field: str | None = None) -> pl.DataFrame:
        """The feature table, or the records in a field of `result`, such as "failures"."""
        return self.result.to_polars(field) if field else self.table.to_polars()


@public(EXTRACT)
def extract(
    *paths: Paths,
    output: PathLike | None = None,
    malware: Paths = (),
    benign: Paths = (),
    labels: PathLike | None = None,
    append: bool = False,
    label: str | None = None,
    positive: str | None = None,
    rules: Paths = (),
    traces: PathLike | None = None,
    threads: int | None = None,
    scheduler: str | None = None,
    follow_links: bool = False,
    progress: Progress = silent,
) -> Extracted:
    """Read every app in these files and folders into a table with one row an app.

    Labels come from the folders `malware` and `benign`, or from the sheet `labels`, which is keyed
    by SHA-256 or file name. Apps that cannot be read are in `result.failures`. With an `output`,
    the table is written there, and a run that was interrupted resumes where it stopped. With
    `append`, the apps are added to that table.

    >>> len(extract(malware="bad", benign="good", output="apps.parquet").table)
    2
    """
    start = time.perf_counter()
    groups = {MALWARE: as_paths(malware), BENIGN: as_paths(benign), UNLABELLED: as_paths(*paths)}
    search = Search(as_paths(*groups.values()), follow_links=follow_links)
    files = find_files(groups, search)
    if output is not None:
        check_writable(output, as_paths(*groups.values(), labels or ()))
    trace_folder = None if traces is None else TraceFolder(Path(traces))
    rule_set = load_rules(as_paths(rules))
    with Journal(None if output is None else Path(output), rule_set.digest) as journal:
        earlier = _earlier_table(output, rule_set) if append else None
        known = earlier.rows_by_stamp if earlier else {}
        with readers_for(len(files), threads, scheduler, features_only=True) as readers:
            batch = _Batch(with_splits_joined(files, readers, known), journal, known, search)
            replies = batch.read(readers, lookup_for(also=rule_set.features))
            # Polars and SciPy load while the first apps are read.
            from apkjury.scanning.tabulating import build_table
            from apkjury.tables.stored import Origin
            from apkjury.tables.write import check_table_path, save_table

            if output is not None:
                check_table_path(output)
            has_folders = bool(groups[MALWARE] or groups[BENIGN])
            sheet = _open_sheet(labels, label, positive, needs_labels=not has_folders)
            batch.take(replies, rule_set, progress)
        batch.require_apps(groups)
        progress("Writing the table", 0, None)
        built = build_table(batch.apps, journal, earlier, sheet, trace_folder)
        if output is not None:
            save_table(built.table, output, Origin(rule_set.digest, built.stamps))
    return Extracted(built.table, batch.result(built, output, time.perf_counter() - start))


def _earlier_table(output: PathLike | None, rules: RuleSet) -> EarlierTable | None:
    from apkjury.scanning.tabulating import EarlierTable

    path = Path(output or "")
    require(
        path.suffix.lower() == ".parquet",
        f"{option('append')} needs a .parquet table as {option('output')}.",
    )
    return EarlierTable.at(path, rules.digest) if path.exists() else None


def _open_sheet(
    path: PathLike | None, label: str | None, positive: str | None, *, needs_labels: bool
) -> LabelSheet | None:
    if path is None:
        require(
            label is None and positive is None,
            f"{option('label')} and {option('positive')} need {option('labels')}.",
        )
        return None
    from apkjury.scanning.label_sheet import LabelSheet

    sheet = LabelSheet(path, label, positive)
    require(
        sheet.labels is not None or not needs_labels,
        f"{path}: no column looks like the label (such as `label`). "
        f"Name it with {option('label')}.",
    )
    return sheet


class _Batch:
    """The files of a run, and what has become of those that had not been read before."""

    def __init__(
        self, files: Sequence[InputFile], journal: Journal, known: Container[int], search: Search
    ) -> None:
        self._files, self._journal, self._known, self._search = files, journal, known, search
        self.failures: list[Failure] = []
        self._not_apps: list[str] = []
        self._resumed = sum(file.stamp in journal.places for file in files)
        self._done = sum(map(self._is_read, files))

    def _is_read(self, file: InputFile) -> bool:
        return file.stamp in self._known or file.stamp in self._journal.places

    def apps(self) -> Iterator[InputFile]:
        return filter(self._is_read, self._files)

    def read(self, readers: Readers, lookup: Lookup) -> Iterator[tuple[InputFile, Reply]]:
        """Each unread file with its reply. The reading begins at once."""

        def replies(files: list[InputFile]) -> Iterator[tuple[InputFile, Reply]]:
            return zip(files, readers.read([file.candidate for file in files], lookup), strict=True)

        parts = map(replies, batched(filterfalse(self._is_read, self._files), FILES_AT_ONCE))
        return chain(next(parts, ()), chain.from_iterable(parts))

    def take(
        self, replies: Iterable[tuple[InputFile, Reply]], rules: RuleSet, progress: Progress
    ) -> None:
        if self._resumed:
            log.info(f"Resuming an interrupted run after {counted(self._resumed, 'app')}.")
        progress("Reading apps", self._done, len(self._files))
        for done, (file, reply) in enumerate(replies, self._done + 1):
            if reply.app:
                reply.app.findings = rules.findings(reply.app)
                self._journal.add(file.stamp, reply.app)
            elif reply.error:
                self.failures.append(Failure(shown_path(file.path), reply.error))
            else:
                self._not_apps.append(shown_path(file.path))
            progress("Reading apps", done, len(self._files))

    def require_apps(self, groups: dict[int, list[Path]]) -> None:
        labels = {file.label for file in self.apps()}
        causes = (f"{each.path} ({each.error.removesuffix('.')})" for each in self.failures)
        require(labels or not self.failures, f"No app could be read: {listed(causes, 3)}.")
        require(labels, " ".join(["There are no apps in these paths.", *self.skipped()]))
        for missing in {MALWARE, BENIGN} - labels:
            if groups[missing]:
                raise no_apps(missing, groups[missing], self.skipped())

    def skipped(self) -> list[str]:
        """Notes on what is not in the table, though it was in the folders."""
        return self._search.notes(self._not_apps)

    def result(self, built: Tabulated, output: PathLike | None, seconds: float) -> Extraction:
        table, joined = built.table, sum(len(file.splits) for file in self._files)
        splits = f"Read {counted(joined, 'split APK')} as part of the app in the same folder."
        classes, failed = Counter(table.labels.tolist()), [each.path for each in self.failures]
        lacking = f"The table lacks {counted(len(failed), 'unreadable file')}: {listed(failed)}."
        return Extraction(
            output=None if output is None else shown_path(Path(output)),
            rows=len(table),
            malware=classes[MALWARE],
            benign=classes[BENIGN],
            unlabelled=classes[UNLABELLED],
            features=dict(Counter[str](feature.kind for feature in table.features).most_common()),
            duplicates=built.copies,
            resumed=self._resumed,
            failures=self.failures,
            passed_over=self._not_apps,
            skipped_links=self._search.skipped_links,
            seconds=seconds,
            sources=table.sources,
            notes=(
                *table.notes,
                *[lacking] * bool(failed),
                *[splits] * bool(joined),
                *self.skipped(),
            ),
        )
