"""Writes the Events that are due, at a bounded rate."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime

from msgspec import field

from kueue_usher.controllers.events import EVENTS
from kueue_usher.kube.api import Api, ApiError
from kueue_usher.kube.throttle import Throttle
from kueue_usher.manager.bulletin import Bulletin, News, Told
from kueue_usher.objects.meta import Model, Owner

log = logging.getLogger(__name__)

COMPONENT = "kueue-usher-controller"
PER_SECOND, BURST = 50, 400
WRITERS = 5
ROUND_SECONDS = 3  # After this, what is still due may no longer be true.
MERGE_PATCH = "application/merge-patch+json"


class _Event(Model, frozen=True):
    involved_object: Owner = field(default_factory=Owner)
    type: str = ""
    reason: str = ""
    message: str = ""
    last_timestamp: datetime | None = None
    count: int = 1


def format_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


class Announcer:
    def __init__(self, api: Api, bulletin: Bulletin) -> None:
        self.outcomes = Counter(written=0, refused=0, failed=0)
        self._api, self._bulletin = api, bulletin
        self._throttle = Throttle(PER_SECOND, BURST)
        self._deadline = 0.0

    async def recall(self) -> None:
        """Learn what was told before a restart. Without that, each Event is written over once more."""
        try:
            async for page in self._api.list_pages(
                EVENTS.path(), _Event, fieldSelector=f"source={COMPONENT}"
            ):
                for it in page.items:
                    at = min(it.last_timestamp.timestamp(), time.time()) if it.last_timestamp else 0
                    told = Told(it.type, it.reason, it.message, at, it.count)
                    self._bulletin.recall(it.involved_object.uid, told)
        except ApiError as error:
            log.warning("cannot list the Events that were written earlier: %s", error)

    async def announce(self, now: float) -> None:
        """Write as many as the rate allows. The others stay due."""
        if due := self._bulletin.list_due(now):
            self._deadline, shared = time.monotonic() + ROUND_SECONDS, iter(due)
            await asyncio.gather(*(self._work(shared, now) for _ in range(WRITERS)))

    async def _work(self, due: Iterator[News], now: float) -> None:
        for news in due:
            if time.monotonic() > self._deadline or self._throttle.reserve() is None:
                return
            told = self._bulletin.find_told(news)
            writes = told.writes + 1 if told else 1
            try:
                await self._write(news, format_time(now), writes)
                self.outcomes["written"] += 1
            except ApiError as error:
                log.debug("cannot write an Event in %s: %s", news.namespace, error)
                if error.is_passing:
                    self.outcomes["failed"] += 1
                    return
                self.outcomes["refused"] += 1  # As in a namespace that is being deleted. The refresh retries.
            self._bulletin.note_told(news, now, writes)

    async def _write(self, news: News, stamp: str, writes: int) -> None:
        subject, name = news.subject, news.event_name
        changes = {"message": news.message, "lastTimestamp": stamp}
        event = changes | {
            "metadata": {"name": name},
            "involvedObject": {
                "apiVersion": subject.api_version,
                "kind": subject.kind,
                "namespace": news.namespace,
                "name": subject.name,
                "uid": subject.uid,  # `kubectl describe` selects by it.
            },
            "type": news.type,
            "reason": news.reason,
            "source": {"component": COMPONENT},
            "firstTimestamp": stamp,
            "count": 1,
        }
        create = ("POST", EVENTS.path(news.namespace), event, "application/json")
        patch = ("PATCH", EVENTS.path(news.namespace, name), changes | {"count": max(writes, 2)}, MERGE_PATCH)
        # It may have expired, or be there from a cause that has come back or an answer that was lost.
        attempts = [patch, create] if writes > 1 else [create, patch]
        for method, path, body, content_type in attempts:
            try:
                await self._api.request(method, path, body, content_type=content_type)
                return
            except ApiError as error:
                if error.status not in (404, 409) or method == attempts[-1][0]:
                    raise
