"""Markdown tables, and figures judged against their targets."""


def write_table(title, method, header, rows):
    lines = ["| " + " | ".join(map(str, row)) + " |" for row in (header, ["---"] * len(header), *rows)]
    return "\n".join([f"## {title}", "", method, "", *lines, ""])


def judge(is_met):
    return "met" if is_met else "**missed**"


def at_most(value, limit, unit="", digits=2):
    return f"{value:.{digits}f}{unit} (≤ {limit:g}: {judge(value <= limit)})"


def at_least(value, limit):
    return f"{value:.2f} (≥ {limit:g}: {judge(value >= limit)})"


def in_ms(seconds, digits=3):
    return f"{seconds * 1000:.{digits}f} ms"
