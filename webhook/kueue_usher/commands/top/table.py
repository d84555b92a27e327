"""The usage, for a person to read."""

from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from kueue_usher.commands.top.usage import UsageReport, UserUsage
from kueue_usher.diagnosis.pools import PoolUsage
from kueue_usher.text import make_printable

MIN_BAR, MAX_BAR = 10, 40
_FIGURES_WIDTH = 55  # Of the pools' columns between the name and the bar.
# Each has a character of its own, for a terminal without colour and one without Unicode.
_PARTS = {
    "admitted": ("█#", "green"),
    "unqueued": ("▒x", "red"),
    "free": ("·.", "dim"),
    "waiting": ("░+", "yellow"),
}

Cell = str | int | Text | None


def print_table(console: Console, usage: UsageReport) -> None:
    if not usage.pools:
        console.print("No ClusterQueue has quota for an accelerator.")
        return
    names = [each.name for each in usage.pools]

    def name(pool: str, resource: str) -> str:
        return f"{pool} ({resource})" if names.count(pool) > 1 else pool

    pools: list[list[Cell]] = [
        [
            name(it.name, it.resource),
            it.nodes,
            it.allocatable,
            _limit(it.quota),
            it.admitted,
            it.unqueued,
            it.waiting,
        ]
        for it in usage.pools
    ]
    width = min(console.width - _FIGURES_WIDTH - max(len(str(row[0])) for row in pools), MAX_BAR)
    has_bars, is_plain = console.is_terminal and width >= MIN_BAR, console.options.ascii_only
    for row, pool in zip(pools, usage.pools, strict=True):
        row += [draw_bar(pool, width, is_plain)] if has_bars else []
    _print(console, ["POOL"], ["NODES", "DEVICES", "QUOTA", "ADMITTED", "UNQUEUED", "WAITING"], pools)
    if has_bars:
        legend = (
            Text.assemble((marks[is_plain], style), f" {part}") for part, (marks, style) in _PARTS.items()
        )
        console.print(Text("  ").join(legend))

    queues: list[list[Cell]] = [
        [it.name, name(it.pool, it.resource), _limit(it.quota), it.admitted, it.waiting]
        for it in usage.queues
    ]
    users: list[list[Cell]] = [
        [_name_user(it), it.namespace, name(it.pool, it.resource), it.runs, it.admitted, it.waiting]
        for it in usage.users
    ]
    unqueued: list[list[Cell]] = [
        [f"{it.kind.lower()}/{it.name}", it.namespace, it.user, it.pool or it.resource, it.reason, it.devices]
        for it in usage.unqueued
    ]
    for words, figures, rows in (
        (["QUEUE", "POOL"], ["QUOTA", "ADMITTED", "WAITING"], queues),
        (["USER", "NAMESPACE", "POOL"], ["RUNS", "ADMITTED", "WAITING"], users),
        (["OWNER", "NAMESPACE", "USER", "POOL", "REASON"], ["UNQUEUED"], unqueued),
    ):
        if rows:
            console.print()
            _print(console, words, figures, rows)


def draw_bar(pool: PoolUsage, width: int, is_plain: bool = False) -> Text:
    """Show the pool's devices, or its quota where it has no nodes here, and then what is waited for."""
    used = pool.admitted + (pool.unqueued or 0)
    free = max((pool.allocatable or pool.quota or 0) - used, 0)
    # A long line would squeeze the rest out of sight.
    amounts = [pool.admitted, pool.unqueued or 0, free, min(pool.waiting, (used + free) or 1)]
    cells = [max(each * width // sum(amounts), 1) if each else 0 for each in amounts]
    if any(cells):
        cells[cells.index(max(cells))] += width - sum(cells)
    parts = zip(_PARTS.values(), cells, strict=True)
    return Text.assemble(*((marks[is_plain] * count, style) for (marks, style), count in parts))


def _print(
    console: Console, words: Sequence[str], figures: Sequence[str], rows: Iterable[list[Cell]]
) -> None:
    table = Table(box=None, pad_edge=False, header_style="bold")
    for heading in words:
        table.add_column(heading, overflow="fold")
    for heading in figures:
        table.add_column(heading, justify="right", no_wrap=True)
    for row in rows:
        table.add_row(*(it if isinstance(it, Text) else Text(_show(it)) for it in row))
    console.print(table)


def _show(cell: str | int | None) -> str:
    return "-" if cell is None else make_printable(str(cell))


def _limit(quota: int | None) -> Cell:
    return "any" if quota is None else quota


def _name_user(row: UserUsage) -> str:
    return f"{row.user} (self-declared)" if row.self_declared else row.user or "(unknown)"
