"""A cache for results that depend on what users submit, so it is bounded in bytes as well as in entries."""

from collections.abc import Callable
from typing import Any, TypeVar

import msgspec

T = TypeVar("T")
MAX_ENTRIES = 2048
MAX_KEY_BYTES = 2048

_encode = msgspec.msgpack.Encoder().encode


class Memo(dict[bytes, Any]):
    def recall(self, key: object, compute: Callable[[], T]) -> T:
        """Return what `compute` gave for an equal key, which is anything that msgspec can encode."""
        try:
            packed = _encode(key)
        except OverflowError:
            return compute()
        try:
            value: T = self[packed]
        except KeyError:
            value = compute()
            if len(packed) <= MAX_KEY_BYTES:
                if len(self) >= MAX_ENTRIES:
                    self.clear()
                self[packed] = value
        return value
