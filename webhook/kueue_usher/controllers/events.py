"""Warning Events, for people who never see the answer to a request."""

import asyncio
import logging
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import NamedTuple, NoReturn

from kueue_usher import keys
from kueue_usher.kube.api import Api, ApiError, Resource
from kueue_usher.kube.throttle import Throttle
from kueue_usher.text import make_printable

log = logging.getLogger(__name__)

EVENTS = Resource("v1", "events")
REPEAT_SECONDS = 300
MAX_REMEMBERED = 4096
MAX_NAME = 253
MAX_MESSAGE = 1024


class Notice(NamedTuple):
    namespace: str
    api_version: str
    kind: str
    name: str
    reason: str
    message: str
    is_audit: bool = False


class EventRecorder:
    def __init__(self, api: Api, clock: Callable[[], float] = time.monotonic) -> None:
        self.dropped = 0
        self._api = api
        self._clock = clock
        self._queue: asyncio.Queue[Notice] = asyncio.Queue(maxsize=256)
        self._sent_at: dict[int, float] = {}
        self._overall = Throttle(per_second=5, burst=100, clock=clock)
        self._by_namespace: dict[str, Throttle] = {}

    def record(self, notice: Notice, run: str = "") -> None:
        """Return at once. Objects of one `run`, such as a launch's pods, share an Event for each problem."""
        now, identity = self._clock(), hash(notice._replace(name=run or notice.name))
        if now - self._sent_at.get(identity, -REPEAT_SECONDS) < REPEAT_SECONDS:
            return
        if len(self._sent_at) >= MAX_REMEMBERED:
            self._sent_at.clear()
            self._by_namespace.clear()
        # One noisy namespace must not use up the others' share.
        share = self._by_namespace.setdefault(notice.namespace, Throttle(0.5, burst=25, clock=self._clock))
        if self._queue.full() or share.reserve() is None or self._overall.reserve() is None:
            self.dropped += 1
            return
        self._sent_at[identity] = now
        # The API server checks a name only after its review, and takes any text in an Event.
        name, message = _fit(notice.name, MAX_NAME), _fit(notice.message, MAX_MESSAGE)
        self._queue.put_nowait(notice._replace(name=name, message=message))

    async def run(self) -> NoReturn:
        while True:
            notice = await self._queue.get()
            now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
            labels = {keys.MODE_KEY: "audit"} if notice.is_audit else {}
            event = {
                "metadata": {"generateName": "kueue-usher-", "labels": labels},
                "type": "Warning",
                "reason": notice.reason,
                "message": notice.message,
                "involvedObject": {
                    "apiVersion": notice.api_version,
                    "kind": notice.kind,
                    "namespace": notice.namespace,
                    "name": notice.name,
                },
                "source": {"component": "kueue-usher"},
                "firstTimestamp": now,
                "lastTimestamp": now,
                "count": 1,
            }
            try:
                await self._api.create(EVENTS.path(notice.namespace), event)
            except ApiError as error:
                self.dropped += 1
                log.debug("cannot record an Event in %s: %s", notice.namespace, error)


def _fit(text: str, limit: int) -> str:
    return make_printable(text[:limit])[:limit]
