"""Family naming with `similar`, and keeping a detector current as malware drifts.

`families` needs APKJURY_FAMILIES: a table with the columns `family` and `first_seen`. So does
`search`. `families` also needs a table of benign apps in APKJURY_BENIGN. The other parts need
KronoDroid's Test-set-2019.csv and Test-set-2020.csv in APKJURY_DATA.
"""

import logging
import os
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
from measure import best_seconds, print_table, run_parts

import apkjury
from apkjury.tables.table import rows_by_value


def halves(table, least):
    """The earlier and the later half of each family with so many apps."""
    days = table.extra("first_seen").to_numpy()
    families = [rows for rows in rows_by_value(table, "family").values() if len(rows) >= least]
    dated = [rows[np.argsort(days[rows], kind="stable")] for rows in families]
    earlier, later = zip(*(np.split(rows, [len(rows) // 2]) for rows in dated), strict=True)
    return table.take(np.concatenate(earlier)), table.take(np.concatenate(later))


def named(known, asked):
    return np.array([app.family for app in apkjury.similar(asked, in_=known).apps], object)


def by_family(outcomes, table):
    families = rows_by_value(table, "family").values()
    return f"{np.mean([np.mean(outcomes[rows]) for rows in families]):.1%}"


def naming(title, known, asked, benign):
    from sklearn.preprocessing import normalize
    from sklearn.svm import LinearSVC

    theirs, truth = (np.array(each.extra("family").to_list()) for each in (known, asked))
    rows, queries = normalize(known.values), normalize(asked.values)
    nearest = theirs[(queries @ rows.T).toarray().argmax(axis=1)]
    svm = LinearSVC(class_weight="balanced", random_state=0).fit(rows, theirs).predict(queries)
    ours, unnamed = named(known, asked), np.zeros(len(asked), bool)
    for fold in range(5):
        left_out = np.unique(theirs)[fold::5]
        strangers = np.flatnonzero(np.isin(truth, left_out))
        rest = known.take(np.flatnonzero(~np.isin(theirs, left_out)))
        unnamed[strangers] = np.equal(named(rest, asked.take(strangers)), None)
    outcomes = ours == truth, np.equal(ours, None), unnamed, nearest == truth, svm == truth
    figures = [by_family(each, asked) for each in outcomes]
    mistaken = f"{np.not_equal(named(known, benign), None).sum()} of {len(benign)}"
    return title, len(known), len(asked), *figures[:3], mistaken, *figures[3:]


def families():
    table = apkjury.load_table(os.environ["APKJURY_FAMILIES"], labelled=False)
    earlier, later = halves(table, 4)
    benign = apkjury.load_table(os.environ["APKJURY_BENIGN"], labelled=False)
    even, odd = (benign.take(np.arange(first, len(benign), 2)) for first in (0, 1))
    splits = {"Development": (*halves(earlier, 2), even), "Test": (earlier, later, odd)}
    columns = "Right", "No name", "Left out: no name", "Benign named", "Neighbour", "Linear SVM"
    rows = (naming(title, *split) for title, split in splits.items())
    print_table("Mean over families", ("Split", "Known", "Asked", *columns), rows)
    mistaken = np.not_equal(named(table, benign), None).sum()
    print(f"\nThe whole table names {mistaken} of {len(benign)} benign apps.")


def search():
    from sklearn.neighbors import NearestNeighbors

    table = apkjury.load_table(os.environ["APKJURY_FAMILIES"], labelled=False)
    rng = np.random.default_rng(0)
    known = table.take(rng.integers(len(table), size=100_000))
    known.values.data[rng.random(known.values.nnz) < 0.1] = 0  # so that no two are the same
    known.values.eliminate_zeros()
    known = replace(known, extras=pl.DataFrame(known.extra("family")))
    start = time.perf_counter()
    index = apkjury.SimilarityIndex(known)
    rows = [("Making the index", f"{time.perf_counter() - start:.2f}", "")]
    peer = NearestNeighbors(metric="cosine").fit(known.values)
    for count in (1, 100):
        asked = table.take(rng.integers(len(table), size=count))
        ours = best_seconds(lambda asked=asked: apkjury.similar(asked, in_=index))
        theirs = best_seconds(lambda asked=asked: peer.kneighbors(asked.values))
        rows.append((f"{count} apps asked", f"{ours:.3f}", f"{theirs:.3f}"))
    print_table("100,000 known apps", ("", "Seconds", "scikit-learn, neighbours only"), rows)


def years():
    folder = Path(os.environ["APKJURY_DATA"])
    return [apkjury.load_table(folder / f"Test-set-{year}.csv") for year in (2019, 2020)]


def mistakes(detector, table):
    return int(((detector.score(table) > detector.threshold) != table.labels).sum())


def trained(*tables, **options):
    """On every row."""
    return apkjury.train(*tables, all_rows=True, **options).detector


def labelling():
    old_rows, new_rows = years()
    results = {"Continued with --from": [], "Trained again on both": []}
    for seed in range(10):
        old = apkjury.train(old_rows, seed=seed).detector
        chosen = [row.row - 1 for row in apkjury.predict(new_rows, old, to_label=100).rows]
        random = np.random.default_rng(seed).choice(len(new_rows), 100, replace=False)
        rest = new_rows.take(np.setdiff1d(np.arange(len(new_rows)), [*chosen, *random]))
        picks = [new_rows.take(np.array(rows)) for rows in (chosen, random)]
        continued = [trained(each, from_=old, seed=seed) for each in picks]
        again = [trained(old_rows, each, model="blend", seed=seed) for each in picks]
        for counts, detectors in zip(results.values(), (continued, again), strict=True):
            counts.append([len(rest), *(mistakes(each, rest) for each in (old, *detectors))])

    def row(title):
        counts = np.array(results[title])
        gaps = counts[:, 3] - counts[:, 2]
        outcomes = f"{(gaps > 0).sum()}, {(gaps == 0).sum()}, {(gaps < 0).sum()}"
        return title, *counts.mean(axis=0).round(1), outcomes

    columns = "", "Rows", "No new labels", "--to-label", "Random", "Seeds won, tied, lost"
    print_table("Mistakes on the 2020 rows that neither picked", columns, map(row, results))


def forgetting():
    rng = np.random.default_rng(7)

    def parts(table, count):
        table = apkjury.load_table(table)
        order = rng.permutation(len(table))[:4000]
        return table.take(order[:count]), table.take(order[count:])

    def row(title, old_table, old_count, new_table, model):
        (old_rows, old_test), (new_rows, new_test) = (
            parts(old_table, old_count),
            parts(new_table, 300),
        )
        old = trained(old_rows, model=model)
        detectors = [old, trained(new_rows, model=model), trained(new_rows, from_=old)]
        detectors.append(trained(old_rows, new_rows, model=model))

        def accuracy(detector, table):
            scores = detector.score(apkjury.line_up(table, detector.features).values)
            return f"{100 * ((scores > detector.threshold) == table.labels).mean():.1f}"

        return (
            title,
            model,
            *(f"{accuracy(d, old_test)} / {accuracy(d, new_test)}" for d in detectors),
        )

    early, late = years()
    cases = [("2019, then 2020", early, 1100, late, model) for model in ("mlp", "trees", "blend")]
    cases += [
        ("drebin, then tuandromd", "drebin", 2500, "tuandromd", "svm"),
        ("naticusdroid, then malgenome", "naticusdroid", 2500, "malgenome", "blend"),
        ("kronodroid, then drebin", "kronodroid", 2500, "drebin", "mlp"),
    ]
    columns = "Tables", "Model", "Old detector", "New rows alone", "--from", "Both"
    print_table("Accuracy on old / new rows", columns, (row(*case) for case in cases))


if __name__ == "__main__":
    logging.disable()  # notes on recoded columns
    run_parts(labelling, forgetting, *[families, search] * ("APKJURY_FAMILIES" in os.environ))
