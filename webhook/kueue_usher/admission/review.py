"""The AdmissionReview, and the response to it. `doctor` reads an audit's words back from the same place."""

from typing import Literal, NamedTuple

import msgspec
from msgspec.structs import replace

from kueue_usher import keys
from kueue_usher.admission.patch import build_patch
from kueue_usher.api.meta import Model
from kueue_usher.decision.case import User
from kueue_usher.decision.edit import Edit, write_record
from kueue_usher.decision.report import Problem, Report, Severity
from kueue_usher.decision.result import Decision
from kueue_usher.jobs.job import GenericJob
from kueue_usher.policy.scalars import format_duration
from kueue_usher.policy.settings import Choices
from kueue_usher.text import make_printable, quote

_ABSENT = msgspec.Raw(b"null")


class GroupKind(Model, frozen=True):
    kind: str
    group: str = ""


class Request(Model, frozen=True):
    uid: str
    kind: GroupKind
    operation: str
    namespace: str = ""
    name: str = ""
    sub_resource: str = ""
    user_info: User = msgspec.field(default_factory=User)
    dry_run: bool | None = False
    # Left as JSON until the kind says which few fields to read.
    object: msgspec.Raw = _ABSENT
    old_object: msgspec.Raw = _ABSENT


class Review(Model, frozen=True):
    request: Request


class Status(Model, frozen=True):
    code: int
    reason: str
    message: str


class Response(Model, frozen=True):
    uid: str
    allowed: bool
    status: Status | None = None
    patch: bytes | None = None  # msgspec writes it in base64.
    patch_type: Literal["JSONPatch"] | None = None
    warnings: tuple[str, ...] = ()
    audit_annotations: dict[str, str] | None = None


_decode = msgspec.json.Decoder(Review).decode
_encode = msgspec.json.Encoder().encode


def read_request(body: bytes) -> Request:
    """Raise `ValueError` for anything but a review."""
    try:
        return _decode(body).request
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def write_response(response: Response) -> bytes:
    return _encode({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})


Outcome = Literal["patched", "unchanged", "warned", "denied", "audited", "error"]
MAX_PROBLEMS = 5  # In one response. The API server drops warnings past 4096 characters.

AUDIT_PREFIX = "kueue-usher: audit: "
WOULD_ADD = "would add "
WOULD_DENY = "would deny: "


class Answer(NamedTuple):
    response: Response
    outcome: Outcome
    decision: Decision
    workload: GenericJob | None = None


Reviewed = tuple[Request, Answer, float]  # With the seconds that it took.


def answer_decision(request: Request, workload: GenericJob | None, decision: Decision) -> Answer:
    objections = decision.list_objections()[:MAX_PROBLEMS]
    warnings = tuple([each.message for each in decision.problems if each not in objections][:MAX_PROBLEMS])
    if decision.is_audit:
        return _answer_audit(request, workload, decision, warnings)
    if objections:
        status = Status(*_choose_code(objections), _join(objections).message)
        return Answer(Response(request.uid, False, status, warnings=warnings), "denied", decision, workload)
    response = _allow(request, workload, decision, warnings)
    outcome: Outcome = "warned" if warnings else "patched" if response.patch else "unchanged"
    return Answer(response, outcome, decision, workload)


def answer_failure(request: Request, workload: GenericJob | None, text: str, *, fail_open: bool) -> Answer:
    """Answer as the API server would if we were down, but with the reason."""
    if fail_open:
        problem = Problem("Unavailable", f"admitted unchanged: {text}", Severity.WARNING)
        response = Response(request.uid, True, warnings=(problem.message,))
    else:
        problem = Problem("Unavailable", text, Severity.FAILURE)
        response = Response(request.uid, False, Status(503, "ServiceUnavailable", problem.message))
    return Answer(response, "error", Decision(Report((problem,))), workload)


def _answer_audit(
    request: Request, workload: GenericJob | None, decision: Decision, warnings: tuple[str, ...]
) -> Answer:
    mended = workload if decision.mends else None
    if objections := decision.list_objections()[:MAX_PROBLEMS]:
        verdict = whole = WOULD_DENY + _join(objections).text
    elif workload and decision.choices and decision.edit and not decision.mends:
        verdict = _describe_edit(workload.kind.name, decision.choices, decision.edit)
        whole = WOULD_ADD + write_record(decision.edit)
    else:
        return Answer(_allow(request, mended, decision, warnings), "audited", decision, workload)
    response = _allow(request, mended, decision, (AUDIT_PREFIX + make_printable(verdict), *warnings))
    response = replace(response, audit_annotations={"audit": make_printable(whole)})
    return Answer(response, "audited", decision, workload)


def _allow(
    request: Request, patched: GenericJob | None, decision: Decision, warnings: tuple[str, ...]
) -> Response:
    is_new = request.operation == "CREATE" or not decision.mends
    has_record = decision.edit and keys.DECISION_ANNOTATION in decision.edit.annotations
    patch = build_patch(patched, decision, record=is_new and not has_record) if patched else None
    return Response(request.uid, True, None, patch, "JSONPatch" if patch else None, warnings)


def _choose_code(objections: list[Problem]) -> tuple[int, str]:
    if all(each.reason == "Unavailable" for each in objections):
        return 503, "ServiceUnavailable"  # Workflow engines retry this one, and give up on the others.
    return (403, "Forbidden") if objections[0].severity is Severity.FORBIDDEN else (400, "BadRequest")


def _join(problems: list[Problem]) -> Problem:
    return problems[0]._replace(text=". Also, ".join(each.text for each in problems))


def _describe_edit(kind: str, choices: Choices, edit: Edit) -> str:
    """Name what a user would notice. The log and the API server's audit log have the whole edit."""
    extras = []
    if choices.priority:
        extras.append(f"priority {quote(choices.priority.value)}")
    if choices.max_run_time:
        extras.append(f"a time limit of {format_duration(choices.max_run_time.value)}")
    if choices.accelerator and "accelerator" in edit.sources:
        extras.append(f"accelerator {quote(choices.accelerator.value)}")
    if choices.topology and "topology" in edit.sources:
        extras.append(f"topology {quote(choices.topology.value)}")
    queue = f"queue {quote(choices.queue.value)}" if choices.queue else "a queue"
    text = f"{WOULD_ADD}this {kind} to {queue}"
    if choices.group and choices.group_size:
        text += f" as one of a group of {choices.group_size.value}"
    if extras:
        text += f", with {', '.join(extras[:-1])}{' and ' * (len(extras) > 1)}{extras[-1]}"
    return f"{text}; nothing was changed"
