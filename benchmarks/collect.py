"""Run parts of the benchmarks, and collect their tables in one Markdown file.

    python benchmarks/collect.py tables.md apps:cpu speed:drebin

A part that fails leaves its rows so far and its error in the file. The other parts still run, and
the exit status is then 1.
"""

import subprocess
import sys
import time
from importlib.metadata import version
from pathlib import Path

from measure import APKJURY, HERE, run_process


def run_part(name: str, output: Path) -> bool:
    file, _, part = name.partition(":")
    command, start = [sys.executable, HERE / f"{file}.py", *part.split()], time.perf_counter()
    with output.open("a") as tables:
        print(f"\n## {name}", file=tables, flush=True)
        run = subprocess.run(command, stdout=tables, stderr=subprocess.PIPE, text=True)
        ending = (
            f"{'FAILED after' if run.returncode else 'Took'} {time.perf_counter() - start:.0f} s."
        )
        print(f"\n{ending}", file=tables)
        if run.returncode:
            print(f"\n```\n{run.stderr}```", file=tables)
    print(f"{name}: {ending}", flush=True)
    return not run.returncode


def main(output: Path, names: list[str]) -> None:
    output.write_text(f"# Benchmarks of apkjury {version('apkjury')}\n")
    for command in ("simulate", "train"):  # A new install compiles on first use.
        run_process([*APKJURY, command, "malgenome"])
    failed = [name for name in names if not run_part(name, output)]
    print(f"The tables are in {output}.")
    if failed:
        sys.exit(f"These parts failed: {', '.join(failed)}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
