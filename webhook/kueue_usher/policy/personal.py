"""The names of the LocalQueues that stand behind one with `perUser`, such as `main--alice-high-2bd806c96ef7`.

There is one for each namespace, user and priority class. Its name says which queue and class it is for.
"""

import re
from functools import lru_cache
from hashlib import sha256

MAX_SHARED_NAME = 49  # With the rest, it has to fit in a label.
MAX_QUEUES = 500  # In one namespace.
# Every ending goes, or one more on a user's queue would pass that queue off as a shared one.
_PERSONAL = re.compile(r"(.{1,253}?)(?:--(?:[a-z0-9]+-)*[0-9a-f]{12})+")


@lru_cache(maxsize=4096)
def name_personal(namespace: str, shared: str, user: str, priority: str) -> str:
    """It differs by namespace: in preemption, Kueue does not compare the use of queues of one name."""
    words = "-".join(
        re.findall("[a-z0-9]+", f"{user.rpartition(':')[2].partition('@')[0]} {priority}".lower())
    )
    readable = words[: max(MAX_SHARED_NAME - len(shared) - 1, 0)].rstrip("-")
    ending = _digest(f"{namespace}/{user}")[:8] + _digest(priority)[:4]
    return f"{shared}--{readable}{'-' if readable else ''}{ending}"


def find_shared(name: str) -> str:
    """Return the queue that this one stands behind, or else the name as it is."""
    return found[1] if "--" in name and (found := _PERSONAL.fullmatch(name)) else name


def is_personal(name: str) -> bool:
    return find_shared(name) != name


def is_for_priority(name: str, priority: str) -> bool:
    return name.endswith(_digest(priority)[:4])


@lru_cache(maxsize=256)
def _digest(text: str) -> str:
    return sha256(text.encode()).hexdigest()
