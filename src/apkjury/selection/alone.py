"""What each feature would catch and falsely flag as a detector of its own."""

import numpy as np

from apkjury.arrays import BENIGN, MALWARE, Bools, Floats
from apkjury.selection.rows import Rows


def lone_rules(rows: Rows) -> list[tuple[str, float, float]]:
    """For each feature: the values that are commoner in malware, their recall and their FPR."""
    counts = rows.counts
    shares = counts.cells / counts.classes[:, None]
    flagged = shares[MALWARE] > shares[BENIGN]
    recall, fpr = (counts.by_feature(shares[label] * flagged) for label in (MALWARE, BENIGN))
    present, absent = flagged[: counts.width], flagged[-counts.width :]
    rules = np.select([present, absent], ["present", "absent"], "never").tolist()
    for column, cuts in rows.cuts.items():
        others = flagged[counts.indicators_of(column)][: len(cuts)]
        rules[column] = _ranges(cuts, np.insert(others, (cuts < 0).sum(), absent[column]))
    return list(zip(rules, recall.tolist(), fpr.tolist(), strict=True))


def _ranges(cuts: Floats, flagged: Bools) -> str:
    """The flagged levels in words, neighbours joined."""
    edges = np.flatnonzero(np.diff(flagged, prepend=False, append=False)).reshape(-1, 2)
    phrases = []
    for first, stop in edges.tolist():
        above = [f"above {cuts[first - 1]:.7g}"] if first else []
        up_to = [f"up to {cuts[stop - 1]:.7g}"] if stop <= len(cuts) else []
        phrases.append(" ".join(above + up_to))
    return ", or ".join(phrases) or "never"
