"""Verdicts for apps that arrive one by one, from many callers."""

import threading
import time
from concurrent.futures import Future
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import NamedTuple, Self

from apkjury.results.apps import Verdict
from apkjury.scanning.discovery import Candidate
from apkjury.scanning.messages import Reply
from apkjury.scanning.scanner import Scanner

_LONGEST_WAIT = 0.004


class _Job(NamedTuple):
    file: Candidate
    reading: Future[Reply]
    verdict: Future[Verdict]


class ScanQueue:
    """Each app is read by itself, so a slow one holds up no other.

    Those that are ready at about the same time are then scored together, because scoring one small
    app takes longer than reading it, and scoring ten takes hardly longer than that.
    """

    def __init__(self, scanner: Scanner) -> None:
        self.scanner = scanner
        self._ready = SimpleQueue[_Job | None]()
        self._open: set[Future[Verdict]] = set()
        self._thread = threading.Thread(target=self._work, name="apkjury-judge", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ready.put(None)
        self._thread.join()

    def submit(self, file: Candidate) -> Future[Verdict]:
        """The verdict on one app, with an empty `path`."""
        verdict = Future[Verdict]()
        self._open.add(verdict)
        self.scanner.read(file).add_done_callback(
            lambda reading: self._ready.put(_Job(file, reading, verdict))
        )
        return verdict

    def _work(self) -> None:
        while jobs := self._next_jobs():
            self._open.difference_update(job.verdict for job in jobs)
            self._judge([job for job in jobs if job.verdict.set_running_or_notify_cancel()])

    def _next_jobs(self) -> list[_Job]:
        """One job, and those that follow it closely. There is none once the queue has ended."""
        jobs = [self._ready.get()]
        end = time.monotonic() + _LONGEST_WAIT
        with suppress(Empty):
            # Waiting for all open jobs would make readers, scoring and callers take turns.
            while jobs[-1] and (2 * len(jobs) < len(self._open) or not self._ready.empty()):
                jobs.append(self._ready.get(timeout=max(0, end - time.monotonic())))
        return [job for job in jobs if job] if jobs[-1] else []

    def _judge(self, jobs: list[_Job]) -> None:
        try:
            verdicts = self.scanner.judge([(job.file, job.reading.result()) for job in jobs])
        except Exception as error:
            for job in jobs:  # Only the app that caused the failure gets it.
                if len(jobs) > 1:
                    self._judge([job])
                else:
                    job.verdict.set_exception(error)
        else:
            for job, verdict in zip(jobs, verdicts, strict=True):
                job.verdict.set_result(verdict)
