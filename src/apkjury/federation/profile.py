"""What the clients' counts say about a federation, from which the jury adapts to its members.

Every figure here is a median or a majority, so that a minority of liars cannot choose it.
"""

from dataclasses import replace

import msgspec
import numpy as np

from apkjury.arrays import MALWARE, UNLABELLED, Bools, Floats, Ints
from apkjury.detector import Detector
from apkjury.tables.align import MIN_COVERAGE

# A feature in fewer rows than this could be a backdoor's trigger without being noticed.
UNCOMMON_SHARE = 0.13
MIN_ROWS_FOR_RATES, MIN_CLIENTS_FOR_RATES = 20, 3
# Two clients are alike if each has at least this much of what the other's apps usually have.
MIN_OVERLAP = 0.6
FULL_COVERAGE = 0.8
# Of the rows of a class that the overall mix would give a client: it is short of it, or has none.
LACKING_SHARE, ABSENT_SHARE = 0.1, 0.01
# Local training needs the clients that have both classes to hold this much of each. Noisy or
# summed counts do not show who has none of a class, so they must show more.
MIN_MIXED_SHARE, SAFE_MIXED_SHARE = 0.05, 0.25


class Profile(msgspec.Struct, frozen=True):
    """Features are numbered as the model's inputs."""

    uncommon: Ints
    """The features that honest clients harden the model against. See `backdoors`."""
    malware_rates: Floats
    """How often malware has each feature, at the median client."""
    unlike: Ints
    """The clients whose apps have other features than those of most clients. It can be all."""
    split_by_class: bool
    """Whether the malware and the benign apps are at different clients."""
    inverted: tuple[int, ...] = ()
    """The clients whose counts of each class resemble the others' counts of the other class."""


def profile_of(client_rows: Ints, fired: Ints, is_flag: Bools, noisy: bool = False) -> Profile:
    """From clients x classes, clients x classes x features, and clients x features."""
    class_rows, share = client_rows[:, :UNLABELLED], malware_share(client_rows)
    prevalence = (fired.sum(axis=1) / np.maximum(client_rows.sum(axis=1), 1)[:, None]).astype("f4")
    # A model reads a 0/1 feature quite differently from a count of the same thing.
    unlike = _unlike(np.hstack([prevalence * is_flag, prevalence * ~is_flag]))
    has_majority = (prevalence.any(axis=1) & ~unlike).any()
    counted = ~unlike if has_majority else unlike
    benign, malware = (
        _median_rates(fired[counted, label], class_rows[counted, label]) for label in (0, MALWARE)
    )
    usual = (1 - share) * benign + share * malware
    if has_majority:
        # Among a few labelled rows, even a common feature can be too rare for its count to be sent.
        unlabelled = fired[counted, UNLABELLED] / np.maximum(client_rows[counted, UNLABELLED:], 1)
        usual = np.maximum(usual, np.median(unlabelled, axis=0))
    else:
        usual = prevalence.max(axis=0)
    inverted = _is_inverted(class_rows, fired, benign, malware) & ~unlike
    return Profile(
        uncommon=np.flatnonzero(usual < UNCOMMON_SHARE),
        malware_rates=malware.astype(np.float32),
        unlike=np.flatnonzero(unlike),
        split_by_class=_is_split_by_class(class_rows[class_rows.any(axis=1)], share, noisy),
        inverted=tuple(np.flatnonzero(inverted).tolist()),
    )


def present_features(fired: Ints, prevalence: Floats) -> Ints | None:
    """Clients x features, or None if every client has nearly all that is common overall."""
    present = np.asarray(fired.any(axis=1))
    coverage = (present @ prevalence)[present.any(axis=1)]
    return present.astype(np.int32) if (coverage < FULL_COVERAGE * prevalence.sum()).any() else None


def covering(detector: Detector, known: Bools) -> Detector:
    """The detector, such that it scores a member's tables, which have these of its features.

    It was trained on rows that lack the others, so their absence is nothing new to it.
    """
    lacking = [row for row in known if row.any() and detector.coverage(row) < MIN_COVERAGE]
    if not lacking:
        return detector
    rates = np.array(lacking) * detector.prevalence.max(axis=0)
    return replace(detector, prevalence=np.vstack([detector.prevalence, rates]))


def malware_share(client_rows: Ints) -> float:
    """Of the labelled rows, with no client counting for more than twice the median one."""
    counts = client_rows[:, :UNLABELLED]
    counts = counts[counts.any(axis=1)]
    if not len(counts):
        return 0.5
    rows = counts.sum(axis=1)
    influence = np.minimum(rows, 2 * np.median(rows))
    return float(np.average(counts[:, MALWARE] / rows, weights=influence))


def _median_rates(fired: Ints, rows: Ints) -> Floats:
    described = fired.any(axis=1) & (rows > 0)
    if not described.any():
        return np.zeros(fired.shape[1])
    enough = described & (rows >= min(MIN_ROWS_FOR_RATES, np.median(rows[described])))
    return np.asarray(np.median(fired[enough] / rows[enough, None], axis=0))


def _is_inverted(class_rows: Ints, fired: Ints, benign: Floats, malware: Floats) -> Bools:
    """Whether every class that a client describes is nearer to the other class's usual rates."""
    described = fired[:, :UNLABELLED].any(axis=2) & (class_rows >= MIN_ROWS_FOR_RATES)
    rates = fired[:, :UNLABELLED] / np.maximum(class_rows, 1)[..., None]
    looks_malicious = (rates - (benign + malware) / 2) @ (malware - benign) > 0
    is_wrong = looks_malicious != np.array([False, True])
    has_majority = described.sum(axis=0).min() >= MIN_CLIENTS_FOR_RATES
    return np.asarray(has_majority & described.any(axis=1) & (is_wrong | ~described).all(axis=1))


def _unlike(prevalence: Floats) -> Bools:
    """Whether each client is alike with at most half of all. One that sent no counts is not."""
    # Squared, because a small client lacks rare features by chance.
    weights, described = prevalence**2, prevalence.any(axis=1)
    weights /= np.maximum(weights.sum(axis=1, keepdims=True), 1e-30)
    overlap = weights @ (prevalence > 0).T.astype(np.float32)
    peers = (np.minimum(overlap, overlap.T) >= MIN_OVERLAP).sum(axis=1)
    return np.asarray(described & (2 * peers <= described.sum()))


def _is_split_by_class(class_rows: Ints, share: float, noisy: bool) -> bool:
    """Whether local training would fail. Only that is worth the loss of the jurors."""
    expected = class_rows.sum(axis=1, keepdims=True) * np.array([1 - share, share])
    # Such clients barely move, and the jury clips every update to a few times the median one.
    if 2 * (class_rows + 0.5 < ABSENT_SHARE * expected).any(axis=1).sum() > len(class_rows):
        return True
    lacks_a_class = (class_rows < LACKING_SHARE * expected).any(axis=1)
    # At least half of the clients, so that a minority cannot switch the jurors off by lying.
    if 2 * lacks_a_class.sum() < len(class_rows):
        return False
    mixed = class_rows[~lacks_a_class].sum(axis=0)
    least = SAFE_MIXED_SHARE if noisy else MIN_MIXED_SHARE
    return bool((mixed < least * class_rows.sum(axis=0)).any())
