"""A client: its rows, its local training, and its answers to the coordinator.

It learns from unlabelled rows as in Noisy Student (Xie et al., 2020). The shared model gives
pseudo-labels to the rows that it is confident about. The client must then predict the same labels
with some features swapped for another row's, so it learns which features occur together.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from msgspec.structs import replace
from scipy import sparse

from apkjury.arrays import BENIGN, MALWARE, UNLABELLED, Bools, Floats, Ints, Sparse
from apkjury.disk.matrix import in_memory, map_rows
from apkjury.errors import require
from apkjury.features.feature import Feature
from apkjury.federation.backdoors import padded_malware
from apkjury.federation.jurors import objects, vote
from apkjury.federation.messages import (
    Check,
    CountPairs,
    Describe,
    Inputs,
    Judge,
    Request,
    Score,
    Train,
    Update,
)
from apkjury.federation.own_model import OwnNetwork, logits
from apkjury.federation.settings import FederationSettings
from apkjury.metrics import ScoreHistogram, histogram_levels
from apkjury.models.base import sigmoid
from apkjury.models.network import Network
from apkjury.models.rbm import pretrain
from apkjury.models.recipes import Recipe
from apkjury.models.trainer import Trainer
from apkjury.progress import Callback
from apkjury.seeds import stream
from apkjury.tables.rarity import (
    CommonRange,
    count_packages,
    package_numbers,
    packages_having,
    packages_having_pairs,
)
from apkjury.tables.table import Table
from apkjury.text import option
from apkjury.training.splits import Split, split_rows
from apkjury.training.statistics import FeatureStatistics

CLASSES = BENIGN, MALWARE, UNLABELLED

FIRST_PSEUDO_LABEL_ROUND = 3
CONFIDENT_LOGIT = 1.0
SWAPPED_SHARE = 0.15
# Labelled rows are repeated until they are this share of the pseudo-labelled ones.
LABELLED_SHARE = 0.5

# A class is scarce below this share of the rows that the federation's mix would give it.
SCARCE_SHARE = 0.35

GRADIENT_ROWS = 1024


@dataclass
class Rows:
    """A client's training, validation or test rows. Their last scaling is cached."""

    values: Sparse
    labels: Ints
    packages: Ints
    """As `package_numbers` gives them."""
    _last: tuple[Inputs, Sparse] | None = None

    @classmethod
    def of(cls, table: Table) -> Self:
        return cls(table.values, table.labels, package_numbers(table))

    def take(self, rows: Ints) -> Self:
        return type(self)(self.values[rows], self.labels[rows], self.packages[rows])

    def packages_having(self) -> Ints:
        """Classes x features: the packages of a class that have a feature."""
        parts = (self.take(np.flatnonzero(self.labels == label)) for label in CLASSES)
        return np.array([packages_having(part.values, part.packages) for part in parts])

    def scaled(self, inputs: Inputs) -> Sparse:
        """A large table's clients keep these on disk, and each loads its own while it works."""
        if self._last is None or self._last[0] is not inputs:
            scaled = map_rows(lambda rows, _: inputs.of(rows), self.values, len(inputs.columns))
            self._last = inputs, scaled
        return in_memory(self._last[1])


class Client:
    """An answer depends on the request, the rows and the seed alone, so a client can restart.

    `table` and `test` are lined up with the federation's features. What only a few of its training
    packages have is taken out of all its rows at the start, so no answer can show it.
    """

    def __init__(
        self,
        index: int,
        table: Table,
        settings: FederationSettings,
        test: Table | None = None,
        splitter: Callable[[Table, FederationSettings, float, str], Split] = split_rows,
    ) -> None:
        self.index, self.settings = index, settings
        self.recipe = settings.local_recipe()
        # A client's own rows may all have one date.
        splitting = (
            replace(settings, split="random", date_column=None)
            if settings.split == "date"
            else settings
        )
        split = splitter(table, splitting, settings.validation_share(), "validation")
        rows = Rows.of(table)
        self.training = rows.take(split.kept) if len(split.kept) < len(table) else rows
        self.validation = rows.take(split.aside)
        self.test = Rows.of(test) if test else rows.take(np.arange(0))
        self._least = settings.client_min_packages
        if self._least > 1:
            common = CommonRange.of(self.training.values, self.training.packages, self._least)
            for part in (self.training, self.validation, self.test):
                part.values = common.clip(part.values)
        if settings.select:
            _require_binary_features(self.training.values, table.features)

    def answer(self, request: Request, callback: Callback = lambda _: None) -> object:
        match request:
            case Describe():
                return self._describe()
            case CountPairs():
                return self._count_pairs(request)
            case Train(pretrain_layer=int(layer)):
                return self._pretrain(request, layer, callback)
            case Train():
                return self._train(request, callback)
            case Judge():
                return self._judge(request)
            case Score():
                return self._score(request)
            case Check():
                return objects(request, self.training.scaled(request.inputs), self.training.labels)

    def _describe(self) -> FeatureStatistics:
        """A count that rests on only a few packages is sent as 0."""
        statistics = FeatureStatistics.of(self.training.values, self.training.labels).blurred()
        shown = self.training.packages_having() >= self._least
        return replace(statistics, fired=statistics.fired * shown)

    def _count_pairs(self, request: CountPairs) -> Ints:
        """Class by class, so that the counts agree with those of `_describe`."""
        pairs = np.zeros((len(request.columns),) * 2, np.int64)
        for label in (BENIGN, MALWARE):
            part = self.training.take(np.flatnonzero(self.training.labels == label))
            fired = (part.values[:, request.columns] != 0).astype(np.int32)
            counts = packages = (fired.T @ fired).toarray()
            if count_packages(part.packages) < len(part.packages):
                packages = packages_having_pairs(fired, part.packages)
            pairs += counts * (packages >= self._least)
        return pairs

    def _pretrain(self, request: Train, layer: int, callback: Callback) -> Update:
        values = self.training.scaled(request.inputs)
        rng = stream(self.settings.seed, "pre-training", layer, request.round, self.index)
        network = pretrain(
            request.network, values, 1, request.descent.batch, rng, [layer], callback
        )
        return Update(network.parameters, values.shape[0])

    def _train(self, request: Train, callback: Callback) -> Update:
        values, labels = self.training.scaled(request.inputs), self.training.labels
        if request.gradient_step is not None:
            step = request.round, request.gradient_step, self.index
            return gradient_update(
                request, values, labels, self.recipe, stream(self.settings.seed, "gradients", *step)
            )
        rng = stream(self.settings.seed, "batches", request.round, self.index)
        network, rows = train_locally(
            request, values, labels, self.recipe, self.settings, rng, callback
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
        return ScoreHistogram.of(scores, part.labels, histogram_levels(request.threshold)).counts


def train_locally(
    request: Train,
    values: Sparse,
    labels: Ints,
    recipe: Recipe,
    settings: FederationSettings,
    rng: np.random.Generator,
    callback: Callback,
) -> tuple[Network, int]:
    """The trained network, and the number of rows that it learnt from."""
    rows, start = np.flatnonzero(labels != UNLABELLED), request.network
    count = len(rows)
    pseudo_labelling = not settings.ignore_unlabelled and request.round >= FIRST_PSEUDO_LABEL_ROUND
    if pseudo_labelling and count < len(labels):
        values, labels, count = with_pseudo_labels(start, values, labels, rng)
        rows = np.arange(len(labels))
    if not count:
        return start, 0
    if isinstance(start, OwnNetwork):
        network: Network = start.trained(values[rows], labels[rows], rng)
    else:
        values, targets = _hardening(request, values, labels, recipe, rng)
        trainer = Trainer(start, values, targets, request.descent)
        with_padded = np.append(rows, np.arange(len(labels), len(targets)))
        trainer.run_epochs(recipe.epochs_for(len(rows)), rng, with_padded, callback)
        network = trainer.network
    class_rows = np.bincount(labels[rows], minlength=2)
    if request.cautious and (scale := update_scale(class_rows, request.malware_share)) < 1:
        update = network.parameters - start.parameters
        network = start.with_parameters(start.parameters + scale * update)
    return network, count


def gradient_update(
    request: Train, values: Sparse, labels: Ints, recipe: Recipe, rng: np.random.Generator
) -> Update:
    """The network less the mean gradient of a large sample of the labelled rows."""
    labelled = np.flatnonzero(labels != UNLABELLED)
    if not len(labelled):
        return Update(request.network.parameters, 0)
    sample = rng.choice(labelled, min(len(labelled), GRADIENT_ROWS), replace=False)
    # The sum over all clients has the federation's mix, so this client need not make up for any.
    request = replace(request, malware_share=0.0)
    values, targets = _hardening(request, values[sample], labels[sample], recipe, rng)
    plain = replace(request.descent, optimizer="sgd", momentum=0.0, rate=len(targets) / len(sample))
    trainer = Trainer(request.network, values, targets, plain)
    trainer.step(np.arange(len(targets)))
    return Update(trainer.network.parameters, len(labelled))


def _hardening(
    request: Train, values: Sparse, labels: Ints, recipe: Recipe, rng: np.random.Generator
) -> tuple[Sparse, Floats]:
    """The rows and their targets, followed by padded malware if the request asks for that."""
    if request.uncommon is None:
        return values, recipe.targets(labels)
    padded, targets = padded_malware(request, values, labels, rng)
    return sparse.vstack([values, padded], "csr"), np.append(recipe.targets(labels), targets)


def update_scale(class_rows: Ints, malware_share: float) -> float:
    """How much of its update a client keeps. One that is short of a class tends to forget it."""
    expected = np.array([1 - malware_share, malware_share]) * class_rows.sum() + 0.5
    return float(np.sqrt((class_rows + 0.5) / (SCARCE_SHARE * expected)).min())


def with_pseudo_labels(
    network: Network, values: Sparse, labels: Ints, rng: np.random.Generator
) -> tuple[Sparse, Ints, int]:
    """Rows and labels to train on, and how many distinct rows they come from."""
    known, unknown = np.flatnonzero(labels != UNLABELLED), np.flatnonzero(labels == UNLABELLED)
    outputs = logits(network, values, unknown)
    confident = np.abs(outputs) > CONFIDENT_LOGIT
    pseudo_labelled = unknown[confident]
    repeated = np.tile(
        known, max(1, round(LABELLED_SHARE * len(pseudo_labelled) / max(1, len(known))))
    )
    rows = _swap_features(values, np.concatenate([repeated, pseudo_labelled]), len(known), rng)
    return (
        rows,
        np.concatenate([labels[repeated], outputs[confident] > 0]),
        len(known) + len(pseudo_labelled),
    )


def _swap_features(values: Sparse, rows: Ints, intact: int, rng: np.random.Generator) -> Sparse:
    """These rows, where all but the first `intact` take some columns from another row."""
    own, other = values[rows], values[rng.integers(values.shape[0], size=len(rows))]
    row_offsets, column_offsets = rng.random(len(rows)), rng.random(values.shape[1])

    def swapped(part: Sparse) -> Bools:
        row = np.repeat(np.arange(len(rows)), np.diff(part.indptr))
        drawn = (row_offsets[row] + column_offsets[part.indices]) % 1 < SWAPPED_SHARE
        return np.asarray(drawn & (row >= intact))

    own.data *= ~swapped(own)
    other.data *= swapped(other)
    return own + other


def _require_binary_features(values: Sparse, features: Sequence[Feature]) -> None:
    numeric = np.unique(values.indices[values.data != 1])
    names = ", ".join(features[column].spelling for column in numeric[:3])
    require(
        not len(numeric),
        "Federated feature selection works from counts, so it takes 0/1 features only. Use "
        f"{option('drop')} to remove the others, such as {names}.",
    )
