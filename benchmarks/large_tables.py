"""Time and peak memory on very many apps of real size: 5,000 methods and 30 components each.

The apps are generated. APKJURY_APPS sets the numbers of them, by default "20000 100000". A million
need about 20 GB of disk, and about 60 GB for the part `extract`.
"""

import json
import os
import sys
from contextlib import nullcontext
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
from measure import APKJURY, WORK, print_table, run_parts, run_process

COUNTS = [int(count) for count in os.environ.get("APKJURY_APPS", "20000 100000").split()]
METHODS, LIBRARIES, SHARED_COMPONENTS = 60_000, 2_000, 100_000
OWN_COMPONENTS, APPS_A_PACKAGE = 25, 1.25


def zipf(size, flat_head):
    weights = 1 / (flat_head + np.arange(size)) ** 1.3
    return weights / weights.sum()


def method(number):
    return f"Landroid/area{number % 61}/SomeClass{number % 3001};->someMethod{number}"


def shared_component(number):
    return f"com.library{number % 997}.sdk.View{number}Activity"


def own_components(owner):
    start = f"{package(owner)}.ui.Screen"
    return [f"{start}{number}Activity" for number in range(OWN_COMPONENTS)]


def package(number):
    return f"com.maker{number * 2654435761 % 2**32:08x}.app"


def generated_apps(count, libraries_an_app=13, own_methods=600):
    """Each app's label, package, methods and shared components, as numbers.

    An app is its own code and some libraries. Methods, libraries and shared components all follow
    Zipf's law. Malware prefers other libraries, and 3% of the labels are wrong.
    """
    rng = np.random.default_rng(0)
    by_rank, methods = rng.permutation(METHODS), zipf(METHODS, 600).cumsum()
    shared = zipf(SHARED_COMPONENTS, 5).cumsum()

    def draw(shares, size):
        return shares[:-1].searchsorted(rng.random(size))

    libraries = by_rank[draw(methods, (LIBRARIES, 600))]
    tastes = zipf(LIBRARIES, 10) * np.exp(rng.normal(0, 0.6, (2, LIBRARIES)))
    tastes = (tastes / tastes.sum(axis=1, keepdims=True)).cumsum(axis=1)
    own_code = by_rank[draw(methods, 1 << 20)]
    for number in range(count):
        owner = int(number / APPS_A_PACKAGE)
        label, has = int(owner % 4 == 0), np.zeros(METHODS, bool)
        has[libraries[draw(tastes[label], rng.poisson(libraries_an_app))].ravel()] = True
        has[own_code[rng.integers(len(own_code) - own_methods) :][:own_methods]] = True
        components = np.array(sorted(set(draw(shared, 5).tolist())))
        yield label ^ (rng.random() < 0.03), owner, has.nonzero()[0], components


class GeneratedFeatures:
    """Stands in for a table's tuple of features, of which a million apps have 20 million."""

    def __init__(self, owners):
        self.owners = owners

    def __len__(self):
        return METHODS + SHARED_COMPONENTS + self.owners * OWN_COMPONENTS

    def __iter__(self):
        from apkjury.features.feature import Feature

        for name in map(method, range(METHODS)):
            yield Feature("api", name.lower(), f"api:{name}")
        own = chain.from_iterable(map(own_components, range(self.owners)))
        for name in chain(map(shared_component, range(SHARED_COMPONENTS)), own):
            yield Feature("component", f"activity:{name.lower()}", f"activity:{name}")


def write_generated_table(count, path):
    import polars as pl
    from scipy.sparse import csr_array

    from apkjury import Table
    from apkjury.disk.matrix import collect
    from apkjury.results.base import Source
    from apkjury.tables.write import save_table

    features = GeneratedFeatures(int((count - 1) / APPS_A_PACKAGE) + 1)
    labels, packages, apps, width = [], [], generated_apps(count), len(features)
    own = METHODS + SHARED_COMPONENTS + np.arange(OWN_COMPONENTS)

    def row(_, owner, methods, shared):
        parts = methods, METHODS + shared, own + owner * OWN_COMPONENTS
        return np.concatenate(parts, dtype=np.int32)

    def blocks():
        while some := list(islice(apps, 400)):
            labels.extend(app[0] for app in some)
            packages.extend(package(app[1]) for app in some)
            rows = [row(*app) for app in some]
            starts = np.cumsum([0, *map(len, rows)], dtype=np.int32)
            cells = np.ones(starts[-1], np.float32), np.concatenate(rows), starts
            yield csr_array(cells, (len(rows), width))

    table = Table(
        values=collect(blocks(), width),
        features=features,
        labels=np.array(labels, np.int8),
        extras=pl.DataFrame({"sha256": [f"{n:064x}" for n in range(count)], "package": packages}),
        sources=(Source("apps", "", count),),
        source_of_row=np.zeros(count, np.int32),
        known=np.ones((1, width), bool),
        complete=True,
        extracted=True,
    )
    save_table(table, path)
    print(f"{count:,} apps: {table.values.nnz:,} cells that are not 0, and {width:,} names.")


def extract_generated_apps(scratch, numbers, is_small):
    """`extract --append` as it is, but its readers give generated apps for empty files."""
    from types import SimpleNamespace

    from msgspec.structs import fields, replace

    import apkjury
    from apkjury.results.apps import App
    from apkjury.scanning.messages import Reply

    apps = generated_apps(len(numbers), *((0, 40) if is_small else ()))
    methods = list(map(method, range(METHODS)))
    blank = App(**{each.name: [] for each in fields(App) if each.required})

    def reply(file):
        _, owner, own, shared = next(apps)
        owner += numbers.start
        parts = {"activity": [*map(shared_component, shared.tolist()), *own_components(owner)]}
        apis = list(map(methods.__getitem__, own.tolist()))
        facts = {"sha256": file.path.stem, "package": package(owner), "components": parts}
        return Reply(app=replace(blank, apis=apis, **facts))

    readers = nullcontext(SimpleNamespace(read=lambda files, _: map(reply, files)))
    (folder := Path(scratch, "apps")).mkdir(exist_ok=True)
    for number in numbers:
        (folder / f"{number:064x}.apk").touch()
    with patch("apkjury.scanning.extract.readers_for", return_value=readers):
        result = apkjury.extract(folder, output=Path(scratch, "apps.parquet"), append=True).result
    print(result.rows, sum(result.features.values()))


def in_new_process(call):
    return run_process([sys.executable, "-c", f"from large_tables import *; {call}"], _with_path())


def _with_path():
    folders = str(Path(__file__).parent), os.environ.get("PYTHONPATH", "")
    return os.environ | {"PYTHONPATH": os.pathsep.join(folders)}


def table_of(count):
    path = WORK / f"apps-{count}.parquet"
    if not path.exists():
        print(in_new_process(f"write_generated_table({count}, {str(path)!r})").output, flush=True)
    return path


def figures(process):
    return f"{process.cpu_seconds:,.0f}", f"{process.peak_mb:,.0f}"


def measure_command(name, arguments):
    def row(count):
        table = table_of(count)
        detector = table.with_suffix(".safetensors")
        process = run_process([*APKJURY, name, table, *arguments(detector), "--json"])
        auc = json.loads(process.output).get("metrics", {}).get("auc")
        return f"{count:,}", *figures(process), f"{auc:.4f}" if auc else ""

    print_table(name, ["Apps", "CPU seconds", "Peak MB", "AUC"], map(row, COUNTS))


def train():
    measure_command("train", lambda detector: ["-o", detector])


def evaluate():
    measure_command("evaluate", lambda detector: ["--detector", detector])


def predict():
    measure_command("predict", lambda detector: ["--detector", detector])


def select():
    measure_command("select", lambda _: ["--top", 500])


def simulate():
    measure_command("simulate", lambda _: ["--clients", 10, "--rounds", 2])


def extract(is_small=False):
    """On apps of real size, a second run adds a twentieth as many new ones."""

    def rows(count):
        runs = {"New table": range(count), "--append": range(count, count + count // 20)}
        with TemporaryDirectory(dir=WORK) as scratch:
            for name, numbers in islice(runs.items(), 1 if is_small else 2):
                run = in_new_process(f"extract_generated_apps({scratch!r}, {numbers}, {is_small})")
                yield name, *(f"{int(each):,}" for each in run.output.split()), *figures(run)

    title = "extract, less the reading" + ", on apps of 40 methods" * is_small
    columns = ["Run", "Apps", "Names", "CPU seconds", "Peak MB"]
    print_table(title, columns, chain.from_iterable(map(rows, COUNTS)))


def extract_small():
    extract(is_small=True)


if __name__ == "__main__":
    run_parts(train, evaluate, predict, select, simulate, extract, extract_small)
