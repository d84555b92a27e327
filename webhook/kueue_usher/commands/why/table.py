"""Answers for a person to read. Times are the caller's local ones."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from typing import TYPE_CHECKING

from kueue_usher.answers.answer import Party, RunAnswer
from kueue_usher.commands.printing import align_columns, print_row
from kueue_usher.diagnosis.cause import State
from kueue_usher.diagnosis.causes import OUT_OF_TURN
from kueue_usher.diagnosis.pods import RUNNING
from kueue_usher.text import count_noun, make_ordinal, make_printable

if TYPE_CHECKING:  # JSON does without it.
    from rich.console import Console

MAX_SHOWN = 3
WHY_COLUMNS = ("NAME", "USER", "STATE", "REASON", "NEEDS", "QUEUE", "PLACE", "STARTS")
RUNS_COLUMNS = ("NAME", "USER", "STATE", "REASON", "ASKS", "POOL", "PLACE", "STARTS", "ENDS")
_STATES = {
    State.WAITING: "is waiting",
    State.ADMITTED: "is admitted, and not all its pods run",
    State.RUNNING: "is running",
    State.STOPPED: "is stopped",
    State.FINISHED: "has ended",
    State.UNQUEUED: "is in no queue",
}

OVERTAKING = "Kueue starts whatever fits the free quota, even while a larger, more urgent run waits"
INDENT = 11


def write_headline(answer: RunAnswer) -> str:
    state = "is waiting for quota" if answer.reason == "WaitingForQuota" else _STATES[answer.state]
    place = f", and is {make_ordinal(answer.position)} in line" if answer.position else ""
    queue = f" in queue {answer.queue}" if answer.queue and answer.state is State.WAITING else ""
    return f"{answer.kind} {answer.namespace}/{answer.name} {state}{place}{queue}."


def list_rows(answer: RunAnswer, now: datetime) -> Iterator[tuple[str, str]]:
    """Yield each line's label and text. Further lines under one label have none."""
    is_said = answer.reason in ("WaitingForQuota", "Succeeded") or answer.message == RUNNING
    supply = ", ".join(f"{each.free} of {each.quota} {each.pool}" for each in answer.free)
    others = [answer.held_by_others] if answer.as_of and answer.held_by_others else []
    pools = f" in pool {' and '.join(answer.pools)}" if set(answer.pools) - {*answer.summary.split()} else ""
    passing = f"by {count_noun(answer.overtaken_by, 'later run')}: {OVERTAKING}"
    condition = answer.start_unknown or answer.assumes
    sections = {
        "Why": [] if is_said and OUT_OF_TURN not in answer.message else [answer.message],
        "For": [_describe(answer.preempted_by, now)] if answer.preempted_by else [],
        "Needs": [answer.needs + (f". Free: {supply}" if supply else "")] if answer.needs else [],
        "Holds": [answer.summary + pools + _describe_end(answer, now)] if _holds(answer) else [],
        "Borrows": ["that quota, so it is preempted if its owners need it back"] if answer.borrowed else [],
        "Ahead": _list_parties(answer.ahead, now, answer.ahead_count),
        "Held by": _list_parties(answer.holders, now) + others,
        "Rivals": _list_parties(answer.rivals, now),
        "Passed": [passing] if answer.overtaken_by else [],
        "Blocked": [f"by the unqueued pod {each}" for each in _list_parties(answer.unqueued_pods, now)],
        "Starts": [describe_start(answer.starts_at, condition, answer.not_before, now)] if condition else [],
        "Sooner": answer.suggestions,
        "User": [_name_user(answer)] if answer.user else [],
        "Also": _count_rest([f"{each} goes by this name" for each in answer.others], len(answer.others)),
        "As of": [_describe_age(answer.as_of, now)] if answer.as_of else [],
        "Unseen": answer.unchecked,
    }
    for label, lines in sections.items():
        yield from (("" if number else label, line) for number, line in enumerate(lines))


def list_cells(answer: RunAnswer, now: datetime) -> dict[str, str]:
    unknown = "unknown" if answer.start_unknown else ""
    return {
        "NAMESPACE": answer.namespace,
        "NAME": f"{answer.kind.lower()}/{answer.name}",
        "USER": _name_user(answer),
        "STATE": answer.state,
        "REASON": "" if answer.reason == "Running" else answer.reason,
        **dict.fromkeys(("NEEDS", "ASKS"), answer.summary),
        "QUEUE": answer.queue,
        "POOL": ",".join(answer.pools) + " (borrowed)" * answer.borrowed,
        "PLACE": str(answer.position or ""),
        "STARTS": _format_time(answer.starts_at, now) if answer.starts_at else unknown,
        "ENDS": _format_time(answer.ends_at, now) if answer.ends_at else "",
    }


def describe_start(time: datetime | None, condition: str, not_before: datetime | None, now: datetime) -> str:
    """`condition` is what the time assumes, or why there is none."""
    if time:
        return f"{'about ' * (time > now)}{_format_time(time, now)}, {condition}"
    bound = f"; not before {_format_time(not_before, now)}" if not_before and not_before > now else ""
    return f"unknown, because {condition}{bound}"


def _holds(answer: RunAnswer) -> bool:
    return bool(answer.summary) and answer.state in (State.ADMITTED, State.RUNNING)


def _describe_age(time: datetime, now: datetime) -> str:
    minutes = max(0, int((now - time).total_seconds() // 60))
    age = f"{count_noun(minutes, 'minute')} ago" if minutes else "under a minute ago"
    return f"{age}, when the controller last published a change"


def _list_parties(parties: Sequence[Party], now: datetime, total: int = 0) -> list[str]:
    return _count_rest([_describe(each, now) for each in parties[:MAX_SHOWN]], max(total, len(parties)))


def _count_rest(lines: Sequence[str], total: int) -> list[str]:
    shown = [*lines[:MAX_SHOWN]]
    if not shown:
        return [f"{count_noun(total, 'run')} of other teams"] if total else []
    return [*shown[:-1], f"{shown[-1]}; {total - len(shown)} more"] if total > len(shown) else shown


def _describe(party: Party, now: datetime) -> str:
    user = f" ({party.user}{', self-declared' * party.self_declared})" if party.user else ""
    rest = _describe_end(party, now) or (f", priority {party.priority}" if party.priority else "")
    return f"{party.namespace}/{party.name}{user}{party.summary and ', '}{party.summary}{rest}"


def _describe_end(party: Party, now: datetime) -> str:
    return f", until {_format_time(party.ends_at, now)} at the latest" if party.ends_at else ""


def _name_user(party: Party) -> str:
    return party.user + " (self-declared)" * party.self_declared


def _format_time(time: datetime, now: datetime) -> str:
    if time <= now:
        return "now"
    local = time.astimezone(now.tzinfo)
    if time - now < timedelta(minutes=2):
        return f"{local:%H:%M:%S}"
    return f"{local:%H:%M}" if local.date() == now.date() else f"{local:%a} {local.day} {local:%b %H:%M}"


def print_answer(console: "Console", answer: RunAnswer, now: datetime) -> None:
    console.out(make_printable(write_headline(answer)), style="bold", highlight=False)
    for label, text in list_rows(answer, now):
        style = "green" if label == "Sooner" else "dim"
        print_row(console, f"  {label}".ljust(INDENT), text, label_style=style)


def print_list(
    console: "Console", answers: Sequence[RunAnswer], now: datetime, columns: Sequence[str], nothing: str
) -> None:
    """A cell with nothing in it is blank in `runs`, and a dash in `why`."""
    blank, cells = "-" * (columns is WHY_COLUMNS), (list_cells(each, now) for each in answers)
    rows = ([each[name] or blank for name in columns] for each in cells)
    lines = align_columns(columns, rows) if answers else [nothing]
    if times := [each.as_of for each in answers if each.as_of]:
        lines.append(f"As of {_describe_age(min(times), now)}.")
    lines += [f"Unseen: {it}" for it in dict.fromkeys(it for each in answers for it in each.unchecked)]
    console.out("\n".join(map(make_printable, lines)))
