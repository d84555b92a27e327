"""What the controller's Events say. Times are in UTC, since a reader's zone is not known."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Literal, NamedTuple

from kueue_usher import keys
from kueue_usher.answers.answer import Prospect
from kueue_usher.api.events import BORROWING, ENDING, SLIPPED
from kueue_usher.api.meta import Owner
from kueue_usher.api.workloads import Workload
from kueue_usher.controllers.events import Notice
from kueue_usher.diagnosis.forecast import ROUGH, Unknown
from kueue_usher.diagnosis.owners import find_topmost
from kueue_usher.diagnosis.stalls import Hang, Stall
from kueue_usher.jobs.kinds import KINDS, UNQUEUEABLE
from kueue_usher.policy.scalars import format_duration
from kueue_usher.scheduler.usage import find_end, read_time_allowed
from kueue_usher.text import make_ordinal

# A start is news once it has moved by this long, and by this share of the wait.
SLIP_SECONDS, SLIP_SHARE = 300, 0.25
# The owner is warned with this share of the time limit left, or this long if that is less.
WARNING_SHARE, MAX_WARNING_SECONDS = 0.2, 12 * 3600

_ORDINARY_REASONS = ("PodsStarting", "PodsMissing", "Admitted", "OnHold", "Running")
FINAL_REASONS = ("TimeLimitExceeded", "CheckRejected", "RetriesExhausted", "Edited")
_LEADS = {
    Hang.NEVER_STARTS: "It can never start as things stand. ",
    Hang.NO_RUNNING_PODS: "It holds quota, and has had no running pod for over {}. ",
    Hang.SOME_PODS_DOWN: "It holds quota, and some of its pods have been down for over {}. ",
    Hang.NO_WORKLOAD: "It has had no Workload for over {}. ",
}
_TIME = "%Y-%m-%d %H:%M UTC"
_OVERTAKEN = " Later runs that fit the free quota are overtaking it."
# Its repeats are bounded, since a tenant can write an Event of any length under our name.
_PLACE = re.compile(
    r" It is (\d{1,9})\w\w in line(?:, and should start about (.{16} UTC))?.{1,300}?(?= For more, run: )"
)


def word_stall(
    stall: Stall, now: datetime, stuck_after: timedelta, prospect: Prospect | None = None
) -> Notice | None:
    """Return None for what every run goes through."""
    namespace, subject, cause = stall.namespace, stall.subject, stall.cause
    text = (
        f"{cause.message}{_word_place(prospect) if prospect and not cause.is_hopeless else ''} "
        f"For more, run: kueue-usher why -n {namespace} {subject.kind.lower()}/{subject.name}"
    )
    if stall.hang and stall.hang in _LEADS and stall.is_stuck(now, stuck_after):
        lead = _LEADS[stall.hang].format(format_duration(int(stuck_after.total_seconds())))
        return Notice(namespace, subject, "Warning", cause.reason, lead + text)
    if cause.reason in _ORDINARY_REASONS and not cause.is_broken:
        return None
    severity = "Warning" if cause.reason in (*FINAL_REASONS, "Overdue") else "Normal"
    return Notice(namespace, subject, severity, cause.reason, text)


def word_unqueued(namespace: str, subject: Owner, trouble: tuple[str, str] | None = None) -> Notice:
    if trouble:
        fix = f"Its pods {trouble[0]}: {trouble[1]}."
    elif subject.group_kind in UNQUEUEABLE:
        fix = f"Kueue cannot queue a {subject.kind}: use a Deployment, or ask an admin to lower the quota."
    else:
        where = "" if subject.group_kind in KINDS else " on its pods"
        fix = f'To queue it, create it again with the label {keys.PREFIX}enabled: "true"{where}'
        fix += ", and with no nodeName." if subject.kind == "Pod" else "."
    text = f"It holds accelerators that no quota counts, so runs that Kueue admits may find no room. {fix}"
    return Notice(namespace, subject, "Warning", "NotQueued", text)


def _word_place(prospect: Prospect) -> str:
    if not prospect.position:
        return ""
    start = f"its start is unknown, because {prospect.start_unknown}"
    start = f"should start about {prospect.starts_at:{_TIME}}" if prospect.starts_at else start
    rough, passed = ROUGH * (ROUGH in prospect.assumes), _OVERTAKEN if prospect.overtaken_by else ""
    return f" It is {make_ordinal(prospect.position)} in line, and {start}{rough}.{passed}"


class _Told(NamedTuple):
    """A message is all that a restart finds of what was told, so the rest is read from that."""

    rest: str
    place: int = 0
    start: float | None = None  # Infinite behind a run with no time limit.

    @classmethod
    def read(cls, message: str) -> "_Told":
        if not (found := _PLACE.search(message)):
            return cls(message)
        start = math.inf if Unknown.NO_TIME_LIMIT in found[0] else None
        with suppress(ValueError):  # Tenants can write Events too.
            start = datetime.fromisoformat((found[2] or "").replace(" UTC", "Z")).timestamp()
        return cls(message.replace(found[0], ""), int(found[1]), start)

    @property
    def stretch(self) -> int:
        """The first four places, and then each half of the way: 5 to 8, 9 to 16 and so on."""
        return self.place if self.place <= 4 else 2 + (self.place - 1).bit_length()


def _is_far(old: float | None, new: float | None, now: float) -> bool:
    if old is None or new is None or old == new:
        return old != new
    return abs(new - old) > max(SLIP_SECONDS, SLIP_SHARE * (min(old, new) - now))


def compare_messages(old: str, new: str, now: float) -> Literal["same", "moved", "changed"]:
    """A line that moves up by one must not cost a write for each run in it."""
    if old == new:
        return "same"
    before, after = _Told.read(old), _Told.read(new)
    # Any change in a cohort shuffles its rough starts, and moves the replay's end. Those wait for a renewal.
    is_rough = all(ROUGH in each or Unknown.TOO_FAR in each for each in (old, new))
    if before.rest != after.rest or (_is_far(before.start, after.start, now) and not is_rough):
        return "changed"
    return "same" if (before.stretch, _OVERTAKEN in old) == (after.stretch, _OVERTAKEN in new) else "moved"


def word_slip(told: str, notice: Notice, now: float) -> Notice | None:
    before, after = _Told.read(told), _Told.read(notice.message)
    was, start = before.start, after.start
    if not (was and start and start > was and _is_far(was, start, now)):
        return None
    if _OVERTAKEN in notice.message:
        why = "later runs that fit the free quota have overtaken it, as Kueue lets them whatever its priority"
    elif after.place > before.place:
        why = "more urgent runs have joined the line"
    else:
        why = "the quota that it waits for has shrunk, or has gone to runs that end later"
    text = f"Its start has slipped from {_word_start(was)} to {_word_start(start)}: {why}."
    return notice._replace(type="Warning", reason=SLIPPED, message=text)


def _word_start(start: float) -> str:
    if start == math.inf:
        return "the end of a run with no time limit"
    return f"about {datetime.fromtimestamp(start, UTC):{_TIME}}"


def find_warning_time(workload: Workload) -> datetime | None:
    lead = min(WARNING_SHARE * (read_time_allowed(workload) or 0), MAX_WARNING_SECONDS)
    return (end := find_end(workload)) and end - timedelta(seconds=lead)


def word_tenure(workload: Workload, prospect: Prospect, now: datetime) -> Iterator[Notice]:
    """Tell one that runs what could end it."""
    if not workload.find_condition("Admitted") or workload.find_condition("Evicted"):
        return
    notice = partial(Notice, workload.metadata.namespace, find_topmost(workload))
    if (time := find_warning_time(workload)) and time <= now:
        text = f"It reaches its time limit at {find_end(workload):{_TIME}}, and is then stopped."
        yield notice("Warning", ENDING, f"{text} Save its work before that.")
    if prospect.borrowed:
        text = "It runs on quota that its queue has borrowed, and is preempted if the owners need that back."
        yield notice("Normal", BORROWING, text)
