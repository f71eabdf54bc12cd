"""Metrics from counts of scores, which serve single rows and a federation's histograms alike."""

import math
from dataclasses import dataclass
from typing import Self, TypeAlias

import numpy as np

from apkjury.arrays import BENIGN, MALWARE, Floats, Ints
from apkjury.errors import require
from apkjury.results.training import MIN_CLASS_ROWS, Confusion, Curves, Metrics, OperatingPoint
from apkjury.text import option

Z_95 = 1.959963984540054
COLLAPSED_SHARE = 0.005
OPERATING_FPRS = 0.001, 0.005, 0.01, 0.05
MALWARE_SHARE = 0.01
CURVE_POINTS = 200

Estimate: TypeAlias = tuple[float | None, tuple[float, float] | None]
_UNSUPPORTED: Estimate = None, None


@dataclass(frozen=True, eq=False)
class ScoreHistogram:
    """How many benign and malware rows have each of some ascending scores."""

    levels: Floats
    counts: Ints
    """2 x levels: benign, then malware."""

    @classmethod
    def of(cls, scores: Floats, labels: Ints, levels: Floats | None = None) -> Self:
        """Count labelled rows, exactly or with each score raised to the next of `levels`."""
        levels = np.unique(scores) if levels is None else levels
        by_class = (np.sort(scores[labels == label]) for label in (BENIGN, MALWARE))
        at_most = [np.searchsorted(each, levels, "right") for each in by_class]
        return cls(levels, np.diff(at_most, prepend=0))

    @property
    def above(self) -> Ints:
        """2 x levels: the rows that each level would flag as a threshold."""
        return np.asarray(self.counts.sum(axis=1, keepdims=True) - self.counts.cumsum(axis=1))


def histogram_levels(threshold: float = 0.5) -> Floats:
    """Bin edges, even in log-odds. Counts at `threshold` are exact, since it is one of them."""
    return np.union1d(1 / (1 + np.exp(-np.arange(-960, 961) / 32)), [threshold, 1.0])


def threshold_for_fpr(histogram: ScoreHistogram, fpr: float) -> float:
    """The lowest threshold that flags at most this share of the benign rows."""
    benign = int(histogram.counts[BENIGN].sum())
    require_rows_for_fpr(benign, fpr)
    return float(histogram.levels[np.argmax(histogram.above[BENIGN] <= fpr * benign)])


def threshold_for_f1(histogram: ScoreHistogram, usual: float, least_gain: float) -> float:
    """The level with the best F1, unless that gains too little on the usual threshold."""
    (false, caught), (benign, malware) = histogram.above, histogram.counts.sum(axis=1)
    # A weak model has its best F1 where it flags everything, which is of no use.
    f1 = 2 * caught / np.maximum(false + caught + malware, 1) * (2 * false <= benign)
    best = int(f1[:-1].argmax())  # the last level flags nothing
    gain = f1[best] - np.interp(usual, histogram.levels, f1)
    return float(histogram.levels[best]) if gain > least_gain else usual


def collapse_of(
    histogram: ScoreHistogram, threshold: float, least: float = COLLAPSED_SHARE
) -> str | None:
    """If the detector flags next to nothing of these rows, or next to all, a sentence on that."""
    benign, malware = totals = histogram.counts.sum(axis=1)
    false, caught = histogram.counts[:, histogram.levels > threshold].sum(axis=1)
    if totals.min() < MIN_CLASS_ROWS:
        return None
    if caught < least * malware:
        return (
            f"Training failed: the detector flags {max(0, caught):,} of {malware:,} malware rows."
        )
    if false > (1 - least) * benign:
        flagged = min(false, benign)
        return f"Training failed: the detector flags {flagged:,} of {benign:,} benign rows."
    return None


def require_rows_for_fpr(benign: int, fpr: float) -> None:
    require(
        benign * fpr >= 1,
        f"A false-positive rate of {fpr:g} needs at least {math.ceil(1 / fpr):,} benign validation "
        f"rows, and there are at most {benign:,}. "
        f"Raise {option('fpr')} or {option('holdout')}, or give {option('threshold')}.",
    )


def measure(
    histogram: ScoreHistogram,
    threshold: float = 0.5,
    malware_share: float = MALWARE_SHARE,
    *,
    min_rows: int = MIN_CLASS_ROWS,
) -> Metrics:
    """All metrics, where a score above `threshold` is called malware.

    A figure is None if it rests on a class with fewer than `min_rows` rows. Lower that only for
    figures that are averaged over folds before they are shown.
    """
    benign, malware = histogram.counts.sum(axis=1).tolist()
    fp, tp = histogram.counts[:, histogram.levels > threshold].sum(axis=1).tolist()
    tn, fn = benign - fp, malware - tp
    recall, fpr = _rate(tp, malware, min_rows), _rate(fp, benign, min_rows)
    both = min(benign, malware) >= min_rows
    points, recalls = _operating_points(histogram, both)
    estimates = {
        "accuracy": proportion(tp + tn, benign + malware),
        "precision": proportion(tp, tp + fp) if both else _UNSUPPORTED,
        "recall": recall,
        "f1": _f1(tp, fp + fn) if both else _UNSUPPORTED,
        "auc": _auc(histogram) if both else _UNSUPPORTED,
        "fpr": fpr,
        "fnr": _rate(fn, malware, min_rows),
        "recall_at_1pct_fpr": recalls[0.01],
        "recall_at_0_1pct_fpr": recalls[0.001],
        "precision_at_share": _precision_at(malware_share, recall, fpr),
    }
    return Metrics(
        rows=benign + malware,
        threshold=threshold,
        confusion=Confusion(tp, fp, tn, fn),
        malware_share=malware_share,
        operating_points=points,
        intervals={name: interval for name, (_, interval) in estimates.items()},
        **{name: value for name, (value, _) in estimates.items()},
    )


def curves(histogram: ScoreHistogram) -> Curves | None:
    """ROC and precision-recall points, thinned evenly along the ROC curve."""
    benign, malware = histogram.counts.sum(axis=1)
    if min(benign, malware) < MIN_CLASS_ROWS:
        return None
    fp, tp = histogram.counts[:, histogram.counts.any(axis=0)][:, ::-1].cumsum(axis=1)
    travelled = np.sqrt(fp / benign) + tp / malware
    kept = np.unique(np.searchsorted(travelled, np.linspace(0, 2, CURVE_POINTS)))
    series = fp / benign, tp / malware, tp / (tp + fp)
    return Curves(*(tuple(each[kept].round(5).tolist()) for each in series))


def _rate(hits: int, class_rows: int, min_rows: int) -> Estimate:
    """A share of the rows of one class, unless they are too few to judge by."""
    return proportion(hits, class_rows) if class_rows >= min_rows else _UNSUPPORTED


def proportion(hits: int, total: int) -> Estimate:
    """A share with Wilson's interval."""
    if not total:
        return _UNSUPPORTED
    centre = (hits + Z_95**2 / 2) / (total + Z_95**2)
    margin = Z_95 * math.sqrt(hits * (total - hits) / total + Z_95**2 / 4) / (total + Z_95**2)
    share = hits / total
    return share, (max(0.0, min(share, centre - margin)), min(1.0, max(share, centre + margin)))


def _f1(hits: int, mistakes: int) -> Estimate:
    """F1 rises with hits / (hits + mistakes), a proportion, and so takes its interval."""
    share, interval = proportion(hits, hits + mistakes)
    if share is None or interval is None:
        return _UNSUPPORTED
    value, low, high = (2 * each / (1 + each) for each in (share, *interval))
    return value, (low, high)


def _auc(histogram: ScoreHistogram) -> Estimate:
    """Ties count a half. The interval is DeLong's, taken in log-odds."""
    totals = histogram.counts.sum(axis=1)
    shares = histogram.counts / totals[:, None]
    below = shares.cumsum(axis=1) - shares / 2
    auc = min(1.0, float((shares[MALWARE] * below[BENIGN]).sum()))
    if totals.min() < 2 or not 1e-12 < auc < 1 - 1e-12:
        return auc, None
    placements = np.array([1 - below[MALWARE], below[BENIGN]])
    variance = ((shares * (placements - auc) ** 2).sum(axis=1) / (totals - 1)).sum()
    factor = math.exp(Z_95 * math.sqrt(variance) / (auc * (1 - auc)))
    return auc, (auc / (auc + (1 - auc) * factor), auc / (auc + (1 - auc) / factor))


def _operating_points(
    histogram: ScoreHistogram, has_both_classes: bool
) -> tuple[tuple[OperatingPoint, ...], dict[float, Estimate]]:
    """The point for each of `OPERATING_FPRS`, and the recall there with its interval."""
    benign, malware = histogram.counts.sum(axis=1).tolist()
    above, points, recalls = histogram.above, [], dict.fromkeys(OPERATING_FPRS, _UNSUPPORTED)
    for most in OPERATING_FPRS:
        if has_both_classes and benign * most >= 1:
            level = np.argmax(above[BENIGN] <= most * benign)
            false, caught = above[:, level].tolist()
            threshold = float(histogram.levels[level])
            points.append(OperatingPoint(most, threshold, caught / malware, false / benign))
            recalls[most] = proportion(caught, malware)
        else:
            points.append(OperatingPoint(most))
    return tuple(points), recalls


def _precision_at(share: float, recall: Estimate, fpr: Estimate) -> Estimate:
    (caught, caught_range), (false, false_range) = recall, fpr
    if caught is None or false is None or not (caught_range and false_range and caught + false):
        return _UNSUPPORTED

    def precision(caught: float, false: float) -> float:
        return share * caught / (share * caught + (1 - share) * false)

    worst, best = map(precision, caught_range, false_range[::-1])
    return precision(caught, false), (worst, best)
