from pathlib import Path
from typing import Annotated

import typer

from apkjury.cli.commands.select import Sets, Top
from apkjury.cli.options import Drop, Json, Keep, Label, PooledData, Positive, Seed, Threads
from apkjury.cli.output import progress_bars, show

app = typer.Typer()

_CLASSIFIERS = (
    "dbn, mlp, linear-svm, poly-svm, rbf-svm, naive-bayes, decision-tree, logistic-regression, "
    "neural-network, boosted-trees or all. Repeatable."
)


@app.command()
def selectors(
    data: PooledData,
    selector: Annotated[
        list[str] | None,
        typer.Option(
            "--selector",
            "--method",
            help="A method of `apkjury select`, or all-features, which always runs. Repeatable.",
            show_default="all",
        ),
    ] = None,
    classifier: Annotated[
        list[str] | None,
        typer.Option(help=_CLASSIFIERS, show_default="dbn, and the baselines on all features"),
    ] = None,
    folds: Annotated[int, typer.Option(help="Folds of the cross-validation.")] = 10,
    plain_folds: Annotated[
        bool,
        typer.Option("--plain-folds", help="Let identical rows part, as in the paper."),
    ] = False,
    by: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Repeat for each value of this column.")
    ] = None,
    metric: Annotated[str, typer.Option(help="What decides: accuracy, f1 or auc.")] = "accuracy",
    top: Top = None,
    sets: Sets = None,
    recipe: Annotated[str, typer.Option(help="For dbn and mlp: default or paper.")] = "default",
    epochs: Annotated[
        int | None, typer.Option(help="For dbn and mlp.", show_default="the recipe's")
    ] = None,
    svm_rows: Annotated[int, typer.Option(help="The most rows for a kernel SVM.")] = 5_000,
    resume: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Keep finished folds here, and use those that are."),
    ] = None,
    seed: Seed = 0,
    threads: Threads = None,
    label: Label = None,
    positive: Positive = None,
    drop: Drop = None,
    keep: Keep = None,
    as_json: Json = False,
) -> None:
    """Cross-validate feature selectors with classifiers, and test the differences."""
    from apkjury.report.views.selection import selector_comparison_view
    from apkjury.studies.selectors import compare_selectors
    from apkjury.tables.load import load_table

    with progress_bars() as progress:
        result = compare_selectors(
            load_table(
                *data, label=label, positive=positive, drop=drop, keep=keep, progress=progress
            ),
            selectors=selector or (),
            classifiers=classifier or (),
            folds=folds,
            plain_folds=plain_folds,
            by=by,
            sets=sets or (),
            metric=metric,
            resume=resume,
            threads=threads,
            progress=progress,
            seed=seed,
            top=top,
            recipe=recipe,
            epochs=epochs,
            svm_rows=svm_rows,
        )
    show(result, selector_comparison_view, as_json)
