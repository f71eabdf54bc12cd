"""The stages of a deployed run, and the checkpoint from which `serve` resumes it.

Each stage saves the checkpoint as it goes. The last one hands out the detector.
"""

import dataclasses
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import msgspec
from msgspec.structs import asdict, replace

from apkjury.arrays import UNLABELLED, row_hashes
from apkjury.deploy import audit, protocol
from apkjury.deploy.cohort import SiteCohort
from apkjury.deploy.history import CurrentRun
from apkjury.deploy.secure import MaskingSites
from apkjury.deploy.storage import Stored
from apkjury.detector import SYNTHETIC, Detector, encode_detector
from apkjury.errors import UserError, require
from apkjury.features.feature import Feature
from apkjury.federation.continuation import recount
from apkjury.federation.coordinator import Coordinator, Diverged, collapse_advice
from apkjury.federation.preparation import Plan, ServerState
from apkjury.federation.secure import SecureCoordinator
from apkjury.federation.settings import FederationSettings
from apkjury.federation.summing import SummedCohort
from apkjury.metrics import ScoreHistogram, collapse_of, curves, measure
from apkjury.progress import Progress, log
from apkjury.results.base import Source
from apkjury.results.federation import (
    ClientRecord,
    PrivacyRecord,
    RoundRecord,
    ServeResult,
    SiteRecord,
)
from apkjury.results.training import Metrics
from apkjury.text import counted, option

CHECKPOINT = "checkpoint"
MIN_SITES_IN_FIGURES = 3
"""With fewer, a site could subtract its own numbers from the detector's, and get another site's."""
NO_FIGURES = (
    "The federation's test figures, row counts and feature rates are not in the detector file, "
    "because some would come from fewer than three sites."
)


class Run(msgspec.Struct, frozen=True):
    """What must stay the same for a run to be resumed."""

    settings: FederationSettings
    features: str
    """A checksum."""
    trusted: str
    """A checksum, or empty."""
    start: str = ""
    """The SHA-256 of the detector that the run started from, if any."""

    @classmethod
    def of(cls, plan: Plan, features: Sequence[Feature], start: str) -> Self:
        table = plan.trusted
        trusted = (
            "" if table is None else protocol.checksum([row_hashes(table.values), table.labels])
        )
        return cls(plan.settings, protocol.checksum(features), trusted, start)

    def require_same(self, other: "Run") -> None:
        """Name what this run had, where the other differs."""
        ours, theirs = asdict(self.settings), asdict(other.settings)
        changed = [
            f"no {option(name)}" if value is False or value in (None, ()) else option(name, value)
            for name, value in ours.items()
            if value != theirs[name]
        ]
        changed += [f"other {option('features')}"] * (self.features != other.features)
        changed += [f"other {option('trusted')} rows"] * (self.trusted != other.trusted)
        changed += [f"{'another' if self.start else 'no'} {option('from_')}"] * (
            self.start != other.start
        )
        require(
            not changed,
            f"The folder holds an unfinished run with {', '.join(changed)}. To resume it, repeat "
            f"its options. To discard it, give {option('restart', True)}.",
        )


class Outcome(msgspec.Struct):
    """A site leaves once it has the detector, so a resumed run could not work this out again."""

    detector: bytes
    """As in its file."""
    result: ServeResult
    owed: list[str]
    """The sites that do not have the detector yet."""


class Checkpoint(Stored, tag="checkpoint"):
    run: Run
    names: tuple[str, ...]
    records: dict[str, SiteRecord]
    state: ServerState = msgspec.field(name="standing")
    seconds: float
    outcome: Outcome | None = None
    run_id: str = ""
    founders: int = 0
    """As in `SiteCohort`."""
    trainers: set[str] = set()
    """The sites that have sent a usable update."""
    described: set[str] = set()
    """The sites whose counts are in the feature rates. Those of a late site are not."""

    def __post_init__(self) -> None:
        self.described = self.described or set(self.records)
        if not self.founders:  # 0.2.0 kept neither
            self.founders = len(self.names)
            self.trainers = {
                name
                for name in (self.names[member] for member in self.state.members)
                if any(name not in (*each.absent, *each.rejected) for each in self.state.rounds)
            }

    def require_same(self, run: Run) -> None:
        # By now, the file that the run started from may hold the run's own detector.
        if not (self.outcome and run.start == audit.sha256(self.outcome.detector)):
            self.run.require_same(run)

    def _encode(self) -> bytes:
        return protocol.encode(self)

    @staticmethod
    def _decoder() -> Callable[..., Any]:
        return protocol.decode


@dataclass
class Rounds:
    cohort: SiteCohort
    features: tuple[Feature, ...]
    plan: Plan
    checkpoint_path: Path
    progress: Progress
    history: CurrentRun

    @cached_property
    def _coordinator(self) -> Coordinator:
        if self.plan.settings.secure:
            return SecureCoordinator(MaskingSites(self.cohort), self.features, self.plan)
        return Coordinator(self.cohort, self.features, self.plan)

    def begin(self, run: Run, extracted: bool) -> Checkpoint:
        cohort, start = self.cohort, time.perf_counter()
        state = self._coordinator.prepare(extracted=extracted, progress=self.progress)
        seconds, run_id = time.perf_counter() - start, self.history.record.id
        checkpoint = Checkpoint(
            run, tuple(cohort.names), cohort.records, state, seconds, None, run_id, cohort.founders
        )
        if not self.plan.settings.secure:  # A site may have joined, and then sent no counts.
            checkpoint.described = {cohort.names[member] for member in state.members}
        checkpoint.save(self.checkpoint_path)
        return checkpoint

    def train(self, checkpoint: Checkpoint) -> Outcome:
        coordinator = self._coordinator
        settings, state = self.plan.settings, checkpoint.state
        start = time.perf_counter() - checkpoint.seconds
        checkpoint.records, checkpoint.run_id = self.cohort.records, self.history.record.id
        self.history.update(state="training")
        for done in range(len(state.rounds), settings.rounds):
            self.progress("Rounds", done, settings.rounds)
            try:
                state, trainers = self._run_round(state)
            except Diverged:
                self._give_up("Training diverged.")  # The error itself names sites.
                raise
            checkpoint.names = tuple(self.cohort.names)
            checkpoint.trainers |= trainers
            checkpoint.state, checkpoint.seconds = state, time.perf_counter() - start
            checkpoint.save(self.checkpoint_path)
            self._record(checkpoint, state.rounds[-1].metrics)
            log.info(_round_line(state.rounds[-1], settings.rounds, self.cohort.names))
        self.progress("Rounds", settings.rounds, settings.rounds)
        if not checkpoint.trainers:  # the next line then raises, and says why
            self._give_up("No site sent a usable update.")
        detector = coordinator.detector(state)
        histogram, notes = coordinator.score_histogram(state, "test", detector.threshold)
        if collapse := collapse_of(histogram, detector.threshold) or coordinator.noisy_collapse:
            self._give_up(collapse)
            raise UserError(f"{collapse} {collapse_advice(settings)}")
        declined = self.cohort.declined.items()
        notes += [f"{site} declined a request: {why}." for site, why in declined]
        checkpoint.outcome = _outcome(
            detector, histogram, self.cohort.testers, checkpoint, settings, notes
        )
        checkpoint.save(self.checkpoint_path)
        return checkpoint.outcome

    def deliver(self, checkpoint: Checkpoint) -> ServeResult:
        outcome = checkpoint.outcome
        assert outcome
        self._record(checkpoint, outcome.result.metrics)
        self.history.keep_detector(outcome.detector)
        discounted = {site: outcome.result.why_discounted(site) for site in outcome.owed}
        trainers = checkpoint.trainers
        for site in self.cohort.deliver(outcome.detector, outcome.owed, trainers, discounted):
            outcome.owed.remove(site)
            checkpoint.save(self.checkpoint_path)
        missed = [site for site in outcome.owed if site not in self.cohort.revoked]
        notes = [f"{site} did not receive the detector; send it the file." for site in missed]
        return replace(outcome.result, notes=(*outcome.result.notes, *notes))

    def _run_round(self, state: ServerState) -> tuple[ServerState, set[str]]:
        """The next state, and the sites whose updates are in it."""
        coordinator = self._coordinator
        if isinstance(coordinator, SecureCoordinator):
            # Late sites are not counted: the change in the sum would be their own counts.
            self.cohort.arrivals()
            return coordinator.run_round(self._with_privacy(state)), coordinator.trainers
        state = self._with_privacy(self._admit(state))
        self.cohort.senders.clear()
        state = self._measured(coordinator, coordinator.run_round(state))
        return state, self.cohort.senders - state.rounds[-1].rejected.keys()

    def _with_privacy(self, state: ServerState) -> ServerState:
        """A private site that came late would spend a round of its budget on each gradient step."""
        any_private = any(record.privacy for record in self.cohort.records.values())
        return replace(state, private=state.private or any_private)

    def _give_up(self, reason: str) -> None:
        """Tell the sites. Resuming would only fail again, week after week."""
        self.cohort.report_failure(reason)
        self.checkpoint_path.unlink(missing_ok=True)

    def _admit(self, state: ServerState) -> ServerState:
        """Count the rows of the sites that have joined, or come back, since the last round."""
        cohort = self.cohort
        if arrivals := cohort.arrivals():
            before, state = len(state.notes), recount(cohort, arrivals, state, len(self.features))
            for note in state.notes[before:]:
                log.info(note)
        rows = state.client_rows.sum(axis=1).tolist()
        cohort.declared_rows = dict(zip(cohort.names, rows, strict=True))
        return state

    def _record(self, checkpoint: Checkpoint, metrics: Metrics | None) -> None:
        self.history.update(
            rounds_done=len(checkpoint.state.rounds),
            trainers=tuple(site for site in checkpoint.names if site in checkpoint.trainers),
            accuracy=metrics.accuracy if metrics and metrics.rows else None,
        )

    def _measured(self, coordinator: Coordinator, state: ServerState) -> ServerState:
        settings = self.plan.settings
        histogram, _ = coordinator.score_histogram(state, "test", settings.fixed_threshold)
        metrics = measure(histogram, settings.fixed_threshold, settings.malware_share)
        *earlier, last = state.rounds
        last = replace(last, metrics=metrics if metrics.rows else None)
        return replace(state, rounds=(*earlier, last))


def _round_line(record: RoundRecord, rounds: int, names: Sequence[str]) -> str:
    parts = [f"merged {record.merged}"]
    if record.metrics:
        parts.append(f"accuracy {record.metrics.accuracy:.4f}")
    if record.weights:
        shares = zip(names, record.weights, strict=True)
        parts.append("weights " + ", ".join(f"{name} {share:.3f}" for name, share in shares))
    if record.objections:
        parts.append(f"objections from {', '.join(record.objections)}")
    if record.failure:
        parts.append(f"discarded, because {record.failure}")
    if record.absent:
        parts.append(f"without {', '.join(record.absent)}")
    for verb, causes in (("rejected", record.rejected), ("discounted", record.discounted)):
        parts += [f"{verb} {name} ({why})" for name, why in causes.items()]
    return f"Round {record.number} of {rounds}: {'; '.join(parts)}."


def _outcome(
    detector: Detector,
    histogram: ScoreHistogram,
    testers: set[str],
    checkpoint: Checkpoint,
    settings: FederationSettings,
    notes: list[str],
) -> Outcome:
    """Every site gets the card, so it names none of them."""
    state, records, start = checkpoint.state, checkpoint.records, checkpoint.run.start
    counted_names = SummedCohort.names if settings.secure else checkpoint.names
    rows = dict(zip(counted_names, state.client_rows.tolist(), strict=True))
    private = {site for site, record in records.items() if record.privacy}
    trainers = tuple(site for site in checkpoint.names if site in checkpoint.trainers)
    if settings.secure:
        training_rows = int(state.client_rows[0, : None if private else UNLABELLED].sum())
    else:
        training_rows = sum(sum(rows[s][: None if s in private else UNLABELLED]) for s in trainers)
    metrics = measure(histogram, detector.threshold, settings.malware_share)
    synthetic = any(record.synthetic for record in records.values())
    caveats = [SYNTHETIC] * synthetic
    sources = (Source(counted(len(trainers), "site"), "", training_rows, synthetic),)
    card = replace(
        detector.card,
        sources=sources,
        settings=detector.card.settings | ({"from": start} if start else {}),
        notes=(),
        metrics=metrics if metrics.rows else None,
        limits=(*caveats, *detector.card.limits),
    )
    result = ServeResult(
        sources=sources,
        notes=(*detector.card.notes, *notes, *_site_notes(checkpoint), *caveats),
        settings=card.settings,
        features=len(detector.features),
        training_rows=training_rows,
        metrics=metrics,
        unseen_metrics=None,
        curves=curves(histogram),
        train_seconds=checkpoint.seconds,
        rounds=state.rounds,
        clients=tuple(ClientRecord(site, *counts) for site, counts in rows.items()),
        sites={site: records[site] for site in checkpoint.names if site in records},
        privacy=PrivacyRecord(settings.epsilon, settings.delta) if settings.epsilon else None,
        trainers=trainers,
        run=checkpoint.run_id,
    )
    detector = dataclasses.replace(detector, card=card)
    sizes = (len(sites - private) for sites in (checkpoint.described, checkpoint.trainers, testers))
    if len(checkpoint.names) > 1 and any(0 < size < MIN_SITES_IN_FIGURES for size in sizes):
        detector = _without_figures(detector)
        result = replace(result, notes=(*result.notes, NO_FIGURES))
    return Outcome(encode_detector(detector), result, list(checkpoint.names))


def _without_figures(detector: Detector) -> Detector:
    """It still says which features go together, so that every member can score its table."""
    card = detector.card
    sources = tuple(replace(source, rows=0) for source in card.sources)
    card = replace(card, sources=sources, metrics=None, limits=(*card.limits, NO_FIGURES))
    prevalence = (detector.prevalence > 0).astype(detector.prevalence.dtype)
    return dataclasses.replace(detector, card=card, prevalence=prevalence)


def _site_notes(checkpoint: Checkpoint) -> Iterator[str]:
    for site in checkpoint.names:
        if site not in checkpoint.trainers:
            yield f"{site} took no part in training."
        elif checkpoint.records[site].withholds:
            yield f"The figures leave out a class of which {site} has very few rows."
