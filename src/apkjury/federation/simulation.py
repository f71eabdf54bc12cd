"""A whole federation on one machine."""

from dataclasses import dataclass, replace
from typing import Any

import msgspec
import numpy as np

from apkjury.arrays import UNLABELLED, Ints, class_counts
from apkjury.cores import available_cores
from apkjury.detector.detector import Detector
from apkjury.errors import require
from apkjury.federation.baselines import backdoor_success, with_baselines
from apkjury.federation.coordinator import Coordinator, Diverged
from apkjury.federation.faults import Colluders, Fault, FaultyClient, trigger_of
from apkjury.federation.messages import Cohort
from apkjury.federation.partitions import Partition, deal, is_natural, partition_named
from apkjury.federation.plan import Plan, make_plan
from apkjury.federation.preparation import prepare
from apkjury.federation.private_client import make_client
from apkjury.federation.settings import SimulationSettings
from apkjury.federation.standing import Standing
from apkjury.federation.strategies.base import Strategy
from apkjury.federation.threads import ThreadCohort
from apkjury.metrics import Tally, measure
from apkjury.network.network import sigmoid
from apkjury.network.trainer import logits
from apkjury.progress import Progress, silent
from apkjury.results.federation import ClientRecord, PrivacyRecord, RoundRecord, SimulateResult
from apkjury.results.metrics import Metrics
from apkjury.tables.groups import set_aside
from apkjury.tables.load import TableLike
from apkjury.tables.sample import synthetic_sample
from apkjury.tables.table import Table
from apkjury.training.randomness import stream
from apkjury.training.run import Trained, prevalence_by_source, train_and_test
from apkjury.training.splits import stratified_aside
from apkjury.training.survey import require_both_classes

USUAL_CLIENTS = 10


def simulate(
    *data: TableLike,
    strategy: str | Strategy = "jury",
    partition: str | Partition = "iid",
    trusted: TableLike | None = None,
    progress: Progress = silent,
    **options: Any,
) -> Trained[SimulateResult]:
    """Deal the rows to clients, train in rounds, and measure on rows held out.

    With no data, a synthetic sample is used. `options` are the fields of `SimulationSettings`.

    >>> run = simulate("drebin", clients=10, strategy="dw-fedavg")
    >>> run.result.metrics.accuracy
    """
    settings = SimulationSettings.of(
        strategy=_name(strategy), partition=_name(partition), **options
    )
    plan = make_plan(
        settings,
        strategy=None if isinstance(strategy, str) else strategy,
        trusted=None if trusted is None else settings.load_trusted(trusted),
    )
    simulation = _Simulation(
        plan,
        partition_named(partition) if isinstance(partition, str) else partition,
        Fault.named(settings.fault) if settings.fault else None,
        progress,
    )
    table = settings.load(*(data or [synthetic_sample()]), progress=progress)
    if settings.partition.startswith("column:"):
        table = set_aside(table, settings.partition.removeprefix("column:"))
    require(
        not (settings.epsilon and table.extracted),
        "With --epsilon, an extracted table's own list of columns would give apps away. "
        "Line it up with a public list of features first; docs/privacy.md shows how.",
    )
    require(
        plan.trusted is None
        or (len(plan.trusted), plan.trusted.sources) != (len(table), table.sources)
        or not table.sources[0].sha256,
        "The --trusted table is the data itself, test rows included. Give it rows of its own.",
    )
    trained = train_and_test(table, settings, simulation.learn, plan.trusted)
    result = SimulateResult(
        **msgspec.structs.asdict(trained.result),
        rounds=simulation.rounds,
        clients=simulation.clients,
        pooled=simulation.pooled,
        backdoor_success=simulation.backdoor_success,
        privacy=PrivacyRecord(settings.epsilon, settings.delta) if settings.epsilon else None,
    )
    return Trained(_anonymous(trained.detector) if settings.epsilon else trained.detector, result)


@dataclass
class _Simulation:
    plan: Plan
    partition: Partition
    fault: Fault | None
    progress: Progress
    # What `SimulateResult` adds, from the run that had test rows.
    rounds: tuple[RoundRecord, ...] = ()
    clients: tuple[ClientRecord, ...] = ()
    pooled: Metrics | None = None
    backdoor_success: float | None = None

    @property
    def settings(self) -> SimulationSettings:
        assert isinstance(self.plan.settings, SimulationSettings)
        return self.plan.settings

    def learn(self, table: Table, test: Table | None) -> tuple[Detector, int]:
        # Dealt first, so that a skew holds for the rows whose labels are then hidden.
        settings, shards = self.settings, self._deal(table)
        table = _hide_labels(table, settings)
        require_both_classes(class_counts(table.labels))
        rng = stream(settings.seed, "faulty")
        faulty = set(rng.permutation(len(shards))[: settings.faulty].tolist())
        backdoor = self.fault and self.fault.name == "backdoor"
        trigger = trigger_of(table) if backdoor else 0
        clients = [
            FaultyClient(index, table.take(rows), settings, trigger)
            if index in faulty
            else make_client(index, table.take(rows), settings)
            for index, rows in enumerate(shards.values())
        ]
        threads = settings.threads or available_cores()
        with ThreadCohort(list(shards), clients, threads, settings.dropout, settings.seed) as inner:
            cohort: Cohort = inner
            if self.fault and self.fault.name == "little-is-enough":
                cohort = Colluders(inner, faulty, self.fault.strength, settings)
            coordinator = Coordinator(cohort, table.features, self.plan)
            standing = prepare(
                cohort, table.features, self.plan, extracted=table.extracted, progress=self.progress
            )
            standing, rounds = self._run_rounds(coordinator, standing, test)
            detector = coordinator.detector(standing)
        if not settings.epsilon:
            known = table.known[:, standing.inputs.columns]
            prevalence = prevalence_by_source(standing.prevalence, known, table.source_of_row)
            detector = replace(detector, prevalence=prevalence)
        if test is not None:
            self.rounds, self.clients = rounds, _records(table, shards, faulty, settings.fault)
            if backdoor:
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
            f"--partition {settings.partition} makes {len(shards):,} clients. Leave --clients out.",
        )
        require(settings.faulty < len(shards), "--faulty must be below the number of clients.")
        return shards

    def _run_rounds(
        self, coordinator: Coordinator, standing: Standing, test: Table | None
    ) -> tuple[Standing, tuple[RoundRecord, ...]]:
        settings, detail = self.settings, ""
        rounds: list[RoundRecord] = []
        inputs = None if test is None else standing.inputs.of(test.values)
        for number in range(settings.rounds):
            self.progress("Rounds", number, settings.rounds, detail)
            try:
                standing = coordinator.run_round(standing)
            except Diverged:
                if not (self.fault and rounds):
                    raise
                # That faults wreck a strategy is a finding, not a mistake of the user's.
                note = f"Training diverged in round {number + 1}; the figures are the last round's."
                standing = msgspec.structs.replace(standing, notes=(*standing.notes, note))
                break
            metrics = None
            if test is not None:
                tally = Tally.of(sigmoid(logits(standing.network, inputs)), test.labels)
                metrics = measure(tally, settings.fixed_threshold, settings.malware_share)
                detail = f"accuracy {metrics.accuracy:.4f}"
            rounds.append(msgspec.structs.replace(standing.rounds[-1], metrics=metrics))
        self.progress("Rounds", settings.rounds, settings.rounds, detail)
        return standing, tuple(rounds)

    def _add_baselines(
        self, detector: Detector, table: Table, shards: dict[str, Ints], test: Table
    ) -> None:
        own_tests = None
        if is_natural(self.settings.partition):
            own_tests = deal(self.partition, test, 0, stream(0, "unused"))
        self.clients, self.pooled = with_baselines(
            self.clients, detector, table, shards, test, own_tests, self.settings, self.progress
        )


def _name(choice: object) -> str:
    return choice if isinstance(choice, str) else getattr(choice, "__name__", type(choice).__name__)


def _hide_labels(table: Table, settings: SimulationSettings) -> Table:
    if settings.labelled == 1:
        return table
    hidden = stratified_aside(table.labels, 1 - settings.labelled, stream(settings.seed, "labels"))
    return replace(table, labels=np.where(hidden, np.int8(UNLABELLED), table.labels))


def _records(
    table: Table, shards: dict[str, Ints], faulty: set[int], fault: str | None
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
    bare = {"sources": sources, "fingerprints": (), "metrics": None, "unseen_metrics": None}
    return replace(detector, card=msgspec.structs.replace(card, **bare))
