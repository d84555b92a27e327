"""What the admin allows, and the signs by which an object is none of our business."""

from kueue_usher import keys
from kueue_usher.decision.model import Case, Decision, Severity
from kueue_usher.decision.resolve import Resolved
from kueue_usher.policy.rules import compile_patterns
from kueue_usher.policy.settings import Choice, Layer, Level
from kueue_usher.text import list_names, quote
from kueue_usher.workloads.signs import find_skip_reason

_LIMITED = {"queue": "allowed_queues", "remote_queue": "allowed_queues", "priority": "allowed_priorities"}
_CHECKED = (*_LIMITED, "enabled", "on_problem")


def find_sign(case: Case) -> str:
    return find_skip_reason(case.workload, case.view.kueue_config, is_update=bool(case.old))


def is_believed(case: Case, decision: Decision) -> bool:
    """Anyone can write a sign, so where opting out is forbidden only a trusted user's counts."""
    return bool(decision.read("allow_opt_out") or case.policy.is_trusted(case.user.username))


def believe_sign(case: Case, decision: Decision, sign: str) -> bool:
    """Refuse a sign that would be a way around the queue."""
    if is_believed(case, decision):
        return True
    text = (
        f"this {case.workload.kind.name} may escape its queue because {sign}; with allowOptOut: false only "
        f"trustedUsers may submit that, so remove it, or ask an admin to trust {quote(case.user.username)}"
    )
    decision.report("UntrustedSign", text, Severity.REFUSAL)
    return False


def check_limits(decision: Decision, resolved: Resolved) -> None:
    """Refuse a new object for what it or its namespace may not ask."""
    check_asks(decision, resolved, decision.settings)
    # We may not replace Kueue's label, and Kueue takes an empty one for none.
    if (complaint := resolved.own.kueue.invalid.get("queue")) and decision.read("on_problem") == "warn":
        refuse_unqueueing(decision, f"the {complaint.source} names no queue", "correct it")


def check_asks(decision: Decision, resolved: Resolved, layer: Layer) -> None:
    """Asking for what the policy would give anyway is always fine."""
    for field in _CHECKED:
        choice = layer.get(field)
        if not choice or not (choice.is_own or choice.level is Level.NAMESPACE):
            continue
        if field in _LIMITED:
            # On a workload that is not enabled, only Kueue's own label has any effect.
            if decision.read("enabled") or choice.level is Level.KUEUE:
                _check_list(decision, resolved, field, choice)
        elif choice.value == resolved.given[field].value:
            continue
        elif field == "enabled" and not choice.value:
            refuse_unqueueing(decision, f"the {choice.source} opts out of queueing", "remove it")
        elif field == "on_problem" and choice.is_own:
            refuse_unqueueing(decision, f"the {choice.source} overrides onProblem", "remove it")


def _check_list(decision: Decision, resolved: Resolved, field: str, choice: Choice) -> None:
    allowed = decision.settings.get(_LIMITED[field])
    if not allowed or compile_patterns(allowed.value)(choice.value):
        return
    alike = ("priority",) if field == "priority" else ("queue", "remote_queue")
    given = [resolved.given[each].value for each in alike if each in resolved.given]
    if field == "queue" and "queue" not in resolved.given:
        given.append(keys.DEFAULT_QUEUE)
    if choice.value not in given:
        text = (
            f"{field.replace('_', ' ')} {quote(choice.value)} (from the {choice.source}) is not allowed here "
            f"by the policy ({allowed.source}); allowed: {list_names(allowed.value)}"
        )
        decision.report("NotAllowed", text, Severity.REFUSAL)


def refuse_unqueueing(decision: Decision, what: str, fix: str) -> None:
    """Refuse a way out of the queue, unless opting out is allowed."""
    limit = decision.settings["allow_opt_out"]
    if not limit.value:
        text = f"{what}, which allowOptOut: false in the policy ({limit.source}) forbids; {fix}"
        decision.report("NotAllowed", text, Severity.REFUSAL)
