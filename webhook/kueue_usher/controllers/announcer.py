"""Which Event each run is owed and when, written at a bounded rate. Times are in seconds since the epoch."""

import asyncio
import hashlib
import logging
import math
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import chain, zip_longest
from typing import NamedTuple

from msgspec import field

from kueue_usher.api.meta import Model, Owner
from kueue_usher.controllers.events import EVENTS
from kueue_usher.diagnosis.cause import State
from kueue_usher.diagnosis.stalls import Hang, Stall
from kueue_usher.kube.api import Api, ApiError
from kueue_usher.kube.throttle import Throttle
from kueue_usher.policy.scalars import format_duration

SETTLE_SECONDS = 4  # Most runs are admitted sooner, and need no Event.
# Each run in a line is `Pending` for a moment whenever quota is freed, and a group while it is created.
PASSING_REASONS = ("Pending", "GroupIncomplete", "NoWorkload")
PASSING_SECONDS = 15
REFRESH_SECONDS = 1800  # The API server drops an Event an hour after its last write.
# A run whose cause flaps gets this many writes, and then one in each interval.
BURST, INTERVAL_SECONDS = 10, 300

_ORDINARY_REASONS = ("PodsStarting", "PodsMissing", "Admitted", "OnHold")
_LEADS = {
    Hang.NEVER_STARTS: "It can never start as things stand. ",
    Hang.NO_RUNNING_PODS: "It holds quota, and has had no running pod for over {}. ",
    Hang.NO_WORKLOAD: "It has had no Workload for over {}. ",
}

log = logging.getLogger(__name__)

COMPONENT = "kueue-usher-controller"
PER_SECOND, CLUSTER_BURST = 50, 400
WRITERS = 5
ROUND_SECONDS = 3  # After this, what is still due may no longer be true.
MERGE_PATCH = "application/merge-patch+json"


class News(NamedTuple):
    namespace: str
    subject: Owner
    type: str
    reason: str
    message: str
    delay: int = SETTLE_SECONDS  # How long it must be true before it is told.

    @property
    def event_name(self) -> str:
        """The same from every process, so that the API server itself refuses a duplicate."""
        digest = hashlib.sha256(f"{self.subject.uid} {self.type} {self.reason}".encode()).hexdigest()
        return f"kueue-usher-{digest[:24]}"


def word_news(stall: Stall, now: datetime, patience: timedelta) -> News | None:
    """Return None for what every run goes through."""
    namespace, subject, cause = stall.namespace, stall.subject, stall.cause
    text = (
        f"{cause.message} For more, run: kueue-usher why -n {namespace} {subject.kind.lower()}/{subject.name}"
    )
    if stall.hang and stall.is_stuck(now, patience):
        lead = _LEADS[stall.hang].format(format_duration(int(patience.total_seconds())))
        return News(namespace, subject, "Warning", cause.reason, lead + text)
    if cause.reason in _ORDINARY_REASONS or cause.state is State.RUNNING:
        return None
    if cause.state is State.STOPPED and cause.reason != "Deactivated":
        return News(namespace, subject, "Warning", cause.reason, text, delay=0)
    delay = PASSING_SECONDS if cause.reason in PASSING_REASONS else SETTLE_SECONDS
    return News(namespace, subject, "Normal", cause.reason, text, delay)


class Told(NamedTuple):
    """The latest Event on an object."""

    type: str
    reason: str
    message: str
    at: float
    writes: int = 1


@dataclass(slots=True)
class _Entry:
    news: News | None = None
    since: float = 0  # When `news` got its reason.
    waiting_since: float = 0  # Since when it has had news of any reason.
    told: Told | None = None
    has_lapsed: bool = False  # Whether the run has stopped waiting since `told`.
    debt: float = 0  # When its writes will have been paid for, at one in each interval.

    @property
    def is_told(self) -> bool:
        news, told = self.news, self.told
        return bool(news and told and not self.has_lapsed and news[2:5] == told[:3])

    @property
    def due_at(self) -> float:
        if not self.news:
            return math.inf
        if self.told and self.is_told:
            return self.told.at + REFRESH_SECONDS
        settled_at = self.since + self.news.delay
        if self.has_lapsed or not self.told:  # A cause that never settles must not mean silence.
            settled_at = min(settled_at, self.waiting_since + PASSING_SECONDS)
        return max(settled_at, self.debt - (BURST - 1) * INTERVAL_SECONDS)


class Bulletin:
    def __init__(self) -> None:
        self._entries: dict[str, _Entry] = defaultdict(_Entry)  # By the subject's UID.
        self._next_due = math.inf

    def recall(self, uid: str, told: Told) -> None:
        """Note an Event that an earlier process wrote."""
        entry = self._entries[uid]
        if not entry.told or entry.told.at < told.at:
            entry.told = told

    def post(self, all_news: Iterable[News], now: float) -> None:
        """Replace what is true. Of several for one object, the gravest counts."""
        latest = {
            it.subject.uid: it for it in sorted(all_news, key=lambda it: (it.type, it.reason, it.message))
        }
        for uid in self._entries.keys() - latest.keys():
            entry = self._entries[uid]
            entry.news, entry.has_lapsed = None, True
            if entry.debt <= now:
                del self._entries[uid]
        for uid, news in latest.items():
            entry = self._entries[uid]
            if not entry.news:
                entry.waiting_since = now
            if not entry.news or entry.news.reason != news.reason:
                entry.since = now
            if entry.news != news:
                entry.news, self._next_due = news, now

    def list_due(self, now: float) -> list[News]:
        """Return changes before refreshes, and namespaces in turn, so that a sweep delays only itself."""
        if now < self._next_due:
            return []
        changes: list[News] = []
        refreshes: list[News] = []
        self._next_due = math.inf
        for entry in self._entries.values():
            due_at = entry.due_at
            self._next_due = min(self._next_due, due_at)
            if entry.news and due_at <= now:
                (refreshes if entry.is_told else changes).append(entry.news)
        return [*_take_turns(changes), *_take_turns(refreshes)]

    def find_told(self, news: News) -> Told | None:
        """Return the object's latest Event, if it is the one for this news."""
        told = self._entries[news.subject.uid].told
        return told if told and (told.type, told.reason) == (news.type, news.reason) else None

    def note_told(self, news: News, now: float, writes: int) -> None:
        entry = self._entries[news.subject.uid]
        entry.told, entry.has_lapsed = Told(news.type, news.reason, news.message, now, writes), False
        entry.debt = max(entry.debt, now) + INTERVAL_SECONDS


def _take_turns(all_news: Iterable[News]) -> Iterator[News]:
    by_namespace = defaultdict(list)
    for news in sorted(all_news, key=lambda it: it.type != "Warning"):
        by_namespace[news.namespace].append(news)
    return filter(None, chain.from_iterable(zip_longest(*by_namespace.values())))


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
        self._throttle = Throttle(PER_SECOND, CLUSTER_BURST)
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
