"""The default verdict (the bundled detector and the rules) on recent and older apps, and its speed.

`recent` and `by_rule` need the folder that APKJURY_RECENT names, with `malware.jsonl.gz` and
`benign.jsonl.gz`. docs/measurements/default-verdict.md gives their sources and format. Choose rules
with `by_rule`, which shows no malware from after 2020, so that `recent` stays a fair test.
"""

import gzip
import json
import os
import statistics
import time
from collections import defaultdict
from functools import cache
from pathlib import Path

import numpy as np
from app_shapes import made
from measure import APKJURY, print_table, run_parts, run_process
from real_apps import cache_folder, fetch

import apkjury
from apkjury.detector_header import BUNDLED
from apkjury.rules.ruleset import load_rules

LAST_YEAR_FOR_CHOOSING = "2020"
OLDER_TABLES = ("drebin", "kronodroid", "md46k", "naticusdroid", "tuandromd")
MANIFEST_KINDS = ("permission:", "intent:", "hardware:")
SMS, SMS_RECEIVED = "RECEIVE_SMS", "intent:android.provider.Telephony.SMS_RECEIVED"


@cache
def recent_apps() -> list[dict]:
    folder, apps = Path(os.environ["APKJURY_RECENT"]), []
    for name in ("malware", "benign"):
        with gzip.open(folder / f"{name}.jsonl.gz") as lines:
            apps += map(json.loads, lines)
    return apps


def table_of(rows: list[list[str]]):
    from scipy import sparse  # Not for `speed`: a child's peak memory is at least its parent's.

    columns: dict[str, int] = {}
    cells = [(row, columns.setdefault(n, len(columns))) for row, r in enumerate(rows) for n in r]
    values = sparse.csr_array((np.ones(len(cells), np.float32), tuple(np.transpose(cells))))
    values.resize(len(rows), len(columns))
    return apkjury.table_from(values, columns=list(columns))


def manifests() -> list[list[str]]:
    return [
        sorted({name for name in app["features"] if name.startswith(MANIFEST_KINDS)})
        for app in recent_apps()
    ]


def with_sms_receiver(rows: list[list[str]]) -> list[list[str]]:
    """The worst case for tables that lack intents: each app that may receive SMS has a receiver."""
    return [
        sorted({*row, SMS_RECEIVED}) if any(name.endswith(SMS) for name in row) else row
        for row in rows
    ]


def flagged(table, detector=None) -> np.ndarray:
    return np.array([row.verdict == "suspicious" for row in apkjury.predict(table, detector).rows])


def malware_of(first: str, last: str) -> list[int]:
    return [
        row
        for row, app in enumerate(recent_apps())
        if app["set"] == "malware" and first <= app["first_seen"][:4] <= last
    ]


def family_recalls(hits: np.ndarray, rows: list[int]) -> np.ndarray:
    families = defaultdict(list)
    for row in rows:
        families[recent_apps()[row]["family"]].append(hits[row])
    return np.array([np.mean(each) for each in families.values()])


def benign_of(name: str) -> list[int]:
    return [row for row, app in enumerate(recent_apps()) if app["set"] == name]


def recent() -> None:
    table = table_of(manifests())
    alone, default = flagged(table, BUNDLED), flagged(table)

    def malware_row(first, last):
        rows = malware_of(first, last)
        before, after = family_recalls(alone, rows), family_recalls(default, rows)
        means = np.random.default_rng(0).choice(after, (10_000, len(after))).mean(axis=1)
        interval = "{:.0%} to {:.0%}".format(*np.quantile(means, [0.025, 0.975]))
        cells = f"{before.mean():.1%}", f"{after.mean():.1%}", interval
        return f"{first} to {last}", len(rows), len(after), *cells, f"{default[rows].mean():.1%}"

    years = ("2011", LAST_YEAR_FOR_CHOOSING), ("2021", "2022")
    print_table(
        "Recall, as a mean over families",
        ("First seen", "Apps", "Families", "Detector alone", "Default", "95% interval", "By app"),
        (malware_row(*pair) for pair in years),
    )
    worst = flagged(table_of(with_sms_receiver(manifests())))
    print_table(
        "Benign apps flagged",
        ("Set", "Apps", "Detector alone", "Default", "Default, SMS receivers assumed"),
        (
            (name, len(rows), *(hits[rows].sum() for hits in (alone, default, worst)))
            for name in ("catalogue", "catalogue-permissions", "powerful")
            for rows in [benign_of(name)]
        ),
    )


def by_rule() -> None:
    rows, md46k = apkjury.predict(table_of(manifests())).rows, apkjury.predict("md46k").rows
    malware = malware_of("2011", LAST_YEAR_FOR_CHOOSING)
    catalogue = benign_of("catalogue") + benign_of("catalogue-permissions")
    commercial = [row for row in md46k if row.label == "benign"]

    def fires(name, some):
        return np.array([any(each.id == name for each in row.findings) for row in some])

    print_table(
        "Each rule that flags an app",
        ("Rule", "Malware up to 2020", "Catalogue", "MD46K benign"),
        (
            (
                f"`{rule.id}`",
                f"{family_recalls(fires(rule.id, rows), malware).mean():.1%}",
                fires(rule.id, rows)[catalogue].sum(),
                f"{fires(rule.id, commercial).mean():.2%}",
            )
            for rule in load_rules().summaries.values()
            if rule.severity in ("high", "critical")
        ),
    )


def older() -> None:
    def row(name):
        table = apkjury.load_table(name)
        both = [apkjury.evaluate(table, detector).metrics for detector in (BUNDLED, None)]
        return (
            name,
            *(f"{each.recall:.1%}" for each in both),
            *(f"{each.fpr:.2%}" for each in both),
            *(f"{each.auc:.3f}" for each in both),
        )

    figures = ("Recall", "False positives", "AUC")
    columns = [f"{figure}, {kind}" for figure in figures for kind in ("alone", "default")]
    print_table("The detector's training tables", ("Table", *columns), map(row, OLDER_TABLES))
    md46k = apkjury.load_table("md46k")
    benign, names = md46k.values[md46k.labels == 0], np.array(md46k.names)
    rows = [names[columns].tolist() for columns in np.split(benign.indices, benign.indptr[1:-1])]
    worst = flagged(table_of(with_sms_receiver(rows))).mean()
    print(f"\nMD46K's benign apps, SMS receivers assumed: {worst:.2%} flagged")


def real_apps() -> None:
    print_table(
        "Real benign apps",
        ("Package", "Version", "Model score", "Score", "Verdict", "Findings from medium up"),
        (
            (
                *(app.package, app.version_name, f"{app.model_score:.3f}", f"{app.score:.3f}"),
                app.verdict,
                ", ".join(f.id for f in app.findings if f.severity not in ("low", "info")),
            )
            for app in apkjury.scan(fetch(cache_folder())).ranked()
        ),
    )


def speed() -> None:
    def row(shape, repeats):
        command = [*APKJURY, "scan", made(shape), "--format", "jsonl"]
        runs = [run_process(command, allowed=(0, 1)) for _ in range(repeats)]
        run = min(runs, key=lambda each: each.seconds)
        return shape, f"{run.seconds:.2f}", f"{run.cpu_seconds:.2f}", f"{run.peak_mb:.0f}"

    shapes = {"one tiny app": 5, "13 real apps, 91 MB": 3, "2,000 small apps": 1}
    shapes["20,000 small apps"] = 1
    columns = "Input", "Seconds", "CPU seconds", "Largest process, MB"
    print_table("A default scan", columns, (row(*pair) for pair in shapes.items()))
    content, timings = made("one tiny app").read_bytes(), []
    with apkjury.Scanner() as scanner:
        for _ in range(200):
            start = time.perf_counter()
            scanner.scan(content)
            timings.append(time.perf_counter() - start)
    print(f"\nA warm Scanner, one tiny app: {1000 * statistics.median(timings):.1f} ms (median)")


if __name__ == "__main__":
    with_recent_apps = (recent, by_rule) if "APKJURY_RECENT" in os.environ else ()
    run_parts(*with_recent_apps, older, real_apps, speed)
