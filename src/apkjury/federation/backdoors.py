"""The defence against backdoors: a search for triggers, and adversarial training against them.

A trigger is a few uncommon features that make a model miss malware. In each round, an honest
client pads some of its malware with the features that most lower the shared model's score, and
trains the model to flag those rows as before. That works against a planted trigger, and needs no
sight of any other client's update. Alone, it does not always remove the trigger.

The coordinator also searches each client's model. The jury distrusts a client whose trigger works
far better on its own model than on the others, and announces the worst triggers. Honest clients
remove them in the next round, and any jurors then find who did not. In the last rounds, the weights
of uncommon features may change only to remove a trigger.

An attacker who knows all this can still evade the search. `monotone` rules such triggers out.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import islice
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from apkjury.arrays import MALWARE, UNLABELLED, Bools, Floats, Ints, Sparse
from apkjury.federation.messages import Train
from apkjury.models.base import sigmoid
from apkjury.models.network import Network, split_layers

PADDING_SIZES, FEATURES_PER_STEP = (2, 4, 8, 8, 12), 2
MAX_TRIGGERS, MAX_TRIGGER_SIZE, HIDDEN_LOGIT = 4, 8, -3.0
# Padded rows, as a share of the malware that a client with the federation's mix would have.
PADDED_SHARE, MAX_DISTINCT_ROWS = 0.2, 192
# Where malware is rare, they are this share of all rows.
LEAST_SHARE = 0.04
# Padded rows need not be flagged more surely than this. Higher targets raise the scores of benign
# apps with many uncommon features, which costs recall at strict thresholds.
MAX_TARGET = 0.85
# The slope that the search gives inactive units, so that it also finds a trigger whose features
# do nothing until all are present.
LEAK = np.float32(0.1)
SEARCH_ROWS, GROUP_SIZES, MAX_GROUPED, MAX_COMPARED = 16, (4, 8), 192, 16
ROUNDS_PER_CLOSING = 6


def padded_malware(
    request: Train, values: Sparse, labels: Ints, rng: np.random.Generator
) -> tuple[Sparse, Floats]:
    """More rows for a client to train on, and their targets."""
    malware = rng.permutation(np.flatnonzero(labels == MALWARE))
    labelled = int((labels != UNLABELLED).sum())
    expected = request.malware_share * labelled
    wanted = max(PADDED_SHARE * len(malware), PADDED_SHARE * expected, LEAST_SHARE * labelled)
    count = round(wanted) if len(malware) else 0
    # What the model misses anyway, no trigger can hide.
    malware = malware[: 2 * MAX_DISTINCT_ROWS]
    malware = malware[caught_first(request.network, values[malware])[: -(-len(malware) // 2)]]
    padded, targets = pad(request, values[np.resize(malware, min(count, MAX_DISTINCT_ROWS))], rng)
    repeated = np.resize(np.arange(len(targets)), count)
    return padded[repeated], targets[repeated]


def pad(request: Train, rows: Sparse, rng: np.random.Generator) -> tuple[Sparse, Floats]:
    """Each row with a known trigger or with the features that most lower its score, and the score
    that it should keep.

    No row's result depends on another row, which differential privacy relies on.
    """
    (first, *upper), uncommon = request.network.layers, request.uncommon
    assert uncommon is not None
    level, triggers = request.inputs.scaling.ceiling, request.triggers
    sums = rows @ first[:-1] + first[-1]
    targets = np.minimum(sigmoid(_outputs(upper, sums)), MAX_TARGET)
    # A number beyond the triggers stands for a search.
    chosen = rng.integers(max(1, 2 * len(triggers)), size=len(sums))
    searched = np.flatnonzero(chosen >= len(triggers))
    row, column = _most_lowering(
        upper,
        sums[searched],
        first[uncommon] * np.float32(level),
        rows[searched][:, uncommon].toarray() != 0,
        rng.choice(PADDING_SIZES, len(searched)),
    )
    rows = _with_features(rows, searched[row], uncommon[column], level)
    given = [np.flatnonzero(chosen == number) for number in range(len(triggers))]
    return with_triggers(rows, given, triggers, level), targets.astype(np.float32)


def _most_lowering(
    upper: Sequence[Floats], sums: Floats, weights: Floats, present: Bools, sizes: Ints
) -> tuple[Ints, ...]:
    """The (row, feature) pairs that a greedy search adds. It overwrites `sums`."""
    taken, every_row = present.copy(), np.arange(len(sums))
    for added in range(int(sizes.max(initial=0))):
        if added % FEATURES_PER_STEP == 0:
            effects = _outputs_and_slopes(upper, sums)[1] @ weights.T
            effects[taken] = np.inf
        best = effects.argmin(axis=1)
        growing = np.flatnonzero((sizes > added) & (effects[every_row, best] < 0))
        taken[growing, best[growing]] = True
        sums[growing] += weights[best[growing]]
        effects[every_row, best] = np.inf
    return np.nonzero(taken & ~present)


class Found(NamedTuple):
    """A possible trigger."""

    depth: float
    """The mean logit of malware that has all the `features`."""
    features: list[int]
    enough: int
    """How many of the first of them already hide most of it."""


@dataclass(frozen=True, eq=False)
class TriggerSearch:
    """The coordinator's search for the features that most lower the scores of some malware."""

    malware: Floats
    """Synthetic rows that the shared model flags."""
    uncommon: Ints
    level: np.float32
    """The input of a feature that is present."""
    is_closing: bool = False
    """Whether this is one of the last rounds, which allow `only_repairs`."""

    @classmethod
    def of(
        cls, request: Train, rounds: int, malware_rates: Floats, rng: np.random.Generator
    ) -> Self:
        assert request.uncommon is not None
        level = np.float32(request.inputs.scaling.ceiling)
        rows = (rng.random((8 * SEARCH_ROWS, len(malware_rates))) < malware_rates) * level
        rows = rows[caught_first(request.network, rows)[:SEARCH_ROWS]]
        is_closing = rounds - request.round <= rounds // ROUNDS_PER_CLOSING
        return cls(rows, request.uncommon, level, is_closing)

    def in_each(self, shared: Network, updates: Floats) -> list[Found]:
        """The worst trigger in the model that each update makes."""
        return [self.greedy(shared.with_parameters(shared.parameters + each)) for each in updates]

    def excess(self, shared: Network, updates: Floats, found: Sequence[Found]) -> Floats:
        """For each model, how much further its own trigger lowers its logits than the others'."""
        sets = np.array([each.features for each in found])

        def drops(update: Floats, sets: Ints) -> Floats:
            model = shared.with_parameters(shared.parameters + update)
            return np.asarray(self._depths(model, sets[:1, :0]) - self._depths(model, sets))

        own = [drops(update, each[None])[0] for update, each in zip(updates, sets, strict=True)]
        others = [drops(update, sets) for update in updates[:: 1 + len(updates) // MAX_COMPARED]]
        return np.asarray(own - np.median(others, axis=0))

    def groups(self, network: Network, below: float) -> Iterator[list[int]]:
        """Features that excite one hidden unit, or whose weights are alike, and that together
        bring the mean logit below this.

        A trigger's features may do nothing until all are present, so that no slope leads to them.
        """
        first = network.layers[0]
        norms = np.linalg.norm(first, axis=1)
        strongest = self.uncommon[np.argsort(-norms[self.uncommon])[:MAX_GROUPED]]
        directions = first[strongest] / (norms[strongest, None] + 1e-30)
        for affinity in (first[strongest].T, directions @ directions.T):
            ranked = strongest[np.argsort(-affinity)]
            for size in GROUP_SIZES:
                depths = self._depths(network, ranked[:, :size])
                if depths.min() < below:
                    yield ranked[depths.argmin(), :size].tolist()

    def greedy(self, network: Network, start: Sequence[int] = ()) -> Found:
        """The trigger that grows from `start` along the slopes."""
        (first, *upper), trigger, enough = network.layers, list(start), MAX_TRIGGER_SIZE
        sums = self.malware @ first[:-1] + first[-1] + self.level * first[trigger].sum(axis=0)
        penalty = np.full(network.sizes[0], np.inf, np.float32)
        penalty[self.uncommon], penalty[trigger] = 0, np.inf
        while True:
            outputs, slopes = _outputs_and_slopes(upper, sums)
            # With further features, a model could tell this trigger from the one that was planted.
            if trigger and 2 * (outputs < HIDDEN_LOGIT).sum() > len(outputs):
                enough = min(enough, len(trigger))
            if len(trigger) == min(MAX_TRIGGER_SIZE, len(self.uncommon)):
                return Found(float(outputs.mean()), trigger, enough)
            trigger.append(best := int((first[:-1] @ slopes.sum(axis=0) + penalty).argmin()))
            penalty[best], sums = np.inf, sums + self.level * first[best]

    def _depths(self, network: Network, sets: Ints) -> Floats:
        """The mean logit of the malware with each set of features."""
        first, *upper = network.layers
        added = self.level * first[sets].sum(axis=1, keepdims=True)
        sums = self.malware @ first[:-1] + first[-1]
        return np.asarray(_outputs(upper, sums + added).mean(axis=1))


def worst_triggers(found: Iterable[Found]) -> tuple[Ints, ...]:
    distinct = dict.fromkeys(tuple(sorted(each.features[: each.enough])) for each in sorted(found))
    return tuple(map(np.array, islice(distinct, MAX_TRIGGERS)))


def only_repairs(step: Floats, request: Train) -> Floats:
    """The step, in which no uncommon feature changes but to raise a known trigger's score."""
    network, step = request.network, step.copy()
    changes = split_layers(step, network.sizes)[0]
    known = np.concatenate([np.arange(0), *request.triggers])
    raising = np.sign(reduce(np.matmul, (layer[:-1] for layer in network.layers[1:]))[:, 0])
    repairs = np.maximum(changes[known] * raising, 0) * raising
    changes[request.uncommon] = 0
    changes[known] = repairs
    return step


def monotone(network: Network, uncommon: Ints) -> Network:
    """A network like this one, in which no uncommon feature can lower the score of any row.

    Each unit either raises or lowers the score, and weights that go against that become 0.
    """
    network, signs = network.with_parameters(network.parameters.copy()), np.ones(1, np.float32)
    first, *upper = network.layers
    for weights in (layer[:-1] for layer in upper[::-1]):
        below = np.where(weights @ signs < 0, np.float32(-1), np.float32(1))
        weights[weights * np.outer(below, signs) < 0] = 0
        signs = below
    first[uncommon] *= first[uncommon] * signs > 0
    return network


def caught_first(network: Network, malware: Floats | Sparse) -> Ints:
    """The rows' numbers: the flagged ones in their order, and then the nearest misses."""
    first, *upper = network.layers
    outputs = _outputs(upper, malware @ first[:-1] + first[-1])
    return np.argsort(-np.minimum(outputs, 0), kind="stable")


def with_triggers(
    values: Sparse, rows: Iterable[Ints], triggers: Sequence[Ints], level: float = 1.0
) -> Sparse:
    """The matrix in which each set of rows has its trigger's columns raised to `level`."""
    pairs = [
        (np.repeat(some, len(trigger)), np.tile(trigger, len(some)))
        for some, trigger in zip(rows, triggers, strict=True)
    ]
    if not pairs:
        return values
    row, column = np.concatenate(pairs, axis=1)
    return _with_features(values, row, column, level)


def _with_features(values: Sparse, rows: Ints, columns: Ints, level: float) -> Sparse:
    marks = sparse.csr_array((np.ones(len(rows), np.float32), (rows, columns)), values.shape)
    marks.data[:] = level
    return values.maximum(marks)


def _outputs_and_slopes(upper: Sequence[Floats], sums: Floats) -> tuple[Floats, Floats]:
    """From the first layer's sums in a ReLU network: the logits, and their slopes in those sums."""
    gates = []
    for layer in upper:
        gates.append(np.maximum(sums > 0, LEAK))
        sums = np.maximum(sums, 0) @ layer[:-1] + layer[-1]
    slopes = np.ones_like(sums)
    for layer, gate in zip(upper[::-1], gates[::-1], strict=True):
        slopes = slopes @ layer[:-1].T * gate
    return sums[:, 0], slopes


def _outputs(upper: Sequence[Floats], sums: Floats) -> Floats:
    for layer in upper:
        sums = np.maximum(sums, 0) @ layer[:-1] + layer[-1]
    return sums[..., 0]
