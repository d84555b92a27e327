"""Which Event each run is owed and when, written at a bounded rate. Times are in seconds since the epoch."""

import asyncio
import logging
import math
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, zip_longest

from kueue_usher.api.events import ASIDES, CONTROLLER, Event
from kueue_usher.api.meta import Owner
from kueue_usher.controllers.events import Notice, write_event
from kueue_usher.controllers.notices import FINAL_REASONS, compare_messages, word_slip
from kueue_usher.kube.api import EVENTS, Api, ApiError
from kueue_usher.kube.throttle import Throttle

log = logging.getLogger(__name__)

SETTLE_SECONDS = 4  # Most runs are admitted sooner, and need no Event.
PASSING_SECONDS = 15
# The API server drops an Event an hour after its last write. The rest of that is time to renew 30,000.
REFRESH_SECONDS = 3000
# A run whose cause flaps gets this many writes, and then one in each interval.
BURST, INTERVAL_SECONDS = 10, 300
PER_SECOND, CLUSTER_BURST = 50, 400
WRITERS = 5
MAX_RECALLED = 4096  # Of a message. A tenant can write one of any length under our name.
ROUND_SECONDS = 3  # After this, what is still due may no longer be true.

_UNTOLD = Event(count=0)
# Each run in a line is `Pending` for a moment whenever quota is freed, and a group while it is created.
_PASSING_REASONS = ("Pending", "GroupIncomplete", "NoWorkload")


def _read_delay(notice: Notice) -> int:
    """Return how long it must be true before it is told."""
    if notice.reason in FINAL_REASONS:
        return 0
    is_passing = notice.type == "Normal" and notice.reason in _PASSING_REASONS
    return PASSING_SECONDS if is_passing else SETTLE_SECONDS


def _identify(subject: Owner, reason: str) -> tuple[str, str]:
    """A run has one state, and each aside stands beside that."""
    return subject.uid, reason if reason in ASIDES else ""


@dataclass(slots=True)
class _Standing:
    """What is true of one object, and what it has been told."""

    notice: Notice | None = None
    since: float = 0  # When `notice` got its reason.
    waiting_since: float = 0  # Since when it has had a notice of any reason.
    told: Event = _UNTOLD  # Its latest.
    told_at: float = -math.inf
    has_lapsed: bool = False  # Whether the run has stopped waiting since `told`.
    debt: float = 0  # When its writes will have been paid for, at one in each interval.

    def count_writes(self, notice: Notice) -> int:
        """Return how often its Event has been written, if that is the object's latest."""
        return self.told.count if (self.told.type, self.told.reason) == (notice.type, notice.reason) else 0

    def compare(self, notice: Notice, now: float) -> str:
        if self.has_lapsed or not self.count_writes(notice):
            return "changed"
        if notice.reason in FINAL_REASONS:  # Less is known of a run once it is gone, so what was said stands.
            return "same"
        return compare_messages(self.told.message, notice.message, now)

    def find_due(self, notice: Notice, news: str) -> float:
        if news == "same":
            return self.told_at + REFRESH_SECONDS
        settled_at = self.since + _read_delay(notice)
        if self.has_lapsed or self.told is _UNTOLD:  # A cause that never settles must not mean silence.
            settled_at = min(settled_at, self.waiting_since + PASSING_SECONDS)
        burst = BURST // 2 if news == "moved" else BURST  # The rest is kept for a new cause.
        return max(settled_at, self.debt - (burst - 1) * INTERVAL_SECONDS)


class EventQueue:
    def __init__(self) -> None:
        self._standings: dict[tuple[str, str], _Standing] = defaultdict(_Standing)
        self._next_due = math.inf

    def recall(self, event: Event, at: float) -> None:
        """Note an Event that an earlier process wrote."""
        standing = self._standings[_identify(event.involved_object, event.reason)]
        if standing.told_at < at:
            message = event.message[:MAX_RECALLED]
            standing.told = Event(type=event.type, reason=event.reason, message=message, count=event.count)
            standing.told_at = at

    def post(self, notices: Iterable[Notice], now: float) -> None:
        """Replace what is true. Of several for one object, the gravest counts."""
        ranked = sorted(notices, key=lambda it: (it.type, it.reason, it.message))
        latest = {_identify(each.subject, each.reason): each for each in ranked}
        for key in self._standings.keys() - latest.keys():
            standing = self._standings[key]
            standing.notice, standing.has_lapsed = None, True
            if standing.debt <= now:
                del self._standings[key]
        for key, notice in latest.items():
            standing = self._standings[key]
            if not standing.notice:
                standing.waiting_since = now
            if not standing.notice or standing.notice.reason != notice.reason:
                standing.since = now
            if standing.notice != notice:
                standing.notice, self._next_due = notice, now

    def list_due(self, now: float) -> list[Notice]:
        """Return changes before refreshes, and namespaces in turn, so that a sweep delays only itself."""
        if now < self._next_due:
            return []
        changes: list[Notice] = []
        refreshes: list[Notice] = []
        self._next_due = math.inf
        for standing in self._standings.values():
            if notice := standing.notice:
                due_at = standing.find_due(notice, news := standing.compare(notice, now))
                self._next_due = min(self._next_due, due_at)
                if due_at <= now:
                    (refreshes if news == "same" else changes).append(notice)
        return [*_take_turns(changes), *_take_turns(refreshes)]

    def list_writes(self, notice: Notice, now: float) -> list[tuple[Notice, int]]:
        """Return it, after any word that its start has slipped. Each has the count for its Event."""
        standing = self._standings[_identify(notice.subject, notice.reason)]
        slip = None if standing.has_lapsed else word_slip(standing.told.message, notice, now)
        return [*([(slip, 1)] if slip else []), (notice, standing.count_writes(notice) + 1)]

    def note_told(self, notice: Notice, now: float) -> None:
        standing = self._standings[_identify(notice.subject, notice.reason)]
        count = standing.count_writes(notice) + 1
        standing.told = Event(type=notice.type, reason=notice.reason, message=notice.message, count=count)
        standing.told_at, standing.has_lapsed = now, False
        standing.debt = max(standing.debt, now) + INTERVAL_SECONDS


def _take_turns(notices: Iterable[Notice]) -> Iterator[Notice]:
    by_namespace = defaultdict(list)
    for notice in sorted(notices, key=lambda it: it.type != "Warning"):
        by_namespace[notice.namespace].append(notice)
    return filter(None, chain.from_iterable(zip_longest(*by_namespace.values())))


class Announcer:
    def __init__(self, api: Api, queue: EventQueue) -> None:
        self.outcomes = Counter(written=0, refused=0, failed=0)
        self._api, self._queue = api, queue
        self._throttle = Throttle(PER_SECOND, CLUSTER_BURST)

    async def recall(self) -> None:
        """Learn what was told before a restart. Without that, each Event is written over once more."""
        pages = self._api.list_pages(EVENTS.path(), Event, fieldSelector=f"source={CONTROLLER}")
        try:
            async for page in pages:
                for event in page.items:
                    self._queue.recall(event, min(event.time, time.time()))
        except ApiError as error:
            log.warning("cannot list the Events that were written earlier: %s", error)

    async def announce(self, now: float) -> None:
        """Write as many as the rate allows. The others stay due."""
        if due := self._queue.list_due(now):
            deadline, shared = time.monotonic() + ROUND_SECONDS, iter(due)
            await asyncio.gather(*(self._work(shared, now, deadline) for _ in range(WRITERS)))

    async def _work(self, due: Iterator[Notice], now: float, deadline: float) -> None:
        for notice in due:
            if time.monotonic() > deadline or self._throttle.reserve() is None:
                return
            try:
                for each, count in self._queue.list_writes(notice, now):
                    if each is not notice:
                        self._throttle.reserve(math.inf)
                    await write_event(self._api, CONTROLLER, each, now, count)
                    self.outcomes["written"] += 1
            except ApiError as error:
                log.debug("cannot write an Event in %s: %s", notice.namespace, error)
                if error.is_passing:
                    self.outcomes["failed"] += 1
                    return
                self.outcomes["refused"] += 1  # As in a namespace that is being deleted. The refresh retries.
            self._queue.note_told(notice, now)
