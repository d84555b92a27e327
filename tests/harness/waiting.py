"""Assertions about a cluster that settles in its own time, and work that goes on meanwhile."""

import threading
import time
from contextlib import contextmanager


def eventually(check, timeout=30, *, interval=None, message=None):
    """Return `check()` once it is truthy. It may also fail an `assert`, or look up what is not there yet.

    Without an `interval` it asks less often the longer it has waited.
    """
    began = time.monotonic()
    while True:
        cause = None
        try:
            if result := check():
                return result
            seen = f"last result: {result!r}"
        except (AssertionError, LookupError) as error:
            cause, seen = error, f"last error: {error!r}"
        if (waited := time.monotonic() - began) > timeout:
            raise AssertionError(f"{message or 'not true'} after {timeout} s; {seen}") from cause
        time.sleep(interval or min(0.05 + waited / 10, 0.5))


def consistently(check, duration=2, *, interval=0.2, message=None):
    """Fail unless `check()` stays truthy for `duration` seconds."""
    deadline = time.monotonic() + duration
    while time.monotonic() < deadline:
        result = check()
        assert result, f"{message or 'no longer true'}; result: {result!r}"
        time.sleep(interval)


@contextmanager
def repeating(act, interval):
    """Keep calling `act()` in the background for the length of the block."""
    done = threading.Event()

    def repeat():
        while not done.wait(interval):
            act()

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
