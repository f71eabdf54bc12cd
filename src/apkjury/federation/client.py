"""A client: rows that stay where they are, and its answers to the coordinator."""

from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from apkjury.arrays import UNLABELLED, Floats, Ints, Sparse
from apkjury.errors import require
from apkjury.federation.local_training import train_locally
from apkjury.federation.messages import (
    CountPairs,
    Describe,
    Inputs,
    Judge,
    Request,
    Score,
    Train,
    Update,
)
from apkjury.federation.settings import FederationSettings
from apkjury.federation.votes import vote
from apkjury.metrics import Tally, histogram_levels
from apkjury.network.network import sigmoid
from apkjury.network.rbm import pretrain
from apkjury.network.trainer import logits
from apkjury.progress import Pulse
from apkjury.tables.table import Table
from apkjury.training.randomness import stream
from apkjury.training.splits import split_rows
from apkjury.training.survey import Survey


@dataclass
class Part:
    """Some of a client's rows, which remembers them as last scaled."""

    values: Sparse
    labels: Ints
    _last: tuple[Inputs, Sparse] | None = None

    def scaled(self, inputs: Inputs) -> Sparse:
        if self._last is None or self._last[0] is not inputs:
            self._last = inputs, inputs.of(self.values)
        return self._last[1]


class Client:
    """An answer depends on the request, the rows and the seed alone, so a client can restart.

    `table` and `test` are lined up with the federation's features.
    """

    def __init__(
        self, index: int, table: Table, settings: FederationSettings, test: Table | None = None
    ) -> None:
        self.index, self.settings = index, settings
        self.recipe = settings.local_recipe()
        if settings.select:
            _require_flags(table)
        # A client's own rows may all have one date.
        splitting = (
            replace(settings, split="random", date_column=None)
            if settings.split == "date"
            else settings
        )
        split = split_rows(table, splitting, settings.validation_share(), "validation")
        kept = table.values[split.kept] if len(split.kept) < len(table) else table.values
        self.training = Part(kept, table.labels[split.kept])
        self.validation = Part(table.values[split.aside], table.labels[split.aside])
        self.test = Part(test.values, test.labels) if test else Part(kept[:0], table.labels[:0])

    def answer(self, request: Request, pulse: Pulse = lambda _: None) -> object:
        match request:
            case Describe():
                return Survey.of(self.training.values, self.training.labels).blurred()
            case CountPairs():
                return self._count_pairs(request)
            case Train(pretrain_layer=int(layer)):
                return self._pretrain(request, layer, pulse)
            case Train():
                return self._train(request, pulse)
            case Judge():
                return self._judge(request)
            case Score():
                return self._score(request)

    def _count_pairs(self, request: CountPairs) -> Ints:
        rows = np.flatnonzero(self.training.labels != UNLABELLED)
        fired = (self.training.values[rows][:, request.columns] != 0).astype(np.int64)
        return np.asarray((fired.T @ fired).toarray())

    def _pretrain(self, request: Train, layer: int, pulse: Pulse) -> Update:
        values = self.training.scaled(request.inputs)
        rng = stream(self.settings.seed, "pre-training", layer, request.round, self.index)
        network = pretrain(request.network, values, 1, request.descent.batch, rng, [layer], pulse)
        return Update(network.parameters, values.shape[0])

    def _train(self, request: Train, pulse: Pulse) -> Update:
        values, labels = self.training.scaled(request.inputs), self.training.labels
        rng = stream(self.settings.seed, "batches", request.round, self.index)
        network, rows = train_locally(
            request, values, labels, self.recipe, self.settings, rng, pulse
        )
        accuracy = None
        if request.report_accuracy and len(self.validation.labels):
            flagged = logits(network, self.validation.scaled(request.inputs)) > 0
            accuracy = float((flagged == self.validation.labels).mean())
        return Update(network.parameters, rows, accuracy)

    def _judge(self, request: Judge) -> Floats:
        rng = stream(self.settings.seed, "votes", request.round, self.index)
        values = self.training.scaled(request.inputs)
        return vote(request, values, self.training.labels, rng)

    def _score(self, request: Score) -> Ints:
        part = self.validation if request.rows == "validation" else self.test
        scores = sigmoid(logits(request.network, part.scaled(request.inputs)))
        return Tally.of(scores, part.labels, histogram_levels(request.threshold)).counts


def _require_flags(table: Table) -> None:
    numeric = np.unique(table.values.indices[table.values.data != 1])
    names = ", ".join(table.features[column].spelling for column in numeric[:3])
    require(
        not len(numeric),
        "Selecting across clients works from counts, and so on 0/1 features only. Use --drop for "
        f"the others, such as {names}.",
    )
