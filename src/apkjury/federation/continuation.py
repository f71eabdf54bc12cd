"""Going on from what there is: from an earlier detector, and with clients that arrive late."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace

from apkjury.arrays import UNLABELLED, Ints
from apkjury.detector import Detector, Prepared
from apkjury.features.coding import Ranges
from apkjury.features.feature import Feature
from apkjury.federation import validation
from apkjury.federation.backdoors import monotone
from apkjury.federation.messages import Cohort, Describe, Inputs
from apkjury.federation.preparation import Plan, ServerState
from apkjury.models.blend import BlendModel
from apkjury.models.fitting import fit_network
from apkjury.models.network import Scaling
from apkjury.models.network_model import NetworkModel
from apkjury.models.recipes import recipe_for
from apkjury.seeds import stream
from apkjury.text import option
from apkjury.training.replay import replay_rows

IMITATION_ROWS = 20_000
# For a detector that hides its feature rates. It records 1, which would make all rows the same.
ASSUMED_RATE = 0.2


class WarmStart:
    """Gives a run's first network what a detector has learnt. It is a `preparation.Start`."""

    def __init__(self, detector: Detector, features: Sequence[Feature], plan: Plan) -> None:
        """Those of the detector's features that `features` lacks count as absent."""
        places = {feature.key: column for column, feature in enumerate(features)}
        shared = [(i, places[f.key]) for i, f in enumerate(detector.features) if f.key in places]
        self._detector, self._theirs = detector, np.array([i for i, _ in shared], np.int64)
        self.columns: Ints = np.array([column for _, column in shared], np.int64)
        self._recipe, self._settings = plan.recipe, plan.settings

    def apply(self, state: ServerState) -> ServerState:
        model, notes = _network_of(self._detector), []
        shape = self._recipe.hidden, self._recipe.activation
        if not model or (model.network.sizes[1:-1], model.network.activation) != shape:
            model = self._imitation()
            notes.append(
                f"The {option('from_')} detector is not a network of this run's shape, so the run "
                "started from one that imitates it."
            )
        elif model is not self._detector.model:
            notes.append(f"The run started from the {option('from_')} network, without its trees.")
        # The model learnt nothing of a feature that was constant, so that one starts anew.
        learnt = (model.scaling.low < model.scaling.high)[self._theirs]
        theirs = self._theirs[learnt]
        ours = np.searchsorted(state.inputs.columns, self.columns[learnt])
        low, high = state.inputs.scaling.low.copy(), state.inputs.scaling.high.copy()
        # Sites say 0 and 1 where the detector knew -1 and +1. The ends scale to the same inputs.
        earlier = self._detector
        signed = Ranges(earlier.low, earlier.high, earlier.prevalence.max(axis=0)).is_signed
        low[ours] = np.where(signed[theirs] & (low[ours] >= 0), 0, model.scaling.low[theirs])
        high[ours] = model.scaling.high[theirs]
        inputs = Inputs(
            state.inputs.columns, dataclasses.replace(model.scaling, low=low, high=high)
        )

        network = state.network.with_parameters(np.zeros_like(state.network.parameters))
        (first, *later), (old_first, *old_later) = network.layers, model.network.layers
        first[ours], first[-1] = old_first[theirs], old_first[-1]
        for layer, old in zip(later, old_later, strict=True):
            layer[:] = old
        # Otherwise the first round takes the blame for this change, and `secure` discards it.
        if self._settings.monotone and state.uncommon is not None:
            network = monotone(network, state.uncommon)
        return replace(state, inputs=inputs, network=network, notes=(*state.notes, *notes))

    def _imitation(self) -> NetworkModel:
        """A network of the run's shape, trained on synthetic rows that the detector labelled."""
        detector, recipe, seed = self._detector, self._recipe, self._settings.seed
        if np.isin(detector.prevalence, (0, 1)).all():
            detector = dataclasses.replace(detector, prevalence=detector.prevalence * ASSUMED_RATE)
        rows = replay_rows(detector, IMITATION_ROWS, stream(seed, "imitation"))
        ranges = detector.low, detector.high, np.asarray((rows.values != 0).mean(axis=0))
        scaling = Scaling.of(*ranges, shrink=recipe.shrink, logarithmic=recipe.logarithmic)
        whole = replace(recipe_for(self._settings), hidden=recipe.hidden, epochs=3, steps=None)
        scores = detector.score(Prepared(rows.values))
        return NetworkModel(scaling, fit_network(scaling.apply(rows.values), scores, whole, seed))


def _network_of(detector: Detector) -> NetworkModel | None:
    model = detector.model.network if isinstance(detector.model, BlendModel) else detector.model
    return model if isinstance(model, NetworkModel) else None


def shape_options(detector: Detector) -> dict[str, Any]:
    """The options that give a run the layers of this detector's network, if it has one."""
    if not (model := _network_of(detector)):
        return {}
    hidden = model.network.sizes[1:-1]
    name = "svm" if not hidden else "dbn" if model.network.activation == "sigmoid" else "mlp"
    return {"model": name} | ({"hidden": hidden} if hidden else {})


def recount(
    cohort: Cohort, clients: Sequence[int], state: ServerState, features: int
) -> ServerState:
    """Ask these clients for their counts, which may be their first. The cohort may have grown.

    The model's inputs and their scaling stay as they are, since the network depends on them.
    """
    added = len(cohort.names) - len(state.client_rows)
    client_rows = np.pad(state.client_rows, ((0, added), (0, 0)))
    rates = state.firing_rates
    rates = None if rates is None else np.pad(rates, ((0, added), (0, 0), (0, 0)))
    present = None if state.present is None else np.pad(state.present, ((0, added), (0, 0)))
    rounds = tuple(
        replace(each, weights=each.weights + (0.0,) * added) if each.weights else each
        for each in state.rounds
    )
    collector, notes = validation.ReplyCollector(cohort), []
    replies = collector.ask(
        Describe(), clients, lambda _, reply: validation.statistics_problem(reply, features)
    )
    for client, statistics in sorted(replies, key=lambda reply: reply[0]):
        if (statistics.rows == client_rows[client]).all():
            continue
        name, before, now = cohort.names[client], client_rows[client].sum(), statistics.rows.sum()
        change = f"has {now:,} rows in place of {before:,}" if before else "trains"
        notes.append(f"{name} {change} from round {len(rounds) + 1}.")
        client_rows[client] = statistics.rows
        scaling, own = state.inputs.scaling, statistics.keep(state.inputs.columns)
        if present is not None:
            present[client] = own.fired.any(axis=0)
        if rates is not None:
            is_flag = (scaling.low >= 0) & np.isin(scaling.high, (0, 1))
            by_class = np.maximum(own.rows[:UNLABELLED, None], 1)
            rates[client] = is_flag * own.fired[:UNLABELLED] / by_class
    notes += validation.rejection_notes(collector.rejected)
    return replace(
        state,
        client_rows=client_rows,
        firing_rates=rates,
        present=present,
        rounds=rounds,
        notes=(*state.notes, *notes),
    )
