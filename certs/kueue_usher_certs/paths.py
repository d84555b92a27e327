"""The secret path by which a replica knows the API server, which shows no credentials. No I/O and no clock.

The API server quotes the path to any user whose call fails, so a path is short-lived. It is a serial number,
signed with a key that never leaves the webhook configuration. A replica can therefore admit a later path than
it has heard of, and no call fails because its watch is behind.
"""

import hmac
import re
import secrets
from collections.abc import Collection
from datetime import datetime, timedelta
from typing import NamedTuple

# Some calls fail where no replica can see it.
MAX_AGE = timedelta(hours=1)

_SIGNED = re.compile(r"/mutate/([0-9]{1,12})-[0-9a-f]{32}")


class SignedPath(NamedTuple):
    key: str
    path: str


class Paths:
    """Call `observe`, then ask. A replaced path is admitted for `grace`, and none is replaced sooner."""

    def __init__(self, grace: timedelta) -> None:
        self.is_open = False  # Whether a path that anyone could guess is in force.
        self._is_foreign = False  # Someone else has set it, as 0.2.0's chart does. It is theirs to remove.
        self._grace = grace
        self._key = ""
        self._current = ""  # Empty unless every entry has the same path, signed with the key.
        self._since: datetime | None = None
        self._is_shown = False
        self._last_seen: dict[str, datetime] = {}

    @property
    def is_published(self) -> bool:
        return self._is_foreign or bool(self._current)

    def observe(self, key: str, paths: Collection[str], now: datetime) -> None:
        """Take in the configuration's key, and the path of each entry."""
        self._key = key
        self._is_foreign = any(path and not _SIGNED.fullmatch(path) for path in paths)
        first = next(iter(paths), "")
        current = first if set(paths) == {first} and self._read_serial(first) else ""
        if current != self._current:
            self._current, self._since, self._is_shown = current, now, False
        recent = {path: seen for path, seen in self._last_seen.items() if now - seen < self._grace}
        # From the removal of an open path until we can write ours, the API server calls "/".
        self.is_open = self._is_foreign or (self.is_open and not current)
        in_use = [*paths, "/"] if self.is_open else paths
        self._last_seen = recent | dict.fromkeys(filter(None, in_use), now)

    def admits(self, path: str) -> bool:
        return path in self._last_seen or self._read_serial(path) > self._read_serial(self._current) > 0

    def suspect(self) -> None:
        """A call may have failed, so the path may have been shown."""
        self._is_shown = True

    def plan(self, now: datetime) -> SignedPath | None:
        """Return what every entry should get, or None if they are good as they are."""
        if self._is_foreign:
            return None
        if self._current and self._since and now - self._since < (self._grace if self._is_shown else MAX_AGE):
            return None
        key = self._key if self._current else secrets.token_hex(32)
        # By the clock, so that a configuration restored from a backup does not repeat its paths.
        return SignedPath(key, _sign(key, max(int(now.timestamp()), self._read_serial(self._current) + 1)))

    def _read_serial(self, path: str) -> int:
        """Return 0 unless the key signed it."""
        match = _SIGNED.fullmatch(path)
        serial = int(match[1]) if match and self._key else 0
        return serial if serial and hmac.compare_digest(path, _sign(self._key, serial)) else 0


def _sign(key: str, serial: int) -> str:
    return f"/mutate/{serial}-{hmac.digest(key.encode(), b'%d' % serial, 'sha256')[:16].hex()}"
