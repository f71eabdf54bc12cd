"""`simulate`: a whole federation on one machine, with its clients on threads.

Because it has all the rows, it can also measure baselines and the success of a backdoor.
"""

from collections import deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import islice
from typing import Protocol, Self, Unpack

import msgspec
import numpy as np

from apkjury.arrays import UNLABELLED, Ints, class_counts
from apkjury.cores import available_cores
from apkjury.detector import Detector
from apkjury.errors import UserError, require
from apkjury.features.feature import Feature
from apkjury.federation.attacks.attackers import (
    AttackedCohort,
    FaultyClient,
    backdoor_success,
    choose_attackers,
)
from apkjury.federation.attacks.base import Attack
from apkjury.federation.attacks.standard import attack_named
from apkjury.federation.coordinator import Coordinator, Diverged, collapse_advice
from apkjury.federation.messages import Cohort, CountPairs, Request, Train
from apkjury.federation.own_model import FederatedModel, logits
from apkjury.federation.partitions import Partition, deal, is_natural, partition_named
from apkjury.federation.preparation import Plan, ServerState, make_plan
from apkjury.federation.privacy import make_client
from apkjury.federation.settings import SIMULATE, USUAL_CLIENTS, SimulationSettings
from apkjury.federation.strategies.base import Strategy
from apkjury.keywords import SimulateOptions
from apkjury.metrics import ScoreHistogram, collapse_of, measure
from apkjury.models.base import sigmoid
from apkjury.progress import Callback, Progress, silent
from apkjury.public import public
from apkjury.results.federation import ClientRecord, PrivacyRecord, RoundRecord, SimulateResult
from apkjury.results.training import Metrics
from apkjury.seeds import stream
from apkjury.tables.load import TableLike
from apkjury.tables.rarity import nameable, nameable_columns
from apkjury.tables.recode import signs_as_flags
from apkjury.tables.sample import synthetic_sample
from apkjury.tables.table import Table, set_aside
from apkjury.text import option
from apkjury.training.run import Trained, own_scores, prevalence_by_source, train_and_test
from apkjury.training.splits import stratified_aside
from apkjury.training.statistics import require_both_classes

# Requests queued for each thread: enough to keep it busy, and no pile of replies in memory.
BACKLOG = 8


@public(SIMULATE)
def simulate(
    *data: TableLike,
    model: str | type[FederatedModel] = "mlp",
    strategy: str | Strategy = "jury",
    partition: str | Partition = "iid",
    fault: str | Attack | None = None,
    attackers: str | int | Sequence[str | int] = (),
    trusted: TableLike | None = None,
    progress: Progress = silent,
    **options: Unpack[SimulateOptions],
) -> Trained[SimulateResult]:
    """Train a detector by federated learning, with all clients on this machine.

    With no data, a synthetic sample is used. `strategy` can also be a `Strategy`, and `partition`
    a function. Returns the `.detector`, and the `.result` with its figures on held-out rows.

    >>> run = simulate("apps.csv", clients=3, rounds=2, strategy="dw-fedavg")
    >>> len(run.result.clients), len(run.result.rounds)
    (3, 2)
    """
    settings = SimulationSettings.of(
        model=_name(model),
        strategy=_name(strategy),
        partition=_name(partition),
        fault=fault and _name(fault),
        attackers=[str(each) for each in np.ravel(np.array(attackers, object))],
        **options,
    )
    plan = make_plan(
        settings,
        strategy=None if isinstance(strategy, str) else strategy,
        trusted=None if trusted is None else settings.load_trusted(trusted),
    )
    simulation = _Simulation(
        plan,
        partition_named(partition) if isinstance(partition, str) else partition,
        attack_named(fault) if isinstance(fault, str) else fault,
        progress,
    )
    # These hand the rows to code that needs them in memory.
    needs_rows = fault or callable(partition) or plan.trusted or settings.select
    streamed = not (needs_rows or settings.epsilon or settings.baselines)
    table = settings.load(*(data or [synthetic_sample()]), progress=progress, streamed=streamed)
    if plan.strategy.adapts and settings.recipe == "default":
        table = signs_as_flags(table)  # The defence against backdoors needs 0 for "absent".
    if settings.partition.startswith("column:"):
        table = set_aside(table, settings.partition.removeprefix("column:"))
    require(
        not (settings.epsilon and table.extracted),
        f"With {option('epsilon')}, an extracted table's list of columns would reveal its apps. "
        "First align the table with a public list of features; docs/privacy.md shows how.",
    )
    require(
        plan.trusted is None
        or (len(plan.trusted), plan.trusted.sources) != (len(table), table.sources)
        or not table.sources[0].sha256,
        f"The {option('trusted')} table is the data itself, so it includes the test rows. Give a "
        "table of other rows.",
    )
    trained = train_and_test(table, settings, simulation.learn, plan.trusted)
    result = SimulateResult(
        **msgspec.structs.asdict(trained.result),
        rounds=simulation.rounds,
        clients=simulation.clients,
        pooled=simulation.pooled,
        backdoor_success=simulation.backdoor_success,
        trigger=simulation.trigger,
        collapse=simulation.collapse,
        privacy=PrivacyRecord(settings.epsilon, settings.delta) if settings.epsilon else None,
    )
    detector = _anonymous(trained.detector) if settings.epsilon else trained.detector
    # That an attack wrecks a strategy is a finding, not a mistake of the user's.
    if result.collapse and not fault:
        raise Collapsed(f"{result.collapse} {collapse_advice(settings)}", result)
    return Trained(detector, result, trained.split)


class Collapsed(UserError):
    """The detector flags nothing, or everything. A study can still use the `result`."""

    def __init__(self, message: str, result: SimulateResult | None = None) -> None:
        super().__init__(message)
        self.result = result


@dataclass
class _Simulation:
    plan: Plan
    partition: Partition
    attack: Attack | None
    progress: Progress
    # What `SimulateResult` adds, from the run that had test rows.
    rounds: tuple[RoundRecord, ...] = ()
    clients: tuple[ClientRecord, ...] = ()
    pooled: Metrics | None = None
    backdoor_success: float | None = None
    trigger: tuple[str, ...] = ()
    collapse: str | None = None

    @property
    def settings(self) -> SimulationSettings:
        assert isinstance(self.plan.settings, SimulationSettings)
        return self.plan.settings

    def learn(self, table: Table, test: Table | None) -> tuple[Detector, int]:
        # Dealt first, so that a skew holds for the rows whose labels are then hidden.
        settings, shards = self.settings, self._deal(table)
        table, labels = _hide_labels(table, settings), table.labels
        require_both_classes(class_counts(table.labels))
        attack, notes, allowed = self.attack, list[str](), None
        if table.extracted and not attack:
            # Otherwise each client would hold counts of millions of names that no detector gets.
            table, test, notes = _without_rare_names(table, test, settings.min_packages)
        else:
            allowed = nameable(table, settings.min_packages)
        faulty = choose_attackers(attack, table, shards, settings) if attack else {}
        clients = [
            FaultyClient(attack, faulty[index], settings)
            if attack and index in faulty
            else make_client(index, table.take(rows), settings)
            for index, rows in enumerate(shards.values())
        ]
        threads = settings.threads or available_cores()
        with ThreadCohort(list(shards), clients, threads, settings.dropout, settings.seed) as inner:
            cohort: Cohort = AttackedCohort(inner, attack, faulty, settings) if attack else inner
            coordinator = _coordinator(cohort, table.features, self.plan)
            state = coordinator.prepare(
                extracted=table.extracted, nameable=allowed, progress=self.progress
            )
            state = msgspec.structs.replace(state, notes=(*notes, *state.notes))
            state, rounds = self._run_rounds(coordinator, state, test)
            detector = coordinator.detector(state)
        if not settings.epsilon:
            known = table.known[:, state.inputs.columns]
            prevalence = prevalence_by_source(state.prevalence, known, table.source_of_row)
            detector = replace(detector, prevalence=prevalence)
        histogram = ScoreHistogram.of(own_scores(table, detector), labels)
        self.collapse = self.collapse or collapse_of(histogram, detector.threshold)
        if test is not None:
            self.rounds, self.clients = rounds, _records(table, shards, faulty, settings.fault)
            if faulty and len(trigger := next(iter(faulty.values())).trigger):
                self.trigger = tuple(table.features[column].spelling for column in trigger)
                self.backdoor_success = backdoor_success(detector, test, trigger)
            if settings.baselines:
                self._add_baselines(detector, table, shards, test)
        labelled = int((table.labels != UNLABELLED).sum())
        return detector, round(labelled * (1 - settings.validation_share()))

    def _deal(self, table: Table) -> dict[str, Ints]:
        settings = self.settings
        rng = stream(settings.seed, "shards")
        shards = deal(self.partition, table, settings.clients or USUAL_CLIENTS, rng)
        require(
            settings.clients in (None, len(shards)),
            f"{option('partition', settings.partition)} makes {len(shards):,} clients. Leave out "
            f"{option('clients')}.",
        )
        return shards

    def _run_rounds(
        self, coordinator: Coordinator, state: ServerState, test: Table | None
    ) -> tuple[ServerState, tuple[RoundRecord, ...]]:
        settings, detail = self.settings, ""
        rounds: list[RoundRecord] = []
        inputs = None if test is None else state.inputs.of(test.values)
        for number in range(settings.rounds):
            self.progress("Rounds", number, settings.rounds, detail)
            try:
                state = coordinator.run_round(state)
            except Diverged:
                if not (self.attack and rounds):
                    raise
                # That faults wreck a strategy is a finding, not a mistake of the user's.
                note = (
                    f"Training diverged in round {number + 1}, so the figures are those of the "
                    "round before."
                )
                state = msgspec.structs.replace(state, notes=(*state.notes, note))
                break
            metrics = None
            if test is not None:
                histogram = ScoreHistogram.of(sigmoid(logits(state.network, inputs)), test.labels)
                metrics = measure(histogram, settings.fixed_threshold, settings.malware_share)
                detail = f"accuracy {metrics.accuracy:.4f}"
            rounds.append(msgspec.structs.replace(state.rounds[-1], metrics=metrics))
        self.progress("Rounds", settings.rounds, settings.rounds, detail)
        return state, tuple(rounds)

    def _add_baselines(
        self, detector: Detector, table: Table, shards: dict[str, Ints], test: Table
    ) -> None:
        own_tests = None
        if is_natural(self.settings.partition):
            own_tests = deal(self.partition, test, 0, stream(0, "unused"))
        self.clients, self.pooled = with_baselines(
            self.clients, detector, table, shards, test, own_tests, self.settings, self.progress
        )


def _coordinator(cohort: Cohort, features: Sequence[Feature], plan: Plan) -> Coordinator:
    if not plan.settings.secure:
        return Coordinator(cohort, features, plan)
    # Only such a run should pay for importing the cryptography.
    from apkjury.federation.secure import SecureCoordinator, require_enough_clients
    from apkjury.federation.summing import SimulatedMasking

    require_enough_clients(len(cohort.names))
    return SecureCoordinator(SimulatedMasking(cohort), features, plan)


def _name(choice: object) -> str:
    return choice if isinstance(choice, str) else getattr(choice, "__name__", type(choice).__name__)


def _without_rare_names(
    table: Table, test: Table | None, least: int | None
) -> tuple[Table, Table | None, list[str]]:
    columns, notes = nameable_columns(table, least)
    if notes:
        table, test = table.keep(columns), None if test is None else test.keep(columns)
    return table, test, notes


def _hide_labels(table: Table, settings: SimulationSettings) -> Table:
    if settings.labelled == 1:
        return table
    hidden = stratified_aside(table.labels, 1 - settings.labelled, stream(settings.seed, "labels"))
    return replace(table, labels=np.where(hidden, np.int8(UNLABELLED), table.labels))


def _records(
    table: Table, shards: dict[str, Ints], faulty: Collection[int], fault: str | None
) -> tuple[ClientRecord, ...]:
    return tuple(
        ClientRecord(name, benign, malware, unlabelled, fault if index in faulty else None)
        for index, (name, rows) in enumerate(shards.items())
        for benign, malware, unlabelled in [class_counts(table.labels[rows]).tolist()]
    )


def _anonymous(detector: Detector) -> Detector:
    """Without the card's checksums, counts and figures, which no noise protects."""
    card = detector.card
    sources = tuple(msgspec.structs.replace(each, sha256="", rows=0) for each in card.sources)
    card = msgspec.structs.replace(
        card, sources=sources, fingerprints=(), metrics=None, unseen_metrics=None, fractions=None
    )
    return replace(detector, card=card)


class SimulatedClient(Protocol):
    def answer(self, request: Request, callback: Callback) -> object: ...


class ThreadCohort:
    """Clients in this process. Leaving its `with` block stops work that is under way."""

    def __init__(
        self,
        names: Sequence[str],
        clients: Sequence[SimulatedClient],
        threads: int,
        dropout: float = 0.0,
        seed: int = 0,
    ) -> None:
        self.names, self._clients, self._dropout, self._seed = names, clients, dropout, seed
        self._pool, self._threads = ThreadPoolExecutor(threads), threads
        self._closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._closed = True
        self._pool.shutdown(cancel_futures=True)

    def ask(self, request: Request, clients: Sequence[int]) -> Iterator[tuple[int, object]]:
        if self._dropout and isinstance(request, Train):
            draws = stream(self._seed, "drop-outs", request.round).random(len(self.names))
            clients = [client for client in clients if draws[client] >= self._dropout]
        tasks = (
            (client, self._pool.submit(self._clients[client].answer, request, self._stop_if_closed))
            for client in clients
        )
        # One table of pair counts can take most of a gigabyte.
        backlog = 1 if isinstance(request, CountPairs) else BACKLOG * self._threads
        pending: deque[tuple[int, Future[object]]] = deque(islice(tasks, backlog))
        while pending:
            client, task = pending.popleft()
            pending.extend(islice(tasks, 1))
            yield client, task.result()

    def _stop_if_closed(self, _: int) -> None:
        if self._closed:
            raise CancelledError


def with_baselines(
    records: Sequence[ClientRecord],
    federated: Detector,
    table: Table,
    shards: Mapping[str, Ints],
    test: Table,
    own_tests: Mapping[str, Ints] | None,
    settings: SimulationSettings,
    progress: Progress,
) -> tuple[tuple[ClientRecord, ...], Metrics | None]:
    """Each client alone, in the federation and with a personal detector, and all rows pooled.

    A client is measured on its own test rows where the partition has such, else on all.
    """
    from apkjury.federation.personal import compare, figures, train_alone  # imports LightGBM

    def all_pooled() -> Metrics | None:
        try:
            return figures(train_alone(table, settings), test, settings)
        except UserError:  # too few rows
            return None

    def complete(record: ClientRecord) -> ClientRecord:
        rows = test if own_tests is None else test.take(own_tests.get(record.name, np.arange(0)))
        found = compare(federated, table.take(shards[record.name]), rows, settings)
        shared = figures(federated, rows, settings)
        return msgspec.structs.replace(
            record, alone=found.alone, federated=shared, personal=found.personal
        )

    completed = []
    with ThreadPoolExecutor(settings.threads or available_cores()) as pool:
        pooled = pool.submit(all_pooled)
        for record in pool.map(complete, records):
            completed.append(record)
            progress("Baselines", len(completed), len(records))
    return tuple(completed), pooled.result()
