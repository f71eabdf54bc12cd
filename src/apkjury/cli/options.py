"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

_DATA_HELP = "A table file, or a name that `apkjury datasets` lists."

Data = Annotated[str, Argument(help=_DATA_HELP, show_default=False)]
PooledData = Annotated[
    list[str], Argument(help=f"{_DATA_HELP} Several are pooled by feature name.")
]
DetectorFile = Annotated[
    Path | None, Option("--detector", help="A detector file.", show_default="the bundled one")
]
Json = Annotated[bool, Option("--json", help="Print the result as one JSON document.")]
Seed = Annotated[int, Option(min=0, help="Fixes the run's random choices.")]
Threads = Annotated[int | None, Option(min=1, help="Cores to use.", show_default="all")]

_TABLE = "Reading the table"
Label = Annotated[
    str | None,
    Option(help="The label column.", show_default="found by name", rich_help_panel=_TABLE),
]
Positive = Annotated[
    str | None, Option(help="The label value that means malware.", rich_help_panel=_TABLE)
]
Drop = Annotated[
    list[str] | None,
    Option(
        help="Leave out a column, a wildcard, kind:KIND or non-apk. Repeatable.",
        rich_help_panel=_TABLE,
    ),
]
Keep = Annotated[
    list[str] | None,
    Option(
        help="Use this numeric column although it looks like no feature. Repeatable.",
        rich_help_panel=_TABLE,
    ),
]
DetectorOutput = Annotated[
    Path | None, Option("--output", "-o", help="Save the detector to this file.")
]
Report = Annotated[
    Path | None,
    Option(metavar="FILE.html", help="Also write the result as one page, with charts."),
]
Resume = Annotated[
    Path | None, Option(metavar="DIR", help="Keep finished work in this folder, and pick it up.")
]
Threshold = Annotated[
    float | None, Option(help="Flag scores above this.", show_default="the detector's")
]
