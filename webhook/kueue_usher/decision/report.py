"""What a step of the decision found wrong, or could not know."""

from enum import IntEnum
from typing import NamedTuple

import msgspec

from kueue_usher.api.view import Ref
from kueue_usher.jobs.groups import GroupKey
from kueue_usher.scheduler.demand import Finding
from kueue_usher.text import make_printable


class Severity(IntEnum):
    WARNING = 1  # Never denied.
    PROBLEM = 2  # Denied, unless `onProblem` is `warn`.
    REFUSAL = 3  # Always denied.
    FORBIDDEN = 4  # Likewise, because of an admin's limit.
    FAILURE = 5  # We could not decide, so the failure policy does.


class Problem(NamedTuple):
    reason: str  # Each has a row in docs/troubleshooting.md.
    text: str
    severity: Severity = Severity.PROBLEM

    @property
    def message(self) -> str:
        return "kueue-usher: " + make_printable(self.text)


class Report(msgspec.Struct, frozen=True, gc=False):
    """Reports add up, in order."""

    problems: tuple[Problem, ...] = ()
    doubts: tuple[Ref | GroupKey, ...] = ()  # What a fresh read may show to be otherwise.
    unchecked: tuple[str, ...] = ()  # Checks for which the view has no facts.

    def __add__(self, other: "Report") -> "Report":
        if self is CLEAN or other is CLEAN:
            return other if self is CLEAN else self
        return Report(
            self.problems + other.problems, self.doubts + other.doubts, self.unchecked + other.unchecked
        )

    def drop_problems(self) -> "Report":
        """What is left of a way that was not taken: fresh facts could still make it the better one."""
        return Report((), self.doubts, self.unchecked) if self.problems else self

    def reaches(self, severity: Severity) -> bool:
        return bool(self.problems) and any(each.severity >= severity for each in self.problems)


CLEAN = Report()


def report(reason: str, text: str, severity: Severity = Severity.PROBLEM) -> Report:
    return Report((Problem(reason, text, severity),))


def warn(reason: str, text: str) -> Report:
    return report(reason, text, Severity.WARNING)


def report_finding(finding: Finding | None) -> Report:
    """Only a certain one justifies a refusal."""
    if not finding:
        return CLEAN
    severity = Severity.PROBLEM if finding.certain else Severity.WARNING
    return Report((Problem(finding.reason, finding.message, severity),))


def soften(found: Report) -> Report:
    """Return it with warnings in the place of its problems."""
    if not found.problems:
        return found
    warnings = tuple([each._replace(severity=Severity.WARNING) for each in found.problems])
    return Report(warnings, found.doubts, found.unchecked)


def doubt(subject: Ref | GroupKey) -> Report:
    return Report(doubts=(subject,))


def leave_unchecked(text: str) -> Report:
    return Report(unchecked=(text,))
