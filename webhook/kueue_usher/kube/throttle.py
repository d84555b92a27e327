"""Anyone who can submit a pod can make us ask the API server, so asking is limited and batched."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from kueue_usher.kube.api import ApiError

S = TypeVar("S")
T = TypeVar("T")

Lane = TypeVar("Lane", bound=Hashable)
Question = TypeVar("Question", bound=Hashable)
Reply = TypeVar("Reply")

MAX_UNDER_WAY = 16  # Lanes. Each has one place in the line for these, however much waits in it.


class Throttle:
    """A token bucket."""

    def __init__(self, per_second: float, burst: int, clock: Callable[[], float] = time.monotonic) -> None:
        self._interval = 1 / per_second
        self._credit = (burst - 1) / per_second
        self._clock = clock
        self._due = 0.0

    def reserve(self, patience: float = 0) -> float | None:
        """Take a turn and return the seconds until it comes. If that is too long, return None."""
        now = self._clock()
        wait = max(self._due - self._credit - now, 0)
        if wait > patience:
            return None
        self._due = max(self._due, now) + self._interval
        return wait


async def call_until(deadline: float, call: Callable[[], Awaitable[T]]) -> T:
    """Try again when a busy API server says so. Raise TimeoutError at the deadline, a `time.monotonic()`."""
    async with asyncio.timeout(deadline - time.monotonic()):
        while True:
            try:
                return await call()
            except ApiError as error:
                pause = error.retry_after or 1
                if error.status != 429 or time.monotonic() + pause > deadline:
                    raise
            await asyncio.sleep(pause)


async def call_each(call: Callable[[S], Awaitable[T]], subjects: Iterable[S], at_once: int) -> list[T]:
    turns = asyncio.Semaphore(at_once)

    async def take_turn(subject: S) -> T:
        async with turns:
            return await call(subject)

    return await asyncio.gather(*map(take_turn, subjects))


@dataclass(slots=True)
class _Batch(Generic[Question, Reply]):
    replies: asyncio.Future[Mapping[Question, Reply]]
    questions: dict[Question, None] = field(default_factory=dict)
    deadline: float = 0


class Batches(Generic[Lane, Question, Reply]):
    """`work(lane, questions, deadline)` replies to those that it can. A lane calls it once in `interval`."""

    def __init__(
        self,
        work: Callable[[Lane, list[Question], float], Awaitable[Mapping[Question, Reply]]],
        interval: float,
    ) -> None:
        self._work = work
        self._interval = interval
        self._waiting: dict[Lane, _Batch[Question, Reply]] = {}
        self._lanes: dict[Lane, asyncio.Task[None]] = {}
        self._under_way = asyncio.Semaphore(MAX_UNDER_WAY)

    async def ask(self, lane: Lane, question: Question, deadline: float) -> Reply | None:
        """Return the reply from work that begins after this call, or None if there is none in time."""
        if not (batch := self._waiting.get(lane)):
            batch = self._waiting[lane] = _Batch(asyncio.get_running_loop().create_future())
        batch.questions[question], batch.deadline = None, max(batch.deadline, deadline)
        if lane not in self._lanes:
            self._lanes[lane] = asyncio.create_task(self._run(lane))
        await asyncio.wait([batch.replies], timeout=deadline - time.monotonic())
        return batch.replies.result().get(question) if batch.replies.done() else None

    async def _run(self, lane: Lane) -> None:
        while lane in self._waiting:
            async with self._under_way:
                batch, started = self._waiting.pop(lane), time.monotonic()
                try:
                    batch.replies.set_result(await self._work(lane, list(batch.questions), batch.deadline))
                except Exception as error:  # A bug fails these reviews, and not the lane's later ones.
                    batch.replies.set_exception(error)
            await asyncio.sleep(started + self._interval - time.monotonic())
        del self._lanes[lane]
