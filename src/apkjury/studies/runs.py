"""Many simulations, a process per core, each kept so that an interrupted study can resume."""

import hashlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
from joblib import Parallel, delayed

import apkjury
from apkjury.cores import available_cores
from apkjury.federation.simulation import simulate
from apkjury.files import PathLike, write_bytes
from apkjury.progress import Progress, silent
from apkjury.results.federation import SimulateResult
from apkjury.tables.identity import row_hashes
from apkjury.tables.table import Table


@dataclass(frozen=True)
class Run:
    table: Table
    options: Mapping[str, Any]
    """As for `simulate`."""
    cost: int = 1
    """Relative to the other runs, for the time left."""


def run_all(
    runs: Sequence[Run],
    *,
    resume: PathLike | None = None,
    threads: int | None = None,
    progress: Progress = silent,
) -> list[SimulateResult]:
    """Each run's result, in order. Those that the folder `resume` holds are not run again."""
    paths = {} if resume is None else _paths(runs, Path(resume))
    results: dict[int, SimulateResult] = {}
    for index, path in paths.items():
        with suppress(FileNotFoundError, msgspec.DecodeError):
            results[index] = msgspec.json.decode(path.read_bytes(), type=SimulateResult)
    waiting = [index for index in range(len(runs)) if index not in results]
    done, total = 0, sum(runs[index].cost for index in waiting)
    progress("Simulations", done, total)
    workers = max(1, min(threads or available_cores(), len(waiting)))
    with Parallel(workers, return_as="generator_unordered", max_nbytes=None, batch_size=1) as pool:
        for index, result in pool(delayed(_simulate)(index, runs[index]) for index in waiting):
            results[index], done = result, done + runs[index].cost
            if index in paths:
                write_bytes(paths[index], msgspec.json.encode(result))
            progress("Simulations", done, total, f"{len(results):,} of {len(runs):,}")
    return [results[index] for index in range(len(runs))]


def _simulate(index: int, run: Run) -> tuple[int, SimulateResult]:
    return index, simulate(run.table, **run.options, threads=1).result


def _paths(runs: Sequence[Run], folder: Path) -> dict[int, Path]:
    """A name changes with anything that would change the run, so a stale result is never used."""
    folder.mkdir(parents=True, exist_ok=True)
    describe, paths = cache(table_digest), {}
    for index, run in enumerate(runs):
        options = {k: describe(v) if isinstance(v, Table) else v for k, v in run.options.items()}
        # A user's own strategy or partition has no name that would change with its code.
        if all(isinstance(options.get(name, ""), str) for name in ("strategy", "partition")):
            key = apkjury.__version__, describe(run.table), sorted(options.items())
            paths[index] = (
                folder / f"{hashlib.sha256(msgspec.json.encode(key)).hexdigest()[:24]}.json"
            )
    return paths


def table_digest(table: Table) -> str:
    """Of all that a study reads from a table, in its order."""
    digest = hashlib.sha256(msgspec.json.encode((table.features, table.extracted)))
    for array in (row_hashes(table.values), table.labels, table.source_of_row):
        digest.update(array.tobytes())
    digest.update(table.extras.write_csv().encode())
    return digest.hexdigest()
