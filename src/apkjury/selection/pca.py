"""The original features that load highly on varimax-rotated principal components."""

import numpy as np
from scipy import linalg

from apkjury.arrays import Floats
from apkjury.errors import require
from apkjury.selection.correlation import Correlations
from apkjury.selection.rows import Rows

HIGH_LOADING = 0.7
MAX_FEATURES = 10_000
ROTATION_STEPS = 1000
MANY_COMPONENTS = 128


def highest_loadings(rows: Rows) -> Floats:
    """Each feature's largest loading, by size, on the components with an eigenvalue above 1."""
    correlations, scores = Correlations(rows.counts, rows), np.zeros(rows.counts.width)
    varying = np.flatnonzero(correlations.varying)
    require(
        len(varying) <= MAX_FEATURES,
        f"pca takes at most {MAX_FEATURES:,} features that vary, and there are {len(varying):,}. "
        "Choose another method, or fewer features with --sets.",
    )
    if len(varying):
        matrix = np.array([correlations.of(feature)[varying] for feature in varying.tolist()])
        sizes, directions = linalg.eigh(matrix, driver="evd", overwrite_a=True)
        kept = max(1, int((sizes > 1 + 1e-9).sum()))
        loadings = directions[:, -kept:] * np.sqrt(sizes[-kept:])
        scores[varying] = np.abs(varimax(loadings)).max(axis=1)
    return scores


def varimax(loadings: Floats) -> Floats:
    """Kaiser's rotation of features x components loadings, without row normalisation."""
    rotated, reached, tolerance = loadings, 0.0, 1e-9
    if loadings.shape[1] > MANY_COMPONENTS:
        # The usual start would take minutes. With each axis on a feature, a few steps are enough.
        pivots = linalg.qr(loadings.T, mode="r", pivoting=True)[1][: loadings.shape[1]]
        rotated, tolerance = loadings @ _nearest_rotation(loadings[pivots].T)[0], 1e-5
    for _ in range(ROTATION_STEPS):
        squares = rotated * rotated
        rotation, size = _nearest_rotation(
            loadings.T @ (rotated * (squares - squares.mean(axis=0)))
        )
        if size <= reached * (1 + tolerance):
            break
        rotated, reached = loadings @ rotation, size
    return np.asarray(rotated)


def _nearest_rotation(matrix: Floats) -> tuple[Floats, float]:
    left, sizes, right = linalg.svd(matrix)
    return left @ right, float(sizes.sum())
