from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from apkjury.cli import option_groups as groups
from apkjury.cli.options import Json, Seed, Threads
from apkjury.cli.output import progress_bars, say, show
from apkjury.cli.saving import check_outputs
from apkjury.errors import require

if TYPE_CHECKING:
    from apkjury.results.papers import DldroidStudy, DwFedAvgStudy

_reproduce = typer.Typer(no_args_is_help=True, help="Run a paper's experiments again.")
app = typer.Typer()
app.add_typer(_reproduce, name="reproduce")

WORK = "work"

Folder = Annotated[
    Path,
    typer.Option(
        "--output",
        "-o",
        metavar="DIR",
        help="The folder for the results. Give it again to resume after an interruption.",
    ),
]
Quick = Annotated[bool, typer.Option("--quick", help="A small trial, not a reproduction.")]
_TABLES = "Table files or data set names, each studied on its own."


@_reproduce.command("dw-fedavg")
@groups.takes(groups.READING)
def dw_fedavg(
    output: Folder,
    data: Annotated[
        list[str] | None, typer.Argument(help=_TABLES, show_default="the paper's four")
    ] = None,
    seeds: Annotated[int, typer.Option(min=1, help="How many seeds, counting from --seed.")] = 1,
    quick: Quick = False,
    as_json: Json = False,
    seed: Seed = 0,
    threads: Threads = None,
    **reading: Any,
) -> None:
    """The 48 runs of the DW-FedAvg paper beside its figures, and the jury."""
    from apkjury.report.views.dw_fedavg import dw_fedavg_view
    from apkjury.studies.papers.dw_fedavg import reproduce_dw_fedavg
    from apkjury.tables.load import load_table

    _prepare(output, "dw-fedavg", quick, data, reading)
    with progress_bars(long=True) as progress:
        result = reproduce_dw_fedavg(
            *(load_table(item, **reading, progress=progress) for item in data or ()),
            seeds=seeds,
            seed=seed,
            quick=quick,
            resume=output / WORK,
            threads=threads,
            progress=progress,
        )
    _write(result, output)
    show(result, dw_fedavg_view, as_json)


@_reproduce.command("dldroid")
@groups.takes(groups.READING)
def dldroid(
    output: Folder,
    data: Annotated[
        list[str] | None,
        typer.Argument(help=_TABLES, show_default="the public tables, the largest two sampled"),
    ] = None,
    by: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="The categories, in a table of your own.")
    ] = None,
    quick: Quick = False,
    as_json: Json = False,
    seed: Seed = 0,
    threads: Threads = None,
    **reading: Any,
) -> None:
    """DLDroid's comparison of selectors and classifiers, in 20 folds for each category."""
    from apkjury.report.views.dldroid import dldroid_view
    from apkjury.studies.papers.dldroid import reproduce_dldroid
    from apkjury.tables.load import load_table

    _prepare(output, "dldroid", quick, data, reading)
    with progress_bars(long=True) as progress:
        result = reproduce_dldroid(
            *(load_table(item, **reading, progress=progress) for item in data or ()),
            by=by,
            seed=seed,
            quick=quick,
            resume=output / WORK,
            threads=threads,
            progress=progress,
        )
    _write(result, output)
    show(result, dldroid_view, as_json)


def _prepare(
    folder: Path, paper: str, quick: bool, data: Sequence[str] | None, reading: dict[str, Any]
) -> None:
    from apkjury.report.study_files import study_files

    require(data or not reading, "--label, --positive, --drop and --keep need a table to be named.")
    require(not folder.is_file(), f"-o takes a folder, and {folder} is a file.")
    (folder / WORK).mkdir(parents=True, exist_ok=True)
    for path in (*study_files(folder, paper, quick), folder / WORK / "run.json"):
        check_outputs(data or (), path)


def _write(result: "DwFedAvgStudy | DldroidStudy", folder: Path) -> None:
    from apkjury.report.study_files import write_study

    say(f"Wrote {', '.join(map(str, write_study(result, folder)))}.")
