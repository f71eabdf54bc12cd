"""The selectors and the DBN against scikit-learn, Weka and scikit-rough, and on growing tables.

Every figure is CPU time on one core, without loading the table. Weka is Debian's `weka`, with a
JDK. scikit-rough needs NumPy 1 and scikit-learn 1.6, so APKJURY_ROUGH names a Python that has it.
"""

import os
import tempfile
import time
import timeit
import warnings
from contextlib import contextmanager, suppress
from functools import partial, wraps
from pathlib import Path

import numpy as np
from measure import HERE, print_table, run_parts, run_process
from scipy import sparse
from shapes import SHAPES
from sklearn import neural_network
from sklearn.feature_selection import mutual_info_classif
from sklearn.model_selection import train_test_split
from threadpoolctl import threadpool_limits

from apkjury.errors import UserError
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
WEKA, ROUGH = Path("/usr/share/java/weka.jar"), os.environ.get("APKJURY_ROUGH")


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


def against_peer(title):
    """Make a part of a function that yields the rows for one public table."""

    def decorate(rows):
        @wraps(rows)
        def part():
            every = (row for name in TABLES for row in rows(name, load_table(name)))
            print_table(title, COLUMNS, every)

        return part

    return decorate


@against_peer("Against scikit-learn's discrete mutual information")
def rankers(name, table):
    dense = table.values.astype(np.int8).toarray(order="F")
    peer = cpu_seconds(partial(mutual_info_classif, dense, table.labels, discrete_features=True))
    yield from (against(name, table, method, peer) for method in RANKERS[:4])


@against_peer("Against Weka")
def weka(name, table):
    java = "java", "-Xmx3g", "-XX:+UseSerialGC", "-cp", WEKA, HERE / "peers" / "WekaSubset.java"
    with as_bytes(table) as data:
        for method in ("cfs", "consistency"):
            if not WEKA.exists():
                yield name, method, "", "needs Debian's weka", ""
                continue
            command = *java, *data, f"{method.capitalize()}SubsetEval", CAP
            yield against(name, table, method, *peer_figures(command))


@against_peer("Against scikit-rough's greedy reduct")
def rough(name, table):
    if not ROUGH:
        yield name, "rough-set", "", "needs APKJURY_ROUGH", ""
        return
    with as_bytes(table) as data:
        figures = peer_figures([ROUGH, HERE / "peers" / "rough_reduct.py", *data, CAP])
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


@against_peer("Against BernoulliRBM and MLPClassifier")
def dbn(name, table):
    values, test, labels, truth = train_test_split(
        table.values.toarray(), table.labels, test_size=0.2, stratify=table.labels, random_state=0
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


def timed_methods(methods, name, values, labels):
    cells = dict.fromkeys(methods, "refused")
    for method in methods:
        select_columns(np.eye(2), [0, 1], method)  # imports and compiles
        with suppress(UserError):
            cells[method] = f"{cpu_seconds(partial(select_columns, values, labels, method)):.2f}"
    return name, *cells.values()


def on_growing_tables(methods):
    def rows():
        for blocks in (1, 10):
            name = f"DLDroid's, {11_000 * blocks:,} x 1,844"
            yield timed_methods(methods, name, *paper_sized(blocks))
        for shape in SHAPES[1:]:
            table = load_table(shape.file())
            yield timed_methods(methods, shape, table.values, table.labels)

    print_table("Seconds of each method", ("Table", *methods), rows())


def growth():
    """The first four rankers take equally long, so one stands for all."""
    on_growing_tables(["info-gain", *(method for method in METHODS[4:] if method != "pca")])


def pca():
    on_growing_tables(["pca"])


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


def cut():
    columns = "Table", "All features", *RANKERS[:4], "info-gain, log2"
    print_table("Accuracy in percent (features kept)", columns, cut_offs())


if __name__ == "__main__":
    warnings.filterwarnings("ignore", module="sklearn")
    with threadpool_limits(1):
        run_parts(rankers, weka, rough, dbn, growth, pca, cut)
