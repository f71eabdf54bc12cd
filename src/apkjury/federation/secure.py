"""The round loop under secure aggregation, where the coordinator sees sums only.

No juror can judge single updates then. Instead the clients check each merged model on their own
rows, and the coordinator takes the round back if most of them object.
"""

import time
from collections.abc import Sequence
from typing import Literal

from msgspec.structs import replace

from apkjury.arrays import UNLABELLED, Bools
from apkjury.detector import Detector
from apkjury.errors import UserError, require
from apkjury.features.feature import Feature
from apkjury.federation import secagg
from apkjury.federation.coordinator import Coordinator
from apkjury.federation.jurors import objects
from apkjury.federation.messages import Check
from apkjury.federation.preparation import Plan, ServerState
from apkjury.federation.profile import SAFE_MIXED_SHARE
from apkjury.federation.summing import MaskingCohort, SummedCohort
from apkjury.metrics import ScoreHistogram
from apkjury.progress import Progress, silent
from apkjury.text import counted, option

TRUSTED = "the trusted table"


def require_enough_clients(count: int, noun: str = "clients") -> None:
    require(
        secagg.MIN_CLIENTS <= count <= secagg.MAX_CLIENTS,
        f"{option('secure', True)} needs {secagg.MIN_CLIENTS} to {secagg.MAX_CLIENTS} {noun}, "
        f"not {count}. With fewer, a sum would reveal its parts.",
    )


class SecureCoordinator(Coordinator):
    """Its states have one row of `client_rows`: that of all clients together."""

    def __init__(self, clients: MaskingCohort, features: Sequence[Feature], plan: Plan) -> None:
        self._clients, self._sums = clients, SummedCohort(clients, len(features))
        super().__init__(self._sums, features, plan)
        self.trainers: set[str] = set()
        """The clients whose updates are in the last round's model."""

    def prepare(
        self, *, extracted: bool, nameable: Bools | None = None, progress: Progress = silent
    ) -> ServerState:
        sums = self._sums
        try:
            state = super().prepare(extracted=extracted, nameable=nameable, progress=progress)
        except UserError:
            require(not sums.problem, f"Secure aggregation gave no counts: {sums.problem}.")
            raise
        state = replace(state, private=sums.private > 0)
        labelled = state.client_rows[0, :UNLABELLED]
        is_split = 2 * sums.lacking_a_class >= len(self._clients.names) and bool(
            (sums.mixed_rows < SAFE_MIXED_SHARE * labelled).any()
        )
        if not (state.profile and is_split):
            return state
        note = (
            "The malware and the benign apps are at different clients, so the clients sent "
            "gradients in place of models."
        )
        profile = replace(state.profile, split_by_class=True)
        return replace(state, profile=profile, notes=(*state.notes, note))

    def run_round(self, state: ServerState) -> ServerState:
        start, sums, names = time.perf_counter(), self._sums, self._clients.names
        after = super().run_round(state)
        summed, size = sums.summed, state.network.parameters.nbytes
        objections, voters = self._objections(state, after) if summed else ([], 0)
        failure = sums.problem
        if TRUSTED in objections or 2 * len(objections) > voters:
            failure = "the merged model did worse on " + (
                TRUSTED if TRUSTED in objections else "the rows of most clients"
            )
        self.trainers = set() if failure else {names[client] for client in summed}
        # One sum for each gradient step, or else one in all. A masked number takes eight bytes.
        count = after.rounds[-1].bytes_down // size
        record = replace(
            after.rounds[-1],
            seconds=time.perf_counter() - start,
            merged=len(self.trainers),
            weights=None,
            absent=tuple(name for client, name in enumerate(names) if client not in sums.answered),
            discounted={},
            bytes_up=2 * size * count * len(summed),
            bytes_down=size * (count * len(names) + 2 * voters),
            objections=tuple(objections),
            failure=failure or None,
        )
        return replace(state if failure else after, rounds=(*state.rounds, record))

    def score_histogram(
        self, state: ServerState, rows: Literal["validation", "test"], threshold: float = 0.5
    ) -> tuple[ScoreHistogram, list[str]]:
        histogram, notes = super().score_histogram(state, rows, threshold)
        if problem := self._sums.problem:
            note = f"Secure aggregation gave no scores of {rows} rows: {problem}."
            require(rows == "test", f"{note} So {option('fpr')} cannot set a threshold.")
            notes.append(note)
        return histogram, notes

    def detector(self, state: ServerState) -> Detector:
        failures = [record.failure for record in state.rounds if record.failure]
        notes = [
            f"Discarded {counted(failures.count(why), 'round')} of {len(state.rounds)}: {why}."
            for why in sorted(set(failures))
        ]
        advice = (
            f"With {option('secure', True)}, nobody can tell which client is at fault. A run "
            "without it can."
        )
        require(
            len(failures) < len(state.rounds),
            " ".join(["No round had a usable update.", *notes, advice]),
        )
        return super().detector(replace(state, notes=(*state.notes, *notes)))

    def _count_members(self, state: ServerState) -> int:
        return max(record.merged for record in state.rounds)

    def _objections(self, before: ServerState, after: ServerState) -> tuple[list[str], int]:
        """Who objects to the merged model, and how many clients have voted.

        Votes are not summed in secret, because one client could then cast any number of them.
        """
        request = Check(len(before.rounds), before.inputs, after.network, before.network)
        names, trusted = self._clients.names, self._trusted
        with self._blas.limit(limits=1):
            replies = self._clients.ask(request, self._sums.summed)
            votes = {client: vote for client, vote in replies if isinstance(vote, bool)}
            objections = [names[client] for client in sorted(votes) if votes[client]]
            if trusted is not None and objects(
                request, request.inputs.of(trusted.values), trusted.labels
            ):
                objections.append(TRUSTED)
        return objections, len(votes)
