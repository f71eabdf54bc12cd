"""Training and scoring as whole processes, on tables of many shapes and sizes."""

import json
from pathlib import Path

from measure import APKJURY, HERE, PEERS, WORK, Job, print_jobs, print_table, run_parts, run_process
from shapes import SHAPES

PEER = PEERS, HERE / "peers" / "usual_training.py"


def files(shape):
    """The table, our detector and the peer's model."""
    table = shape.file()
    return str(table), str(table.with_suffix(".safetensors")), str(table.with_suffix(".pickle"))


def training(shape, *options):
    """Train our detector. Gives its arguments, and the peer's command for the same network."""
    table, detector, model = files(shape)
    arguments = "train", table, "--model", "mlp", *options, "-o", detector
    result = json.loads(run_process([*APKJURY, *arguments, "--json"]).output)
    return arguments, (
        *PEER,
        "train",
        table,
        model,
        result["features"],
        result["settings"]["epochs"],
    )


def train():
    def job(shape):
        (table, detector, _), (arguments, peer) = files(shape), training(shape)
        python = f"apkjury.train({table!r}, model='mlp').detector.save({detector!r})"
        return Job("train", str(shape), arguments, python, peer)

    print_jobs("Training, beside Polars and scikit-learn", map(job, SHAPES))


def scoring(shapes):
    def row(shape):
        table, detector, model = files(shape)
        if not Path(model).exists():  # How well they learn does not change their speed.
            run_process(training(shape, "--epochs=2")[1])
        predict = *APKJURY, "predict", table, "--detector", detector, "-o", WORK / "scores.csv"
        commands = (
            (*PEER, "evaluate", table, model),
            (*PEER, "predict", table, model),
            (*APKJURY, "evaluate", table, "--detector", detector),
            (*predict, "--scores-only"),
            predict,
        )
        rounds = [list(map(run_process, commands)) for _ in range(2)]
        best = [min(runs, key=lambda run: run.seconds) for runs in zip(*rounds, strict=True)]
        cells = [f"{run.seconds:.2f} s, {run.peak_mb:,.0f} MB" for run in best]
        for ours, peer in ((2, 0), (3, 1), (4, 1)):
            cells[ours] += f" ({best[peer].seconds / best[ours].seconds:.1f}x)"
        return shape, cells[2], cells[0], cells[3], cells[4], cells[1]

    columns = "Table", "evaluate", "Peer", "predict --scores-only", "predict", "Peer"
    print_table("Scoring, beside Polars and scikit-learn", columns, map(row, shapes))


def score_usual():
    scoring([SHAPES[0], *SHAPES[1::2]])


def score_long():
    scoring([shape for shape in SHAPES[2::2] if shape.name != "wide"])


def score_wide():
    scoring([SHAPES[4]])


def simulate():
    def job(shape):
        table = str(shape.file())
        return Job("simulate", str(shape), ("simulate", table), f"apkjury.simulate({table!r})")

    print_jobs("A default federation", map(job, SHAPES))


def compare():
    def job(shape):
        table = str(shape.file())
        options = "--strategies=jury,median", "--faults=label-flip", "--partitions=iid", "--seeds=2"
        python = (
            f"apkjury.compare_strategies({table!r}, strategies=['jury', 'median'], "
            "faults=['label-flip'], partitions=['iid'], seeds=2)"
        )
        return Job("compare", str(shape), ("compare", "strategies", table, *options), python)

    print_jobs("Twelve federations", map(job, SHAPES[:3]))


if __name__ == "__main__":
    run_parts(train, score_usual, score_long, score_wide, simulate, compare)
