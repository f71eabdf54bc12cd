"""The time that a task has left."""

import time
from collections import defaultdict, deque
from collections.abc import Callable
from datetime import timedelta

from apkjury.progress import Progress

SECONDS_BETWEEN_LINES = 30


class Pace:
    """Judges by the later half of the time so far.

    That forgets work which a resumed run found done. Rich's own estimate looks back a fixed
    time, and has none when a step takes longer.
    """

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock, self._start = clock, clock()
        self._marks: deque[tuple[float, int]] = deque()

    def time_left(self, done: int, total: int | None) -> str:
        """Note how far the task is. The text is empty if it is over, or there is no telling."""
        now, marks = self._clock(), self._marks
        if marks and done < marks[-1][1]:  # the task has begun again
            marks.clear()
            self._start = now
        while len(marks) > 1 and marks[1][0] < (self._start + now) / 2:
            marks.popleft()
        marks.append((now, done))
        then, done_then = marks[0]
        if not total or not done_then < done < total:
            return ""
        seconds = (total - done) * (now - then) / (done - done_then)
        return f"{timedelta(seconds=round(seconds))} left"


def progress_lines(say: Callable[[str], None]) -> Progress:
    """Progress for a log: a line at most every half minute."""
    paces, last = defaultdict[str, Pace](Pace), time.monotonic()

    def advance(task: str, done: int, total: int | None, detail: str = "") -> None:
        nonlocal last
        left = paces[task].time_left(done, total)
        if total and time.monotonic() - last >= SECONDS_BETWEEN_LINES:
            say(", ".join(filter(None, [f"{task}: {done / total:.0%}", detail, left])))
            last = time.monotonic()

    return advance
