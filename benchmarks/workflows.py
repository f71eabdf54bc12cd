"""Everyday jobs as whole processes, on a tiny input, a usual one and ten times that.

Each runs once as a command and once from Python. A job has a slow corner if its time or memory
grows more than tenfold, or if one way is much slower than the other.
"""

import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path

from measure import APKJURY, HERE, WORK, Job, print_table, run_parts, run_process
from real_apps import cache_folder, fetch

OUT = WORK / "workflow-output"
SUFFIXES = {"app": ".apk", "next_app": ".apk", "matrix": ".npz", "detector": ".safetensors"}
SUFFIXES |= dict.fromkeys(("table", "other_table", "extracted", "real_size"), ".parquet")
# What grows, its tiny size and its usual one.
ROWS, APPS, CLIENTS = ("rows", 200, 3_000), ("apps", 1, 100), ("clients", 4, 10)
HASHES, RULES, SERVICES = ("hashes", 10, 100_000), ("rules", 5, 500), ("services", 2, 500)
Case = tuple[str, tuple[str, int, int], Callable[[int], Job]]


def made(maker: str, size: int) -> str:
    """An input of `workflow_inputs.py`. Another process makes it, to keep ours small."""
    path = WORK / f"workflow-{maker}-{size}{SUFFIXES.get(maker, '')}"
    if not path.exists():
        with tempfile.TemporaryDirectory(dir=WORK) as scratch:
            draft = Path(scratch, path.name)
            run_process([sys.executable, HERE / "workflow_inputs.py", maker, size, draft])
            draft.replace(path)
    return str(path)


def growing(maker: str) -> Callable[[int], str]:
    return partial(made, maker)


def job(command: str, *inputs: object, report: bool = False, **options: object):
    """The command and its function, for a size. An argument may be a function of that size."""

    def of_size(size: int) -> Job:
        paths = [each(size) if callable(each) else each for each in inputs]
        given = {name: each(size) if callable(each) else each for name, each in options.items()}
        flags = [
            f"--{name.strip('_').replace('_', '-')}{'' if value is True else f'={value}'}"
            for name, value in given.items()
        ]
        python = f"apkjury.{command}(*{paths}, **{given})"
        if report:
            flags.append(f"--report={OUT}.html")
            python = f"apkjury.write_report({python}, {f'{OUT}.html'!r})"
        return Job(command, str(size), [command, *paths, *flags], python, allowed=(0, 1))

    return of_size


def scanner(apps: int) -> Job:
    folder = made("small_apps", apps)
    python = (
        "import pathlib\nwith apkjury.Scanner() as scanner:\n"
        f"    for app in pathlib.Path({folder!r}).iterdir(): scanner.scan(app.read_bytes())"
    )
    return replace(job("scan", folder)(apps), python=python)


def append(apps: int) -> Job:
    """Each way adds to a copy of its own."""
    copies = (shutil.copy(made("extracted", apps), f"{OUT}{n}.parquet") for n in (0, 1))
    new = made("small_apps", 100)
    command, python = (job("extract", new, output=copy, append=True)(apps) for copy in copies)
    return replace(command, python=python.python)


def status(runs: int) -> Job:
    folder = made("federation", runs)
    python = f"from apkjury import deploy; deploy.status({folder!r})"
    return Job("status", str(runs), ["federation", "status", folder], python)


def print_growth(title: str, cases: Iterable[Case]) -> None:
    def both_ways(job: Job):
        command = run_process([*APKJURY, *job.arguments], allowed=job.allowed)
        return command, run_process([sys.executable, "-c", f"import apkjury\n{job.python}"])

    def row(case: Case) -> list[str]:
        name, (unit, tiny, usual), job_of = case
        runs = [both_ways(job_of(size)) for size in (tiny, usual, 10 * usual)]
        seconds = (" / ".join(f"{run.cpu_seconds:.1f}" for run in pair) for pair in runs)
        peaks = (" / ".join(f"{run.peak_mb:,.0f}" for run in pair) for pair in runs[1:])
        return [name, f"{usual:,} {unit}", *seconds, *peaks]

    columns = "Job", "Usual input", "Tiny, s", "Usual, s", "Tenfold, s", "Usual, MB", "Tenfold, MB"
    print_table(f"{title}: CPU seconds and peak memory, command / Python", columns, map(row, cases))


def real_app() -> str:
    return next(str(path) for path in fetch(cache_folder()) if "ApiDemos" in path.name)


def apps() -> None:
    scan, many = partial(job, "scan", made("small_apps", 1)), growing("small_apps")
    rules, versions = growing("rules"), (growing("app"), growing("next_app"))
    cases = [
        ("`scan --rules`, a real app", RULES, job("scan", real_app(), rules=rules)),
        ("`scan --rules`, 100 apps", RULES, job("scan", many(100), rules=rules)),
        ("`scan --indicators`", HASHES, scan(indicators=growing("hashes"))),
        ("`scan --indicators`, STIX", ("indicators", 10, 10_000), scan(indicators=growing("stix"))),
        ("`scan --allow`", HASHES, scan(allow=growing("hashes"))),
        ("`scan --traces`, one log", ("lines", 100, 100_000), scan(traces=growing("strace"))),
        ("`scan --traces`, a log each", APPS, job("scan", many, traces=growing("traces"))),
        ("`scan` / a `Scanner` call each", APPS, scanner),
        ("`inspect --report`", SERVICES, job("inspect", versions[0], report=True)),
        ("`diff --report`", SERVICES, job("diff", *versions, report=True)),
        ("`extract --append` of 100 apps", ("old apps", 10, 300), append),
    ]
    print_growth("Apps", cases)


def tables() -> None:
    similar, queries = partial(job, "similar", report=True), growing("other_table")
    real_size, known = ("known apps", 10, 300), growing("table")
    cases = [
        ("`select`, libsvm", ROWS, job("select", growing("libsvm"))),
        ("`select`, JSON", ROWS, job("select", growing("records"))),
        ("`select`, `.npz`", ROWS, job("select", growing("matrix"))),
        ("`select`, Drebin's folder", ROWS, job("select", growing("drebin_folder"))),
        ("`similar`, 200 rows", ("known rows", *ROWS[1:]), similar(queries(200), in_=known)),
        ("`similar`, 3,000 known", ("rows", 10, 300), similar(queries, in_=known(3_000))),
        ("`similar`, a real app", real_size, similar(real_app(), in_=growing("real_size"))),
    ]
    print_growth("Tables", cases)


def detectors() -> None:
    table, blend, other = growing("table"), made("detector", 3_000), made("detector", 200)
    by_month = job("evaluate", table, detector=blend, by="month", against=other, report=True)
    picks = job("predict", table, detector=blend, to_label=lambda rows: rows // 30)
    export = job("export", growing("detector"), output=f"{OUT}.onnx")
    cases = [
        ("`train --model trees`", ROWS, job("train", table, model="trees")),
        ("`train --from`", ROWS, job("train", table, from_=blend)),
        ("`evaluate --by month --against`", ROWS, by_month),
        ("`predict --to-label`, 1 in 30", ROWS, picks),
        ("`export` of a blend", ("training rows", 200, 300), export),
    ]
    print_growth("Detectors", cases)


def federations() -> None:
    simulate = partial(job, "simulate", made("table", 3_000), clients=int, rounds=3)
    personal = job("simulate", growing("table"), clients=3, rounds=3, baselines=True)

    def attacked(strategy: str, fault: str, **more: object) -> Case:
        run = simulate(strategy=strategy, fault=fault, faulty=lambda clients: clients // 4, **more)
        return f"`{strategy}` under `{fault}`", CLIENTS, run

    cases = [
        ("`simulate --secure`", ("clients", 3, 5), simulate(secure=True)),
        ("`simulate --baselines`, 3 clients", ROWS, personal),
        attacked("gradients", "distributed-backdoor"),
        attacked("geometric-median", "min-max"),
        attacked("fltrust", "inner-product", trusted=made("other_table", 200)),
        ("`federation status`", ("runs", 1, 20), status),
    ]
    run_process([*APKJURY, "simulate", "--rounds=1"])  # compiles
    print_growth("Federations", cases)


if __name__ == "__main__":
    run_parts(apps, tables, detectors, federations)
