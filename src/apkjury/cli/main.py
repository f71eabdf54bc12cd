"""The `apkjury` command: its families of subcommands, and how each way of ending is reported."""

import logging
import os
import re
import signal
import sys
import traceback
from collections.abc import Sequence
from importlib import import_module
from typing import Annotated

import click
import typer
from click.exceptions import NoArgsIsHelpError

import apkjury
from apkjury.cli.output import say
from apkjury.errors import UserError
from apkjury.memory import SHORT_OF_MEMORY, out_of_memory
from apkjury.progress import log
from apkjury.text import command_line

# No failure may exit with 1, by which `scan` says that it found something.
FAILED, INTERRUPTED, CLOSED_PIPE = 2, 130, 141
_FAMILIES = "apps", "training", "federation", "studies"


def build_app(wanted: str = "") -> typer.Typer:
    """Every command, or just the `wanted` one. Each imports heavy code only when it runs."""
    app = typer.Typer(no_args_is_help=True, add_completion=False)
    app.callback()(_root)
    for family in _FAMILIES:
        import_module(f"apkjury.cli.{family}").add_commands(app)
        if only := [command for command in app.registered_commands if command.name == wanted]:
            app.registered_commands = only
            break
    return app


def _print_version(asked: bool) -> None:
    if asked:
        print(f"apkjury {apkjury.__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool,
        typer.Option("--version", help="Print the version.", callback=_print_version),
    ] = False,
) -> None:
    """Detect Android malware, and train a detector together without sharing apps.

    Add --help to any command to see its options.

    Example: apkjury scan downloads/
    """


class _StandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage())


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command and exit."""
    log.handlers = [_StandardError()]
    log.setLevel(logging.INFO)
    log.propagate = False
    # Unwinding, unlike the default, removes temporary files and stops worker processes.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        with command_line():
            words = sys.argv[1:] if arguments is None else arguments
            command = typer.main.get_command(build_app(*words[:1]))
            status = command.main(arguments, "apkjury", standalone_mode=False) or 0
    except SystemExit as stop:  # from a signal, or from Typer when the output was closed
        status = CLOSED_PIPE if isinstance(stop.__context__, BrokenPipeError) else stop.code
        if status == 1 or isinstance(status, str):
            status = _report(stop)
    except KeyboardInterrupt:
        status = INTERRUPTED
    except BaseException as error:  # a panic in a Rust library is no `Exception`
        status = _report(error)
    if status == INTERRUPTED:
        say("Interrupted.")
    sys.exit(status)


def _report(error: BaseException) -> int:
    """Say what went wrong, and give the exit status."""
    if os.environ.get("APKJURY_TRACEBACK"):
        say("".join(traceback.format_exception(error)))
    if isinstance(error, NoArgsIsHelpError):
        return FAILED  # the help has been printed
    if isinstance(error, click.UsageError):
        if error.ctx:
            say(f"{error.ctx.get_usage()}\nTry '{error.ctx.command_path} --help' for help.")
        say(f"Error: {error.format_message()}")
    elif isinstance(error, UserError | OSError):
        say(f"Error: {error}")
    elif isinstance(error, MemoryError):
        say(f"Error: {out_of_memory()}")
    elif re.search(SHORT_OF_MEMORY, str(error)):
        say(f"Error: {out_of_memory()} The cause: {error}")
    else:
        cause = error.__cause__ if isinstance(error, click.Abort) else error  # wraps an EOFError
        say(
            f"Error: apkjury stopped on an unexpected {type(cause).__name__}: {cause}\n"
            "This is probably a bug. To get the details for a bug report, run the command again "
            "with the environment variable APKJURY_TRACEBACK=1."
        )
    return FAILED
