"""The `kueue-usher` executable, which is also the plugin `kubectl usher`.

Each command imports what it needs when it runs, so that `--help` is quick and `serve` stays small.
"""

import sys
from pathlib import Path
from typing import Annotated

import typer

from kueue_usher.cli.discover import discover

app = typer.Typer(
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
app.command()(discover)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"kueue-usher {version('kueue-usher')}")
        raise typer.Exit


@app.callback()
def _describe(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Label workloads for Kueue, and say at submission when one could never start."""


def main() -> None:
    is_plugin = Path(sys.argv[0]).stem == "kubectl-usher"
    app(prog_name="kubectl usher" if is_plugin else "kueue-usher")
