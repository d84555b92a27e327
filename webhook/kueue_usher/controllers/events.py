"""The one writer of Events, and the webhook's loop that sends them to people who never see its answers."""

import asyncio
import hashlib
import logging
import time
from collections.abc import Callable
from typing import NamedTuple, NoReturn

from msgspec.structs import replace

from kueue_usher import keys
from kueue_usher.api.events import WEBHOOK
from kueue_usher.api.meta import Json, Owner
from kueue_usher.kube.api import EVENTS, MERGE_PATCH, Api, ApiError
from kueue_usher.kube.throttle import Throttle
from kueue_usher.text import make_printable

log = logging.getLogger(__name__)

REPEAT_SECONDS = 300
MAX_REMEMBERED = 4096
MAX_NAME = 253
MAX_MESSAGE = 1024


class Notice(NamedTuple):
    """What an Event is to say."""

    namespace: str
    subject: Owner
    type: str
    reason: str
    message: str
    is_audit: bool = False


def format_time(seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


async def write_event(api: Api, source: str, notice: Notice, now: float, count: int = 1) -> None:
    """A subject with a UID has one Event for each reason, which is renewed. `count` includes this write."""
    subject, stamp = notice.subject, format_time(now)
    is_renewed = subject.uid and source != WEBHOOK  # The webhook may only create Events.
    digest = hashlib.sha256(f"{subject.uid} {notice.type} {notice.reason}".encode()).hexdigest()
    name = f"kueue-usher-{digest[:24]}"  # The same from every process, so there can be no duplicate.
    metadata: Json = {"name": name} if is_renewed else {"generateName": "kueue-usher-"}
    if notice.is_audit:
        metadata["labels"] = {keys.MODE_KEY: "audit"}
    changes = {"message": notice.message, "lastTimestamp": stamp, "count": max(count, 2)}
    event = changes | {
        "metadata": metadata,
        "involvedObject": {
            "apiVersion": subject.api_version,
            "kind": subject.kind,
            "namespace": notice.namespace,
            "name": subject.name,
            "uid": subject.uid,  # `kubectl describe` selects by it.
        },
        "type": notice.type,
        "reason": notice.reason,
        "source": {"component": source},
        "firstTimestamp": stamp,
        "count": 1,
    }

    async def create() -> None:
        await api.create(EVENTS.path(notice.namespace), event)

    async def renew() -> None:
        await api.request("PATCH", EVENTS.path(notice.namespace, name), changes, content_type=MERGE_PATCH)

    # It may have expired, or be there from a cause that has come back or an answer that was lost.
    first, second = (renew, create) if count > 1 else (create, renew)
    try:
        await first()
    except ApiError as error:
        if error.status not in (404, 409) or not is_renewed:
            raise
        await second()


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
        now, subject = self._clock(), notice.subject
        identity = hash(notice._replace(subject=replace(subject, name=run or subject.name)))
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
        subject = replace(subject, name=_fit(subject.name, MAX_NAME))
        self._queue.put_nowait(notice._replace(subject=subject, message=_fit(notice.message, MAX_MESSAGE)))

    async def run(self) -> NoReturn:
        while True:
            notice = await self._queue.get()
            try:
                await write_event(self._api, WEBHOOK, notice, time.time())
            except ApiError as error:
                self.dropped += 1
                log.debug("cannot record an Event in %s: %s", notice.namespace, error)


def _fit(text: str, limit: int) -> str:
    return make_printable(text[:limit])[:limit]
