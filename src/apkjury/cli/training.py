"""The commands that work on tables and detectors at one site."""

from pathlib import Path
from typing import Annotated, Any

import typer

import apkjury
from apkjury.cli.options import Data, DetectorOutput, Json, PooledData, Report, add_command
from apkjury.cli.output import check_outputs, report_and_show, save_detector, say, show
from apkjury.cli.progress import progress_bars
from apkjury.cores import spare_blas_threads
from apkjury.errors import require
from apkjury.selection.settings import SELECT
from apkjury.training.settings import EVALUATE, PREDICT, TRAIN


def add_commands(app: typer.Typer) -> None:
    panel = "Train and test detectors"
    add_command(app, train, TRAIN, panel=panel)
    add_command(app, evaluate, EVALUATE, panel=panel)
    add_command(app, predict, PREDICT, panel=panel)
    add_command(app, select, SELECT, panel=panel)
    add_command(app, card, panel=panel)
    add_command(app, export, panel=panel)
    add_command(app, datasets, panel=panel)


def train(
    data: PooledData,
    output: DetectorOutput = None,
    report: Report = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Train a detector on labelled tables, and test it on rows that are held out.

    Example: apkjury train drebin --fpr 0.01 -o detector.safetensors
    """
    check_outputs([*data, options.get("from_")], output, report)
    with progress_bars() as progress:
        run = apkjury.train(*data, progress=progress, **options)
    save_detector(run.detector, output)
    report_and_show(run.result, as_json, report)


def evaluate(
    data: Data,
    changed: Annotated[
        Path | None, typer.Option(help="With --against: write the rows that changed to this table.")
    ] = None,
    report: Report = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Measure how well a detector does on a labelled table.

    Example: apkjury evaluate apps.parquet --detector detector.safetensors
    """
    spare_blas_threads()
    if changed:
        from apkjury.tables.write import check_table_path, write_frame
        from apkjury.training.comparing import changed_frame

        require("against" in options, "--changed needs --against.")
        check_table_path(changed)
    check_outputs([data, *map(options.get, ("detector", "against", "scanners"))], changed, report)
    with progress_bars() as progress:
        result = apkjury.evaluate(data, progress=progress, **options)
    if changed:
        write_frame(changed_frame(result.changed), changed)
        say(f"Wrote {len(result.changed):,} rows to {changed}.")
    report_and_show(result, as_json, report)


def predict(
    data: Data,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="Write every row to a .csv, .tsv, .parquet or .xlsx."),
    ] = None,
    scores_only: Annotated[
        bool, typer.Option("--scores-only", help="Write no reasons or findings, which is quicker.")
    ] = False,
    report: Report = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Give each row of a table a score, a verdict and reasons. The table needs no labels.

    Example: apkjury predict apps.parquet -o scores.csv
    """
    spare_blas_threads()
    from apkjury.tables.write import check_table_path, write_frame

    if output:
        check_table_path(output)
    check_outputs([data, options.get("detector")], output, report)
    explain = as_json or bool(output and not scores_only)
    with progress_bars() as progress:
        result = apkjury.predict(data, explain=explain, progress=progress, **options)
    if output:
        frame = result.rows.to_polars(reasons=not scores_only)
        unwanted = {cells.name for cells in frame if cells.null_count() == len(cells)}
        if result.to_label:  # This is a sheet to fill in, where a verdict would be read as a label.
            unwanted = unwanted - {"label"} | {"verdict"}
        write_frame(frame.drop(unwanted), output)
        say(f"Wrote {len(result.rows):,} rows to {output}.")
    report_and_show(result, as_json, report)


def select(
    data: PooledData,
    by_set: Annotated[
        bool, typer.Option("--by-set", help="Count the chosen features in each feature set.")
    ] = False,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write the reduced table here.")
    ] = None,
    report: Report = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Choose the features that best tell malware from benign apps.

    Example: apkjury select drebin --method chi-squared --top 20
    """
    from apkjury.tables.write import check_table_path

    if output:
        check_table_path(output)
    check_outputs(data, output, report)
    if not output:  # Without a reduced table, there is no later test.
        options.setdefault("test_share", 0.0)
    with progress_bars() as progress:
        selected = apkjury.select(*data, progress=progress, **options)
    if output:
        apkjury.write_table(selected.table, output)
        say(f"Wrote {output}.")
    report_and_show(selected.result, as_json, report, by_set=by_set)


def card(
    detector: Annotated[
        Path | None, typer.Argument(help="A detector file.", show_default="the bundled one")
    ] = None,
    as_json: Json = False,
) -> None:
    """Show a detector's model card: its training data, test figures and limits.

    Example: apkjury card detector.safetensors
    """
    show(apkjury.load_detector(detector).card, as_json)


def export(
    detector: Annotated[Path, typer.Argument(help="A detector file.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The ONNX file to write.")],
) -> None:
    """Export a detector to ONNX, to score apps on a phone or in another program.

    Example: apkjury export detector.safetensors -o detector.onnx
    """
    apkjury.export(detector, output)
    say(f"Wrote {output}.")


def datasets(as_json: Json = False) -> None:
    """List the public tables that you can use by name, with their credit and terms.

    Example: apkjury datasets
    """
    show(apkjury.list_datasets(), as_json)
