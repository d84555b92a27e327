"""Rows and columns for a person to read. Text from a cluster or a file stays text."""

import textwrap
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from kueue_usher.text import make_printable

if TYPE_CHECKING:
    from rich.console import Console

MIN_WIDTH = 30


def print_row(console: "Console", label: str, text: str, style: str = "", label_style: str = "") -> None:
    """Wrap the text beside its label, and only at spaces, so that names stay whole."""
    width = max(console.width - len(label), MIN_WIDTH)
    lines = textwrap.wrap(make_printable(text), width, break_long_words=False, break_on_hyphens=False)
    console.out(label, style=label_style, end="", highlight=False)
    console.out(f"\n{' ' * len(label)}".join(lines), style=style, highlight=False)


def print_fix(console: "Console", indent: str, fix: str) -> None:
    """A kubectl command at its end gets one line, however long, so that it can be pasted."""
    advice, program, arguments = fix.partition("kubectl ")
    print_row(console, f"{indent}fix: ", advice or "run:")
    if program:
        console.print(make_printable(f"{indent}     {program}{arguments}"), soft_wrap=True)


def align_columns(headings: Sequence[str], rows: Iterable[Sequence[object]], figures: int = 0) -> list[str]:
    """Return the header and lines. The last `figures` columns are set to the right. None is a dash."""
    cells = [headings, *(["-" if it is None else make_printable(str(it)) for it in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    sides = "<" * (len(widths) - figures) + ">" * figures
    layout = "  ".join(f"{{:{side}{width}}}" for side, width in zip(sides, widths, strict=True))
    return [layout.format(*row).rstrip() for row in cells]
