"""Fitting a network to scaled rows at one site."""

import numpy as np

from apkjury.arrays import UNLABELLED, Floats, Ints, Sparse
from apkjury.errors import require
from apkjury.network.network import Network
from apkjury.network.rbm import pretrain
from apkjury.network.trainer import Trainer
from apkjury.progress import Progress, silent
from apkjury.training.randomness import stream
from apkjury.training.recipes import Recipe

# Sound training leaves weights near 1; beyond this, a few layers overflow float32.
DIVERGED = 1e6


def fit_network(
    values: Sparse, labels: Ints, recipe: Recipe, seed: int, progress: Progress = silent
) -> Network:
    """Train on scaled CSR rows. Unlabelled rows take part in pre-training only."""
    network = recipe.network(values.shape[1], seed)
    if recipe.pretrain_epochs:
        total = recipe.pretrain_epochs * len(recipe.hidden)
        network = pretrain(
            network,
            values,
            recipe.pretrain_epochs,
            recipe.descent.batch,
            stream(seed, "pre-training"),
            advance=lambda done: progress("Pre-training", done, total),
        )
    rows = np.flatnonzero(labels != UNLABELLED)
    epochs, rng = recipe.epochs_for(len(rows)), stream(seed, "batches")
    trainer = Trainer(network, values, recipe.targets(labels), recipe.descent)
    for epoch in range(epochs):
        trainer.set_rate(recipe.descent_at(epoch, epochs).rate)
        trainer.run_epochs(1, rng, rows)
        progress("Training", epoch + 1, epochs)
    network = trainer.network
    require(
        is_sound(network.parameters),
        "Training diverged: the weights grew without bound. Lower --rate.",
    )
    return network


def is_sound(parameters: Floats) -> bool:
    """False for parameters that are not finite, or absurdly large."""
    return bool(parameters.min() > -DIVERGED and parameters.max() < DIVERGED)
