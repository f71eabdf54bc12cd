"""Coordinating a federation across machines: the simulator's round loop, with sites."""

import hashlib
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from apkjury.deploy import wire
from apkjury.deploy.account import account_of
from apkjury.deploy.address import Address
from apkjury.deploy.checkpoint import CHECKPOINT, Checkpoint, Run
from apkjury.deploy.cohort import SiteCohort
from apkjury.deploy.gate import Gate
from apkjury.deploy.listener import listening
from apkjury.deploy.membership import SERVER_IDENTITY, Federation, Register
from apkjury.deploy.vetting import vet_terms
from apkjury.detector.detector import Detector
from apkjury.detector.file import encode_detector, load_detector
from apkjury.errors import require
from apkjury.features.feature import Feature
from apkjury.federation.coordinator import Coordinator
from apkjury.federation.plan import Plan, make_plan
from apkjury.federation.preparation import prepare
from apkjury.federation.settings import FederationSettings
from apkjury.federation.standing import Standing
from apkjury.files import PathLike, check_writable
from apkjury.metrics import measure
from apkjury.progress import Progress, log, silent
from apkjury.results.deployment import ServeResult
from apkjury.results.federation import RoundRecord
from apkjury.tables.identity import row_hashes
from apkjury.tables.load import TableLike, input_paths, load_table
from apkjury.tables.table import Table
from apkjury.training.run import Trained

FeatureSource = TableLike | Detector
DEADLINE_SECONDS, MIN_COVERAGE = 300.0, 0.5


def serve(
    folder: PathLike,
    *,
    features: FeatureSource | Sequence[TableLike],
    output: PathLike | None = None,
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
    single = isinstance(features, str) or not isinstance(features, Sequence)
    sources: list[Any] = [features] if single else list(features)  # type: ignore[arg-type]
    if output:
        tables = [each for each in (*sources, trusted) if each and not isinstance(each, Detector)]
        own = [register.path, Path(folder) / SERVER_IDENTITY]
        check_writable(output, [*own, *input_paths(tables)])
        require(Path(output).resolve() != stored.resolve(), f"{output} is the run's checkpoint.")
    require(0 < deadline < math.inf, "--deadline must be above 0.")
    require(0 <= min_coverage <= 1, "--min-coverage must lie between 0 and 1.")
    settings = FederationSettings(**options)
    plan = _plan(settings, trusted, federation)
    listed, complete = _feature_list(sources, settings, progress)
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
    with listening(gate.app, address, Path(folder) / SERVER_IDENTITY):
        log.info(f"Listening on {address}.")
        cohort = SiteCohort(gate, register, names, terms, deadline, quorum)
        if resumed:
            log.info(f"Resuming after round {len(resumed.standing.rounds)}.")
            cohort.records.update(resumed.records)
        else:
            cohort.gather()
        rounds = _Rounds(cohort, listed, _for_sites(plan, cohort), run, stored, progress)
        trained = rounds.train(resumed or rounds.begin(complete))
        if output:
            trained.detector.save(output)
        missed = cohort.deliver(encode_detector(trained.detector))
    stored.unlink(missing_ok=True)
    notes = [f"{site} did not receive the detector; send it the file." for site in missed]
    return Trained(trained.detector, replace(trained.result, notes=(*trained.result.notes, *notes)))


@dataclass
class _Rounds:
    cohort: SiteCohort
    features: tuple[Feature, ...]
    plan: Plan
    run: Run
    stored: Path
    progress: Progress

    def begin(self, complete: bool) -> Checkpoint:
        cohort, start = self.cohort, time.perf_counter()
        standing = prepare(
            cohort, self.features, self.plan, complete=complete, progress=self.progress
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


def _plan(settings: FederationSettings, trusted: TableLike | None, federation: Federation) -> Plan:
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
        trusted=None if trusted is None else load_table(trusted),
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
    return make_plan(settings, trusted=plan.trusted)


def _feature_list(
    sources: Sequence[FeatureSource], settings: FederationSettings, progress: Progress
) -> tuple[tuple[Feature, ...], bool]:
    """The features, and whether they are all those of extracted apps."""
    tables = [each for each in sources if not (isinstance(each, Detector) or _is_detector(each))]
    if len(tables) < len(sources):
        require(len(sources) == 1, "--features takes one detector, or any number of tables.")
        require(not (settings.drop or settings.keep), "--drop and --keep go with a table.")
        return load_detector(sources[0]).features, False  # type: ignore[arg-type]
    reading = {name: getattr(settings, name) for name in ("label", "positive", "drop", "keep")}
    table = load_table(*tables, **reading, labelled=False, progress=progress)
    return table.features, table.complete


def _is_detector(source: TableLike) -> bool:
    """A safetensors file begins with the length of its JSON header."""
    if isinstance(source, Table) or not Path(source).is_file():
        return False
    with Path(source).open("rb") as file:
        return file.read(10)[4:] == b'\0\0\0\0{"'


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
