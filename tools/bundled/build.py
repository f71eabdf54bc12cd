"""Rebuild the bundled detector, and print its model card for the manual.

python -m tools.bundled.build
"""

import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import msgspec
import numpy as np

from apkjury.arrays import BENIGN, MALWARE, Floats
from apkjury.detector import Detector
from apkjury.detector_header import BUNDLED
from apkjury.errors import UserError
from apkjury.files import check_writable
from apkjury.metrics import measure
from apkjury.models.network import Scaling
from apkjury.models.network_model import NetworkModel
from apkjury.progress import Progress, silent
from apkjury.results.base import Source
from apkjury.results.training import Card
from apkjury.tables.registry import REGISTRY
from apkjury.training.predict import table_fingerprints
from tools.bundled import evaluation, training
from tools.bundled.data import TABLES, Rows, load_permissions, split_rows
from tools.bundled.evaluation import percent
from tools.bundled.training import SEEDS, VALIDATION_FPR, Model, Trial, learn, tally_of, trial_of

YEARS = {
    "drebin": "malware of 2010 to 2012",
    "kronodroid": "2008 to 2020",
    "md46k": "2018 on",
    "naticusdroid": "2010 to 2019",
    "tuandromd": "not known",
}
SEPARATOR = " / "


def write_card(
    sources: Iterable[Source],
    features: int,
    trials: Sequence[Trial],
    measured: Mapping[str, Floats],
) -> Card:
    """The card of the first trial's detector, with figures over all the trials."""
    shipped = trials[0]
    facts = {f"Over {len(trials)} seeds": [*TABLES, "mean"]} | {
        name: [*map(percent, values), percent(values.mean())] for name, values in measured.items()
    }
    return Card(
        summary=f"A neural network on {features} permissions, trained on five public tables "
        "and against padding.",
        sources=tuple(map(_with_terms, sources)),
        settings={
            "seed": shipped.seed,
            "hidden": training.MEMBERS * training.UNITS,
            "epochs": training.EPOCHS,
            "fpr": VALIDATION_FPR,
        },
        metrics_by_table={
            name: measure(tally_of(shipped.scores, shipped.test, table), shipped.threshold)
            for table, name in enumerate(TABLES)
        },
        facts={name: SEPARATOR.join(cells) for name, cells in facts.items()},
        limits=_limits(trials, measured),
    )


def _with_terms(source: Source) -> Source:
    years, terms = YEARS[source.name], REGISTRY[source.name].terms
    credit = f"{source.credit}. Years: {years}. Terms: {terms}."
    return msgspec.structs.replace(source, credit=credit)


def _limits(trials: Sequence[Trial], measured: Mapping[str, Floats]) -> tuple[str, ...]:
    recall, worst = measured[evaluation.RECALL], measured[evaluation.WORST_FALSE_POSITIVES]
    mean = {name: percent(values.mean()) for name, values in measured.items()}
    small = TABLES.index("tuandromd")
    small_recalls = [trial.rates()[MALWARE, small] for trial in trials]
    disguise = float(np.mean([evaluation.changed_by_disguise(trial) for trial in trials]))
    age = np.mean([evaluation.age_auc(trial) for trial in trials])
    return (
        "A score is a triage signal. An app that is not flagged may still be malware.",
        "It misses nearly all recent malware: on md46k, whose apps date from 2018 on, recall is "
        f"{percent(recall[evaluation.FULLEST])}. "
        "For today's apps, train a detector on your own.",
        "It reads requested permissions only, less the newer ones that would date an app. "
        "A benign app that asks for many powerful ones, as device tools do, may be flagged.",
        f"It can be evaded. Mean recall is {mean[evaluation.RECALL]}; "
        f"it is {mean[evaluation.PADDED]} "
        f"once a benign app's permissions are added, {mean[evaluation.AFTER_ADDITIONS]} after the "
        f"three most damaging additions, and {mean[evaluation.AFTER_OWN_ADDITIONS]} when the three "
        "are chosen for each app.",
        f"False positives can pass the 1% aimed at. They reached {percent(worst.max())} on "
        f"{TABLES[worst.argmax()]} in one seed, where a few apps decide the figure, and "
        f"{percent(measured[evaluation.LEFT_OUT_FALSE_POSITIVES].max())} on a table that had no "
        "part in training.",
        "The tables repeat rows, so the intervals are too narrow. tuandromd is the extreme: its "
        f"recall runs from {percent(min(small_recalls))} to {percent(max(small_recalls))} "
        "between seeds, and counts for a fifth of each mean.",
        "Little of a row's table shows: hiding the columns that another table lacks changes "
        f"{percent(disguise)} of md46k's verdicts at most. The score tells md46k's benign apps "
        f"from drebin's with an AUC of {age:.2f}, where 0.5 is chance.",
        "Boosted trees that can tell each row's table catch more on drebin, md46k and "
        "naticusdroid. Under padding it keeps more recall than they do, but not twice as much.",
    )


def as_markdown(card: Card) -> str:
    """The part of docs/default-detector.md that comes from the file."""
    data = [[source.name, f"{source.rows:,}", source.credit] for source in card.sources]
    counts = {name: metrics.confusion for name, metrics in card.metrics_by_table.items()}
    shipped = [
        [
            name,
            f"{counts[name].tp:,} of {counts[name].tp + counts[name].fn:,}",
            f"{counts[name].fp:,} of {counts[name].fp + counts[name].tn:,}",
            f"{metrics.auc:.3f}",
        ]
        for name, metrics in card.metrics_by_table.items()
    ]
    threshold = card.metrics_by_table[TABLES[0]].threshold
    sections = {
        "Limits": "\n".join(f"- {limit}" for limit in card.limits),
        "Data": _table([["Table", "Apps", "Credit, years and terms"], *data]),
        "Figures": _table([[name, *text.split(SEPARATOR)] for name, text in card.facts.items()]),
        "The shipped file": f"{card.summary} On its test rows, at its threshold of "
        f"{threshold:.3f}:\n\n"
        + _table([["Table", "Malware flagged", "Benign flagged", "AUC"], *shipped]),
    }
    return "\n\n".join(f"## {title}\n\n{text}" for title, text in sections.items())


def _table(rows: Sequence[Sequence[str]]) -> str:
    heading, *body = (f"| {' | '.join(row)} |" for row in rows)
    return "\n".join([heading, "|---" * len(rows[0]) + "|", *body])


def build_detector(progress: Progress = silent) -> Detector:
    """The first seed's detector, with the figures of all the seeds on its card."""
    table = load_permissions(progress)
    rows = Rows.of(table)
    models: list[Model] = []
    trials: list[Trial] = []
    left_out: list[Floats] = []
    for seed in SEEDS:
        split = split_rows(rows, seed)
        models.append(learn(split.training, seed))
        trials.append(trial_of(models[-1], split, seed))
        left_out.append(evaluation.left_out_rates(learn, split, seed))
        progress("Seeds", len(trials), len(SEEDS))

    columns, mean_left_out = models[0].columns, np.mean(left_out, axis=0)
    own_additions = [evaluation.recall_after_own_additions(trial, columns) for trial in trials]
    measured = evaluation.held_out_figures(trials, columns) | {
        evaluation.AFTER_OWN_ADDITIONS: np.mean(own_additions, axis=0),
        evaluation.LEFT_OUT_FALSE_POSITIVES: mean_left_out[BENIGN],
        evaluation.LEFT_OUT_RECALL: mean_left_out[MALWARE],
    }
    low, high = np.zeros(len(columns), np.float32), np.ones(len(columns), np.float32)
    detector = Detector(
        features=tuple(rows.features[column] for column in columns),
        model=NetworkModel(Scaling(low, high), models[0].network),
        low=low,
        high=high,
        threshold=trials[0].threshold,
        prevalence=rows.prevalence()[:, columns],
        card=write_card(table.sources, len(columns), trials, measured),
    )
    fingerprints = table_fingerprints(table, detector)
    return replace(detector, card=msgspec.structs.replace(detector.card, fingerprints=fingerprints))


def report(task: str, done: int, total: int | None, detail: str = "") -> None:
    if task == "Seeds":
        print(f"Measured {done} of {total} seeds.", file=sys.stderr)


def main() -> None:
    try:
        check_writable(BUNDLED)
        detector = build_detector(report)
        detector.save(BUNDLED)
    except UserError as error:
        sys.exit(f"Error: {error}")
    print(as_markdown(detector.card))


if __name__ == "__main__":
    main()
