"""One client's round of training."""

from collections.abc import Callable

import numpy as np

from apkjury.arrays import UNLABELLED, Ints, Sparse
from apkjury.federation.messages import Train
from apkjury.federation.settings import FederationSettings
from apkjury.network.network import Network
from apkjury.network.trainer import Trainer
from apkjury.training.recipes import Recipe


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
    rows = np.flatnonzero(labels != UNLABELLED)
    if not len(rows):
        return request.network, 0
    trainer = Trainer(request.network, values, recipe.targets(labels), request.descent)
    trainer.run_epochs(recipe.epochs_for(len(rows)), rng, rows, pulse)
    return trainer.network, len(rows)
