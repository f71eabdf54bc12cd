"""The options of feature selection."""

from typing import Annotated, TypeAlias

from apkjury.options import Option
from apkjury.tables.settings import TableSettings

FEATURES = "Features"

TopOption: TypeAlias = Annotated[
    int | str | None,
    Option("How many features a ranker keeps: a number, or log2.", FEATURES, "its own rule"),
]
SetsOption: TypeAlias = Annotated[
    tuple[str, ...],
    Option("Use only these feature sets, such as sms-mms,location.", FEATURES, commas=True),
]


class SelectSettings(TableSettings, frozen=True, kw_only=True):
    method: Annotated[
        str,
        Option(
            "A ranker: chi-squared, info-gain, gain-ratio, oner, logistic or pca. "
            "Or a search: cfs, consistency, filtered, classifier or rough-set."
        ),
    ] = "info-gain"
    top: TopOption = None
    sets: SetsOption = ()
    test_share: Annotated[
        float,
        Option(
            "The share of rows to hold out of the choice, for a later test on the reduced table.",
            None,
            "0.2, but 0 for a command without -o",
            at_least=0,
            below=1,
        ),
    ] = 0.2


SELECT = SelectSettings.options()
