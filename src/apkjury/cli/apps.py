"""The commands that read apps: `scan`, `inspect`, `diff`, `web`, `extract` and `similar`."""

import signal
import sys
from collections.abc import Callable
from enum import StrEnum
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import apkjury
from apkjury.cli.options import Json, Report, add_command
from apkjury.cli.output import (
    check_outputs,
    check_report,
    report_and_show,
    save_report,
    say,
    say_notes,
    show,
)
from apkjury.cli.progress import progress_bars
from apkjury.cores import spare_blas_threads
from apkjury.errors import require
from apkjury.progress import silent
from apkjury.scanning.settings import DIFF, EXTRACT, INSPECT, SCAN
from apkjury.similarity.settings import SIMILAR
from apkjury.web.settings import WEB

if TYPE_CHECKING:
    from apkjury.results.apps import Verdict


def _app(help_text: str) -> Any:
    return typer.Argument(help=help_text, show_default=False, readable=False)


def add_commands(app: typer.Typer) -> None:
    commands = (scan, SCAN), (inspect, INSPECT), (diff, DIFF), (web, WEB), (extract, EXTRACT)
    for command, options in (*commands, (similar, SIMILAR)):
        add_command(app, command, options, panel="Read apps")


class Format(StrEnum):
    table = "table"
    json = "json"
    jsonl = "jsonl"
    csv = "csv"
    sarif = "sarif"


def scan(
    paths: Annotated[list[Path], _app("Apps, folders of them, or - for standard input.")],
    form: Annotated[
        Format, typer.Option("--format", help="What to print.", case_sensitive=False)
    ] = Format.table,
    report: Report = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Check apps for malware, rank them by risk, and give the evidence.

    Exit status: 1 if any app is suspicious, else 2 after any error, else 0.

    Example: apkjury scan downloads/ --report scan.html
    """
    spare_blas_threads()
    from apkjury.report.sarif import sarif

    require(not as_json or form in ("table", "json"), f"Choose --json or --format {form}.")
    lists = [path for name in ("rules", "allow", "indicators") for path in options.get(name, ())]
    _check_report(report, [*paths, *lists, *filter(None, [options.get("detector")])])
    print_line = _line_printer(form)
    with progress_bars() as progress:
        result = apkjury.scan(
            _or_input(paths),
            # A bar would overwrite lines that go to the same terminal.
            progress=silent if print_line and sys.stdout.isatty() else progress,
            on_verdict=print_line,
            **options,
        )
    if form in (Format.table, Format.json):
        show(result, as_json or form is Format.json)
    else:
        say_notes(result)
        say(result.caveat)
        if form is Format.sarif:
            print(sarif(result))
    save_report(result, report)  # last, so that a full disk does not cost the verdicts
    raise typer.Exit(result.exit_status)


def _line_printer(form: Format) -> "Callable[[Verdict], None] | None":
    """For the formats of one line an app, which are printed while the scan runs."""
    from apkjury.report.scan_formats import CSV_HEADER, csv_line, json_line

    if form not in (Format.jsonl, Format.csv):
        return None
    pending = [CSV_HEADER] if form is Format.csv else []
    line = csv_line if form is Format.csv else json_line

    def print_line(verdict: "Verdict") -> None:
        print(*pending, line(verdict), sep="\n", flush=True)
        pending.clear()

    return print_line


def inspect(
    apk: Annotated[Path, _app("An APK, a bundle or a split set, or - for standard input.")],
    report: Report = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Show an app's findings, signature, components, calls, URLs and files, without running it.

    Example: apkjury inspect app.apk --report app.html
    """
    _check_report(report, [apk, *options.get("rules", ())])
    report_and_show(apkjury.inspect(*_or_input([apk]), **options), as_json, report)


def diff(
    old: Annotated[Path, _app("The old version of an app.")],
    new: Annotated[Path, _app("The new version, or - for standard input.")],
    report: Report = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Show what a new version of an app gained, and whether its signer changed.

    Exit status: 1 only with --fail-on, if the new version fails it.

    Example: apkjury diff app-1.apk app-2.apk --fail-on medium
    """
    _check_report(report, [old, new, *options.get("rules", ())])
    result = apkjury.diff(*_or_input([old, new]), **options)
    report_and_show(result, as_json, report)
    raise typer.Exit(result.exit_status)


def web(**options: Any) -> None:
    """Serve a page to drop apps on, and an HTTP API: POST an app to /v1/scan.

    It runs until you press Ctrl-C.

    Example: apkjury web --port 8000
    """
    require(
        all(map(find_spec, ("starlette", "uvicorn", "httptools", "python_multipart"))),
        "This command needs the web extra. In apkjury's folder, run: pip install '.[web]'",
    )
    spare_blas_threads()
    from apkjury.web.server import open_server

    # Closing the terminal must remove the uploads too. `nohup` ignores that signal.
    if signal.getsignal(signal.SIGHUP) is signal.SIG_DFL:
        signal.signal(signal.SIGHUP, lambda *_: signal.raise_signal(signal.SIGTERM))
    with open_server(**options) as server:
        say(f"Open {server.url} in a browser. Press Ctrl-C to stop.")
        say(f"From a script: curl --data-binary @app.apk {server.url}/v1/scan")
        server.run()


def _or_input(paths: list[Path]) -> list[Any]:
    """The paths, with standard input in place of a dash."""
    dashes = paths.count(Path("-"))
    require(dashes <= 1, "Only one app can come from standard input.")
    is_piped = sys.stdin is not None and not sys.stdin.isatty()
    require(is_piped or not dashes, "The dash means standard input. Pipe an app into the command.")
    return [sys.stdin.buffer if path == Path("-") else path for path in paths]


def _check_report(report: Path | None, inputs: list[Path]) -> None:
    if report:
        from zipfile import is_zipfile

        check_report(report, inputs)
        require(not is_zipfile(report), f"Cannot write {report}: it may be an app.")


def extract(
    output: Annotated[
        Path,
        typer.Option("--output", "-o", help="The table to write: .parquet (smallest) or .csv."),
    ],
    paths: Annotated[list[Path] | None, _app("Apps, or folders of them.")] = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Turn apps into a table of features for training.

    If it is interrupted, run the same command again to go on.
    Exit status 3 means that the table was written without some apps that cannot be read.

    Example: apkjury extract --malware bad/ --benign good/ -o apps.parquet
    """
    spare_blas_threads()
    with progress_bars() as progress:
        run = apkjury.extract(paths or (), output=output, progress=progress, **options)
    show(run.result, as_json)
    raise typer.Exit(run.result.exit_status)


def similar(
    apps: Annotated[
        list[str], typer.Argument(help="Apps, folders of apps, or tables.", show_default=False)
    ],
    report: Report = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Find an app's nearest known apps, what they share, and its malware family.

    Exit status 2 means that an app could not be read.

    Example: apkjury similar app.apk --in known.parquet
    """
    check_outputs([*apps, options["in_"]], report=report)
    with progress_bars() as progress:
        result = apkjury.similar(apps, progress=progress, **options)
    report_and_show(result, as_json, report)
    raise typer.Exit(result.exit_status)
