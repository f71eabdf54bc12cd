"""Default training beside LightGBM: recall at strict thresholds, raw counts, and speed."""

import os
from functools import cache
from pathlib import Path

import lightgbm
import numpy as np
import polars as pl
from measure import APKJURY, HERE, PEERS, WORK, best_seconds, print_table, run_parts, run_process
from peers.lightgbm_train import PARAMETERS
from scipy.sparse import csr_matrix

from apkjury import evaluate, line_up, load_table, simulate, train
from apkjury.metrics import ScoreHistogram, measure
from apkjury.models.boosting import forest_of
from apkjury.training.settings import TrainSettings
from apkjury.training.splits import split_rows

# None had a part in tuning. Tables with few benign rows get more seeds, as their figures vary more.
SEEDS = {
    "kronodroid": range(301, 304),
    "drebin": range(301, 307),
    "naticusdroid": range(301, 307),
    "md46k": range(301, 304),
}
table_named = cache(load_table)


def peer_booster(training, seed):
    rows = lightgbm.Dataset(csr_matrix(training.values), training.labels)
    return lightgbm.train(PARAMETERS | {"seed": seed, "num_threads": 1}, rows)


def peer_metrics(booster, test):
    scores = booster.predict(csr_matrix(test.values), num_threads=1)
    return measure(ScoreHistogram.of(scores, test.labels))


def peer(table, seed):
    split = split_rows(table, TrainSettings(seed=seed), 0.2, "test")
    return peer_metrics(peer_booster(table.take(split.kept), seed), table.take(split.aside))


def ours(learn, **options):
    return lambda table, seed: learn(table, seed=seed, **options).result.metrics


def print_recalls(learners):
    def row(title, learn):
        means = []
        for name, seeds in SEEDS.items():
            runs = [learn(table_named(name), seed) for seed in seeds]
            figures = [(m.recall_at_0_1pct_fpr, m.recall_at_1pct_fpr, m.accuracy) for m in runs]
            means.append(100 * np.mean(figures, axis=0))
        cells = ("{:.1f}, {:.1f}, {:.2f}".format(*each) for each in [*means, np.mean(means, 0)])
        return title, *cells

    title = "Recall at 0.1% and at 1% false positives, and accuracy"
    print_table(title, ("", *SEEDS, "Mean"), (row(*each) for each in learners.items()))


def one_site():
    print_recalls({"`train`": ours(train, model="auto"), "LightGBM": peer})


def federated():
    print_recalls({"`simulate`": ours(simulate)})


def monotone():
    print_recalls({"`simulate --monotone`": ours(simulate, monotone=True)})


def members():
    print_recalls({f"`--model {name}`": ours(train, model=name) for name in ("mlp", "trees")})


def counts():
    """Needs KronoDroid's `Test-set-2019.csv` and `Test-set-2020.csv` in `APKJURY_DATA`."""
    folder = Path(os.environ["APKJURY_DATA"])
    earlier, later = (load_table(folder / f"Test-set-{year}.csv") for year in (2019, 2020))

    def f1_scores(seed):
        runs = [train(earlier, seed=seed, model=name) for name in ("auto", "trees", "mlp")]
        runs.append(train(earlier, seed=seed, fpr=0.01))
        booster = peer_booster(earlier.take(runs[0].split.train), seed)
        theirs = peer_metrics(booster, line_up(later, earlier.features))
        return [*(evaluate(later, run.detector).metrics.f1 for run in runs), theirs.f1]

    means = 100 * np.mean([f1_scores(seed) for seed in range(301, 306)], axis=0)
    columns = "`train`", "`--model trees`", "`--model mlp`", "`--fpr 0.01`", "LightGBM"
    print_table("F1 on 2020's raw counts, trained on 2019's", columns, [means.round(1)])


def as_csv(name):
    if not (path := WORK / f"{name}-plain.csv").exists():
        table = table_named(name)
        frame = pl.DataFrame(table.values.astype(np.int8).toarray())
        frame.with_columns(label=table.labels).write_csv(path)
    return path


def speed(names=SEEDS):
    def row(name):
        peer_command = PEERS, HERE / "peers" / "lightgbm_train.py"
        runs = [run_process([*each, as_csv(name)]) for each in ([*APKJURY, "train"], peer_command)]
        cells = (f"{r.seconds:.1f} s, {r.cpu_seconds:.1f} s CPU, {r.peak_mb:.0f} MB" for r in runs)
        return name, *cells, f"{runs[0].seconds / runs[1].seconds:.2f}"

    columns = "Table", "`train`", "Polars and LightGBM", "Ratio of times"
    print_table("Whole processes", columns, map(row, names))


def scoring():
    def row(name):
        table = table_named(name)
        table = table.take(np.random.default_rng(0).permutation(len(table))[:10_000])
        booster, rows = peer_booster(table, 0), csr_matrix(table.values)
        forest = forest_of(booster)
        jobs = (
            lambda: forest.logits(table.values),
            lambda: forest.explain(table.values),
            lambda: booster.predict(rows, num_threads=1),
        )
        return name, *(f"{best_seconds(job, 2) / len(table) * 1e6:.1f}" for job in jobs)

    columns = "Table", "Score", "Score and explain", "LightGBM's `predict`"
    print_table("Microseconds a row, 300 trees, one core", columns, map(row, SEEDS))


if __name__ == "__main__":
    run_parts(one_site, federated, monotone, members, counts, speed, scoring)
