"""A command's visit to the cluster, in the context and namespace that kubectl would use."""

import asyncio
import gc
import logging
import os
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec

from kueue_usher.api.meta import Model, convert
from kueue_usher.api.view import UnknownError
from kueue_usher.cli.terminal import fail, warn
from kueue_usher.cluster.lists import Loader
from kueue_usher.cluster.snapshot import need
from kueue_usher.documents import InputError, read_document
from kueue_usher.kube.api import ApiError, connect
from kueue_usher.kube.library import skip_generated_code
from kueue_usher.text import MAX_LISTED, list_names, quote, suggest

_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")

T = TypeVar("T")

_FIXES = {
    0: "check --kubeconfig and --context",
    400: "check the command's options",
    401: "the cluster refused your credentials, so log in again",
    404: "check --kubeconfig and --context",
}


class Target(NamedTuple):
    context: str | None  # None in a pod, which uses its service account.
    namespace: str


class _Details(Model, frozen=True):
    namespace: str = ""


class _Context(Model, frozen=True):
    name: str
    context: _Details = msgspec.field(default_factory=_Details)


class _Config(Model, rename="kebab", frozen=True):
    current_context: str = ""
    contexts: tuple[_Context, ...] = ()


def find_target(kubeconfig: str | None, context: str | None) -> Target:
    """Of several files, the first that has a setting wins. Our client library would let the last win."""
    given = kubeconfig or os.environ.get("KUBECONFIG")
    if not given and not context and "KUBERNETES_SERVICE_HOST" in os.environ and _POD_NAMESPACE.exists():
        return Target(None, _POD_NAMESPACE.read_text().strip())
    name = given or "~/.kube/config"
    paths = [Path(each).expanduser() for each in name.split(os.pathsep) if each]
    configs = [_read_config(path) for path in paths if path.exists()]
    if not configs:
        raise InputError(name, "no such kubeconfig; name one with --kubeconfig or KUBECONFIG")
    contexts = {each.name: each.context for config in reversed(configs) for each in config.contexts}
    context = context or next((config.current_context for config in configs if config.current_context), "")
    if context not in contexts:
        cause = (
            f"no context {quote(context)}{suggest(context, contexts)}" if context else "no current context"
        )
        raise InputError(name, f"{cause}; choose with --context from: {list_names(contexts)}")
    return Target(context, contexts[context].namespace or "default")


def _read_config(path: Path) -> _Config:
    try:
        return convert(read_document(path.read_bytes(), str(path)) or {}, _Config)
    except OSError as error:
        raise InputError(str(path), f"cannot read it: {error.strerror}") from None
    except msgspec.ValidationError as error:
        raise InputError(str(path), f"not a kubeconfig: {error}") from None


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
        async with connect(kubeconfig, find_target(kubeconfig, context).context) as api:
            loader = Loader(api, release_namespace, outlives_faults=outlives_faults)
            found = need(await loader.attempt(work(loader)))
        for name, reason in sorted(loader.left_out.items())[:MAX_LISTED]:
            warn(f"left out {name}: {reason}")
        if len(loader.left_out) > MAX_LISTED:
            warn(f"left out {len(loader.left_out) - MAX_LISTED} more objects")
        return found

    skip_generated_code()
    gc.set_threshold(1_000_000)  # A command keeps what it reads until it exits.
    # The libraries log what they then raise.
    logging.basicConfig(handlers=[logging.NullHandler()])
    try:
        return asyncio.run(run())
    except UnknownError as error:
        fail(error.line)
    except ApiError as error:
        fail(f"{str(error).rstrip('.')}; {_FIXES.get(error.status, 'try again')}")
