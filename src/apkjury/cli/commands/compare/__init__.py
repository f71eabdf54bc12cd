"""`apkjury compare`. Each module of this package defines `app` and adds one comparison."""

import pkgutil
from importlib import import_module

import typer

_compare = typer.Typer(no_args_is_help=True, help="Compare methods on the same data.")
for module in pkgutil.iter_modules(__path__):
    _compare.add_typer(import_module(f"{__name__}.{module.name}").app)

app = typer.Typer()
app.add_typer(_compare, name="compare")
