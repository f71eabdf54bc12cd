"""Training a detector at one site."""

from typing import Unpack

from msgspec.structs import replace

from apkjury.arrays import BENIGN
from apkjury.detector import Detector, DetectorLike
from apkjury.keywords import TrainOptions
from apkjury.metrics import (
    ScoreHistogram,
    histogram_levels,
    require_rows_for_fpr,
    threshold_for_fpr,
)
from apkjury.models.base import TrainingData, sigmoid
from apkjury.models.registry import AUTO, model_named
from apkjury.progress import Progress, silent
from apkjury.public import public
from apkjury.results.training import TrainResult
from apkjury.selection.methods import select_columns
from apkjury.tables.load import TableLike
from apkjury.tables.rarity import nameable
from apkjury.tables.table import Table, loaded
from apkjury.training.choice import choose_model
from apkjury.training.run import Trained, initial_card, prevalence_by_source, train_and_test
from apkjury.training.sanity import fit_sparing_small_apps, require_no_collapse
from apkjury.training.settings import TRAIN, TrainSettings
from apkjury.training.splits import split_rows
from apkjury.training.statistics import FeatureStatistics, candidate_columns


@public(TRAIN)
def train(
    *data: TableLike,
    from_: DetectorLike = None,
    progress: Progress = silent,
    **options: Unpack[TrainOptions],
) -> Trained[TrainResult]:
    """Train a detector on one or more tables, and test it on rows that are held out.

    Returns the `.detector`, the `.result` with its figures, and the `.split` of the rows.

    >>> run = train("apps.csv", fpr=0.05, seed=1)
    >>> run.result.metrics.accuracy > 0.7
    True
    >>> run.detector.save("detector.safetensors")
    """
    settings = TrainSettings.of(**options)
    if from_ is not None:
        from apkjury.training.continuing import continue_training  # imports LightGBM

        return continue_training(data, from_, settings, progress)
    if settings.model != AUTO:  # a mistake should not wait for the table
        model_named(settings.model).check(settings)
    table = settings.load(*data, progress=progress, streamed=True)
    run = train_and_test(table, settings, lambda rows, _: learn(rows, settings, progress))
    require_no_collapse(run, table, settings)
    return run


def learn(table: Table, settings: TrainSettings, progress: Progress) -> tuple[Detector, int]:
    """Choose features, scale, fit and set the threshold, from these rows alone."""
    share = settings.validation_share()
    split = split_rows(table, settings, share, "validation")
    validation = table.take(split.aside)
    table = table.take(split.kept) if share else table
    if settings.fpr:
        require_rows_for_fpr(int((validation.labels == BENIGN).sum()), settings.fpr)

    statistics = FeatureStatistics.of(table.values, table.labels)
    columns, notes = candidate_columns(
        table.features,
        statistics,
        settings,
        extracted=table.extracted,
        nameable=nameable(table, settings.min_packages),
    )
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
        table, validation, statistics = (
            table.keep(columns),
            validation.keep(columns),
            statistics.keep(columns),
        )

    streams = settings.model == AUTO or getattr(model_named(settings.model), "streams", False)
    table, validation = (loaded(each, values=not streams) for each in (table, validation))
    low, high = statistics.low, statistics.high
    data = TrainingData(
        table.values,
        table.labels,
        low,
        high,
        statistics.prevalence,
        validation.values,
        validation.labels,
    )
    if settings.model == AUTO:
        chosen, note = choose_model(table, data, settings, progress)
        settings, notes = replace(settings, model=chosen), [*notes, note]
    fitted = fit_sparing_small_apps(data, table.features, settings, progress)
    threshold = settings.fixed_threshold
    if settings.fpr:
        scores = sigmoid(fitted.model.score_table(validation.values))
        histogram = ScoreHistogram.of(scores, validation.labels, histogram_levels())
        threshold = threshold_for_fpr(histogram, settings.fpr)
    card = initial_card(settings, fitted, len(columns), "at one site", notes)
    prevalence = prevalence_by_source(statistics.prevalence, table.known, table.source_of_row)
    detector = Detector(table.features, fitted.model, threshold, low, high, prevalence, card)
    return detector, statistics.labelled
