"""What all benchmarks share: timing, peak memory and Markdown tables."""

import os
import platform
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from llvmlite.binding import get_host_cpu_name

APKJURY = (sys.executable, "-m", "apkjury")


@dataclass(frozen=True)
class Process:
    seconds: float
    cpu_seconds: float
    peak_mb: float
    output: str


def best_seconds(work: Callable[[], object], repeats: int = 3) -> float:
    """The quickest of several calls: other load on the machine only ever adds time."""
    timings = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        timings.append(time.perf_counter() - start)
    return min(timings)


def run_process(
    command: Sequence[object], env: Mapping[str, str] | None = None, allowed: Sequence[int] = (0,)
) -> Process:
    """Run a whole process and measure it. Its peak memory is at least that of the caller."""
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        start = time.perf_counter()
        child = subprocess.Popen(list(map(str, command)), stdout=out, stderr=err, env=env)
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
        child.returncode = os.waitstatus_to_exitcode(status)
        out.seek(0)
        err.seek(0)
        if child.returncode not in allowed:
            raise RuntimeError(f"{command} failed:\n{err.read()}")
        return Process(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, out.read())


def print_table(title: str, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, each row as soon as it is measured."""
    machine = f"{os.cpu_count()} cores of {get_host_cpu_name()}, Python {platform.python_version()}"
    print(f"\n{title} ({machine})\n\n| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
