"""Answers for a person to read. Times are the caller's local ones."""

import textwrap
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta

from rich.console import Console
from rich.text import Text

from kueue_usher.answers.answer import Party, RunAnswer
from kueue_usher.diagnosis.cause import State
from kueue_usher.diagnosis.pods import RUNNING
from kueue_usher.text import make_printable

MAX_SHOWN = 3
COLUMNS = ("NAME", "USER", "STATE", "REASON", "NEEDS", "QUEUE", "PLACE", "STARTS")
_STATES = {
    State.WAITING: "is waiting",
    State.ADMITTED: "is admitted, and not all its pods run",
    State.RUNNING: "is running",
    State.STOPPED: "is stopped",
    State.FINISHED: "has ended",
    State.UNQUEUED: "is in no queue",
}

INDENT = 11


def write_headline(answer: RunAnswer) -> str:
    state = "is waiting for quota" if answer.reason == "WaitingForQuota" else _STATES[answer.state]
    place = f", and is {_make_ordinal(answer.position)} in line" if answer.position else ""
    queue = f" in queue {answer.queue}" if answer.queue and answer.state is State.WAITING else ""
    return f"{answer.kind} {answer.namespace}/{answer.name} {state}{place}{queue}."


def list_rows(answer: RunAnswer, now: datetime) -> Iterator[tuple[str, str]]:
    """Yield each line's label and text. Further lines under one label have none."""
    is_said = answer.reason in ("WaitingForQuota", "Succeeded") or answer.message == RUNNING
    supply = ", ".join(f"{each.free} of {each.quota} {each.pool}" for each in answer.free)
    ahead = answer.position - 1 if answer.position else len(answer.ahead)
    condition = answer.start_unknown or answer.assumes
    sections = {
        "Why": [] if is_said else [answer.message],
        "For": [_describe(answer.preempted_by, now)] if answer.preempted_by else [],
        "Needs": [answer.needs + (f". Free: {supply}" if supply else "")] if answer.needs else [],
        "Holds": [answer.summary + _describe_end(answer, now)] if _holds(answer) else [],
        "Ahead": _list_parties(answer.ahead, now, ahead),
        "Held by": _list_parties(answer.holders, now),
        "Rivals": _list_parties([each for each in answer.rivals if not _is_ahead(each, answer)], now),
        "Blocked": [f"by the unqueued pod {each}" for each in _list_parties(answer.unqueued_pods, now)],
        "Starts": [describe_start(answer.starts_at, condition, answer.not_before, now)] if condition else [],
        "Sooner": answer.suggestions,
        "User": [_name_user(answer)] if answer.user else [],
        "Also": _count_rest([f"{each} goes by this name" for each in answer.others], len(answer.others)),
        "Unseen": answer.unchecked,
    }
    for label, lines in sections.items():
        yield from (("" if number else label, line) for number, line in enumerate(lines))


def list_cells(answer: RunAnswer, now: datetime) -> tuple[str, ...]:
    start = (
        _format_time(answer.starts_at, now) if answer.starts_at else "unknown" * bool(answer.start_unknown)
    )
    name, place = f"{answer.kind.lower()}/{answer.name}", str(answer.position or "")
    cells = (
        name,
        _name_user(answer),
        answer.state,
        answer.reason,
        answer.summary,
        answer.queue,
        place,
        start,
    )
    return tuple(each or "-" for each in cells)


def describe_start(time: datetime | None, condition: str, not_before: datetime | None, now: datetime) -> str:
    """`condition` is what the time assumes, or why there is none."""
    if time:
        return f"{'about ' * (time > now)}{_format_time(time, now)}, {condition}"
    bound = f"; not before {_format_time(not_before, now)}" if not_before and not_before > now else ""
    return f"unknown, because {condition}{bound}"


def _holds(answer: RunAnswer) -> bool:
    return bool(answer.summary) and answer.state in (State.ADMITTED, State.RUNNING)


def _is_ahead(party: Party, answer: RunAnswer) -> bool:
    return any((each.namespace, each.workload) == (party.namespace, party.workload) for each in answer.ahead)


def _list_parties(parties: Sequence[Party], now: datetime, total: int = 0) -> list[str]:
    return _count_rest([_describe(each, now) for each in parties[:MAX_SHOWN]], max(total, len(parties)))


def _count_rest(lines: Sequence[str], total: int) -> list[str]:
    shown = [*lines[:MAX_SHOWN]]
    if total <= len(shown):
        return shown
    return (
        [*shown[:-1], f"{shown[-1]}; {total - len(shown)} more"]
        if shown
        else [f"{total} that you may not see"]
    )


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


def _make_ordinal(number: int) -> str:
    suffix = {1: "st", 2: "nd", 3: "rd"}.get(number % 10, "th") if number % 100 not in (11, 12, 13) else "th"
    return f"{number}{suffix}"


def print_answer(console: Console, answer: RunAnswer, now: datetime, width: int | None = None) -> None:
    console.print(Text(make_printable(write_headline(answer)), "bold"))
    for label, text in list_rows(answer, now):
        lines = textwrap.wrap(
            make_printable(text), max(20, (width or console.width) - INDENT), break_on_hyphens=False
        )
        style = {"Sooner": "green"}.get(label, "dim")
        console.print(Text.assemble((f"  {label}".ljust(INDENT), style), f"\n{' ' * INDENT}".join(lines)))


def print_list(console: Console, answers: Sequence[RunAnswer], namespace: str, now: datetime) -> None:
    if not answers:
        console.print(make_printable(f"Nothing in namespace {namespace} is waiting."))
        return
    rows = [COLUMNS, *([*map(make_printable, list_cells(each, now))] for each in answers)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    lines += [make_printable(f"Unseen: {each}") for each in answers[0].unchecked]
    console.out("\n".join(lines))
