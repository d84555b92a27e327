"""What a command does around its work: reach the cluster, print, and fail in one line."""

import asyncio
import json
import logging
import os
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import msgspec
import typer
import yaml
from kubernetes_asyncio import config
from rich.console import Console

from kueue_usher.cli.options import Format
from kueue_usher.documents import InputError
from kueue_usher.kube.api import Api, ApiError, connect
from kueue_usher.text import make_printable

T = TypeVar("T")

# 1 is for a command's verdict: a denial, or a fault that it found.
EXIT_NO_VERDICT = 2

_FIXES = {
    0: "check --kubeconfig and --context",
    401: "the cluster refused your credentials, so log in again",
    403: "ask the cluster's admin for that permission",
}


def warn(message: str) -> None:
    typer.echo(make_printable(f"warning: {message}"), err=True)


def fail(message: str) -> NoReturn:
    typer.echo(make_printable(f"error: {' '.join(message.splitlines())}"), err=True)
    raise typer.Exit(EXIT_NO_VERDICT)


@contextmanager
def report_errors() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        fail(str(error))
    except ApiError as error:
        fail(f"{str(error).rstrip('.')}; {_FIXES.get(error.status, 'try again')}")


def ask_cluster(work: Callable[[Api], Awaitable[T]], kubeconfig: str | None, context: str | None) -> T:
    """Return `await work(api)`. An InputError or ApiError ends the command with one line."""

    async def run() -> T:
        async with connect(kubeconfig, context) as api:
            try:
                return await work(api)
            except msgspec.DecodeError as error:
                raise ApiError(0, f"the server's answer is not that of Kubernetes: {error}") from error

    # The libraries log what they then raise.
    logging.basicConfig(handlers=[logging.NullHandler()])
    with report_errors():
        return asyncio.run(run())


def find_namespace(kubeconfig: str | None, context: str | None) -> str:
    """Return the namespace that kubectl would use without `-n`."""
    kubeconfig = kubeconfig or os.environ.get("KUBECONFIG")
    in_pod = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
    try:
        if not kubeconfig and not context and "KUBERNETES_SERVICE_HOST" in os.environ:
            return in_pod.read_text().strip()
        contexts, current = config.list_kube_config_contexts(kubeconfig)
        chosen: Any = next(each for each in contexts if each["name"] == context) if context else current
        return str(chosen["context"].get("namespace") or "default")
    except Exception:  # Connecting says what is wrong with the kubeconfig.
        return "default"


def make_console() -> Console:
    """Return a console that takes no text for markup. It honours NO_COLOR, and wraps only on a terminal."""
    console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
    if not console.is_terminal:
        console.width = 10_000
    return console


def print_data(data: Any, output: Format) -> None:
    """Print as JSON or YAML."""
    if output is Format.JSON:
        typer.echo(json.dumps(data, indent=2))
    else:
        typer.echo(yaml.safe_dump(data, sort_keys=False, width=2**30), nl=False)
