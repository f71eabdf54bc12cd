"""Reading and scanning the real apps of `apks.tsv`, beside Androguard and Android's own tools.

    APKJURY_APKS=~/apks python benchmarks/apps.py [speed] [startup] [agreement] [mirror]

`speed` needs Androguard installed; `agreement` and `mirror` need aapt2, dexdump and smali.
"""

import json
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from measure import APKJURY, print_table, run_process
from real_apps import cache_folder, fetch

HERE = Path(__file__).parent
sys.path.append(str(HERE.parent / "tests" / "apps"))
ONE_READER = """
import sys
from pathlib import Path
from apkjury.apk.reader import read_app
from apkjury.features.of_app import columns_of, lookup_for
apps = (read_app(Path(path), lookup_for(), features_only=True) for path in sys.argv[1:])
print(sum(len(list(columns_of(app))) for app in apps))
"""


def quickest(command, repeats, key=lambda process: process.cpu_seconds):
    return min((run_process(command, allowed=(0, 1)) for _ in range(repeats)), key=key)


def speed(apps: list[Path], scratch: Path) -> None:
    from apkjury.features.of_app import lookup_for

    texts = scratch / "texts.json"
    texts.write_text(json.dumps([text.decode() for text in lookup_for().strings.values()]))
    peer = run_process([sys.executable, HERE / "androguard_features.py", texts, *apps])
    runs = {
        "Androguard, no cross-references": peer,
        "apkjury's reader, one process": quickest([sys.executable, "-c", ONE_READER, *apps], 3),
        "`apkjury extract`, table included": quickest(
            [*APKJURY, "extract", *apps, "-o", scratch / "apps.parquet"], 3
        ),
        "`apkjury scan`": quickest([*APKJURY, "scan", *apps, *_detector(scratch)], 3),
    }
    # Start-up counts once a run, however many apps there are.
    links = [scratch / "many" / f"{copy}-{app.name}" for copy in range(10) for app in apps]
    links[0].parent.mkdir()
    for link, app in zip(links, apps * 10, strict=True):
        link.symlink_to(app.resolve())
    many = run_process([*APKJURY, "extract", links[0].parent, "-o", scratch / "apps.parquet"])
    runs["`apkjury extract` of ten copies, divided by ten"] = replace(
        many, seconds=many.seconds / 10, cpu_seconds=many.cpu_seconds / 10
    )
    print_table(
        f"{len(apps)} apps, whole processes",
        ("Reader", "Seconds", "CPU seconds", "Less CPU", "Largest process, MB"),
        (
            (
                name,
                f"{run.seconds:.2f}",
                f"{run.cpu_seconds:.2f}",
                f"{peer.cpu_seconds / run.cpu_seconds:.0f}x",
                f"{run.peak_mb:.0f}",
            )
            for name, run in runs.items()
        ),
    )


def startup(apps: list[Path], scratch: Path) -> None:
    small = min(apps, key=lambda path: path.stat().st_size)
    commands = {
        '`python -c "import numpy"`': [sys.executable, "-c", "import numpy"],
        "`apkjury scan` of one small app": [*APKJURY, "scan", small, *_detector(scratch)],
    }
    seconds = [quickest(c, 10, lambda process: process.seconds).seconds for c in commands.values()]
    rows = zip(commands, seconds, strict=True)
    print_table(
        "Start-up, best of 10",
        ("Command", "Seconds", "Ratio"),
        ((name, f"{taken:.3f}", f"{taken / seconds[0]:.1f}") for name, taken in rows),
    )


def _detector(scratch: Path) -> list[object]:
    """A detector with permissions, intents, methods and strings."""
    path = scratch / "drebin.safetensors"
    if not path.exists():
        run_process([*APKJURY, "train", "drebin", "-o", path])
    return ["--detector", path]


def agreement(apps: list[Path], scratch: Path) -> None:
    from oracles import aapt2_facts, dexdump_methods, manifest_facts

    from apkjury.triage.inspection import inspect

    def row(path):
        app = inspect(path)
        differences = set(app.apis) ^ set(dexdump_methods(path))
        return path.name, manifest_facts(app) == aapt2_facts(path), len(app.apis), len(differences)

    columns = ("App", "Manifest as aapt2 has it", "Methods", "Differences from dexdump")
    print_table("Agreement", columns, map(row, apps))


def mirror(apps: list[Path], scratch: Path) -> None:
    from mirrors import mirror_held_out_rows
    from oracles import build_inert

    def row(name):
        found = mirror_held_out_rows(name, scratch / name, 3, build_inert)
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
    parts = {part.__name__: part for part in (speed, startup, agreement, mirror)}
    with tempfile.TemporaryDirectory() as folder:
        for name in sys.argv[1:] or parts:
            parts[name](fetch(cache_folder()), Path(folder))
