"""A cache that follows a collection of objects: list, then watch, and list again when that fails."""

import asyncio
import logging
import random
import time
from collections.abc import Callable, MutableMapping
from contextlib import aclosing
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Generic, NoReturn, TypeVar

import msgspec

from kueue_usher.api.meta import Model, Object, decode
from kueue_usher.kube.api import PAGE_SIZE, Api, ApiError, DeniedError, FailureStatus, read_answer, read_key

T = TypeVar("T", bound=Object)
log = logging.getLogger(__name__)

# A connection that died in silence looks like a quiet cluster. So the API server is told to end
# each watch soon, and one that outlasts that by the grace is given up.
WATCH_SECONDS = (15, 25)
GRACE_SECONDS = 5
LIST_SECONDS = 30
MIN_BACKOFF = 0.2
MAX_BACKOFF = 5.0
# The API server answers 429 until it has filled its cache of a kind, which our first request may have begun.
THROTTLED_SECONDS = 10
FORBIDDEN_SECONDS = 20  # Between tries at what we can do without.


class _WatchEvent(Model, frozen=True):
    type: str
    object: msgspec.Raw


@dataclass(eq=False)
class Watch(Generic[T]):
    """Keeps `items`, by `Object.key`, equal to the collection at `path` while `run` runs.

    A collection that the cluster does not serve is empty. An object that does not fit `model`, or for which
    `reduce` raises ValueError, is logged and absent. While the API server is away the items stay as they are.
    """

    api: Api
    path: str
    model: type[T]
    _: KW_ONLY
    name: str = ""  # Of the one object to follow, which may be all that RBAC allows.
    labels: str = ""  # A label selector.
    fields: str = ""  # A field selector.
    metadata_only: bool = False
    page_size: int = PAGE_SIZE  # Only one page is ever held whole: 5,000 nodes are 100 MB of JSON.
    reduce: Callable[[T], Any] = lambda obj: obj  # From an object to its item, or to None for no item.
    on_change: Callable[[Any, Any], None] = lambda old, new: None  # With None for an absent side.
    # Told after each list whether we may read the collection. With this, it is empty while we may not.
    on_access: Callable[[bool], None] | None = None
    items: MutableMapping[str, T] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.synced = asyncio.Event()
        self.heard_at = time.monotonic()
        self.error: ApiError | None = None
        self.changes = 0
        fields = f"metadata.name={self.name}" if self.name else self.fields
        options = {"labelSelector": self.labels, "fieldSelector": fields, "metadata_only": self.metadata_only}
        self._options: dict[str, Any] = {key: value for key, value in options.items() if value}
        self._version = ""
        self._logged_status: int | None = None

    @property
    def item(self) -> T | None:
        """The one of that `name`."""
        return next(iter(self.items.values()), None)

    async def run(self) -> NoReturn:
        backoff = MIN_BACKOFF
        while True:
            try:
                if not self._version:
                    await self._list()
                await self._follow()
                backoff, pause = MIN_BACKOFF, MIN_BACKOFF
            except ApiError as error:
                pause = max(backoff * random.uniform(0.5, 1), self._fail(error))
                backoff = min(backoff * 2, MAX_BACKOFF)
            await asyncio.sleep(pause)

    def _fail(self, error: ApiError) -> float:
        """Return the least time to wait before the next try."""
        if error.status != 429:  # A list is the last thing that a busy API server needs.
            self._version = ""
        if isinstance(error, DeniedError) and self.on_access:
            self._replace({})
            self.on_access(False)
            return FORBIDDEN_SECONDS
        is_passing = error.status == 429 and time.monotonic() - self.heard_at < THROTTLED_SECONDS
        if error.status == 404:
            self._replace({})
            if self.on_access:
                return FORBIDDEN_SECONDS
        elif error.status not in (410, self._logged_status) and not is_passing:
            self._logged_status = error.status
            log.warning("cannot watch %s, and will keep trying: %s", self.path, error)
        self.error = error
        return min(error.retry_after, MAX_BACKOFF)

    async def _list(self) -> None:
        listed: dict[str, T] = {}
        async for page in self.api.list_pages(
            self.path, msgspec.Raw, timeout=LIST_SECONDS, limit=str(self.page_size), **self._options
        ):
            for data in page.items:
                for key, obj in self._read(data).items():
                    known = self.items.get(key)  # Listing again must not hold everything twice.
                    listed[key] = known if known is not None and known == obj else obj
        self._replace(listed)
        self._version = page.metadata.resource_version
        if self.on_access:
            self.on_access(True)

    def _replace(self, listed: dict[str, T]) -> None:
        for key in self.items.keys() - listed.keys():
            self._put(key, None)
        for key, obj in listed.items():
            self._put(key, obj)
        self._note_contact()
        self.synced.set()

    async def _follow(self) -> None:
        seconds = random.randint(*WATCH_SECONDS)
        lines = self.api.stream(
            self.path,
            timeout=seconds + GRACE_SECONDS,
            timeoutSeconds=str(seconds),
            resourceVersion=self._version,
            allowWatchBookmarks="true",
            **self._options,
        )
        async with aclosing(lines):
            async for line in lines:
                self._apply(read_answer(line, _WatchEvent))
        self._note_contact()

    def _apply(self, event: _WatchEvent) -> None:
        if event.type == "ERROR":
            status = read_answer(event.object, FailureStatus)
            raise ApiError(status.code, status.message)
        subject = read_answer(event.object, Object)
        if event.type != "BOOKMARK":
            kept = {} if event.type == "DELETED" else self._read(event.object)
            self._put(subject.key, kept.get(subject.key))
        self._version = subject.metadata.resource_version
        self._note_contact()

    def _read(self, data: msgspec.Raw) -> dict[str, T]:
        """One odd object must not cost us the whole collection."""
        try:
            obj = decode(data, self.model)
            return {} if (kept := self.reduce(obj)) is None else {obj.key: kept}
        except (ValueError, RecursionError) as error:
            log.warning("ignoring %s in %s: %s", read_key(data), self.path, error)
            return {}

    def _note_contact(self) -> None:
        self.heard_at, self.error, self._logged_status = time.monotonic(), None, None

    def _put(self, key: str, new: T | None) -> None:
        old = self.items.get(key)
        if old == new:
            return
        if new is None:
            del self.items[key]
        else:
            self.items[key] = new
        self.changes += 1
        self.on_change(old, new)
