"""What the controller publishes for one namespace. Whoever may edit ConfigMaps there can forge it."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Annotated, Self

import msgspec
from msgspec.structs import replace

from kueue_usher.answers.answer import Prospect
from kueue_usher.api.meta import ConfigMap

KEY = "runs.json"
MAX_BYTES = 2**19  # Half of what a ConfigMap holds, and room for some 7,000 runs.
ROW_BYTES = 75
# A reader may read only its own namespace, so a board's age is how it learns that the controller has died.
RENEW_SECONDS = 1800
SLACK_SECONDS = 120  # A controller that is up is never this far behind.
STALE_SECONDS = RENEW_SECONDS + SLACK_SECONDS
DRIFT = 0.01  # A start that moves by a smaller share of the wait is no news.
LAG = 0.25  # An earliest start moves with the clock, and one that lags by this share is still true.

_Number = Annotated[int, msgspec.Meta(ge=0, le=2**34)]  # 0 stands for none. A time is in seconds.


class Board(msgspec.Struct, rename="camel"):
    written: _Number = 0
    is_whole: bool = True
    shared: list[Prospect] = []  # What runs have alike.
    # By the Workload's UID: which of those is its own, its position, its start, and its earliest start.
    runs: dict[str, tuple[_Number, _Number, _Number, _Number]] = {}

    @classmethod
    def build(cls, prospects: Iterable[tuple[str, Prospect]], now: float) -> Self:
        """If there is no room for all, those at the back of their lines are left out."""
        board, indexes, size = cls(int(now)), dict[bytes, int](), 0
        for uid, each in sorted(prospects, key=lambda it: (it[1].position or 0, it[0])):
            common = replace(each, position=None, starts_at=None, not_before=None)
            encoded = msgspec.json.encode(common)
            if (size := size + ROW_BYTES + len(encoded) * (encoded not in indexes)) > MAX_BYTES:
                board.is_whole = False
                break
            if indexes.setdefault(encoded, len(indexes)) == len(board.shared):
                board.shared.append(common)
            start, earliest = (int(it.timestamp()) if it else 0 for it in (each.starts_at, each.not_before))
            board.runs[uid] = indexes[encoded], each.position or 0, start, earliest
        return board

    @classmethod
    def read(cls, stored: ConfigMap) -> Self:
        """One that cannot be read is empty."""
        try:
            return msgspec.json.decode(stored.data.get(KEY, ""), type=cls)
        except (ValueError, RecursionError):
            return cls()

    def find(self, uid: str) -> Prospect | None:
        if not (row := self.runs.get(uid)) or row[0] >= len(self.shared):
            return None
        start, earliest = (datetime.fromtimestamp(each, UTC) if each else None for each in row[2:])
        return replace(self.shared[row[0]], position=row[1] or None, starts_at=start, not_before=earliest)

    def is_like(self, old: "Board") -> bool:
        """Whether a person would read the same in both."""

        def is_near(new: int, told: int, lag: float) -> bool:
            return abs(new - told) <= max(2, (lag if new > told else DRIFT) * (min(new, told) - self.written))

        if (self.is_whole, self.shared, self.runs.keys()) != (old.is_whole, old.shared, old.runs.keys()):
            return False
        rows = ((row, old.runs[uid]) for uid, row in self.runs.items())
        return all(a[:2] == b[:2] and all(map(is_near, a[2:], b[2:], (DRIFT, LAG))) for a, b in rows)
