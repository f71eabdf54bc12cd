"""A table in the columns of a detector."""

import numpy as np

from apkjury.arrays import Sparse
from apkjury.detector.detector import Detector
from apkjury.errors import require
from apkjury.tables.align import line_up
from apkjury.tables.identity import fingerprint, row_hashes
from apkjury.tables.table import Table
from apkjury.wording import listed

MIN_COVERAGE = 0.75


def line_up_for(table: Table, detector: Detector) -> tuple[Table, float, list[str]]:
    """The table in the detector's columns, its coverage, and notes on those columns."""
    lined = line_up(table, detector.features)
    coverage = min(detector.coverage(known) for known in lined.known)
    missing = np.flatnonzero(~lined.known.all(axis=0))
    aside = set(table.extras.columns)
    kept = [detector.features[c].spelling for c in np.flatnonzero(lined.known.all(axis=0))]
    kept = [name for name in kept if name in aside]
    notes = [f"The detector reads {listed(kept)} all the same."] if kept else []
    if not len(missing):
        return lined, coverage, notes
    commonest = missing[np.argsort(-detector.prevalence.max(axis=0)[missing], kind="stable")]
    examples = ", ".join(detector.features[column].spelling for column in commonest[:3])
    account = (
        f"The table lacks {len(missing):,} of the detector's {len(detector.features):,} features "
        f"(such as {examples}). Weighted by how often each fires, its coverage is {coverage:.1%}"
    )
    require(
        coverage >= MIN_COVERAGE,
        f"{account}, and scores need {MIN_COVERAGE:.0%}. Train a detector on these columns.",
    )
    return lined, coverage, [*notes, f"{account}; the rest count as absent."]


def own_values(table: Table, detector: Detector) -> Sparse:
    """The detector's columns of the table that it was trained on."""
    if table.features == detector.features:
        return table.values
    places = {feature: place for place, feature in enumerate(table.features)}
    return table.keep([places[feature] for feature in detector.features]).values


def table_fingerprints(table: Table, detector: Detector) -> tuple[str, ...]:
    """One for each source, over the detector's own features."""
    hashes = row_hashes(own_values(table, detector))
    return tuple(fingerprint(hashes[table.source_of_row == i]) for i in range(len(table.sources)))
