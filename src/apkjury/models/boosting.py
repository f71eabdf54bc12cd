"""Growing gradient-boosted trees as a `Forest`: with LightGBM, or on bits for large 0/1 tables."""

from collections.abc import Mapping

import lightgbm
import numpy as np
from scipy.sparse import csr_matrix

from apkjury.arrays import BENIGN, MALWARE, UNLABELLED, Floats, Ints, Sparse, row_hashes
from apkjury.cores import available_cores
from apkjury.disk.matrix import in_memory, is_binary
from apkjury.memory import require_memory
from apkjury.models.base import sigmoid
from apkjury.models.forest import Forest
from apkjury.progress import Callback
from apkjury.seeds import stream

LEAVES = 63
FEATURE_SHARE, FEWEST_FEATURES = 0.3, 16  # that each tree may use
# On fewer values than this, a second thread costs more than it saves.
ENTRIES_PER_THREAD = 1 << 21
# Sums of multiples of this are exact, so the trees do not depend on how threads share the rows.
GRADIENT_STEP = 2.0**-24
# What is held for each cell of rows that are bits, and by LightGBM for each entry that is not 0.
BYTES_A_CELL, BYTES_AN_ENTRY = 0.2, 30
# Below either of these, LightGBM's sparse bins are quick and small enough.
MOST_SPARSE_ENTRIES, LEAST_DENSITY = 1 << 23, 1 / 64


def grow_forest(
    values: Sparse, labels: Ints, trees: int, rate: float, seed: int, advance: Callback
) -> Forest:
    """Minimise the log loss on the labelled rows, which must hold both classes."""
    rows, benign, malware = _distinct_rows(values, labels)
    prior = float(np.log(malware.sum() / benign.sum()))
    # The first tree is one leaf, which holds the log-odds of the classes.
    first = _forest([[(prior, 0, 0.0, 0)]])
    if rows.shape[0] == 1:
        return first
    tuning = {"num_leaves": LEAVES, "learning_rate": rate}
    grown = boost(rows, prior, malware, benign + malware, trees, seed, advance, tuning)
    return Forest.joined(first, grown)


def boost(
    rows: Sparse,
    start: Floats | float,
    malware: Floats,
    weights: Floats,
    trees: int,
    seed: int,
    advance: Callback,
    tuning: Mapping[str, float],
) -> Forest:
    """Trees to add to the log-odds `start`. `malware` is that part of each row's weight.

    `tuning` holds parameters of LightGBM.
    """

    def log_loss(logits: Floats, _: object = None) -> tuple[Floats, Floats]:
        scores = sigmoid(logits + start)
        expected = weights * scores
        gradient = np.rint((expected - malware) / GRADIENT_STEP) * GRADIENT_STEP
        return gradient, np.ceil(expected * (1 - scores) / GRADIENT_STEP) * GRADIENT_STEP

    parameters = {
        "objective": "none",
        "feature_fraction": float(np.clip(FEWEST_FEATURES / rows.shape[1], FEATURE_SHARE, 1)),
        # One distinct row can stand for thousands, so a leaf's size is limited by weight alone.
        "min_data_in_leaf": 0,
        "min_data_in_bin": 1,
        "min_sum_hessian_in_leaf": 0.1,
        "max_delta_step": 1.5,
        "use_missing": False,
        "force_row_wise": True,
        "deterministic": True,
        "num_threads": int(np.clip(rows.nnz // ENTRIES_PER_THREAD, 1, available_cores())),
        "seed": int(stream(seed, "trees").integers(2**31)),
        "verbosity": -1,
        **tuning,
    }
    height, width = rows.shape
    purpose = f"Growing trees on {height:,} rows of {width:,} features"
    # The two ways draw different features, so where the rows are held must not decide between them.
    if rows.nnz > max(MOST_SPARSE_ENTRIES, LEAST_DENSITY * height * width) and is_binary(rows):
        from apkjury.models.bit_trees import BitBooster  # imports Numba

        require_memory(int(BYTES_A_CELL * height * width), purpose)
        on_bits, grown = BitBooster(rows, parameters), []
        for done in range(trees):
            grown.append(on_bits.grow(*log_loss(on_bits.logits)))
            advance(done + 1)
        return _forest(grown)
    require_memory(BYTES_AN_ENTRY * rows.nnz, purpose)
    dataset = lightgbm.Dataset(csr_matrix(in_memory(rows)), params=dict(parameters))
    booster = lightgbm.Booster(parameters, dataset)
    for done in range(trees):
        booster.update(fobj=log_loss)
        advance(done + 1)
    return forest_of(booster)


def _distinct_rows(values: Sparse, labels: Ints) -> tuple[Sparse, Floats, Floats]:
    """Each labelled row once, with its benign and its malware copies. Half are often copies."""
    labelled = np.flatnonzero(labels != UNLABELLED)
    _, first, group = np.unique(row_hashes(values)[labelled], True, True)
    copies = [np.bincount(group, labels[labelled] == each) for each in (BENIGN, MALWARE)]
    benign, malware = np.array(copies, np.float64)
    return values[labelled[first]], benign, malware


_Leaf = tuple[float, int, float, int]
"""A value, feature, cut and parent, as in `Forest`."""


def forest_of(booster: lightgbm.Booster) -> Forest:
    """The trees of a booster whose features are numbers with none missing."""
    text = booster.model_to_string().partition("end of trees")[0]
    trees = [
        dict(line.split("=") for line in tree.splitlines() if "=" in line)
        for tree in text.split("\nTree=")[1:]
    ]
    return _forest([_leaves(tree) for tree in trees])


def _leaves(tree: dict[str, str]) -> list[_Leaf]:
    """LightGBM numbers a tree's splits from 0, and writes leaf n as ~n."""
    features, lefts, rights = (
        list(map(int, tree[key].split())) for key in ("split_feature", "left_child", "right_child")
    )
    values = list(map(float, tree["leaf_value"].split()))
    cuts = _cuts(np.array(tree["threshold"].split(), np.float64)).tolist()
    leaves: list[_Leaf] = []
    far_sides = [(0 if features else ~0, 0, 0.0, 0)]
    while far_sides:
        node, feature, cut, parent = far_sides.pop()
        while node >= 0:
            sides = lefts[node], rights[node]
            zero_side, far_side = sides if cuts[node] > 0 else sides[::-1]
            far_sides.append((far_side, features[node], cuts[node], len(leaves)))
            node = zero_side
        leaves.append((values[~node], feature, cut, parent))
    return leaves


def _cuts(thresholds: Floats) -> Floats:
    """LightGBM goes left at or below a threshold. This is the first float32 on the far side."""
    nearest = thresholds.astype(np.float32)
    last_left = np.where(nearest > thresholds, np.nextafter(nearest, -np.inf), nearest)
    return np.where(thresholds < 0, last_left, np.nextafter(last_left, np.inf))


def _forest(trees: list[list[_Leaf]]) -> Forest:
    leaves = np.array([leaf for tree in trees for leaf in tree], np.float64).reshape(-1, 4)
    types = np.float64, np.int32, np.float32, np.int32
    sizes = np.array([len(tree) for tree in trees], np.int32)
    return Forest(sizes, *(each.astype(kind) for each, kind in zip(leaves.T, types, strict=True)))
