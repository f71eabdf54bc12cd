"""The original features that load highly on varimax-rotated principal components."""

import numpy as np
from scipy import linalg

from apkjury.arrays import Floats, Ints
from apkjury.errors import require
from apkjury.selection.correlation import Correlations
from apkjury.selection.rows import Rows

HIGH_LOADING = 0.7
MAX_FEATURES = 10_000
ROTATION_STEPS = 1000
MANY_COMPONENTS = 128


def highest_loadings(rows: Rows) -> Floats:
    """Each feature's largest loading, by size, on the components with an eigenvalue above 1."""
    columns, scores = rows.values.tocsc(), np.zeros(rows.values.shape[1])
    varying = np.flatnonzero(columns.min(axis=0).toarray() < columns.max(axis=0).toarray())
    require(
        len(varying) <= MAX_FEATURES,
        f"pca takes at most {MAX_FEATURES:,} features that vary, and there are {len(varying):,}. "
        "Choose another method, or fewer features with --sets.",
    )
    if len(varying):
        scores[varying] = np.abs(varimax(_loadings(rows, varying))).max(axis=1)
    return scores


def _loadings(rows: Rows, varying: Ints) -> Floats:
    """From the products of the features or of the rows, whichever are fewer."""
    if len(varying) <= len(rows.labels):
        correlations = Correlations(rows.counts, rows)
        matrix = np.array([correlations.of(feature)[varying] for feature in varying.tolist()])
        sizes, directions = _components(matrix)
        return np.asarray(directions * np.sqrt(sizes))
    scaled = rows.values[:, varying].astype(np.float64).toarray()
    scaled -= scaled.mean(axis=0)
    scaled /= np.linalg.norm(scaled, axis=0)
    return np.asarray(scaled.T @ _components(scaled @ scaled.T)[1])


def _components(products: Floats) -> tuple[Floats, Floats]:
    sizes, directions = linalg.eigh(products, driver="evd", overwrite_a=True)
    kept = max(1, int((sizes > 1 + 1e-9).sum()))
    return sizes[-kept:], directions[:, -kept:]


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
