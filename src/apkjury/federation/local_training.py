"""One client's round of training."""

from collections.abc import Callable

import numpy as np

from apkjury.arrays import UNLABELLED, Floats, Ints, Sparse
from apkjury.federation import self_training
from apkjury.federation.messages import Train
from apkjury.federation.settings import FederationSettings
from apkjury.network.network import Network
from apkjury.network.trainer import Trainer
from apkjury.training.recipes import Recipe

MAX_IMPORTANCE = 32.0
SCARCE = 0.15


def train_locally(
    request: Train,
    values: Sparse,
    labels: Ints,
    recipe: Recipe,
    settings: FederationSettings,
    rng: np.random.Generator,
    pulse: Callable[[int], None],
) -> tuple[Network, int]:
    """The trained network, and the number of rows that it learnt from."""
    rows, start = np.flatnonzero(labels != UNLABELLED), request.network
    count = len(rows)
    guessing = not settings.ignore_unlabelled and request.round >= self_training.FIRST_ROUND
    if guessing and count < len(labels):
        values, labels, count = self_training.with_guesses(start, values, labels, rng)
        rows = np.arange(len(labels))
    if not count:
        return start, 0
    importance, reach = None, 1.0
    if request.balance:
        by_class, reach = _balance(labels[rows], request.malware_share)
        importance = by_class[labels]
    trainer = Trainer(start, values, recipe.targets(labels), request.descent, importance=importance)
    trainer.run_epochs(recipe.epochs_for(len(rows)), rng, rows, pulse)
    network = trainer.network
    if reach < 1:
        network = start.with_parameters(
            start.parameters + reach * (network.parameters - start.parameters)
        )
    return network, count


def _balance(labels: Ints, malware_share: float) -> tuple[Floats, float]:
    """Class weights that give the federation's mix, and how much of its update a client keeps.

    With next to none of a class, nothing stops a client from forgetting that class.
    """
    counts = np.bincount(labels, minlength=2) + 0.5
    expected = np.array([1 - malware_share, malware_share]) * len(labels) + 0.5
    reach = min(1.0, float(np.sqrt(counts / (SCARCE * expected)).min()))
    return np.minimum(expected / counts, MAX_IMPORTANCE), reach
