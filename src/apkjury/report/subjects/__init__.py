"""What each result shows: a module for each subject, with its text, page and charts.

A subject's module is imported only when its result is shown, so that commands start quickly.
"""

from collections.abc import Iterable
from importlib import import_module
from typing import NamedTuple

from apkjury.report.blocks import Block, PageBlock
from apkjury.results.base import Result


class Subject(NamedTuple):
    """`module` has `NAME_view` for a terminal, and may have `NAME_page` for a web page."""

    title: str
    module: str
    name: str


SUBJECTS = {
    "App": Subject("App", "inspection", "app"),
    "Diff": Subject("Versions compared", "inspection", "diff"),
    "Extraction": Subject("Extracted features", "scan", "extraction"),
    "Scan": Subject("Scan", "scan", "scan"),
    "SimilarResult": Subject("Similar apps", "similarity", "similar"),
    "Datasets": Subject("Public tables", "training", "datasets"),
    "TrainResult": Subject("Training", "training", "train"),
    "EvaluateResult": Subject("Evaluation", "training", "evaluate"),
    "PredictResult": Subject("Predictions", "training", "predict"),
    "Card": Subject("Model card", "training", "card"),
    "SimulateResult": Subject("Simulated federation", "federation", "simulate"),
    "ServeResult": Subject("Federation", "federation", "serve"),
    "JoinResult": Subject("Federation site", "federation", "join"),
    "MembershipResult": Subject("Federation members", "federation", "membership"),
    "StatusResult": Subject("Federation status", "federation", "status"),
    "SelectResult": Subject("Feature selection", "selection", "select"),
    "SelectorComparison": Subject("Selectors compared", "selection", "selectors"),
    "StrategyComparison": Subject("Strategies compared", "strategies", "strategies"),
    "DwFedAvgStudy": Subject("Reproducing DW-FedAvg", "papers", "dw_fedavg"),
    "DldroidStudy": Subject("Reproducing DLDroid", "papers", "dldroid"),
}
"""By the name of the result's class."""


def subject_of(result: Result) -> Subject:
    return SUBJECTS[type(result).__name__]


def terminal_blocks(result: Result, **options: bool) -> Iterable[Block]:
    """What a terminal or a notebook shows. The options go to the view."""
    subject = subject_of(result)
    view = getattr(import_module(f"{__name__}.{subject.module}"), f"{subject.name}_view")
    return list(view(result, **options))


def page_blocks(result: Result) -> Iterable[PageBlock]:
    """What a web page shows. A result with no page of its own shows its terminal view."""
    subject = subject_of(result)
    page = getattr(import_module(f"{__name__}.{subject.module}"), f"{subject.name}_page", None)
    return list(page(result)) if page else terminal_blocks(result)
