"""Reading and scanning apps, beside Androguard, LIEF with apk-info, and Android's own tools.

The real apps of `apks.tsv` are fetched into the folder that APKJURY_APKS names. `agreement` and
`mirror` need aapt2, dexdump and smali.
"""

import json
import sys
from dataclasses import replace
from pathlib import Path

from app_shapes import SHAPES, made
from measure import (
    APKJURY,
    HERE,
    PEERS,
    WORK,
    Job,
    print_jobs,
    print_table,
    run_parts,
    run_process,
)
from real_apps import cache_folder, fetch

TENFOLD = [
    "130 real apps",
    "20,000 small apps",
    "one app, 700 MB of DEX",
    "one app, 50,000 assets, 1 GB",
]
TABLE = WORK / "apps.parquet"
IMPORTS = """
import os
os.environ["OPENBLAS_NUM_THREADS"] = "1"
import numpy, polars, scipy.sparse, typer
"""
ONE_READER = """
import sys
from pathlib import Path
from apkjury.apk.reader import read_app
from apkjury.features.matching import columns_of, lookup_for
apps = (read_app(Path(path), lookup_for(), features_only=True) for path in sys.argv[1:])
print(sum(len(columns_of(app)) for app in apps))
"""


def quickest(command, repeats, key=lambda process: process.cpu_seconds):
    return min((run_process(command, allowed=(0, 1)) for _ in range(repeats)), key=key)


def lookup(detector: Path | None = None) -> Path:
    """For the peers: what a scan with this detector looks for in code, or else `extract`."""
    from apkjury.apk.platform import FRAMEWORK_PREFIXES
    from apkjury.detector_header import peek_features
    from apkjury.features.matching import lookup_for
    from apkjury.rules.ruleset import load_rules

    found = lookup_for(peek_features(detector) if detector else None, load_rules().features)
    lists = {
        "texts": found.strings.values(),
        "classes": found.classes,
        "framework": FRAMEWORK_PREFIXES,
    }
    texts = {key: [each.decode() for each in items] for key, items in lists.items()}
    path = WORK / f"app-lookup-{detector.stem if detector else 'extract'}.json"
    path.write_text(json.dumps(texts | {"indirect": found.indirect}))
    return path


def drebin_detector() -> Path:
    """One with permissions, intents, methods and strings."""
    path = WORK / "apps-drebin.safetensors"
    if not path.exists():
        run_process([*APKJURY, "train", "drebin", "-o", path])
    return path


def cpu() -> None:
    apps = fetch(cache_folder())
    peer = run_process([PEERS, HERE / "peers/androguard_features.py", lookup(), *apps])
    many = quickest([*APKJURY, "extract", made("130 real apps"), "-o", TABLE], 2)
    runs = {
        "Androguard, no cross-references": peer,
        "apkjury's reader, one process": quickest([sys.executable, "-c", ONE_READER, *apps], 3),
        "`extract`": quickest([*APKJURY, "extract", *apps, "-o", TABLE], 3),
        "Importing NumPy, Polars, SciPy and Typer": quickest([sys.executable, "-c", IMPORTS], 3),
        "`extract` of 130 apps, divided by ten": replace(
            many, seconds=many.seconds / 10, cpu_seconds=many.cpu_seconds / 10
        ),
        "`scan`, Drebin's features": quickest(
            [*APKJURY, "scan", *apps, "--detector", drebin_detector()], 3
        ),
    }
    print_table(
        f"{len(apps)} apps, whole processes",
        ("Reader", "Seconds", "CPU seconds", "Less time", "Less CPU", "Largest process, MB"),
        (
            (
                name,
                f"{run.seconds:.2f}",
                f"{run.cpu_seconds:.2f}",
                f"{peer.seconds / run.seconds:.0f}x",
                f"{peer.cpu_seconds / run.cpu_seconds:.0f}x",
                f"{run.peak_mb:.0f}",
            )
            for name, run in runs.items()
        ),
    )


def startup() -> None:
    scan = [*APKJURY, "scan", made("one tiny app"), "--detector", drebin_detector()]
    commands = {
        '`python -c "import numpy"`': [sys.executable, "-c", "import numpy"],
        "`scan` of one tiny app": scan,
        "`card`": [*APKJURY, "card"],
    }
    seconds = [quickest(c, 10, lambda process: process.seconds).seconds for c in commands.values()]
    rows = zip(commands, seconds, strict=True)
    print_table(
        "Start-up, best of 10",
        ("Command", "Seconds", "Ratio"),
        ((name, f"{taken:.3f}", f"{taken / seconds[0]:.1f}") for name, taken in rows),
    )


def jobs(shape: str) -> list[Job]:
    from apkjury.detector_header import BUNDLED

    path, table, detector = str(made(shape)), str(TABLE), drebin_detector()

    def job(name, arguments, python, peer_job, wanted, *more):
        peer = [PEERS, HERE / "peers/lief_apps.py", peer_job, wanted, path, *more]
        return Job(name, shape, arguments, f"apkjury.{python}", peer, allowed=(0, 1))

    extract = ["extract", path, "-o", table], f"extract({path!r}, output={table!r})"
    scan = ["scan", path, "--detector", detector], f"scan({path!r}, detector={str(detector)!r})"
    default = ["scan", path, "--format", "jsonl"], f"scan({path!r})"
    found = [
        job("extract", *extract, "extract", lookup(), table),
        job("scan", *default, "scan", lookup(BUNDLED)),
    ]
    if shape not in TENFOLD:
        found.append(job("scan, Drebin", *scan, "scan", lookup(detector)))
        if path.endswith(".apk"):
            inspect = ["inspect", path], f"inspect({path!r})"
            found.append(job("inspect", *inspect, "inspect", lookup()))
    return found


def beside_peer(shapes: list[str]) -> None:
    """The commands alone, in turns with the peer, so that a change of load harms both."""

    def row(job: Job) -> list[str]:
        runs = []
        while len(runs) < 3 and sum(ours.seconds + peer.seconds for ours, peer in runs) < 6:
            ours = run_process([*APKJURY, *job.arguments], allowed=job.allowed)
            runs.append((ours, run_process(job.peer)))
        ours, peer = (min(each, key=lambda run: run.seconds) for each in zip(*runs, strict=True))
        cells = f"{ours.seconds:.2f} s, {ours.peak_mb:.0f} MB", f"{peer.seconds:.2f} s"
        return [job.name, job.input, *cells, f"{peer.seconds / ours.seconds:.1f}x"]

    chosen = (job for shape in shapes for job in jobs(shape) if job.name in ("extract", "scan"))
    columns = "Job", "Input", "Command", "Peer", "Ratio"
    print_table("Beside apk-info and LIEF", columns, map(row, chosen))


def batches() -> None:
    beside_peer(["13 real apps, 91 MB", "1,000 tiny signed apps", "2,000 small apps"])


def single() -> None:
    beside_peer(["one tiny app", "one app, 70 MB of DEX", "one app, 5,000 assets, 100 MB"])


def large() -> None:
    beside_peer(["20,000 small apps"])


def growth() -> None:
    print_jobs("Beside apk-info and LIEF", (job for shape in SHAPES for job in jobs(shape)))


def agreement() -> None:
    from oracles import aapt2_facts, dexdump_methods, manifest_facts

    from apkjury.scanning.inspection import inspect

    def row(path):
        app = inspect(path)
        differences = (set(app.apis) - set(app.indirect_apis)) ^ set(dexdump_methods(path))
        return path.name, manifest_facts(app) == aapt2_facts(path), len(app.apis), len(differences)

    columns = ("App", "Manifest as aapt2 has it", "Methods", "Differences from dexdump")
    print_table("Agreement", columns, map(row, fetch(cache_folder())))


def mirror() -> None:
    from mirrors import mirror_held_out_rows
    from oracles import build_inert

    def row(name):
        found = mirror_held_out_rows(name, WORK / f"mirror-{name}", 3, build_inert)
        flagged = [app.verdict == "suspicious" for app in found.verdicts]
        return (
            name,
            f"{(found.scanned_rows == found.rows).all(axis=1).sum()} of {len(found.rows)}",
            f"{max(abs(found.scores - [app.score for app in found.verdicts])):.1g}",
            f"{sum(found.labels & flagged)} of {sum(found.labels)}",
            f"{sum(~found.labels & flagged)} of {sum(~found.labels)}",
        )

    columns = ("Table", "Rows exact", "Largest score error", "Malware flagged", "Benign flagged")
    tables = ("drebin", "malgenome", "tuandromd", "kronodroid", "md46k", "naticusdroid")
    print_table("Inert apps that mirror held-out rows", columns, map(row, tables))


if __name__ == "__main__":
    run_parts(cpu, startup, batches, single, large, growth, agreement, mirror)
