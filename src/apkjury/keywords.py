"""The keywords that public functions take as `**options`, for editors and type checkers.

Written by `python tools/write_keywords.py`; do not edit.
"""

from collections.abc import Sequence
from typing import Literal, TypedDict


class CompareSelectorsOptions(TypedDict, total=False):
    seed: int
    label: str | None
    positive: str | None
    drop: Sequence[str]
    keep: Sequence[str]
    selectors: Sequence[str]
    classifiers: Sequence[str]
    folds: int
    plain_folds: bool
    by: str | None
    metric: str
    sets: Sequence[str]
    top: int | str | None
    recipe: Literal["default", "paper"]
    epochs: int | None
    svm_rows: int


class CompareStrategiesOptions(TypedDict, total=False):
    label: str | None
    positive: str | None
    drop: Sequence[str]
    keep: Sequence[str]
    model: str
    recipe: Literal["default", "paper"]
    hidden: Sequence[int] | None
    epochs: int | None
    rate: float | None
    batch: int | None
    optimizer: Literal["sgd", "adam"] | None
    momentum: float | None
    select: str | None
    top: int | str | None
    sets: Sequence[str]
    min_rows: int | None
    min_packages: int | None
    split: Literal["random", "grouped", "date", "rows"]
    test_share: float
    date_column: str | None
    cutoff: str | None
    all_rows: bool
    threshold: float | None
    fpr: float | None
    holdout: float | None
    malware_share: float
    rounds: int
    jurors: Literal["clients", "trusted", "counts", "none"] | None
    monotone: bool
    participation: float
    ignore_unlabelled: bool
    epsilon: float | None
    delta: float
    secure: bool
    dropout: float
    labelled: float
    attackers: Sequence[str]
    fault_start: int
    fault_lies: bool
    baselines: bool


class ReproduceDldroidOptions(TypedDict, total=False):
    seed: int
    label: str | None
    positive: str | None
    drop: Sequence[str]
    keep: Sequence[str]
    by: str | None
    sets: Sequence[str]
    top: int | str | None
    recipe: Literal["default", "paper"]
    epochs: int | None
    svm_rows: int


class ReproduceDwFedavgOptions(TypedDict, total=False):
    seed: int
    label: str | None
    positive: str | None
    drop: Sequence[str]
    keep: Sequence[str]


class SimulateOptions(TypedDict, total=False):
    seed: int
    label: str | None
    positive: str | None
    drop: Sequence[str]
    keep: Sequence[str]
    recipe: Literal["default", "paper"]
    hidden: Sequence[int] | None
    epochs: int | None
    rate: float | None
    batch: int | None
    optimizer: Literal["sgd", "adam"] | None
    momentum: float | None
    select: str | None
    top: int | str | None
    sets: Sequence[str]
    min_rows: int | None
    min_packages: int | None
    split: Literal["random", "grouped", "date", "rows"]
    test_share: float
    date_column: str | None
    cutoff: str | None
    all_rows: bool
    threshold: float | None
    fpr: float | None
    holdout: float | None
    malware_share: float
    rounds: int
    jurors: Literal["clients", "trusted", "counts", "none"] | None
    monotone: bool
    participation: float
    ignore_unlabelled: bool
    epsilon: float | None
    delta: float
    secure: bool
    clients: int | None
    dropout: float
    labelled: float
    faulty: int
    fault_start: int
    fault_lies: bool
    baselines: bool
    threads: int | None


class TrainOptions(TypedDict, total=False):
    seed: int
    label: str | None
    positive: str | None
    drop: Sequence[str]
    keep: Sequence[str]
    model: str
    recipe: Literal["default", "paper"]
    hidden: Sequence[int] | None
    epochs: int | None
    rate: float | None
    batch: int | None
    optimizer: Literal["sgd", "adam"] | None
    momentum: float | None
    select: str | None
    top: int | str | None
    sets: Sequence[str]
    min_rows: int | None
    min_packages: int | None
    split: Literal["random", "grouped", "date", "rows"]
    test_share: float
    date_column: str | None
    cutoff: str | None
    all_rows: bool
    threshold: float | None
    fpr: float | None
    holdout: float | None
    malware_share: float


class ServeOptions(TypedDict, total=False):
    seed: int
    label: str | None
    positive: str | None
    drop: Sequence[str]
    keep: Sequence[str]
    model: str
    recipe: Literal["default", "paper"]
    hidden: Sequence[int] | None
    epochs: int | None
    rate: float | None
    batch: int | None
    optimizer: Literal["sgd", "adam"] | None
    momentum: float | None
    select: str | None
    top: int | str | None
    sets: Sequence[str]
    min_rows: int | None
    min_packages: int | None
    split: Literal["random", "grouped", "date", "rows"]
    test_share: float
    date_column: str | None
    cutoff: str | None
    all_rows: bool
    threshold: float | None
    fpr: float | None
    holdout: float | None
    malware_share: float
    rounds: int
    jurors: Literal["clients", "trusted", "counts", "none"] | None
    monotone: bool
    participation: float
    ignore_unlabelled: bool
    epsilon: float | None
    delta: float
    secure: bool
