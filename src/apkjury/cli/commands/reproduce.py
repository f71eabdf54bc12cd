from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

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

Study = TypeVar("Study", "DwFedAvgStudy", "DldroidStudy")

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
_SEEDS = groups.option_group("Options", seeds=(int, "1", "How many seeds, counting from --seed."))
_CATEGORIES = groups.option_group(
    "Options", by=(str, "", "The column of categories in your table.")
)


@_reproduce.command("dw-fedavg")
@groups.takes(_SEEDS, groups.READING)
def dw_fedavg(
    output: Folder,
    data: Annotated[
        list[str] | None, typer.Argument(help=_TABLES, show_default="the paper's four")
    ] = None,
    quick: Quick = False,
    as_json: Json = False,
    seed: Seed = 0,
    threads: Threads = None,
    **options: Any,
) -> None:
    """The 48 runs of the DW-FedAvg paper beside its figures, and the jury."""
    from apkjury.report.views.dw_fedavg import dw_fedavg_view
    from apkjury.studies.papers.dw_fedavg import reproduce_dw_fedavg

    study = partial(reproduce_dw_fedavg, seed=seed, threads=threads)
    show(_run("dw-fedavg", study, data or (), output, quick, options), dw_fedavg_view, as_json)


@_reproduce.command("dldroid")
@groups.takes(_CATEGORIES, groups.CLASSIFIERS, groups.READING)
def dldroid(
    output: Folder,
    data: Annotated[
        list[str] | None,
        typer.Argument(help=_TABLES, show_default="the public tables, the largest two sampled"),
    ] = None,
    quick: Quick = False,
    as_json: Json = False,
    seed: Seed = 0,
    threads: Threads = None,
    **options: Any,
) -> None:
    """DLDroid's comparison of selectors and classifiers, in 20 folds for each category."""
    from apkjury.report.views.dldroid import dldroid_view
    from apkjury.studies.papers.dldroid import reproduce_dldroid

    study = partial(reproduce_dldroid, seed=seed, threads=threads)
    show(_run("dldroid", study, data or (), output, quick, options), dldroid_view, as_json)


def _run(
    paper: str,
    study: Callable[..., Study],
    data: Sequence[str],
    folder: Path,
    quick: bool,
    options: dict[str, Any],
) -> Study:
    from apkjury.report.study_files import study_files, write_study
    from apkjury.tables.load import load_table

    reading, work = groups.split_reading(options), folder / "work"
    require(data or not reading, "--label, --positive, --drop and --keep need a table to be named.")
    require(not folder.is_file(), f"-o takes a folder, and {folder} is a file.")
    work.mkdir(parents=True, exist_ok=True)
    for path in (*study_files(folder, paper, quick), work / "run.json"):
        check_outputs(data, path)
    with progress_bars(long=True) as progress:
        tables = [load_table(item, **reading, progress=progress) for item in data]
        result = study(*tables, quick=quick, resume=work, progress=progress, **options)
    say(f"Wrote {', '.join(map(str, write_study(result, folder)))}.")
    return result
