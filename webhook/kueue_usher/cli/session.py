"""A command's visit to the cluster, in the context and namespace that kubectl would use."""

from collections.abc import Awaitable, Callable
from functools import wraps
from inspect import Signature, signature
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, TypeVar

from typer import Option

from kueue_usher.cli.terminal import fail, warn
from kueue_usher.text import MAX_LISTED

if TYPE_CHECKING:
    from kueue_usher.cluster.lists import Loader

T = TypeVar("T")

_FIXES = {
    0: "check --kubeconfig and --context",
    400: "check the command's options",
    401: "the cluster refused your credentials, so log in again",
    404: "check --kubeconfig and --context",
}


class Cluster(NamedTuple):
    release_namespace: Annotated[
        str, Option(metavar="NAME", help="Where the chart is installed, if that cannot be found.")
    ] = ""
    kubeconfig: Annotated[
        str | None, Option(metavar="FILE", help="The kubeconfig, else $KUBECONFIG or ~/.kube/config.")
    ] = None
    context: Annotated[str | None, Option(metavar="NAME", help="The kubeconfig's context to use.")] = None

    def find_namespace(self) -> str:
        from kueue_usher.kube.kubeconfig import find_context

        return find_context(self.kubeconfig, self.context).namespace

    def ask(self, work: Callable[["Loader"], Awaitable[T]], *, outlives_faults: bool = False) -> T:
        """Return `await work(loader)`, and name the objects that were left out. A failure is one line."""
        import asyncio
        import logging

        from kueue_usher.api.view import UnknownError
        from kueue_usher.cluster.lists import Loader
        from kueue_usher.kube.api import ApiError, connect

        async def run() -> tuple[T | UnknownError, dict[str, str]]:
            async with connect(self.kubeconfig, self.context) as api:
                loader = Loader(api, self.release_namespace, outlives_faults=outlives_faults)
                return await loader.attempt(work(loader)), loader.left_out

        self.find_namespace()  # A kubeconfig's errors name their own fix.
        logging.basicConfig(handlers=[logging.NullHandler()])  # What is logged is also reported.
        try:
            found, left_out = asyncio.run(run())
        except ApiError as error:
            fail(f"{str(error).rstrip('.')}; {_FIXES.get(error.status, 'try again')}")
        if isinstance(found, UnknownError):
            fail(found.line)
        for name, reason in sorted(left_out.items())[:MAX_LISTED]:
            warn(f"left out {name}: {reason}")
        if len(left_out) > MAX_LISTED:
            warn(f"left out {len(left_out) - MAX_LISTED} more objects")
        return found


def on_cluster(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the fields of `Cluster` as options. It gets them as its first argument."""

    @wraps(command)
    def run(**options: Any) -> None:
        command(Cluster(*map(options.pop, Cluster._fields)), **options)

    _, *own = signature(command).parameters.values()
    run.__dict__["__signature__"] = Signature([*own, *signature(Cluster).parameters.values()])
    return run
