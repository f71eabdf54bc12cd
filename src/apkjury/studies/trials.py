"""One selector in one fold, with its classifiers: the unit of work that a comparison saves."""

import hashlib
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from threading import Event
from typing import Literal

import msgspec
import numpy as np

import apkjury
from apkjury.arrays import Floats, Ints
from apkjury.errors import require
from apkjury.features.sets import set_of
from apkjury.files import write_bytes
from apkjury.metrics import Tally, measure
from apkjury.network.network import sigmoid
from apkjury.network.trainer import logits
from apkjury.results.document import Record
from apkjury.selection.methods import RANKERS, Top, check_method, select_columns
from apkjury.studies.folds import Folded
from apkjury.tables.identity import row_hashes
from apkjury.tables.table import Table
from apkjury.training.fit import fit_network
from apkjury.training.recipes import Recipe, recipe_for
from apkjury.training.settings import RecipeName, TrainSettings
from apkjury.training.survey import Survey, candidate_columns

ALL_FEATURES = "all-features"
KERNEL_SVMS = ("poly-svm", "rbf-svm")
BASELINES = (
    *("linear-svm", *KERNEL_SVMS, "naive-bayes", "decision-tree", "logistic-regression"),
    *("neural-network", "boosted-trees"),
)
CLASSIFIERS = ("dbn", "mlp", *BASELINES)
METRICS = ("accuracy", "f1", "auc", "recall", "precision", "fpr")


class TrialSettings(msgspec.Struct, frozen=True, kw_only=True):
    """The options of `compare selectors` that a trial's outcome depends on."""

    seed: int = 0
    top: Top = None
    """For the rankers."""
    recipe: RecipeName = "default"
    epochs: int | None = None
    """Of the DBN and the MLP."""
    svm_rows: int = 5_000
    """The most rows that a kernel SVM trains on."""

    def __post_init__(self) -> None:
        check_method(RANKERS[0], self.top)
        require(self.svm_rows >= 2, "--svm-rows must be at least 2.")
        self.recipe_of("dbn")

    def recipe_of(self, model: Literal["dbn", "mlp"]) -> Recipe:
        return recipe_for(
            TrainSettings(seed=self.seed, model=model, recipe=self.recipe, epochs=self.epochs)
        )


class Fit(Record):
    metrics: dict[str, float | None]
    seconds: float


class Trial(Record):
    columns: list[int]
    sets: dict[str, int]
    seconds: float
    fits: dict[str, Fit]
    """By classifier."""


class Trials:
    """Runs the trials on one set of folds, and keeps them in `folder` if there is one."""

    def __init__(
        self, folded: Folded, settings: TrialSettings, folder: Path | None, stop: Event
    ) -> None:
        self.folded, self._settings, self._folder, self._stop = folded, settings, folder, stop
        self._key = self._digest() if folder else ""

    def run(self, fold: int, selector: str, classifiers: Sequence[str]) -> Trial:
        """Select and scale on the training rows alone, then fit and test each classifier."""
        path = self._folder and self._folder / f"{self._key}-{fold}-{selector}.json"
        trial = _read(path) if path else None
        missing = [name for name in classifiers if trial is None or name not in trial.fits]
        if trial and not missing:
            return trial

        tested, table = self.folded.fold_of_row == fold, self.folded.table
        train, test = (table.take(np.flatnonzero(side)) for side in (~tested, tested))
        trial = trial or self._select(train, selector)
        if len(trial.columns) < len(table.features):
            train, test = train.keep(trial.columns), test.keep(trial.columns)
        survey = Survey.of(train.values, train.labels)
        for name in missing:
            if self._stop.is_set():
                break
            start = time.perf_counter()
            scores = self._scores(name, train, test, survey)
            metrics = measure(Tally.of(scores, test.labels))
            figures = {metric: getattr(metrics, metric) for metric in METRICS}
            trial.fits[name] = Fit(figures, time.perf_counter() - start)
            if path:
                write_bytes(path, msgspec.json.encode(trial))
        return trial

    def _select(self, train: Table, selector: str) -> Trial:
        survey = Survey.of(train.values, train.labels)
        columns: Ints = np.arange(len(train.features))
        # A small group's fold may hold one pattern only, which `train` would refuse.
        if (survey.low < survey.high).any():
            options = TrainSettings()
            columns, _ = candidate_columns(
                train.features, survey, options, extracted=train.extracted
            )
        start = time.perf_counter()
        if selector != ALL_FEATURES:
            columns = self._chosen(train, columns, selector)
        seconds = time.perf_counter() - start
        sets = Counter(set_of(train.features[column]) for column in columns)
        return Trial(columns.tolist(), dict(sets), seconds, {})

    def _chosen(self, train: Table, columns: Ints, selector: str) -> Ints:
        settings = self._settings
        values = train.values if len(columns) == len(train.features) else train.values[:, columns]
        top = settings.top if selector in RANKERS else None
        chosen = select_columns(values, train.labels, selector, top=top, seed=settings.seed)
        return columns[chosen.columns]

    def _scores(self, name: str, train: Table, test: Table, survey: Survey) -> Floats:
        settings = self._settings
        if name in ("dbn", "mlp"):
            recipe = settings.recipe_of("dbn" if name == "dbn" else "mlp")
            scale = survey.scaling(recipe.damp).apply
            network = fit_network(scale(train.values), train.labels, recipe, settings.seed)
            return sigmoid(logits(network, scale(test.values)))

        from apkjury.studies.baselines import baseline_scores

        scale = survey.scaling(damp=False).apply
        data = scale(train.values), train.labels, scale(test.values)
        return baseline_scores(name, *data, seed=settings.seed, svm_rows=settings.svm_rows)

    def _digest(self) -> str:
        """Changes with anything that would change a trial, so that a stale one is never used."""
        table, settings = self.folded.table, self._settings
        recipes = settings.recipe_of("dbn"), settings.recipe_of("mlp")
        described = apkjury.__version__, settings, recipes, table.features, table.extracted
        digest = hashlib.sha256(msgspec.json.encode(described))
        for array in (row_hashes(table.values), table.labels, self.folded.fold_of_row):
            digest.update(array.tobytes())
        return digest.hexdigest()[:20]


def _read(path: Path) -> Trial | None:
    with suppress(FileNotFoundError, msgspec.DecodeError):
        return msgspec.json.decode(path.read_bytes(), type=Trial)
    return None
