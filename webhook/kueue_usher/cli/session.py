"""A command's visit to the cluster."""

import asyncio
import gc
import logging
from collections.abc import Awaitable, Callable
from typing import TypeVar

from kueue_usher.cli.kubeconfig import find_target
from kueue_usher.cli.terminal import fail, report_errors
from kueue_usher.kube.api import Api, ApiError, connect
from kueue_usher.kube.library import skip_generated_code

T = TypeVar("T")

_FIXES = {
    0: "check --kubeconfig and --context",
    400: "check the command's options",
    401: "the cluster refused your credentials, so log in again",
    403: "ask the cluster's admin for that permission",
    404: "check --kubeconfig and --context",
}


def ask_cluster(work: Callable[[Api], Awaitable[T]], kubeconfig: str | None, context: str | None) -> T:
    """Return `await work(api)`. An InputError or ApiError ends the command with one line."""

    async def run() -> T:
        async with connect(kubeconfig, find_target(kubeconfig, context).context) as api:
            return await work(api)

    skip_generated_code()
    gc.set_threshold(1_000_000)  # A command keeps what it reads until it exits.
    # The libraries log what they then raise.
    logging.basicConfig(handlers=[logging.NullHandler()])
    with report_errors():
        try:
            return asyncio.run(run())
        except ApiError as error:
            fail(f"{str(error).rstrip('.')}; {_FIXES.get(error.status, 'try again')}")
