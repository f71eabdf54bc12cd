"""The time and memory that `--report` adds, on small results and on very large ones."""

import os
import resource
import sys

from measure import HERE, WORK, print_table, run_parts, run_process
from shapes import SHAPES

RESULTS = (
    ("scan", 20),
    ("scan", 10_000),
    ("scan", 100_000),
    ("select", 0),
    ("select", 3),
    ("select", 4),
    ("simulate", 10, 20),
    ("simulate", 50, 200),
    ("simulate", 50, 2_000),
    ("simulate", 1_000, 20),
    ("simulate", 1_000, 200),
    ("compare", 1),
    ("compare", 50),
    ("compare", 500),
)


def scan(apps):
    from apkjury.results.apps import Scan, Verdict
    from apkjury.results.training import Reason

    reasons = tuple(Reason(f"P{n}", f"requests the permission P{n}", 0.5) for n in range(5))
    verdicts = [
        Verdict(
            path=f"store/app-{n}.apk",
            package=f"org.example.app{n}",
            sha256=f"{n:064x}",
            verdict="suspicious" if n > 0.9 * apps else "unflagged",
            score=n / apps,
            reasons=reasons,
        )
        for n in range(apps)
    ]
    return f"{apps:,} apps", Scan(detector="bundled", threshold=0.9, apps=verdicts, seconds=1)


def select(shape):
    import apkjury

    result = apkjury.select(SHAPES[shape].file()).result
    return f"{len(result.selected):,} of {len(result.features):,} features", result


def simulate(clients, rounds):
    """One real round, repeated with other weights."""
    import numpy as np
    from msgspec.structs import replace

    import apkjury

    result, rng = apkjury.simulate(SHAPES[0].file()).result, np.random.default_rng(0)
    result.clients = [replace(result.clients[0], name=f"client {n}") for n in range(clients)]
    result.rounds = [
        replace(result.rounds[0], number=number, weights=weights)
        for number, weights in enumerate(rng.dirichlet([9] * clients, rounds).tolist(), 1)
    ]
    return f"{clients:,} clients, {rounds:,} rounds", result


def compare(categories):
    """One real category, repeated."""
    from msgspec.structs import replace

    import apkjury

    result = apkjury.compare_selectors(SHAPES[0].file(), classifiers="dbn", epochs=1)
    result.groups = [replace(result.groups[0], name=f"category {n}") for n in range(categories)]
    return f"{categories} categories", result


def _cpu_seconds():
    """With those of the process that draws the charts."""
    return sum(os.times()[:4])


def _write_page(command, *sizes):
    """In a process of its own, whose peak memory is read before and after."""
    import apkjury

    name, result = globals()[command](*map(int, sizes))
    start, before = _cpu_seconds(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    apkjury.write_report(result, page := WORK / "report.html")
    seconds, after = _cpu_seconds() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    megabytes = (after - before) / 1024, page.stat().st_size / 1e6
    print(command, name, f"{seconds:.2f}", "{:.0f}\t{:.2f}".format(*megabytes), sep="\t", end="")


def growth():
    program = (
        "import sys; sys.path[0] = sys.argv[1]; import reports as r; r._write_page(*sys.argv[2:])"
    )
    runs = (run_process([sys.executable, "-c", program, HERE, *each]) for each in RESULTS)
    columns = "Command", "Result", "CPU seconds", "More peak MB", "Page MB"
    print_table("Writing a report", columns, (run.output.split("\t") for run in runs))


if __name__ == "__main__":
    run_parts(growth)
