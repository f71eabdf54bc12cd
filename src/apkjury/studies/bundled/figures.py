"""The figures of several trials, a value for each table, named as the card shows them."""

from collections.abc import Sequence

import numpy as np

from apkjury.arrays import BENIGN, MALWARE, Floats, Ints
from apkjury.studies.bundled import probes
from apkjury.studies.bundled.rows import TABLES, Split
from apkjury.studies.bundled.trial import Learner, Trial, left_out_trial

FALSE_POSITIVES = "False positives"
WORST_FALSE_POSITIVES = "False positives, worst seed"
RECALL = "Recall"
PADDED = "Recall, padded with a benign app of the same table"
PADDED_FROM_ANY = "Recall, padded with a benign app of any table"
AFTER_ADDITIONS = "Recall after the three most damaging additions"
AFTER_OWN_ADDITIONS = "Recall after three additions chosen for each app"
LEFT_OUT_FALSE_POSITIVES = "False positives, table left out of training"
LEFT_OUT_RECALL = "Recall, table left out of training"


def held_out_figures(trials: Sequence[Trial], columns: Ints) -> dict[str, Floats]:
    """Means over the trials, for a model that reads these columns."""
    rates = np.array([trial.rates() for trial in trials])
    completed = np.array([probes.rates_when_completed(trial) for trial in trials])
    by_trial = {
        FALSE_POSITIVES: rates[:, BENIGN],
        WORST_FALSE_POSITIVES: rates[:, BENIGN].max(axis=0, keepdims=True),
        RECALL: rates[:, MALWARE],
        PADDED: [trial.padded_recall(same_table=True) for trial in trials],
        PADDED_FROM_ANY: [trial.padded_recall(same_table=False) for trial in trials],
        AFTER_ADDITIONS: [probes.recall_after_additions(trial, columns) for trial in trials],
        "False positives, every column known": completed[:, BENIGN],
        "Recall, every column known": completed[:, MALWARE],
    }
    return {name: np.mean(np.asarray(values), axis=0) for name, values in by_trial.items()}


def left_out_rates(learn: Learner, split: Split, seed: int) -> Floats:
    """Classes x tables: the rates on each table, of a model that never met that table."""
    trials = (left_out_trial(learn, split, table, seed) for table in range(len(TABLES)))
    return np.column_stack([trial.rates()[:, table] for table, trial in enumerate(trials)])


def percent(share: float) -> str:
    return f"{share:.2%}" if share < 0.02 else f"{share:.1%}"
