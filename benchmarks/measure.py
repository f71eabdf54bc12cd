"""What all benchmarks share: their parts, timing, peak memory and Markdown tables."""

import argparse
import os
import platform
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from llvmlite.binding import get_host_cpu_name

APKJURY = (sys.executable, "-m", "apkjury")
HERE = Path(__file__).parent
# Generated inputs and finished runs, which later benchmarks reuse.
WORK = Path(os.environ.get("APKJURY_BENCH", HERE.parent / "build" / "benchmarks")).absolute()
# A Python that has the peers installed; `make bench` makes one.
PEERS = os.environ.get("APKJURY_PEERS", sys.executable)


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


@dataclass(frozen=True)
class Job:
    """One piece of work, as the command, a Python program and the fastest peer each do it."""

    name: str
    input: str
    arguments: Sequence[object]  # of the apkjury command
    python: str  # a program, which follows `import apkjury`
    peer: Sequence[object] = ()  # a whole command line
    allowed: Sequence[int] = (0,)


def print_jobs(title: str, jobs: Iterable[Job]) -> None:
    """Print each job's seconds and peak memory, as whole processes."""

    def quickest(command: Sequence[object], allowed: Sequence[int] = (0,)) -> Process:
        runs = [run_process(command, allowed=allowed)]
        while len(runs) < 3 and sum(run.seconds for run in runs) < 2:
            runs.append(run_process(command, allowed=allowed))
        return min(runs, key=lambda run: run.seconds)

    def row(job: Job) -> list[str]:
        runs = [
            quickest([*APKJURY, *job.arguments], job.allowed),
            quickest([sys.executable, "-c", f"import apkjury\n{job.python}"]),
            *([quickest(job.peer)] if job.peer else []),
        ]
        cells = [f"{run.seconds:.2f} s, {run.peak_mb:,.0f} MB" for run in runs]
        ratio = [f"{runs[2].seconds / runs[0].seconds:.1f}x"] if job.peer else ["", ""]
        return [job.name, job.input, *cells, *ratio]

    print_table(title, ("Job", "Input", "Command", "Python", "Peer", "Ratio"), map(row, jobs))


def run_parts(*parts: Callable[[], object]) -> None:
    """A benchmark's `main`: run the parts that the command line names, or else all."""
    named = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(description=sys.modules["__main__"].__doc__)
    parser.add_argument("parts", nargs="*", metavar="|".join(named))
    chosen = parser.parse_args().parts or list(named)
    if unknown := [name for name in chosen if name not in named]:
        parser.error(f"there is no part {unknown[0]}")
    WORK.mkdir(parents=True, exist_ok=True)
    for name in chosen:
        named[name]()
