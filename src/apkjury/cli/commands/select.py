from pathlib import Path
from typing import Annotated

import typer

from apkjury.cli.options import Drop, Json, Keep, Label, PooledData, Positive, Seed
from apkjury.cli.output import progress_bars, say, show

app = typer.Typer()

Top = Annotated[
    str | None,
    typer.Option(
        metavar="N|log2", help="How many features a ranker keeps.", show_default="its own rule"
    ),
]
Sets = Annotated[
    list[str] | None,
    typer.Option(help="Use only these feature sets, such as sms-mms,location. Repeatable."),
]
_METHODS = (
    "A ranker: chi-squared, info-gain, gain-ratio, oner, logistic or pca. "
    "Or a search: cfs, consistency, filtered, classifier or rough-set."
)


@app.command()
def select(
    data: PooledData,
    method: Annotated[str, typer.Option(help=_METHODS)] = "info-gain",
    top: Top = None,
    sets: Sets = None,
    by_set: Annotated[bool, typer.Option("--by-set", help="Show the choice by set.")] = False,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write the reduced table here.")
    ] = None,
    seed: Seed = 0,
    label: Label = None,
    positive: Positive = None,
    drop: Drop = None,
    keep: Keep = None,
    as_json: Json = False,
) -> None:
    """Choose the features that tell malware from benign apps."""
    from apkjury.files import check_writable
    from apkjury.report.views.selection import select_by_set_view, select_view
    from apkjury.selection import selecting
    from apkjury.selection.methods import check_method
    from apkjury.tables.load import input_paths, load_table
    from apkjury.tables.write import check_table_path, write_table

    check_method(method, top)
    if output:
        check_table_path(output)
        check_writable(output, input_paths(data))
    with progress_bars() as progress:
        table = load_table(
            *data, label=label, positive=positive, drop=drop, keep=keep, progress=progress
        )
        selected = selecting.select(
            table, method=method, top=top, sets=sets or (), seed=seed, progress=progress
        )
    if output:
        write_table(selected.table, output)
        say(f"Wrote {output}.")
    show(selected.result, select_by_set_view if by_set else select_view, as_json)
