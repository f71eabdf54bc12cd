"""Putting questions to the cohort, and keeping account of unusable answers."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from apkjury.arrays import Floats, Ints
from apkjury.federation import checks
from apkjury.federation.messages import Cohort, Request, Train
from apkjury.wording import listed


class Inquiry:
    def __init__(self, cohort: Cohort) -> None:
        self.cohort = cohort
        self.answered: set[int] = set()
        self.rejected: dict[str, str] = {}

    def ask(
        self, request: Request, clients: Sequence[int], problem: Callable[[int, object], str | None]
    ) -> Iterator[tuple[int, Any]]:
        """The replies in which `problem` finds nothing wrong, in any order."""
        for client, reply in self.cohort.ask(request, clients):
            self.answered.add(client)
            if why := problem(client, reply):
                self.rejected[self.cohort.names[client]] = why
            else:
                yield client, reply

    def updates(
        self, request: Train, clients: Sequence[int], client_rows: Ints
    ) -> tuple[Ints, Floats, Floats, Floats]:
        """Who trained on any rows, in order, with their updates, rows and accuracies."""
        start = request.network.parameters
        updates = np.empty((len(clients), start.size), np.float32)
        rows, accuracies = np.zeros(len(clients)), np.full(len(clients), np.nan)
        places = {client: place for place, client in enumerate(clients)}

        def problem(client: int, reply: object) -> str | None:
            return checks.update_problem(reply, start.size, int(client_rows[client].sum()))

        for client, update in self.ask(request, clients, problem):
            np.subtract(update.parameters, start, out=updates[places[client]])
            rows[places[client]] = update.rows
            accuracies[places[client]] = np.nan if update.accuracy is None else update.accuracy
        usable = np.flatnonzero(rows)
        for target, source in enumerate(usable):  # in place: the updates are most of the memory
            if target != source:
                updates[target] = updates[source]
        return np.array(clients)[usable], updates[: len(usable)], rows[usable], accuracies[usable]


def rejection_notes(rejected: Mapping[str, str]) -> list[str]:
    """A sentence for each cause, naming the clients."""
    notes = []
    for why in sorted(set(rejected.values())):
        names = sorted(name for name in rejected if rejected[name] == why)
        notes.append(f"Rejected a reply of {listed(names)}: {why}.")
    return notes
