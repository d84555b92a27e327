"""What this library needs of the Kubernetes client that it is handed."""

import asyncio
from collections.abc import Callable, Mapping
from typing import Any, Protocol, TypeVar, runtime_checkable

T_co = TypeVar("T_co", covariant=True)


@runtime_checkable
class Refusal(Protocol):
    """The exception of a request that failed."""

    status: int


class Cache(Protocol[T_co]):
    """Follows a collection while `run` runs. `error` is set for as long as that fails."""

    synced: asyncio.Event

    @property
    def items(self) -> Mapping[str, T_co]: ...

    @property
    def error(self) -> Exception | None: ...

    async def run(self) -> None: ...


class Client(Protocol):
    def watch(self, path: str, model: type[Any], on_change: Callable[[], None], **query: str) -> Cache[Any]:
        """Return a cache of the collection at `path`. `model` is a msgspec Struct with a `key`."""

    async def request(
        self, method: str, path: str, body: Any, *, query: dict[str, str], content_type: str
    ) -> object:
        """Send `body` as JSON, or raise a `Refusal`."""
