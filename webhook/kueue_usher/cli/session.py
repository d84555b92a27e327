"""A command's visit to the cluster, in the context and namespace that kubectl would use."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import TypeVar

from kueue_usher.api.view import UnknownError
from kueue_usher.cli.terminal import fail, warn
from kueue_usher.cluster.lists import Loader
from kueue_usher.cluster.snapshot import need
from kueue_usher.kube.api import ApiError, connect
from kueue_usher.kube.kubeconfig import find_context
from kueue_usher.text import MAX_LISTED

T = TypeVar("T")

_FIXES = {
    0: "check --kubeconfig and --context",
    400: "check the command's options",
    401: "the cluster refused your credentials, so log in again",
    404: "check --kubeconfig and --context",
}


def ask_cluster(
    work: Callable[[Loader], Awaitable[T]],
    kubeconfig: str | None,
    context: str | None,
    release_namespace: str = "",
    *,
    outlives_faults: bool = False,
) -> T:
    """Return `await work(loader)`, and name the objects that were left out. A failure is one line."""

    async def run() -> T:
        async with connect(kubeconfig, context) as api:
            loader = Loader(api, release_namespace, outlives_faults=outlives_faults)
            found = need(await loader.attempt(work(loader)))
        for name, reason in sorted(loader.left_out.items())[:MAX_LISTED]:
            warn(f"left out {name}: {reason}")
        if len(loader.left_out) > MAX_LISTED:
            warn(f"left out {len(loader.left_out) - MAX_LISTED} more objects")
        return found

    find_context(kubeconfig, context)  # Its errors name their own fix.
    # What is logged is also reported.
    logging.basicConfig(handlers=[logging.NullHandler()])
    try:
        return asyncio.run(run())
    except UnknownError as error:
        fail(error.line)
    except ApiError as error:
        fail(f"{str(error).rstrip('.')}; {_FIXES.get(error.status, 'try again')}")
