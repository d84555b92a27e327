"""Prints answers on a terminal."""

import textwrap
from collections.abc import Sequence
from datetime import datetime

from rich.console import Console
from rich.text import Text

from kueue_usher.text import make_printable
from kueue_usher.why.answer import Answer
from kueue_usher.why.table import COLUMNS, list_cells, list_rows, write_headline

INDENT = 11


def print_answer(console: Console, answer: Answer, now: datetime, width: int | None = None) -> None:
    console.print(Text(make_printable(write_headline(answer)), "bold"))
    for label, text in list_rows(answer, now):
        lines = textwrap.wrap(
            make_printable(text), max(20, (width or console.width) - INDENT), break_on_hyphens=False
        )
        style = {"Sooner": "green"}.get(label, "dim")
        console.print(Text.assemble((f"  {label}".ljust(INDENT), style), f"\n{' ' * INDENT}".join(lines)))


def print_list(console: Console, answers: Sequence[Answer], namespace: str, now: datetime) -> None:
    if not answers:
        console.print(make_printable(f"Nothing in namespace {namespace} is waiting."))
        return
    rows = [COLUMNS, *([*map(make_printable, list_cells(each, now))] for each in answers)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    lines += [make_printable(f"Unseen: {each}") for each in answers[0].unchecked]
    console.out("\n".join(lines))
