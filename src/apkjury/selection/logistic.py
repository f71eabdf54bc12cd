"""One logistic regression for each feature, then a filter on correlation."""

import math

import numpy as np
from scipy.special import chdtri, log_softmax

from apkjury.arrays import Floats, Ints
from apkjury.selection.correlation import Correlations
from apkjury.selection.counts import Counts
from apkjury.selection.rankers import info_gain, ranking
from apkjury.selection.rows import Rows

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

    correlations, kept = Correlations(counts, rows), []
    eligible = scores > chdtri(len(counts.classes) - 1, SIGNIFICANCE)
    for feature in ranking(scores, counts).tolist():
        if eligible[feature]:
            kept.append(feature)
            eligible &= np.abs(correlations.of(feature)) < CORRELATED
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
