"""`apkjury federation`, with its commands in the order of their use."""

import typer

from apkjury.cli.commands.federation import join, membership, serve

_federation = typer.Typer(
    no_args_is_help=True, help="Train one detector with other organisations, over the network."
)
for module in (membership, serve, join):
    _federation.add_typer(module.app)

app = typer.Typer()
app.add_typer(_federation, name="federation")
