"""Anyone who can submit a pod can make us ask the API server, so all asking is limited, by us and by it."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

from kueue_usher.kube.api import ApiError

S = TypeVar("S")
T = TypeVar("T")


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
