"""Before the first round: survey the clients, choose and scale the inputs, and pre-train."""

from collections.abc import Mapping, Sequence

import numpy as np
from msgspec.structs import replace

from apkjury.arrays import BENIGN, UNLABELLED, Floats, Ints
from apkjury.errors import require
from apkjury.features.feature import Feature
from apkjury.federation import checks
from apkjury.federation.inquiry import Inquiry, rejection_notes
from apkjury.federation.messages import Cohort, CountPairs, Describe, Inputs, Train
from apkjury.federation.plan import Plan
from apkjury.federation.settings import Jurors
from apkjury.federation.stand_ins import firing_rates
from apkjury.federation.standing import Standing
from apkjury.federation.strategies.base import minority, trimmed_mean
from apkjury.metrics import require_rows_for_fpr
from apkjury.progress import Progress, silent
from apkjury.selection.counts import Counts
from apkjury.selection.methods import NEED_PAIRS, Selection, select_from_counts
from apkjury.training.survey import Survey, candidate_columns
from apkjury.wording import counted

MAX_PAIRED_FEATURES = 10_000
FEWEST_VOTERS = 3


def prepare(
    cohort: Cohort,
    features: Sequence[Feature],
    plan: Plan,
    *,
    extracted: bool = False,
    progress: Progress = silent,
) -> Standing:
    """`extracted` says that the features are all those of extracted apps, rare ones included."""
    settings, inquiry, size = plan.settings, Inquiry(cohort), len(cohort.names)
    replies = inquiry.ask(
        Describe(), range(size), lambda _, reply: checks.survey_problem(reply, len(features))
    )
    surveys: dict[int, Survey] = dict(replies)
    require(
        surveys, " ".join(["No client described its rows.", *rejection_notes(inquiry.rejected)])
    )
    client_rows = np.zeros((size, 3), np.int64)
    client_rows[list(surveys)] = [survey.rows for survey in surveys.values()]
    survey = checks.merge_surveys(list(surveys.values()))
    told = None if settings.epsilon else survey
    columns, notes = candidate_columns(features, told, settings, extracted=extracted)
    if settings.fpr:
        # Now, and not once the rounds are spent. Each client rounds the share that it holds out.
        held = settings.validation_share() / (1 - settings.validation_share())
        require_rows_for_fpr(int(np.ceil((client_rows[:, BENIGN] + 1) * held).sum()), settings.fpr)
    if settings.select:
        selection = _select(inquiry, surveys, columns, plan)
        columns = columns[selection.columns]
        notes += [f"{settings.select} chose {len(columns):,} features.", *selection.notes]
    widest = np.max([each.high for each in surveys.values()], axis=0)
    if len(cut := columns[(survey.high < widest)[columns]]):
        notes.append(
            f"Some clients' values lie far beyond the others' and were limited, in {len(cut):,} "
            f"features such as {features[cut[0]].spelling}."
        )
    survey, rates = survey.keep(columns), None
    if settings.jurors == "counts":
        rates = firing_rates({c: each.keep(columns) for c, each in surveys.items()}, size, survey)
    notes += _juror_notes(settings.jurors, client_rows, rates)
    standing = Standing(
        Inputs(columns, survey.scaling(plan.recipe.damp)),
        plan.recipe.network(len(columns), settings.seed),
        client_rows,
        np.ones_like(survey.prevalence) if settings.epsilon else survey.prevalence,
        notes=(),
        firing_rates=rates,
    )
    standing = _pretrain(inquiry, standing, plan, progress)
    return replace(standing, notes=(*notes, *rejection_notes(inquiry.rejected)))


def _juror_notes(jurors: Jurors | None, client_rows: Ints, rates: Floats | None) -> list[str]:
    voters = int(client_rows[:, :UNLABELLED].any(axis=1).sum())
    if jurors == "counts" and rates is None:
        weakness = "no jurors, since counts describe labelled 0/1 features only"
    elif jurors in ("counts", "clients") and voters < FEWEST_VOTERS:
        weakness = f"{counted(voters, 'juror')}, too few to outvote a faulty client"
    else:
        return []
    return [f"The jury had {weakness}. A --trusted table would make it stronger."]


def _select(
    inquiry: Inquiry, surveys: Mapping[int, Survey], columns: Ints, plan: Plan
) -> Selection:
    """Counts add up, so the choice is the one that the pooled rows would give."""
    method, pairs = plan.settings.select, None
    assert method
    fired = {client: survey.fired[:UNLABELLED, columns] for client, survey in surveys.items()}
    senders = sorted(surveys)
    if method in NEED_PAIRS:
        require(
            len(columns) <= MAX_PAIRED_FEATURES,
            f"{method} counts pairs of features, and takes at most {MAX_PAIRED_FEATURES:,}. "
            "Raise --min-rows.",
        )

        def problem(client: int, reply: object) -> str | None:
            return checks.pairs_problem(reply, fired[client].sum(axis=0))

        pairs, asked, senders = np.zeros((len(columns), len(columns)), np.int64), senders, []
        for client, reply in inquiry.ask(CountPairs(columns), asked, problem):
            pairs += reply
            senders.append(client)
        require(senders, f"No client sent the counts of feature pairs that {method} needs.")
    classes = np.sum([surveys[client].rows[:UNLABELLED] for client in senders], axis=0)
    counts = Counts(classes, np.sum([fired[client] for client in senders], axis=0), pairs)
    return select_from_counts(counts, method, top=plan.settings.top)


def _pretrain(inquiry: Inquiry, standing: Standing, plan: Plan, progress: Progress) -> Standing:
    """An epoch a round, layer by layer. No juror can judge these, so the median merges them."""
    network, recipe = standing.network, plan.recipe
    stages = list(np.ndindex(len(recipe.hidden), recipe.pretrain_epochs))
    for done, (layer, epoch) in enumerate(stages, 1):
        request = Train(epoch, standing.inputs, network, recipe.descent, pretrain_layer=layer)
        _, updates, _, _ = inquiry.updates(request, standing.members, standing.client_rows)
        if len(updates):
            step = trimmed_mean(updates, minority(len(updates)))
            network = network.with_parameters(network.parameters + step)
        progress("Pre-training", done, len(stages))
    return replace(standing, network=network)
