"""The default federation against attacks and unlike members: docs/measurements/federation.md.

All parts take about an hour of one core. An interrupted run of the faults resumes.
"""

from functools import cache

import numpy as np
from measure import WORK, print_table, run_parts

from apkjury import Backdoor, evaluate, line_up, load_table, simulate, train
from apkjury.federation.attacks.attackers import backdoor_success
from apkjury.federation.attacks.standard import ATTACKS
from apkjury.federation.personal import compare, train_alone
from apkjury.federation.settings import FederationSettings
from apkjury.report.blocks import percent, points
from apkjury.seeds import stream
from apkjury.studies.runs import Run, run_all
from apkjury.studies.strategies import outcome

# No constant of the rule was chosen on these seeds.
SEEDS = range(701, 704)
SMALL, LARGE = ("drebin", "naticusdroid"), ("kronodroid", "md46k")
SKEWED = "dirichlet:0.5"
TRIGGER_SIZES = 1, 2, 4, 8
EIGHT_FAULTS = (
    *("label-flip", "label-noise", "hide-malware", "backdoor"),
    *("sign-flip", "noise", "little-is-enough", "nan"),
)
table_named = cache(load_table)


@cache
def default_run(name, seed, **options):
    return simulate(table_named(name), seed=seed, threads=1, **options)


def results(name, seeds, **options):
    runs = [Run(table_named(name), options | {"seed": seed}) for seed in seeds]
    return run_all(runs, resume=WORK / "runs", threads=1)


def hidden(name, seed, size, attackers, **options):
    """What a trigger hides without an attacker, and with each number of attackers."""
    table, least = table_named(name), 0.02 * (seed % 2)
    shares = np.bincount(table.values.indices, minlength=len(table.features)) / len(table)
    eligible = np.flatnonzero((shares > max(least, 5 / len(table))) & (shares <= 0.1))
    columns = stream(seed, "benchmark trigger", size).choice(eligible, size, replace=False)
    attack = Backdoor(features=[table.features[column].spelling for column in columns])
    clean = default_run(name, seed, **options)
    figures = [backdoor_success(clean.detector, table.take(clean.split.test), columns)]
    for faulty in attackers:
        attacked = simulate(table, seed=seed, threads=1, fault=attack, faulty=faulty, **options)
        figures.append(attacked.result.backdoor_success)
    return " / ".join(percent(figure, 1) for figure in figures)


def backdoors():
    def row(name, jurors, seed):
        cells = (hidden(name, seed, size, (1, 3), jurors=jurors) for size in TRIGGER_SIZES)
        return name, jurors, *cells

    seeds = {"clients": SEEDS[0], "counts": SEEDS[1]}
    rows = (row(name, *each) for name in SMALL + LARGE for each in seeds.items())
    columns = "Table", "Jurors", *(f"Trigger of {size}" for size in TRIGGER_SIZES)
    print_table("Hidden malware, in percent, with 0 / 1 / 3 attackers", columns, rows)


def rare_malware():
    """In md46k a run detects only about 200 malware rows, so single figures vary widely."""
    rows = (
        (seed, *(hidden("md46k", seed, size, (1, 3), jurors="counts") for size in (1, 2)))
        for seed in range(703, 707)
    )
    print_table("md46k, with 0 / 1 / 3 attackers", ("Seed", "Trigger of 1", "Trigger of 2"), rows)


def other_backdoors():
    cases = {
        f"`--partition {SKEWED}`": {"partition": SKEWED},
        "`--epsilon 3`": {"epsilon": 3},
        "`--jurors none`": {"jurors": "none"},
        "`--secure`": {"secure": True},
        "`--strategy fedavg`": {"strategy": "fedavg"},
    }
    rows = (
        (title, *(hidden(name, seed, 8, (3,), **options) for name in SMALL for seed in SEEDS[:2]))
        for title, options in cases.items()
    )
    columns = "Options", *(f"{name}, {seed}" for name in SMALL for seed in SEEDS[:2])
    print_table("A trigger of 8, with 0 / 3 attackers", columns, rows)


def fault_table(names, seeds, faults, partitions=("iid", SKEWED), faulty=3, **options):
    def row(name, partition):
        same = {"partition": partition, "clients": options.get("clients", 10)}
        baseline = results(name, seeds, strategy="fedavg", **same)
        clean = outcome(results(name, seeds, **options | same), baseline)
        found = {
            fault: outcome(
                results(name, seeds, fault=fault, faulty=faulty, **options | same), baseline
            )
            for fault in faults
        }
        worst = min(found.values(), key=lambda each: each.change)
        margin = worst.change_interval[1] - worst.change
        hides = [each.backdoor_success for each in found.values() if each.backdoor_success]
        return (
            *(name, partition, percent(clean.mean_accuracy - clean.change), points(clean.change)),
            percent(clean.shut_out, 0),
            f"{points(worst.change)} ± {percent(margin)} (`{worst.fault}`)",
            percent(max(hides, default=0), 1),
        )

    columns = "Table", "Shards", "FedAvg", "No attack", "Shut out", "Worst attack", "Hidden"
    rows = (row(name, partition) for name in names for partition in partitions)
    print_table(f"Accuracy against FedAvg, seeds {seeds[0]} to {seeds[-1]}", columns, rows)


def faults():
    fault_table(SMALL, range(201, 206), EIGHT_FAULTS)


def faults_counts():
    fault_table(SMALL, range(301, 306), EIGHT_FAULTS, [SKEWED], jurors="counts")


def faults_fresh():
    """On seeds that had no part in the design of the rule, unlike some of those above."""
    fault_table(SMALL[1:], range(801, 806), EIGHT_FAULTS, [SKEWED])


def faults_large():
    fault_table(LARGE[:1], range(201, 206), EIGHT_FAULTS, [SKEWED])


def faults_rare():
    fault_table(LARGE[1:], range(401, 404), EIGHT_FAULTS, ["iid"])


def faults_three_clients():
    fault_table(SMALL[:1], range(201, 206), EIGHT_FAULTS, faulty=1, clients=3)


def other_faults():
    others = [name for name in ATTACKS if name not in EIGHT_FAULTS]
    fault_table(SMALL[:1], range(201, 206), others, [SKEWED])


def vendor_and_stores(table, clients, rng):
    benign = rng.permutation(np.flatnonzero(table.labels == 0))
    return np.flatnonzero(table.labels == 1), benign[::2], benign[1::2]


def with_a_mixed_site(table, clients, rng):
    mixed = rng.random(len(table)) < 0.3
    sites = vendor_and_stores(table, clients, rng)
    return *(rows[~mixed[rows]] for rows in sites), np.flatnonzero(mixed)


def one_class():
    def row(name, seed=SEEDS[0]):
        runs = [
            default_run(name, seed, partition=p) for p in (vendor_and_stores, with_a_mixed_site)
        ]
        runs.append(train(table_named(name), model="mlp", seed=seed))
        return name, *(percent(run.result.metrics.f1, 1) for run in runs)

    columns = "Table", "Federated", "With a mixed site", "Pooled"
    print_table("F1, one class a site", columns, map(row, SMALL + LARGE))


def unlike():
    names, seed = ("drebin", "kronodroid", "md46k"), SEEDS[0]
    tables, settings = [table_named(name) for name in names], FederationSettings(seed=seed)
    run = simulate(*tables, partition="tables", jurors="counts", seed=seed, threads=1)
    starts = np.cumsum([0, *map(len, tables)])
    training, test = (
        [
            table.take(rows[(rows >= start) & (rows < start + len(table))] - start)
            for table, start in zip(tables, starts, strict=False)
        ]
        for rows in (run.split.train, run.split.test)
    )

    def f1s(detector):
        lined = (line_up(rows, detector.features) for rows in test)
        flags = ((detector.score(rows.values) > detector.threshold, rows.labels) for rows in lined)
        return [percent(2 * (f & (y == 1)).sum() / (f.sum() + y.sum())) for f, y in flags]

    def rows():
        yield "shared", *f1s(run.detector)
        for name, own, held_out in zip(names, training, test, strict=True):
            yield f"{name} alone", *f1s(train_alone(own, settings))
            yield f"{name} personal", *f1s(compare(run.detector, own, held_out, settings).detector)

    print_table("F1 on each site's test rows", ("Detector", *names), rows())
    discounts = sum(len(record.discounted) for record in run.result.rounds)
    coverages = [evaluate(rows, run.detector).coverage for rows in test]
    print(f"Discounted updates: {discounts}. Coverage of each site's table: {coverages}.")


def small_sites():
    def row(name, seed=SEEDS[0]):
        table = table_named(name)
        table = table.take(np.sort(stream(seed, "sites").permutation(len(table))[:6250]))
        clients = simulate(table, baselines=True, seed=seed, threads=1).result.clients
        f1s = np.array([(c.alone.f1, c.federated.f1, c.personal.f1) for c in clients])
        return name, *map(percent, f1s.mean(axis=0)), *(f1s[:, 1:] > f1s[:, :1]).sum(axis=0)

    columns = "Table", "Alone", "Shared", "Personal", "Gain from shared", "Gain from personal"
    print_table("F1 of ten sites of 500 rows", columns, map(row, ("drebin", "kronodroid")))


def private():
    options = {"epsilon": 3, "partition": SKEWED}
    seeds = range(621, 631)
    clean = results("drebin", seeds, **options)
    flipped = results("drebin", seeds, fault="label-flip", faulty=3, **options)
    before, after = (np.array([run.metrics.accuracy for run in runs]) for runs in (clean, flipped))
    figures = percent(before.mean()), percent(after.mean()), *map(points, np.sort(after - before))
    print("Drebin, epsilon 3: no attack, flipped labels, and each seed's change:", *figures)
    runs = {
        "plain": default_run("md46k", SEEDS[0], jurors="clients"),
        "epsilon 3": default_run("md46k", SEEDS[0], epsilon=3),
    }
    rows = (
        (name, *map(percent, (each.recall, each.fpr, each.recall_at_1pct_fpr, each.auc)))
        for name, run in runs.items()
        for each in [run.result.metrics]
    )
    print_table("md46k", ("Run", "Recall", "False alarms", "Recall at 1%", "AUC"), rows)


if __name__ == "__main__":
    run_parts(
        *(backdoors, rare_malware, other_backdoors, unlike, one_class, private, small_sites),
        *(faults, faults_counts, faults_fresh, faults_large, faults_rare),
        *(faults_three_clients, other_faults),
    )
