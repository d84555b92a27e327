"""A cache for results that depend on what users submit, so it is bounded in bytes as well as in entries."""

from collections import OrderedDict
from collections.abc import Callable
from typing import Any, TypeVar, TypeVarTuple

import msgspec

T = TypeVar("T")
Ts = TypeVarTuple("Ts")
MAX_ENTRIES = 1024
MAX_KEY_BYTES = 4096

_encode = msgspec.msgpack.Encoder().encode


class Memo(OrderedDict[bytes, Any]):
    """The least recently used go first, so a stream of new keys leaves those that every review needs."""

    def recall(self, key: object, compute: Callable[[*Ts], T], *arguments: *Ts) -> T:
        """Return what `compute(*arguments)` gave for an equal key: anything that msgspec can encode."""
        try:
            packed = _encode(key)
        except OverflowError:
            return compute(*arguments)
        if packed in self:
            self.move_to_end(packed)
            known: T = self[packed]
            return known
        value = compute(*arguments)
        if len(packed) <= MAX_KEY_BYTES:
            self[packed] = value
            if len(self) > MAX_ENTRIES:
                self.popitem(last=False)
        return value
