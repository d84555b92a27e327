"""A token bucket. Anyone who can submit a pod can make us ask the API server, so all asking is limited."""

import time
from collections.abc import Callable


class Throttle:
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
