"""From a decision to the response. Every response is built here."""

from typing import Literal, NamedTuple

from kueue_usher.admission.patch import build_patch
from kueue_usher.admission.review import Request, Response, Status
from kueue_usher.decision.edit import write_record
from kueue_usher.decision.model import Decision, Problem, Severity
from kueue_usher.text import make_printable
from kueue_usher.workloads.job import GenericJob

Outcome = Literal["patched", "unchanged", "warned", "denied", "audited", "error"]
MAX_PROBLEMS = 5  # In one response. The API server drops warnings past 4096 characters.
_FORBIDDEN = ("NotAllowed", "UntrustedSign")


class Answer(NamedTuple):
    response: Response
    outcome: Outcome
    decision: Decision
    workload: GenericJob | None = None


Reviewed = tuple[Request, Answer, float]  # With the seconds that it took.


def answer_decision(request: Request, workload: GenericJob | None, decision: Decision) -> Answer:
    objections = decision.list_objections()[:MAX_PROBLEMS]
    others = [each for each in decision.problems if each not in objections][:MAX_PROBLEMS]
    warnings = tuple([each.message for each in others])
    if decision.is_audit:
        return _answer_audit(request, workload, decision, objections, warnings)
    if objections:
        code, reason = (403, "Forbidden") if objections[0].reason in _FORBIDDEN else (400, "BadRequest")
        status = Status(code, reason, _join(objections).message)
        return Answer(Response(request.uid, False, status, warnings=warnings), "denied", decision, workload)
    patch = build_patch(workload, decision, record=request.operation == "CREATE") if workload else None
    response = Response(request.uid, True, None, patch, "JSONPatch" if patch else None, warnings)
    return Answer(response, "warned" if warnings else "patched" if patch else "unchanged", decision, workload)


def answer_failure(request: Request, workload: GenericJob | None, text: str, *, fail_open: bool) -> Answer:
    """Answer as the API server would if we were down, but with the reason."""
    if fail_open:
        problem = Problem("Unavailable", f"admitted unchanged: {text}", Severity.WARNING)
        response = Response(request.uid, True, warnings=(problem.message,))
    else:
        problem = Problem("Unavailable", text, Severity.REFUSAL)
        response = Response(request.uid, False, Status(503, "ServiceUnavailable", problem.message))
    return Answer(response, "error", Decision(problems=[problem]), workload)


def _answer_audit(
    request: Request,
    workload: GenericJob | None,
    decision: Decision,
    objections: list[Problem],
    warnings: tuple[str, ...],
) -> Answer:
    if objections:
        report = "would deny: " + _join(objections).text
    elif decision.edit:
        report = "would add " + write_record(decision.edit)
    else:
        return Answer(Response(request.uid, True, warnings=warnings), "audited", decision, workload)
    report = make_printable(report)
    warnings = (f"kueue-usher: audit: {report}", *warnings)
    response = Response(request.uid, True, warnings=warnings, audit_annotations={"audit": report})
    return Answer(response, "audited", decision, workload)


def _join(problems: list[Problem]) -> Problem:
    return problems[0]._replace(text=". Also, ".join(each.text for each in problems))
