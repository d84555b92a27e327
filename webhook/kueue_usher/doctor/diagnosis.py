"""What a check says."""

from enum import StrEnum

from msgspec import Struct


class Verdict(StrEnum):
    OK = "ok"
    WARNING = "warning"  # It may be meant, or heal by itself.
    FAULT = "fault"
    NOT_MADE = "not-made"


class Diagnosis(Struct, frozen=True):
    """The subject stays out of the message, so that one cause in many places is reported once."""

    message: str
    fix: str  # A kubectl command, if it has one, comes last.
    subjects: tuple[str, ...] = ()  # As kubectl writes them: `namespace/research`.
    severity: Verdict = Verdict.FAULT


def fault(message: str, fix: str, *subjects: str) -> Diagnosis:
    return Diagnosis(message, fix, subjects)


def warning(message: str, fix: str, *subjects: str) -> Diagnosis:
    return Diagnosis(message, fix, subjects, Verdict.WARNING)
