"""The selectors that use Pearson's correlation: univariate logistic regression, and PCA."""

import math

import numpy as np
from scipy import linalg
from scipy.special import chdtri, log_softmax

from apkjury.arrays import Floats, Ints
from apkjury.errors import require
from apkjury.selection.counts import Counts, in_stages
from apkjury.selection.rankers import info_gain, ranking
from apkjury.selection.rows import Rows
from apkjury.text import option


class Correlations:
    """From counts for 0/1 features, and from the rows for any numeric ones, uncut.

    `counts` are those of the `features` among the columns of `rows`.
    """

    def __init__(self, counts: Counts, rows: Rows | None, features: Ints) -> None:
        self._counts = counts
        self._sums = counts.level_sizes[: counts.width].astype(np.float64)
        squares = self._sums * (counts.rows - self._sums) / counts.rows
        self._numeric: dict[int, Floats] = {}
        if rows is not None and len(numeric := np.flatnonzero(np.isin(features, rows.numeric))):
            every = rows.values[:, features].astype(np.float64)
            columns = every[:, numeric].tocsc()
            for index, feature in enumerate(numeric.tolist()):
                column = columns[:, [index]].toarray()[:, 0]
                centred = (column - column.mean()) * (np.ptp(column) > 0)
                self._numeric[feature] = (centred - centred.mean()) @ every
                squares[feature] = centred @ centred
        self._most = self._sums.max()
        self.varying = squares > 0
        self._scales = self.varying / np.sqrt(np.where(self.varying, squares, 1))

    def of(self, feature: int) -> Floats:
        """Its correlation with each feature; 0 where either is constant."""
        products = self._numeric.get(feature)
        if products is None:
            products = self._products(
                feature, self._counts.together(feature), slice(self._counts.width)
            )
            if self._numeric:
                products[list(self._numeric)] = [row[feature] for row in self._numeric.values()]
        return np.asarray(products * self._scales * self._scales[feature])

    def reaching(self, feature: int, level: float) -> Ints:
        """The features whose correlation with this one is at least of this size.

        For 0/1 features, its square is at most the share of this one's rows that have the other,
        or of the rows without this one if it is negative. That rules out nearly all at once.
        """
        size, pairs, least = self._sums[feature], self._counts.pairs, level**2
        if self._numeric or pairs is None or self._most >= least * (self._counts.rows - size):
            return np.flatnonzero(np.abs(self.of(feature)) >= level)
        together = pairs[feature]
        (near,) = (together >= int(least * size)).nonzero()
        products = self._products(feature, together, near)
        sizes = np.abs(products * self._scales[near] * self._scales[feature])
        return np.asarray(near[sizes >= level])

    def _products(self, feature: int, together: Ints, others: Ints | slice) -> Floats:
        expected = self._sums[feature] * self._sums[others] / self._counts.rows
        return np.asarray(together[others] - expected)


SIGNIFICANCE = 0.05
CORRELATED = 0.7 - 1e-12  # A correlation of exactly 0.7 counts, however it was rounded.
NEWTON_STEPS = 100


def logistic(counts: Counts, rows: Rows | None = None) -> tuple[Floats, list[int]]:
    """Each feature's likelihood-ratio statistic, and the features that pass, best first."""
    # On a 0/1 feature the fit is saturated, so its statistic follows from the information gain.
    scores = 2 * math.log(2) * counts.rows * info_gain(counts)
    if rows is not None:
        for column in rows.numeric.tolist():
            scores[column] = _likelihood_ratio(*rows.numeric_cells(column))

    kept = []
    eligible = scores > chdtri(len(counts.classes) - 1, SIGNIFICANCE)
    for features, own, places in in_stages(ranking(scores, counts), eligible, counts):
        correlations, left = Correlations(own, rows, features), eligible[features]
        for place in places.tolist():
            if left[place]:
                kept.append(int(features[place]))
                left[correlations.reaching(place, CORRELATED)] = False
        eligible[features] = left
    return scores, kept


def _likelihood_ratio(values: Floats, cells: Ints) -> float:
    """Fit a multinomial model by Newton's method. A perfect separation converges to its limit."""
    if len(values) < 2:
        return 0.0
    centred = values.astype(np.float64) - values[len(values) // 2]
    design = np.array([np.ones(len(values)), centred / np.abs(centred).max()])
    weights = np.column_stack([np.log(cells.sum(axis=1)), np.zeros(len(cells))])

    def fit(weights: Floats) -> tuple[float, Floats, Floats]:
        logs = log_softmax(weights @ design, axis=0)
        return float((cells * logs).sum()), logs, weights

    best, logs, weights = fit(weights)
    null = best
    for _ in range(NEWTON_STEPS):
        step, promised = _newton_step(np.exp(logs[1:]), design, cells)
        trials = (fit(weights + step / 2**halvings) for halvings in range(30))
        better = promised > 1e-9 and next((trial for trial in trials if trial[0] > best), None)
        if not better:
            break
        best, logs, weights = better
    return 2 * (best - null)


def _newton_step(shares: Floats, design: Floats, cells: Ints) -> tuple[Floats, float]:
    """The step and the gain that it promises. The first class is the reference, and stays."""
    expected = shares * cells.sum(axis=0)
    gradient = ((cells[1:] - expected) @ design.T).ravel()
    left, right = ((a[:, None] * design).reshape(gradient.size, -1) for a in (expected, shares))
    same_class = np.kron(np.eye(len(shares)), np.ones((2, 2)))
    hessian = same_class * (left @ np.tile(design, (len(shares), 1)).T) - left @ right.T
    # A long-tailed column leaves the slope's curvature many orders below the intercept's.
    scale = 1 / np.sqrt(np.maximum(hessian.diagonal(), 1e-300))
    step = scale * np.linalg.lstsq(hessian * scale * scale[:, None], gradient * scale)[0]
    return np.vstack([np.zeros(2), step.reshape(-1, 2)]), float(step @ gradient) / 2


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
        f"Choose another method, or fewer features with {option('sets')}.",
    )
    if len(varying):
        scores[varying] = np.abs(varimax(_loadings(rows, varying))).max(axis=1)
    return scores


def _loadings(rows: Rows, varying: Ints) -> Floats:
    """From the products of the features or of the rows, whichever are fewer."""
    if len(varying) <= len(rows.labels):
        correlations = Correlations(rows.counts, rows, np.arange(rows.counts.width))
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
