"""One client's round of training."""

import numpy as np

from apkjury.arrays import UNLABELLED, Ints, Sparse
from apkjury.federation import self_training
from apkjury.federation.messages import Train
from apkjury.federation.settings import FederationSettings
from apkjury.network.network import Network
from apkjury.network.trainer import Trainer
from apkjury.progress import Pulse
from apkjury.training.recipes import Recipe

# A class is scarce below this part of the rows that the federation's mix would give it.
SCARCE = 0.35


def train_locally(
    request: Train,
    values: Sparse,
    labels: Ints,
    recipe: Recipe,
    settings: FederationSettings,
    rng: np.random.Generator,
    pulse: Pulse,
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
    trainer = Trainer(start, values, recipe.targets(labels), request.descent)
    trainer.run_epochs(recipe.epochs_for(len(rows)), rng, rows, pulse)
    network = trainer.network
    if request.cautious and (reach := _reach(labels[rows], request.malware_share)) < 1:
        update = network.parameters - start.parameters
        network = start.with_parameters(start.parameters + reach * update)
    return network, count


def _reach(labels: Ints, malware_share: float) -> float:
    """How much of its update a client keeps. One that is short of a class tends to forget it."""
    counts = np.bincount(labels, minlength=2) + 0.5
    expected = np.array([1 - malware_share, malware_share]) * len(labels) + 0.5
    return float(np.sqrt(counts / (SCARCE * expected)).min())
