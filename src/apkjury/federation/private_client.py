"""A client that trains by DP-SGD (Abadi et al., 2016) and releases nothing unaccounted for."""

import math

import numpy as np
from msgspec.structs import replace

from apkjury.arrays import UNLABELLED
from apkjury.errors import UserError, require
from apkjury.federation.budget import COUNT_SHARE, noise_multiplier, require_privacy_extra
from apkjury.federation.client import Client, Part
from apkjury.federation.messages import Describe, Request, Train, Update
from apkjury.federation.secret_noise import SecretNoise
from apkjury.federation.settings import FederationSettings
from apkjury.network.trainer import Trainer
from apkjury.progress import Pulse
from apkjury.results.document import Record
from apkjury.tables.table import Table
from apkjury.training.survey import Survey

CLIP = 1.0


class Spending(Record):
    """What a client has released under its budget."""

    noisy_rows: int
    rounds: int = 0


class PrivateClient:
    """All its answers together are (epsilon, delta)-private for adding or removing a row.

    The sampling rate, steps and noise follow from its own settings and noisy count, whatever the
    coordinator asks. To restart, it needs what it has `spent`.
    """

    def __init__(
        self, table: Table, settings: FederationSettings, spent: Spending | None = None
    ) -> None:
        assert settings.epsilon
        require_privacy_extra()
        labelled = np.flatnonzero(table.labels != UNLABELLED)
        self._rows = Part(table.values[labelled], table.labels[labelled])
        self._settings, self._noise = settings, SecretNoise()
        self._recipe = settings.local_recipe()
        if spent is None:
            count = len(labelled) + self._noise.laplace(1 / (COUNT_SHARE * settings.epsilon))
            # Two digits are all that the noise leaves, and let similar clients share a calibration.
            spent = Spending(int(float(f"{max(1, count):.2g}")))
        self.spent = spent
        self._batch = min(self._recipe.descent.batch, spent.noisy_rows)
        self._sampling_rate = self._batch / spent.noisy_rows
        self._steps = self._recipe.epochs * math.ceil(1 / self._sampling_rate)
        self.noise_multiplier = noise_multiplier(
            (1 - COUNT_SHARE) * settings.epsilon,
            settings.delta,
            self._sampling_rate,
            self._steps * settings.rounds,
        )

    def answer(self, request: Request, pulse: Pulse = lambda _: None) -> object:
        match request:
            case Describe():
                width = self._rows.values.shape[1]
                rows, fired = (
                    np.array([0, 0, self.spent.noisy_rows]),
                    np.zeros((3, width), np.int64),
                )
                return Survey(rows, fired, np.zeros(width, np.float32), np.ones(width, np.float32))
            case Train(pretrain_layer=None):
                return self._train(request, pulse)
        raise UserError(f"A client with --epsilon does not answer {type(request).__name__}.")

    def _train(self, request: Train, pulse: Pulse) -> Update:
        require(self.spent.rounds < self._settings.rounds, "The privacy budget is spent.")
        self.spent = replace(self.spent, rounds=self.spent.rounds + 1)
        values, labels = self._rows.scaled(request.inputs), self._rows.labels
        descent = replace(request.descent, batch=self._batch)
        trainer = Trainer(request.network, values, self._recipe.targets(labels), descent, clip=CLIP)
        for step in range(self._steps):
            noise = self._noise.normal(
                request.network.parameters.size, self.noise_multiplier * CLIP
            )
            trainer.step(self._noise.sample(len(labels), self._sampling_rate), noise)
            pulse(step)
        return Update(trainer.network.parameters, self.spent.noisy_rows)


def make_client(index: int, table: Table, settings: FederationSettings) -> Client | PrivateClient:
    return PrivateClient(table, settings) if settings.epsilon else Client(index, table, settings)
