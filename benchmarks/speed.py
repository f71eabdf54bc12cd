"""Training speed and memory, beside JAX, PyTorch, Keras and Opacus. `scale` writes 4 GB."""

import json
import os
import sys
import tempfile
from pathlib import Path
from statistics import median

from measure import APKJURY, HERE, PEERS, best_seconds, print_table, run_parts, run_process

JAX, OTHERS = HERE / "peers" / "jax_fedavg.py", HERE / "peers" / "other_frameworks.py"
TABLES = ("drebin", "malgenome", "tuandromd", "kronodroid", "md46k")
FEWER_EPOCHS = {"kronodroid": 8, "md46k": 4}
BLAS_SETTINGS = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
UNSET = {name: value for name, value in os.environ.items() if name not in BLAS_SETTINGS}
EXPORT = """
import sys, numpy, apkjury
from apkjury.training.settings import TrainSettings
from apkjury.training.splits import split_rows
table = apkjury.load_table(sys.argv[1])
rows = table.take(split_rows(table, TrainSettings(), 0.2, "test").kept)
numpy.savez(sys.argv[2], x=rows.values.astype("u1").toarray(), y=rows.labels)
"""


def training_rows(name):
    """The rows that `simulate` trains on, as the peers read them."""
    path = SCRATCH / f"{name}.npz"
    if not path.exists():
        run_process([sys.executable, "-c", EXPORT, name, path])
    return path


def simulate(*arguments, env=UNSET):
    """The process, and the median seconds of its rounds."""
    process = run_process([*APKJURY, "simulate", *arguments, "--json"], env)
    return process, median(each["seconds"] for each in json.loads(process.output)["rounds"])


def paper_rounds(name, *options, strategy="fedavg", env=UNSET):
    return simulate(name, "--recipe=paper", f"--strategy={strategy}", *options, env=env)


def rounds(names=TABLES):
    def row(name, env):
        options = "--rounds=3", f"--epochs={FEWER_EPOCHS.get(name, 32)}"
        jax = run_process([PEERS, JAX, training_rows(name), *options], env)
        theirs = median(json.loads(jax.output)["round_seconds"])
        process, ours = paper_rounds(name, *options, env=env)
        pairs = (
            (ours, theirs),
            (process.seconds, jax.seconds),
            (process.cpu_seconds, jax.cpu_seconds),
        )
        return name, *(cell for a, b in pairs for cell in (f"{a:.2f}", f"{b:.2f}", f"{b / a:.1f}x"))

    measures = "Round, s", "Process, s", "CPU, s"
    columns = "Table", *(cell for each in measures for cell in (each, "JAX", "Ratio"))
    settings = {"BLAS settings unset": UNSET}
    if len(UNSET) < len(os.environ):
        settings["this machine's BLAS settings"] = os.environ
    for title, env in settings.items():
        print_table(f"Paper recipe, 10 clients, {title}", columns, (row(t, env) for t in names))


def simulation(names=("drebin", "kronodroid")):
    from trees import as_csv

    def row(name):
        peer = PEERS, HERE / "peers" / "jax_simulate.py", as_csv(name), SCRATCH / "jax"
        run_process([*peer, 1], UNSET)  # compiles
        jax = run_process(peer, UNSET)
        cells = [described(jax, json.loads(jax.output))]
        for options in (["--strategy=fedavg"], []):
            ours = simulate(as_csv(name), *options)[0]
            figures = json.loads(ours.output)["metrics"]
            cells += described(ours, figures), f"{jax.seconds / ours.seconds:.1f}x"
        return name, *cells

    def described(run, figures):
        return f"{run.seconds:.1f} s, {run.cpu_seconds:.1f} s CPU, {figures['accuracy']:.2%}"

    columns = ("Table", "Polars and JAX", "`--strategy fedavg`", "Ratio", "Default", "Ratio")
    print_table("`simulate`, whole processes and their accuracy", columns, map(row, names))


def drebin():
    """The two comparisons with JAX, on one table."""
    rounds(["drebin"])
    simulation(["drebin"])


def frameworks():
    ours = paper_rounds("drebin", "--rounds=3")[1]
    timings = (
        (
            peer,
            json.loads(run_process([PEERS, OTHERS, peer, training_rows("drebin")], UNSET).output),
        )
        for peer in ("torch", "keras")
    )
    rows = (
        (peer, f"{theirs:.1f}", f"{ours:.2f}", f"{theirs / ours:.0f}x") for peer, theirs in timings
    )
    print_table("A round on Drebin", ("Peer", "Seconds", "apkjury", "Ratio"), rows)


def start():
    def quickest(*command):
        return min(run_process(command).seconds for _ in range(7))

    tiny = "--rounds=1", "--epochs=1"
    cold = simulate(*tiny, env=UNSET | {"NUMBA_CACHE_DIR": str(SCRATCH / "cache")})[0].seconds
    rows = {
        "First run, less a later one": cold - simulate(*tiny)[0].seconds,
        "apkjury --help": quickest(*APKJURY, "--help"),
        "import numpy": quickest(sys.executable, "-c", "import numpy"),
        "simulate drebin": simulate("drebin")[0].seconds,
        "train drebin --model mlp": run_process(
            [*APKJURY, "train", "drebin", "--model=mlp"]
        ).seconds,
    }
    print_table("Whole processes", ("", "Seconds"), ((k, f"{v:.2f}") for k, v in rows.items()))


def jury():
    def row(title, *options):
        plain, judged = (
            min(simulate("drebin", f"--strategy={name}", *options)[1] for _ in range(2))
            for name in ("fedavg", "jury")
        )
        return title, f"{plain:.3f}", f"{judged:.3f}", f"{judged / plain - 1:+.0%}"

    rows = (
        row("Paper recipe, 10 clients", "--recipe=paper", "--rounds=7"),
        row("Default recipe, 10 clients"),
        row("Default recipe, 1,000 clients", "--clients=1000", "--rounds=3"),
    )
    print_table("Seconds a round on Drebin", ("", "fedavg", "jury", "Added"), rows)


def private():
    import numpy as np

    from apkjury import table_from
    from apkjury.federation.messages import Inputs, Train
    from apkjury.federation.privacy import PrivateClient, Spending
    from apkjury.federation.settings import FederationSettings
    from apkjury.training.statistics import FeatureStatistics

    path = training_rows("drebin")
    table = table_from(np.load(path)["x"], np.load(path)["y"])
    inputs = Inputs(
        np.arange(215), FeatureStatistics.of(table.values, table.labels).scaling(shrink=False)
    )

    def row(batch, hidden):
        options = {"epochs": 1, "batch": batch, "hidden": hidden, "optimizer": "sgd", "rate": 0.01}
        settings = FederationSettings(epsilon=3, **options)
        client, recipe = (
            PrivateClient(table, settings, Spending(len(table))),
            settings.local_recipe(),
        )
        request = Train(0, inputs, recipe.network(215, 0), recipe.optimizer)
        ours = best_seconds(lambda: client.answer(request))
        theirs = [
            json.loads(run_process([PEERS, OTHERS, mode, path, batch, *hidden], UNSET).output)
            for mode in ("hooks", "ghost")
        ]
        return hidden, batch, *(f"{s:.3f}" for s in (ours, *theirs)), f"{min(theirs) / ours:.1f}x"

    columns = ("Hidden", "Batch", "Seconds", "Opacus", "Opacus, ghost clipping", "Ratio")
    rows = (row(*shape) for shape in ((256, (32,)), (256, (200, 100, 50)), (32, (200, 100, 50))))
    print_table("An epoch of DP-SGD on Drebin, one core", columns, rows)


def scale():
    def many(clients):
        process = paper_rounds("drebin", f"--clients={clients}", "--rounds=2", strategy="jury")[0]
        return clients, f"{clients * 68_401 * 4 / 2**20:.0f}", f"{process.peak_mb:.0f}"

    print_table("Paper recipe, jury", ("Clients", "Updates, MB", "Peak, MB"), map(many, (10, 1000)))

    def large(suffix, rows):
        path = SCRATCH / f"large.{suffix}"
        write = (
            f"import pathlib, tables; tables.write_large_table(pathlib.Path({str(path)!r}), {rows})"
        )
        run_process([sys.executable, "-c", write], UNSET | {"PYTHONPATH": str(HERE)})
        for command in (["train"], ["simulate", "--rounds=2"]):
            process = run_process([*APKJURY, *command, path, "--epochs=1"])
            yield (
                command[0],
                suffix,
                f"{rows:,}",
                f"{process.seconds:.1f}",
                f"{process.peak_mb:,.0f}",
            )

    sizes = (("csv", 100_000), ("csv", 1_000_000), ("parquet", 100_000), ("parquet", 1_000_000))
    rows = (row for size in sizes for row in large(*size))
    columns = ("Command", "File", "Rows", "Seconds", "Peak, MB")
    print_table("2,000 features at 2% density, one epoch", columns, rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        SCRATCH = Path(folder)
        simulate("--rounds=1", "--epochs=1")  # compiles
        run_parts(rounds, simulation, drebin, frameworks, start, jury, scale, private)
