"""Training at one site."""

from typing import Any

from apkjury.arrays import BENIGN
from apkjury.detector.detector import Detector
from apkjury.metrics import Tally, histogram_levels, require_rows_for_fpr, threshold_for_fpr
from apkjury.network.network import sigmoid
from apkjury.network.trainer import logits
from apkjury.progress import Progress, silent
from apkjury.results.training import TrainResult
from apkjury.selection.methods import select_columns
from apkjury.tables.load import TableLike
from apkjury.tables.table import Table
from apkjury.training.fit import fit_network
from apkjury.training.recipes import recipe_for
from apkjury.training.run import Trained, draft_card, prevalence_by_source, train_and_test
from apkjury.training.settings import TrainSettings
from apkjury.training.splits import split_rows
from apkjury.training.survey import Survey, candidate_columns


def train(*data: TableLike, progress: Progress = silent, **options: Any) -> Trained[TrainResult]:
    """Train a detector on one or more tables, and measure it on rows held out.

    `options` are the fields of `TrainSettings`.

    >>> run = train("drebin", model="dbn", fpr=0.01)
    >>> run.detector.save("detector.safetensors")
    """
    settings = TrainSettings.of(**options)
    recipe_for(settings)  # a mistake should not wait for the table
    table = settings.load(*data, progress=progress)
    return train_and_test(table, settings, lambda rows, _: learn(rows, settings, progress))


def learn(table: Table, settings: TrainSettings, progress: Progress) -> tuple[Detector, int]:
    """Choose features, scale, fit and set the threshold, from these rows alone."""
    share = settings.validation_share()
    split = split_rows(table, settings, share, "validation")
    validation = table.take(split.aside)
    table = table.take(split.kept) if share else table
    if settings.fpr:
        require_rows_for_fpr(int((validation.labels == BENIGN).sum()), settings.fpr)

    survey = Survey.of(table.values, table.labels)
    columns, notes = candidate_columns(table.features, survey, settings, extracted=table.extracted)
    if settings.select:
        selection = select_columns(
            table.values[:, columns],
            table.labels,
            settings.select,
            top=settings.top,
            seed=settings.seed,
        )
        columns = columns[selection.columns]
        notes += [f"{settings.select} chose {len(columns):,} features.", *selection.notes]
    if len(columns) < len(table.features):
        table, validation, survey = (
            table.keep(columns),
            validation.keep(columns),
            survey.keep(columns),
        )

    recipe = recipe_for(settings).fitted_to(survey.labelled)
    scaling = survey.scaling(recipe.damp)
    network = fit_network(
        scaling.apply(table.values), table.labels, recipe, settings.seed, progress
    )
    threshold = settings.fixed_threshold
    if settings.fpr:
        scores = sigmoid(logits(network, scaling.apply(validation.values)))
        tally = Tally.of(scores, validation.labels, histogram_levels())
        threshold = threshold_for_fpr(tally, settings.fpr)
    card = draft_card(settings, recipe, len(columns), "at one site", notes)
    prevalence = prevalence_by_source(survey.prevalence, table.known, table.source_of_row)
    return Detector(table.features, scaling, network, threshold, prevalence, card), survey.labelled
