"""Coordinating a federation across machines: the simulator's round loop, with sites."""

import dataclasses
import hashlib
import math
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from apkjury.deploy import wire
from apkjury.deploy.account import account_of
from apkjury.deploy.address import Address
from apkjury.deploy.checkpoint import CHECKPOINT, Checkpoint, Run
from apkjury.deploy.cohort import SiteCohort
from apkjury.deploy.feature_list import FeatureSource, as_sources, feature_list
from apkjury.deploy.gate import Gate
from apkjury.deploy.listener import listening
from apkjury.deploy.membership import REGISTER, SERVER_IDENTITY, Federation, Register
from apkjury.deploy.vetting import vet_terms
from apkjury.detector.detector import Detector
from apkjury.detector.file import encode_detector
from apkjury.errors import require
from apkjury.features.feature import Feature
from apkjury.federation.coordinator import Coordinator
from apkjury.federation.plan import Plan, make_plan
from apkjury.federation.preparation import prepare
from apkjury.federation.settings import FederationSettings
from apkjury.federation.standing import Standing
from apkjury.federation.strategies.base import Strategy
from apkjury.files import PathLike, check_writable
from apkjury.metrics import measure
from apkjury.progress import Progress, log, silent
from apkjury.results.deployment import ServeResult
from apkjury.results.federation import RoundRecord
from apkjury.tables.identity import row_hashes
from apkjury.tables.load import TableLike, input_paths
from apkjury.tables.table import Table
from apkjury.training.run import Trained

DEADLINE_SECONDS, MIN_COVERAGE = 300.0, 0.5


def serve(
    folder: PathLike,
    *,
    features: FeatureSource | Sequence[TableLike],
    output: PathLike | None = None,
    strategy: str | Strategy = "jury",
    trusted: TableLike | None = None,
    listen: str | None = None,
    deadline: float = DEADLINE_SECONDS,
    quorum: int | None = None,
    min_coverage: float = MIN_COVERAGE,
    restart: bool = False,
    progress: Progress = silent,
    **options: Any,
) -> Trained[ServeResult]:
    """Wait for the invited sites, train with them, and send each the detector.

    Only the column names of `features` are used. An unfinished run in the folder is resumed,
    unless `restart`. `options` are the fields of `FederationSettings`.
    """
    register, stored = Register(folder), Path(folder) / CHECKPOINT
    federation = register.current()
    sources = as_sources(features)
    if output:
        _check_output(output, Path(folder), [*sources, trusted])
    require(0 < deadline < math.inf, "--deadline must be above 0.")
    require(0 <= min_coverage <= 1, "--min-coverage must lie between 0 and 1.")
    own_strategy = None if isinstance(strategy, str) else strategy
    name = strategy if isinstance(strategy, str) else type(strategy).__name__
    settings = FederationSettings.of(strategy=name, **options)
    plan = _plan(settings, own_strategy, trusted, federation)
    listed, extracted = feature_list(sources, settings, progress)
    require(
        not (settings.epsilon and extracted),
        "With --epsilon, an extracted table's list of columns would give its apps away. Give "
        "--features a public table or detector.",
    )
    run = Run(plan.settings.recorded(), _checksum(listed), _trusted_checksum(plan.trusted))
    resumed = None if restart else _resumable(stored, run)
    names = resumed.names if resumed else tuple(federation.invited)
    require(names, "No site is invited yet. `apkjury federation invite` adds one.")
    require(
        quorum is None or 1 <= quorum <= len(names),
        f"--quorum must lie between 1 and the {len(names)} invited sites.",
    )
    terms = wire.Terms(0, len(names), plan.settings, listed, min_coverage)
    vet_terms(terms)

    gate, address = Gate(register, names), Address.parse(listen or federation.address)
    with listening(gate.app, address, Path(folder) / SERVER_IDENTITY) as bound:
        log.info(f"Listening on {bound}.")
        cohort = SiteCohort(gate, register, names, terms, deadline, quorum)
        if resumed:
            log.info(f"Resuming after round {len(resumed.standing.rounds)}.")
            cohort.records.update(resumed.records)
        else:
            cohort.gather()
        rounds = _Rounds(cohort, listed, _for_sites(plan, cohort), run, stored, progress)
        trained = rounds.train(resumed or rounds.begin(extracted))
        if output:
            trained.detector.save(output)
        missed = cohort.deliver(encode_detector(trained.detector))
    stored.unlink(missing_ok=True)
    notes = [f"{site} did not receive the detector; send it the file." for site in missed]
    return Trained(trained.detector, replace(trained.result, notes=(*trained.result.notes, *notes)))


@dataclasses.dataclass
class _Rounds:
    cohort: SiteCohort
    features: tuple[Feature, ...]
    plan: Plan
    run: Run
    stored: Path
    progress: Progress

    def begin(self, extracted: bool) -> Checkpoint:
        cohort, start = self.cohort, time.perf_counter()
        standing = prepare(
            cohort, self.features, self.plan, extracted=extracted, progress=self.progress
        )
        return self._keep(standing, time.perf_counter() - start)

    def train(self, checkpoint: Checkpoint) -> Trained[ServeResult]:
        coordinator, settings = (
            Coordinator(self.cohort, self.features, self.plan),
            self.plan.settings,
        )
        standing, start = checkpoint.standing, time.perf_counter() - checkpoint.seconds
        while len(standing.rounds) < settings.rounds:
            self.progress("Rounds", len(standing.rounds), settings.rounds)
            standing = coordinator.run_round(standing)
            tally, _ = coordinator.tally(standing, "test", settings.threshold or 0.5)
            metrics = measure(tally, settings.threshold or 0.5, settings.malware_share)
            record = replace(standing.rounds[-1], metrics=metrics if metrics.rows else None)
            standing = replace(standing, rounds=(*standing.rounds[:-1], record))
            checkpoint = self._keep(standing, time.perf_counter() - start)
            log.info(_round_line(record, settings.rounds, self.cohort.names))
        self.progress("Rounds", settings.rounds, settings.rounds)
        detector = coordinator.detector(standing)
        tally, notes = coordinator.tally(standing, "test", detector.threshold)
        notes += [
            f"{site} declined a request: {why}." for site, why in self.cohort.declined.items()
        ]
        return account_of(detector, tally, checkpoint, settings, notes)

    def _keep(self, standing: Standing, seconds: float) -> Checkpoint:
        cohort = self.cohort
        checkpoint = Checkpoint(self.run, tuple(cohort.names), cohort.records, standing, seconds)
        checkpoint.save(self.stored)
        return checkpoint


def _check_output(output: PathLike, folder: Path, data: Sequence[FeatureSource | None]) -> None:
    tables = [each for each in data if not (each is None or isinstance(each, Detector))]
    check_writable(output, [folder / REGISTER, folder / SERVER_IDENTITY, *input_paths(tables)])
    is_checkpoint = Path(output).resolve() == (folder / CHECKPOINT).resolve()
    require(not is_checkpoint, f"{output} is the run's checkpoint.")


def _plan(
    settings: FederationSettings,
    strategy: Strategy | None,
    trusted: TableLike | None,
    federation: Federation,
) -> Plan:
    require(not settings.all_rows, "Sites keep their test rows out of training: no --all-rows.")
    require(not settings.date_column, "Each site names its own --date-column, when it joins.")
    require(
        federation.jurors or settings.jurors != "clients",
        "This federation was not created for site jurors (`init --jurors`). "
        "Judge on a --trusted table of your own instead.",
    )
    return make_plan(
        # How the coordinator reads its own files is no business of the sites'.
        replace(settings, label=None, positive=None, drop=(), keep=()),
        strategy=strategy,
        trusted=None if trusted is None else settings.load_trusted(trusted),
        usual_jurors="clients" if federation.jurors else "none",
    )


def _for_sites(plan: Plan, cohort: SiteCohort) -> Plan:
    """Where every site insists on privacy, there are no counts, just as with `--epsilon`."""
    promises = [record.privacy for record in cohort.records.values()]
    require(promises, "Every site has been revoked.")
    if plan.settings.epsilon or not all(promises):
        return plan
    epsilon, delta = (
        max(getattr(each, name) for each in promises) for name in ("epsilon", "delta")
    )
    log.info(f"Every site insists on privacy, so the run is one with --epsilon {epsilon:g}.")
    jurors = "none" if plan.settings.jurors == "clients" else plan.settings.jurors
    settings = replace(plan.settings, epsilon=epsilon, delta=delta, jurors=jurors)
    private = make_plan(settings, strategy=plan.strategy, trusted=plan.trusted)
    return dataclasses.replace(private, recipe=plan.recipe)  # the model that the sites agreed to


def _resumable(stored: Path, run: Run) -> Checkpoint | None:
    if not stored.exists():
        return None
    checkpoint = Checkpoint.load(stored)
    changed = checkpoint.run.differences(run)
    require(
        not changed,
        f"{stored.parent} holds an unfinished run with another {', '.join(changed)}. Repeat its "
        "options to resume it, or give --restart to discard it.",
    )
    return checkpoint


def _checksum(value: object) -> str:
    return hashlib.sha256(wire.encode(value)).hexdigest()


def _trusted_checksum(table: Table | None) -> str:
    return "" if table is None else _checksum([row_hashes(table.values), table.labels])


def _round_line(record: RoundRecord, rounds: int, names: Sequence[str]) -> str:
    parts = [f"merged {record.merged}"]
    if record.metrics:
        parts.append(f"accuracy {record.metrics.accuracy:.4f}")
    if record.weights:
        shares = zip(names, record.weights, strict=True)
        parts.append("weights " + ", ".join(f"{name} {share:.3f}" for name, share in shares))
    if record.absent:
        parts.append(f"without {', '.join(record.absent)}")
    for verb, causes in (("rejected", record.rejected), ("discounted", record.discounted)):
        parts += [f"{verb} {name} ({why})" for name, why in causes.items()]
    return f"Round {record.number} of {rounds}: {'; '.join(parts)}."
