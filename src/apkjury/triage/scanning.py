"""Verdicts for files and folders of apps."""

import os
import time
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path

from apkjury.apk.notes import shown_path
from apkjury.detector.file import DetectorLike, load_detector
from apkjury.errors import require
from apkjury.progress import Progress, silent
from apkjury.results.scan import Scan, Verdict
from apkjury.triage.finding import Candidate, Paths, as_paths, find_files, passed_over
from apkjury.triage.judge import Judge
from apkjury.triage.messages import Reply
from apkjury.triage.workers import Readers
from apkjury.wording import listed

_APPS_AT_ONCE = 16


def scan(
    *paths: Paths,
    detector: DetectorLike = None,
    threads: int | None = None,
    progress: Progress = silent,
    on_verdict: Callable[[Verdict], object] | None = None,
) -> Scan:
    """Judge each app in these files and folders, by default with the bundled detector.

    An app that cannot be read gets the verdict `error`. `on_verdict` receives each verdict, in
    order, while the scan still runs.

    >>> scan("downloads").apps[0].verdict  # doctest: +SKIP
    'suspicious'
    """
    start, given = time.perf_counter(), as_paths(*paths)
    require(given, "Name at least one app or folder to scan.")
    files = find_files(given)
    verdicts, others = [], []
    with Readers(len(files), threads) as readers:
        model = load_detector(detector)
        judge = Judge(model)
        progress("Scanning", 0, len(files))
        replies = readers.read([file.path for file in files], judge.lookup)
        for done, verdict in enumerate(_in_order(_judged(judge, files, replies))):
            progress("Scanning", done + 1, len(files))
            if verdict is None:
                others.append(shown_path(files[done].path))
                continue
            verdicts.append(verdict)
            if on_verdict:
                on_verdict(verdict)
    require(verdicts, f"There are no apps in {listed(shown_path(path) for path in given)}.")
    return Scan(
        detector=_name(detector),
        threshold=model.threshold,
        apps=verdicts,
        seconds=time.perf_counter() - start,
        sources=model.card.sources,
        notes=(*model.warnings, *passed_over(others)),
    )


def _judged(
    judge: Judge, files: list[Candidate], replies: Iterator[tuple[int, Reply]]
) -> Iterator[tuple[int, Verdict | None]]:
    """Each file's index and verdict, which is None for a file that is passed over."""
    while batch := list(islice(replies, _APPS_AT_ONCE)):
        verdicts = judge.verdicts([reply.app for _, reply in batch if reply.app])
        for index, reply in batch:
            yield index, next(verdicts) if reply.app else _failure(files[index], reply)


def _failure(file: Candidate, reply: Reply) -> Verdict | None:
    if file.is_passed_over(reply):
        return None
    path = shown_path(file.path)
    return Verdict(path=path, sha256=reply.sha256, verdict="error", error=reply.error)


def _in_order(items: Iterable[tuple[int, Verdict | None]]) -> Iterator[Verdict | None]:
    early, due = {}, 0
    for index, item in items:
        early[index] = item
        while due in early:
            yield early.pop(due)
            due += 1


def _name(detector: DetectorLike) -> str:
    if isinstance(detector, str | os.PathLike):
        return shown_path(Path(detector))
    return "bundled" if detector is None else "in memory"
