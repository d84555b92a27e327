"""What state a run is in, and why."""

from datetime import timedelta
from enum import StrEnum

import msgspec

from kueue_usher.text import make_printable

MAX_QUOTED_MESSAGE = 300
SHORT_OF_QUOTA = ("WaitingForQuota", "QuotaBorrowed")  # As reasons.


class State(StrEnum):
    WAITING = "waiting"
    ADMITTED = "admitted"  # Not all its pods run.
    RUNNING = "running"
    STOPPED = "stopped"
    FINISHED = "finished"
    UNQUEUED = "unqueued"


class Cause(msgspec.Struct, frozen=True, gc=False):
    """The message names nothing of another tenant's, and stays the same while the line moves."""

    state: State
    reason: str  # It has a row in docs/waiting.md, or is one of the webhook's.
    message: str
    is_hopeless: bool = False  # Whether it can never start unless the run or the configuration changes.
    is_broken: bool = False  # Whether it was admitted, and some of its pods cannot run.


OVERDUE_AFTER = timedelta(minutes=1)
# Kueue looks again at every run that it has set aside whenever a Workload of the cohort is deleted.
OVERDUE = Cause(
    State.WAITING,
    "Overdue",
    "There has been quota for it for over a minute, and Kueue has not admitted it. Kueue can overlook a run "
    "after a namespace is deleted: delete it and submit it again. If that does not help, Kueue may be down.",
)


def end_sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:].rstrip('. ')}."


def pass_on(message: str) -> str:
    """Make what another controller wrote fit to be part of a sentence."""
    text = make_printable(" ".join(message.split())).rstrip(".:")
    return text if len(text) <= MAX_QUOTED_MESSAGE else text[:MAX_QUOTED_MESSAGE] + "..."
