"""The selectors and the DBN against scikit-learn, Weka and scikit-rough, and on growing tables.

    python benchmarks/selection.py [rankers weka rough dbn growth cut] [--rough-python PYTHON]

Weka is Debian's `weka`, with a JDK. scikit-rough needs NumPy 1 and scikit-learn 1.6, so it
runs in the Python that `--rough-python` names. Every figure is CPU time on one core, without
loading the table.
"""

import argparse
import sys
import tempfile
import time
import timeit
import warnings
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
from measure import print_table, run_process
from scipy import sparse
from sklearn import neural_network
from sklearn.feature_selection import mutual_info_classif
from sklearn.model_selection import train_test_split
from threadpoolctl import threadpool_limits

from apkjury.selection.methods import METHODS, RANKERS, select_columns
from apkjury.studies.selectors import compare_selectors
from apkjury.tables.load import load_table
from apkjury.tables.registry import REGISTRY
from apkjury.training.estimators import DBNClassifier

TABLES = ("drebin", "md46k")
CAP = 30
COLUMNS = ("Table", "Method", "apkjury", "Peer", "Times faster")
# Pre-training and fine-tuning epochs: the paper recipe's, and fewer where the peer needs minutes.
EPOCHS = {"drebin": (10, 30), "md46k": (2, 6)}
ROUGH = """
import signal, sys, time
import numpy as np
from skrough.algorithms.reducts import get_approx_reduct_greedy_heuristic as reduct
from skrough.disorder_measures import entropy
cells = np.fromfile(sys.argv[1], np.int8).reshape(-1, int(sys.argv[2])).astype(np.int64, order="F")
few = np.asfortranarray(cells[::500, -9:])
reduct(few[:, :-1], few[:, -1], entropy, 0.0)  # compiles
signal.signal(signal.SIGPROF, lambda *_: sys.exit())
signal.setitimer(signal.ITIMER_PROF, float(sys.argv[3]))
start = time.process_time()
(found,) = reduct(cells[:, :-1], cells[:, -1], entropy, 0.0)
print(time.process_time() - start, len(found.attrs))
"""


def cpu_seconds(work, repeats=1):
    return min(timeit.repeat(work, timer=time.process_time, number=1, repeat=repeats))


def against(name, table, method, peer_seconds, peer_size=None):
    """A row of the output. A peer that reached its cap has no seconds."""
    work = partial(select_columns, table.values, table.labels, method)
    size, ours = len(work().columns), cpu_seconds(work, 5)
    more, seconds = ("", peer_seconds) if peer_seconds else ("more than ", CAP)
    peer = f"{more}{seconds:.3g} s" + (f", {peer_size} features" if peer_size else "")
    return (
        name,
        method,
        f"{ours * 1e3:.1f} ms, {size} features",
        peer,
        f"{more}{seconds / ours:,.0f}",
    )


@contextmanager
def as_bytes(table):
    """The arguments that hand a table to another program."""
    with tempfile.NamedTemporaryFile() as file:
        cells = np.column_stack([table.values.astype(np.int8).toarray(), table.labels])
        np.ascontiguousarray(cells).tofile(file.name)
        yield file.name, cells.shape[1]


def peer_figures(command):
    printed = run_process(command).output.split()
    return (float(printed[0]), int(printed[1])) if printed else (None, None)


def rankers(tables, _):
    for name, table in tables.items():
        dense = table.values.astype(np.int8).toarray(order="F")
        peer = cpu_seconds(
            partial(mutual_info_classif, dense, table.labels, discrete_features=True)
        )
        yield from (against(name, table, method, peer) for method in RANKERS[:4])


def weka(tables, _):
    source = Path(__file__).with_name("WekaSubset.java")
    java = "java", "-Xmx3g", "-XX:+UseSerialGC", "-cp", "/usr/share/java/weka.jar", source
    for name, table in tables.items():
        with as_bytes(table) as data:
            for method in ("cfs", "consistency"):
                command = *java, *data, f"{method.capitalize()}SubsetEval", CAP
                yield against(name, table, method, *peer_figures(command))


def rough(tables, options):
    for name, table in tables.items():
        with as_bytes(table) as data:
            figures = peer_figures([options.rough_python, "-c", ROUGH, *data, CAP])
        yield against(name, table, "rough-set", *figures)


def stacked_dbn(values, labels, pretrain_epochs, epochs):
    """scikit-learn's RBMs as the starting point of its MLP, with the paper recipe's settings."""
    shared = {"batch_size": 32, "random_state": 0}
    model = neural_network.MLPClassifier(
        (150, 150), "logistic", alpha=0, max_iter=epochs, n_iter_no_change=epochs, **shared
    )
    model.partial_fit(values[:32], labels[:32], classes=[0, 1])
    inputs = values
    for layer in range(2):
        rbm = neural_network.BernoulliRBM(150, learning_rate=0.05, n_iter=pretrain_epochs, **shared)
        inputs = rbm.fit_transform(inputs)
        model.coefs_[layer][:], model.intercepts_[layer][:] = (
            rbm.components_.T,
            rbm.intercept_hidden_,
        )
    return model.set_params(warm_start=True).fit(values, labels)


def our_dbn(values, labels, pretrain_epochs, epochs):
    model = DBNClassifier(recipe="paper", pretrain_epochs=pretrain_epochs, epochs=epochs)
    return model.fit(values, labels)


def dbn(tables, _):
    for name, table in tables.items():
        values, test, labels, truth = train_test_split(
            table.values.toarray(),
            table.labels,
            test_size=0.2,
            stratify=table.labels,
            random_state=0,
        )
        our_dbn(values[:500], labels[:500], 1, 1).predict(test[:9])
        seconds, cells = [], []
        for fit in (our_dbn, stacked_dbn):
            start = time.process_time()
            model = fit(values, labels, *EPOCHS[name])
            seconds.append(time.process_time() - start)
            cells.append(f"{seconds[-1]:.3g} s, {model.score(test, truth):.2%} right")
        yield name, "{} + {} epochs".format(*EPOCHS[name]), *cells, f"{seconds[1] / seconds[0]:.1f}"


def paper_sized(blocks):
    """Blocks of 11,000 distinct rows: 1,842 0/1 features by 40 kinds of app, and two numbers."""
    rng = np.random.default_rng(0)
    rates = rng.beta(0.5, 12, 1842) * rng.lognormal(0, 0.8, (40, 1842))
    kinds = rng.integers(0, 40, (blocks, 11_000))
    labels = (rng.random(kinds.shape) < np.where(kinds < 16, 0.95, 0.05)).astype(np.int8)
    parts = []
    for kind, label in zip(kinds, labels, strict=True):
        flags = rng.random((11_000, 1842), np.float32) < rates[kind]
        rating = rng.normal(4 - label / 2, 0.5).clip(1, 5).round(1)
        downloads = rng.lognormal(9 - label, 2).round()
        parts.append(
            sparse.csr_array(np.column_stack([flags, rating, downloads]), dtype=np.float32)
        )
    return sparse.vstack(parts, format="csr"), labels.ravel()


def growth():
    tables = paper_sized(1), paper_sized(10)
    for method in METHODS:
        select_columns(np.eye(2), [0, 1], method)
        small, large = (cpu_seconds(partial(select_columns, *table, method)) for table in tables)
        yield method, f"{small:.3f}", f"{large:.2f}", f"{large / small:.1f}"


def cut_offs():
    """What the rankers' default cut costs the MLP, on folds that keep identical rows together."""
    for name in REGISTRY:
        table, cells = load_table(name), []
        for selectors, top in ((RANKERS[:4], None), (["info-gain"], "log2")):
            options = {"classifiers": ["mlp"], "folds": 3, "top": top}
            (group,) = compare_selectors(table, selectors=selectors, **options).groups
            accuracy = {each.selector: 100 * each.mean["accuracy"] for each in group.entries}
            whole = accuracy["all-features"]
            cells += [
                f"{accuracy[each.selector] - whole:+.2f} ({np.mean(each.features):,.0f})"
                for each in group.picks[1:]
            ]
        yield name, f"{whole:.2f} ({len(table.features):,})", *cells


PEERS = {
    "rankers": ("Against scikit-learn's discrete mutual information", rankers),
    "weka": ("Against Weka", weka),
    "rough": ("Against scikit-rough's greedy reduct", rough),
    "dbn": ("Against BernoulliRBM and MLPClassifier", dbn),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=[*PEERS, "growth", "cut"])
    parser.add_argument("--rough-python", default=sys.executable)
    options = parser.parse_args()
    warnings.filterwarnings("ignore", module="sklearn")
    loaded = {name: load_table(name) for name in TABLES}
    with threadpool_limits(1):
        for part in options.parts:
            if part == "growth":
                columns = "Method", "11,000 rows", "110,000 rows", "Ratio"
                print_table("Seconds on 1,844 features", columns, growth())
            elif part == "cut":
                columns = "Table", "All features", *RANKERS[:4], "info-gain, log2"
                print_table("Accuracy in percent (features kept)", columns, cut_offs())
            else:
                title, rows = PEERS[part]
                print_table(title, COLUMNS, rows(loaded, options))
