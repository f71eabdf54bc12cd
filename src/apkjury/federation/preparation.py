"""What comes before the first round: the plan of a run, and the first server state.

`make_plan` fills in defaults and refuses impossible settings. `prepare` collects the clients'
feature statistics, chooses and scales the inputs, and pre-trains.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Protocol

import msgspec
import numpy as np
from msgspec.structs import replace

from apkjury.arrays import BENIGN, UNLABELLED, Bools, Floats, Ints
from apkjury.errors import require
from apkjury.features.coding import Cells, Ranges, means_presence, reduced_to_flags
from apkjury.features.feature import Feature
from apkjury.features.kinds import KINDS
from apkjury.federation import validation
from apkjury.federation.jurors import firing_rates
from apkjury.federation.messages import Cohort, CountPairs, Describe, Inputs, Train
from apkjury.federation.own_model import OwnNetwork, Unscaled, own_model_named
from apkjury.federation.profile import Profile, malware_share, present_features, profile_of
from apkjury.federation.settings import FederationSettings, Jurors
from apkjury.federation.strategies.base import State, Strategy, minority, trimmed_mean
from apkjury.federation.strategies.standard import FedProx, strategy_named
from apkjury.federation.summing import SummedCohort
from apkjury.federation.validation import ReplyCollector, rejection_notes
from apkjury.metrics import require_rows_for_fpr
from apkjury.models.network import Network
from apkjury.models.recipes import Recipe
from apkjury.progress import Progress, silent
from apkjury.results.federation import RoundRecord
from apkjury.selection.counts import Counts
from apkjury.selection.methods import NEED_PAIRS, Selection, check_method, select_from_counts
from apkjury.tables.table import Table
from apkjury.tables.unknown import of_kinds
from apkjury.text import counted, listed, option
from apkjury.training.statistics import FeatureStatistics, candidate_columns

MAX_PAIRED_FEATURES = 10_000
MIN_JURORS = 3


class Start(Protocol):
    """What a run goes on from, in place of a random network."""

    columns: Ints
    """The features that it reads, which therefore stay among the inputs."""

    def apply(self, state: "ServerState") -> "ServerState": ...


@dataclass(frozen=True)
class Plan:
    settings: FederationSettings
    """With `holdout` and `jurors` decided. Clients are built from these."""
    strategy: Strategy
    recipe: Recipe
    trusted: Table | None
    notes: tuple[str, ...]
    start: Start | None = None


def make_plan(
    settings: FederationSettings,
    *,
    strategy: Strategy | None = None,
    trusted: Table | None = None,
    default_jurors: Jurors = "clients",
) -> Plan:
    """`strategy`, if given, replaces the one that the settings name."""
    strategy = strategy or strategy_named(settings.strategy)
    if settings.select:
        check_method(settings.select, settings.top, from_counts=True)
    if settings.secure:
        jurors = _require_only_sums(settings, strategy)
    else:
        jurors = _choose_jurors(settings, strategy, trusted is not None, default_jurors)
    holdout = settings.validation_share(needed=strategy.needs_accuracy)
    require(
        holdout or not strategy.needs_accuracy,
        f"{settings.strategy} needs a {option('holdout')} above 0.",
    )
    needs_gradients = settings.epsilon or strategy.gradient_steps or isinstance(strategy, FedProx)
    require(
        not (needs_gradients and own_model_named(settings.model)),
        f"{settings.model} trains itself, so it cannot be used with {option('epsilon')}, or with "
        "the strategies gradients and fedprox.",
    )
    require(
        not settings.monotone
        or (strategy.adapts and settings.model == "mlp" and settings.recipe == "default"),
        f"{option('monotone', True)} needs the default strategy, model and recipe.",
    )
    notes = []
    if strategy.needs_accuracy and settings.holdout is None:
        notes.append(
            f"Each client held out {holdout:.0%} of its rows to report its accuracy. For a fair "
            f"comparison, run other strategies with {option('holdout', holdout)}."
        )
    if settings.epsilon:
        _refuse_unaccounted_releases(settings, strategy, jurors, holdout)
        notes.append(
            "For privacy, the clients did not send their ranges, so feature values were "
            "limited to the range 0 to 1."
        )
    settings = replace(settings, holdout=holdout, jurors=jurors)
    return Plan(settings, strategy, settings.local_recipe(), trusted, tuple(notes))


def _require_only_sums(settings: FederationSettings, strategy: Strategy) -> Jurors | None:
    """Refuse what secure aggregation rules out, and return the jurors that are left."""
    needs = {
        f"{option('strategy', settings.strategy)} needs each client's own update": (
            not strategy.works_on_sums
        ),
        f"{option('jurors')} would judge single updates": settings.jurors not in (None, "none"),
        f"{option('participation')} would leave sums of few clients": settings.participation < 1,
    }
    for need, present in needs.items():
        require(
            not present, f"With {option('secure', True)}, {need}. Leave out one of these options."
        )
    return "none" if strategy.uses_jurors else None


def _choose_jurors(
    settings: FederationSettings, strategy: Strategy, has_trusted: bool, usual: Jurors
) -> Jurors | None:
    require(
        has_trusted or not strategy.needs_trusted,
        f"{option('strategy', settings.strategy)} needs a {option('trusted')} table.",
    )
    if not strategy.uses_jurors:
        asked = settings.jurors or (has_trusted and not strategy.needs_trusted)
        require(
            not asked,
            f"{option('strategy', settings.strategy)} has no jurors. Leave out {option('jurors')} "
            f"and {option('trusted')}.",
        )
        return None
    if settings.epsilon and usual == "clients":
        usual = "counts"
    jurors = settings.jurors or ("trusted" if has_trusted else usual)
    require(
        has_trusted or jurors != "trusted",
        f"{option('jurors', 'trusted')} needs a {option('trusted')} table.",
    )
    require(
        jurors == "trusted" or not has_trusted,
        f"{option('jurors', jurors)} does not use a {option('trusted')} table.",
    )
    return jurors


def _refuse_unaccounted_releases(
    settings: FederationSettings, strategy: Strategy, jurors: Jurors | None, holdout: float
) -> None:
    leaks = {
        f"{option('strategy', settings.strategy)} would release each client's accuracy": (
            strategy.needs_accuracy
        ),
        f"{option('jurors', 'clients')} would release votes": jurors == "clients",
        f"{option('select')} and {option('min_rows')} would need exact counts": settings.select
        or settings.min_rows,
        f"{option('fpr')} and {option('holdout')} would release scores": holdout,
        f"{option('model', 'dbn')} would pre-train without noise": settings.model == "dbn",
    }
    for leak, present in leaks.items():
        require(not present, f"With {option('epsilon')}, {leak}. Leave out one of these options.")


class ServerState(msgspec.Struct, frozen=True):
    """All that the next round depends on, and so all that a checkpoint must hold."""

    inputs: Inputs
    network: Network
    client_rows: Ints
    """Clients x (benign, malware, unlabelled), as they declared."""
    prevalence: Floats
    notes: tuple[str, ...]
    strategy_state: State = msgspec.field(default_factory=dict, name="state")
    rounds: tuple[RoundRecord, ...] = ()
    firing_rates: Floats | None = None
    """For `jurors.synthetic_rows`, if the jurors are `counts`."""
    profile: Profile | None = None
    """Where the strategy adapts to the clients."""
    triggers: tuple[Ints, ...] = ()
    """Those that the clients must remove in the next round."""
    present: Ints | None = None
    """Clients x inputs, if the clients' tables differ: 1 where a client counted the feature."""
    private: bool = False
    """Whether any client is. Its budget allows one update in a round."""

    @property
    def malware_share(self) -> float:
        return malware_share(self.client_rows)

    @property
    def uncommon(self) -> Ints | None:
        """The inputs that the network is hardened against, if any."""
        return self.profile.uncommon if self.profile and len(self.profile.uncommon) else None

    @property
    def members(self) -> list[int]:
        """The clients that declared any rows."""
        return [client for client, rows in enumerate(self.client_rows.tolist()) if any(rows)]


def prepare(
    cohort: Cohort,
    features: Sequence[Feature],
    plan: Plan,
    *,
    extracted: bool = False,
    nameable: Bools | None = None,
    progress: Progress = silent,
) -> ServerState:
    """`extracted` says that the features are all those of extracted apps, rare ones included.

    `nameable` says which may be named in the detector, if not all.
    """
    settings, collector, size = plan.settings, ReplyCollector(cohort), len(cohort.names)
    replies = collector.ask(
        Describe(),
        range(size),
        lambda _, reply: validation.statistics_problem(reply, len(features)),
    )
    by_client: dict[int, FeatureStatistics] = dict(replies)
    require(
        by_client, " ".join(["No client described its rows.", *rejection_notes(collector.rejected)])
    )
    client_rows = np.zeros((size, 3), np.int64)
    client_rows[list(by_client)] = [statistics.rows for statistics in by_client.values()]
    statistics = validation.merge_statistics(list(by_client.values()))
    released = None if settings.epsilon else statistics
    columns, notes = candidate_columns(
        features, released, settings, extracted=extracted, nameable=nameable
    )
    # A private client's counts and ranges do not show what its table lacks.
    exact = {cohort.names[client]: each for client, each in by_client.items() if not each.noisy}
    inherited = plan.start.columns if plan.start else np.arange(0)
    columns, more_notes = _without_partial_kinds(features, columns, inherited, cohort, exact)
    notes += more_notes
    if settings.fpr:
        # Now, and not once the rounds are spent. Each client rounds the share that it holds out.
        held = settings.validation_share() / (1 - settings.validation_share())
        require_rows_for_fpr(int(np.ceil((client_rows[:, BENIGN] + 1) * held).sum()), settings.fpr)
    if settings.select:
        selection = _select(collector, by_client, columns, plan)
        columns = columns[selection.columns]
        notes += [f"{settings.select} chose {len(columns):,} features.", *selection.notes]
    if plan.start:
        columns = np.union1d(columns, plan.start.columns)
    widest = np.max([each.high for each in by_client.values()], axis=0)
    if len(cut := columns[(statistics.high < widest)[columns]]):
        notes.append(
            f"In {len(cut):,} features, such as {features[cut[0]].spelling}, some clients' values "
            "lay far beyond the others' and were limited."
        )
    statistics, more_notes = _in_one_coding(features, statistics, inherited, exact)
    notes += more_notes
    statistics, rates = statistics.keep(columns), None
    if settings.jurors == "counts":
        rates = firing_rates(
            {c: each.keep(columns) for c, each in by_client.items()}, size, statistics
        )
    fired = np.zeros((size, 3, len(columns)), np.int32)
    is_flag = np.zeros((size, len(columns)), bool)
    for client, each in by_client.items():
        fired[client], is_flag[client] = each.fired[:, columns], each.is_flag[columns]
    private = any(each.noisy for each in by_client.values())
    profile = _profile(client_rows, fired, is_flag | statistics.is_flag, private, plan)
    if profile and settings.monotone:
        require(
            len(profile.uncommon),
            f"No feature is uncommon, so {option('monotone', True)} would guarantee nothing. If "
            "the table has -1 for an absent feature, change that to 0.",
        )
        notes.append(
            f"{len(profile.uncommon):,} of the {len(columns):,} features are uncommon, and can "
            "only raise a score."
        )
    if profile and profile.split_by_class:
        notes.append(
            "The malware and the benign apps are at different clients, so the clients sent "
            "gradients in place of models, and there were no jurors."
        )
    else:
        notes += _juror_notes(settings.jurors, client_rows, rates)
    state = ServerState(
        Inputs(columns, statistics.scaling(plan.recipe.shrink, plan.recipe.logarithmic)),
        plan.recipe.network(len(columns), settings.seed),
        client_rows,
        np.ones_like(statistics.prevalence) if settings.epsilon else statistics.prevalence,
        notes=(),
        firing_rates=rates,
        profile=profile,
        present=present_features(fired, statistics.prevalence),
        private=private,
    )
    if own := own_model_named(settings.model):
        inputs = Inputs(columns, Unscaled(statistics.low, statistics.high))
        network = OwnNetwork.first(own, len(columns), settings.seed)
        state = replace(state, inputs=inputs, network=network)
    state = plan.start.apply(state) if plan.start else _pretrain(collector, state, plan, progress)
    return replace(state, notes=(*notes, *state.notes, *rejection_notes(collector.rejected)))


def _without_partial_kinds(
    features: Sequence[Feature],
    columns: Ints,
    inherited: Ints,
    cohort: Cohort,
    clients: Mapping[str, FeatureStatistics],
) -> tuple[Ints, list[str]]:
    """Leave out an optional kind, such as traces, if some client has no feature of it."""
    kinds, notes = {features[column].kind for column in columns.tolist()}, []
    for kind in sorted(kind for kind in kinds if KINDS[kind].is_new):
        of_kind = of_kinds(features, [kind])
        lacking = sorted(name for name, each in clients.items() if not each.high[of_kind].any())
        if isinstance(cohort, SummedCohort):  # A sum tells this only feature by feature.
            lacking = [] if cohort.at_every_client[of_kind].any() else ["some clients"]
        if not lacking or of_kind[columns].all():
            continue
        columns = columns[~of_kind[columns]]
        outcome = (
            f"Those of the {option('from_')} detector stay. A run without it leaves them out."
            if of_kind[inherited].any()
            else "They were left out."
        )
        notes.append(
            f"Features of the kind `{kind}` are missing or too rare at {listed(lacking)}, so a "
            f"model can learn from them which client a row is from. {outcome}"
        )
    return columns, notes


def _in_one_coding(
    features: Sequence[Feature],
    merged: FeatureStatistics,
    inherited: Ints,
    clients: Mapping[str, FeatureStatistics],
) -> tuple[FeatureStatistics, list[str]]:
    """Where one client has only 0 and 1, the others' counts end at 1, as in a pool of tables."""
    usual = Ranges(merged.low, merged.high, merged.prevalence)
    if not usual.is_amount.any():
        return merged, []
    are_counts = means_presence(features) & (merged.low >= 0) & (merged.high > 1)
    are_counts[inherited] = False  # They keep the ranges that the earlier detector learnt with.
    mixed, names = np.zeros(len(features), bool), []
    for name, each in sorted(clients.items()):
        ranges, amounts = Ranges(each.low, each.high, each.prevalence), (~each.is_flag).astype(int)
        given = Cells(ranges, each.fired.sum(axis=0), amounts, amounts)
        if (are_counts & reduced_to_flags(features, usual, given)).any():
            # A small kind has too little evidence of its own, so it follows the large one.
            kinds = {feature.kind for feature in compress(features, each.high > 0)}
            kinds -= {feature.kind for feature in compress(features, ~each.is_flag)}
            mixed |= are_counts & of_kinds(features, kinds)
            names.append(name)
    note = (
        f"For {counted(int(mixed.sum()), 'feature')}, some clients have counts, but there is only "
        f"0 and 1 at {listed(names)}. Every count above 0 was taken as 1."
    )
    high = np.where(mixed, np.float32(1), merged.high)
    return replace(merged, low=merged.low * ~mixed, high=high), [note] * bool(names)


def _profile(
    client_rows: Ints, fired: Ints, is_flag: Bools, private: bool, plan: Plan
) -> Profile | None:
    if not plan.strategy.adapts or plan.settings.recipe == "paper":
        return None
    profile = profile_of(client_rows, fired, is_flag, private)
    if own_model_named(plan.settings.model):
        return replace(profile, uncommon=np.arange(0), split_by_class=False)
    # The search for triggers follows the slopes of a ReLU network, on synthetic malware.
    is_relu = plan.recipe.hidden and plan.recipe.activation == "relu"
    can_harden = plan.settings.monotone or (is_relu and profile.malware_rates.any())
    return profile if can_harden else replace(profile, uncommon=np.arange(0))


def _juror_notes(jurors: Jurors | None, client_rows: Ints, rates: Floats | None) -> list[str]:
    voters = int(client_rows[:, :UNLABELLED].any(axis=1).sum())
    if jurors == "counts" and rates is None:
        weakness = "no jurors, since counts describe labelled 0/1 features only"
    elif jurors in ("counts", "clients") and voters < MIN_JURORS:
        weakness = f"{counted(voters, 'juror')}, too few to outvote a faulty client"
    else:
        return []
    return [f"The jury had {weakness}. A {option('trusted')} table would make it stronger."]


def _select(
    collector: ReplyCollector, by_client: Mapping[int, FeatureStatistics], columns: Ints, plan: Plan
) -> Selection:
    """Counts add up, so the choice is that of the pooled rows, but for what clients hide."""
    method, pairs = plan.settings.select, None
    assert method
    fired = {
        client: statistics.fired[:UNLABELLED, columns] for client, statistics in by_client.items()
    }
    senders = sorted(by_client)
    if method in NEED_PAIRS:
        require(
            len(columns) <= MAX_PAIRED_FEATURES,
            f"{method} counts pairs of features, so it takes at most {MAX_PAIRED_FEATURES:,} "
            f"features. Raise {option('min_rows')} to keep fewer.",
        )

        def problem(client: int, reply: object) -> str | None:
            return validation.pairs_problem(reply, fired[client].sum(axis=0))

        pairs, asked, senders = np.zeros((len(columns), len(columns)), np.int64), senders, []
        for client, reply in collector.ask(CountPairs(columns), asked, problem):
            pairs += reply
            senders.append(client)
        require(senders, f"No client sent the counts of feature pairs that {method} needs.")
    classes = np.sum([by_client[client].rows[:UNLABELLED] for client in senders], axis=0)
    counts = Counts(classes, np.sum([fired[client] for client in senders], axis=0), pairs)
    return select_from_counts(counts, method, top=plan.settings.top)


def _pretrain(
    collector: ReplyCollector, state: ServerState, plan: Plan, progress: Progress
) -> ServerState:
    """An epoch a round, layer by layer. No juror can judge these, so the median merges them."""
    network, recipe = state.network, plan.recipe
    stages = list(np.ndindex(len(recipe.hidden), recipe.pretrain_epochs))
    for done, (layer, epoch) in enumerate(stages, 1):
        request = Train(epoch, state.inputs, network, recipe.optimizer, pretrain_layer=layer)
        _, updates, _, _ = collector.updates(request, state.members, state.client_rows)
        if len(updates):
            step = trimmed_mean(updates, minority(len(updates)))
            network = network.with_parameters(network.parameters + step)
        progress("Pre-training", done, len(stages))
    return replace(state, network=network)
