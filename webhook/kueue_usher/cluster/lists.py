"""The loader for a command: it lists what the command needs, once, as far as the caller may.

snapshot = await loader.read(needs.view, needs.nodes, query=Query(["research"]))
"""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from kueue_usher.api.meta import Object
from kueue_usher.api.view import TABLES, UnknownError, View
from kueue_usher.cluster.lookups import Lookups
from kueue_usher.cluster.snapshot import ForbiddenError, Snapshot, need
from kueue_usher.jobs.kinds import Kind
from kueue_usher.kube.api import LIST_TIMEOUT, Api, ApiError, DeniedError, Resource
from kueue_usher.memo import Memo
from kueue_usher.policy.model import Values

T = TypeVar("T")
Need = Callable[["Loader"], Awaitable[T]]

EVERYWHERE = ("",)  # As the namespaces to read.


class Query(NamedTuple):
    """What narrows a need. Each in `needs` says which of these it heeds."""

    namespaces: Sequence[str] = EVERYWHERE
    is_wide: bool = False  # Whether other namespaces, and their queues and Workloads, are wanted too.
    kinds: Collection[Kind] = ()
    node_selector: str = ""
    values: Values | None = None  # In place of the installed ones.


class Loader:
    def __init__(self, api: Api, release_namespace: str = "", *, outlives_faults: bool = False) -> None:
        """With `outlives_faults`, what the API server fails to give is unknown, like what it refuses."""
        self.api, self.release_namespace, self.query = api, release_namespace, Query()
        self._outlives_faults = outlives_faults
        self._lookups = Lookups(api)
        self.forget()

    def forget(self) -> None:
        """Have every need read afresh, as for the next screen of a command that keeps watch."""
        self.unknown = View().unknown
        self.left_out: dict[str, str] = {}
        self._reads: dict[Need[Any], asyncio.Task[Any]] = {}

    async def read(self, *needs: Need[Any], query: Query | None = None) -> Snapshot:
        """Return these with all that was read before. `query` holds for new needs until another is given.

        Nothing is read twice, until `forget` is called.
        """
        self.query = query or self.query
        await asyncio.gather(*map(self.fetch, needs), return_exceptions=True)  # `result` raises the first.
        facts = {each.__name__: task.result() for each, task in self._reads.items()}
        parts = {name: need(facts.pop(name)) for name in ("inventory", "devices") if name in facts}
        view = facts.pop("view", View())
        if isinstance(view, UnknownError) and self._outlives_faults:
            self.unknown |= dict.fromkeys(TABLES, view)
            view = View()
        return Snapshot(
            view=replace(need(view), unknown={**self.unknown}, derived=Memo(), **parts),
            left_out={**self.left_out},
            lookups=self._lookups,
            **facts,
        )

    def fetch(self, wanted: Need[T]) -> Awaitable[T | UnknownError]:
        """However many needs rest on this one, it is read once."""
        if wanted not in self._reads:
            self._reads[wanted] = asyncio.create_task(self.attempt(wanted(self)))
        return self._reads[wanted]

    async def attempt(self, reading: Awaitable[T]) -> T | UnknownError:
        """One refusal hides no other fact. A cluster that cannot be reached is still an ApiError."""
        try:
            return await reading
        except UnknownError as error:
            return error
        except DeniedError as error:
            return ForbiddenError(error.cause)
        except ApiError as error:
            if error.status >= 500 and self._outlives_faults:
                return UnknownError(str(error), f"{error}; try again")
            raise

    async def list(
        self,
        resource: Resource,
        model: type[T],
        namespaces: Sequence[str] = EVERYWHERE,
        keep: Callable[[T], object] = lambda obj: True,
        **query: Any,
    ) -> list[T]:
        """A kind that is not installed has no objects. Only a page of those that are not kept is held."""
        found: list[T] = []
        query = {"metadata_only": model is Object, "timeout": LIST_TIMEOUT} | query
        try:
            for namespace in namespaces:
                async for page in self.api.list_pages(resource.path(namespace), model, **query):
                    found += filter(keep, page.items)
                    self.left_out |= page.odd
        except ApiError as error:
            if error.status != 404 or resource.api_version == "v1":
                raise
        return found
