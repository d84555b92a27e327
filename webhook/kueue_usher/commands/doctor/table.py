"""The results, for a person to read on one screen."""

import textwrap
from collections import Counter
from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from kueue_usher.commands.doctor.checks import CHECKS, Result
from kueue_usher.commands.doctor.facts import Verdict
from kueue_usher.diagnosis.cause import count_noun
from kueue_usher.text import list_names, make_printable

MAX_FINDINGS = 5  # Of one check.
_LABELS = {
    Verdict.OK: ("ok", "green"),
    Verdict.WARNING: ("warning", "yellow"),
    Verdict.FAULT: ("FAULT", "bold red"),
    Verdict.NOT_MADE: ("not made", "dim"),
}
_LABEL_WIDTH = 10
_MIN_TEXT_WIDTH = 30


def print_table(console: Console, results: Sequence[Result]) -> None:
    """Print what passed, then what could not be checked, and last, nearest the prompt, what needs doing."""
    unmade: dict[str, list[str]] = {}
    for each in results:
        if each.status is Verdict.OK:
            _print(console, each.status, each.check.ljust(max(map(len, CHECKS)) + 2), each.detail)
        elif each.detail:
            unmade.setdefault(each.detail, []).append(
                f"the rest of {each.check}" if each.findings else each.check
            )
    for reason, checks in unmade.items():
        _print(console, Verdict.NOT_MADE, "", f"{', '.join(checks)}: {reason}")
    for each in results:
        _print_findings(console, each)
    found = Counter(finding.severity for each in results for finding in each.findings)
    counts = [count_noun(found[Verdict.FAULT], "fault"), count_noun(found[Verdict.WARNING], "warning")]
    if unmade:
        counts.append(count_noun(sum(map(len, unmade.values())), "check") + " not made")
    console.print(f"\n{', '.join(counts)}.")


def _print_findings(console: Console, result: Result) -> None:
    for finding in result.findings[:MAX_FINDINGS]:
        console.print()
        _print(console, finding.severity, "", f"{result.check}: {finding.message}")
        if finding.subjects:
            _print(console, None, "in:  ", list_names(finding.subjects))
        advice, program, arguments = finding.fix.partition("kubectl ")
        _print(console, None, "fix: ", advice or "run:")
        if program:  # On one line, however long, so that it can be pasted.
            console.print(" " * (_LABEL_WIDTH + 5) + make_printable(program + arguments), soft_wrap=True)
    if (rest := len(result.findings) - MAX_FINDINGS) > 0:
        _print(console, None, "", f"... and {rest} more from {result.check}, which -o json lists")


def _print(console: Console, status: Verdict | None, head: str, text: str) -> None:
    """Wrap only at spaces, so that names stay whole."""
    label, style = _LABELS[status] if status else ("", "")
    width = max(console.width - _LABEL_WIDTH - len(head), _MIN_TEXT_WIDTH)
    lines = textwrap.wrap(make_printable(text), width, break_long_words=False, break_on_hyphens=False)
    body = ("\n" + " " * (_LABEL_WIDTH + len(head))).join(lines)
    console.print(Text.assemble((label.ljust(_LABEL_WIDTH), style), head, body), soft_wrap=True)
