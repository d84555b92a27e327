"""The `kueue-usher` executable, which is also the plugin `kubectl usher`.

Each command imports what it needs when it runs, so that `--help` is quick and `serve` stays small.
"""

import atexit
import gc
import io
import os
import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from kueue_usher.cli.admins import discover, doctor, plan
from kueue_usher.cli.processes import controller, serve
from kueue_usher.cli.terminal import report_errors
from kueue_usher.cli.users import demo, explain, runs, top, why

app = typer.Typer(
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
for command in (serve, controller, demo, explain, why, runs, top, doctor, discover, plan):
    app.command()(report_errors()(command))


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
    if {"serve", "controller"}.isdisjoint(sys.argv[1:2]):  # A command keeps all that it loads until it exits.
        gc.set_threshold(1_000_000)
        atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A manifest may hold what the locale cannot.
    is_plugin = Path(sys.argv[0]).stem == "kubectl-usher"
    # A completion script for the name `kubectl usher` would replace kubectl's own.
    is_completing = not {"--install-completion", "--show-completion"}.isdisjoint(sys.argv)
    app(prog_name="kubectl usher" if is_plugin and not is_completing else "kueue-usher")


def complete_for_kubectl() -> None:
    """kubectl runs `kubectl_complete-usher WORD...` to complete its plugin's arguments."""
    words = ["kueue-usher", *sys.argv[1:]]
    os.environ.update(COMP_WORDS=shlex.join(words), COMP_CWORD=str(len(words) - 1), _COMPLETE="complete_bash")
    app(prog_name="kueue-usher", complete_var="_COMPLETE")
