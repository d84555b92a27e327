"""What the admin allows, and the signs by which an object is none of our business."""

from collections.abc import Container

from kueue_usher import keys
from kueue_usher.decision.model import Case, Decision, Severity
from kueue_usher.decision.resolve import Resolved
from kueue_usher.objects.kueue_config import KueueConfig
from kueue_usher.objects.meta import Owner
from kueue_usher.policy.rules import compile_patterns
from kueue_usher.policy.settings import Choice, Level
from kueue_usher.text import list_names, quote
from kueue_usher.workloads.kinds import PARENT_KINDS

_LIMITED = {"queue": "allowed_queues", "remote_queue": "allowed_queues", "priority": "allowed_priorities"}
_EVERY_FIELD = (*_LIMITED, "enabled", "on_problem")


def find_sign(case: Case) -> str:
    """Say what marks an object as one that we never touch. The chart's `matchConditions` mirror this."""
    workload, config = case.workload, case.view.kueue_config
    meta, owner = workload.meta, workload.owner
    if keys.MULTIKUEUE_ORIGIN_LABEL in meta.labels:
        return f"it has the label {keys.MULTIKUEUE_ORIGIN_LABEL}"
    if owner and (owner.group_kind in PARENT_KINDS or (config and _is_external(config, owner))):
        return f"its owner is a {owner.kind}"
    if not workload.is_pod:
        return ""
    if keys.LWS_NAME_LABEL in meta.labels:
        return f"it has the label {keys.LWS_NAME_LABEL}"
    if keys.SUSPENDING_PARENT_ANNOTATION in meta.annotations:
        return f"it has the annotation {keys.SUSPENDING_PARENT_ANNOTATION}"
    # By the time of an update, the scheduler has named a node for any pod.
    return (
        "it has a nodeName" if not case.old and any(each.spec.node_name for each in workload.pod_sets) else ""
    )


def _is_external(config: KueueConfig, owner: Owner) -> bool:
    """Kueue names a controller of someone else's as `Kind.version.group`."""
    group, _, version = owner.api_version.rpartition("/")
    return f"{owner.kind}.{version}.{group}" in config.integrations.external_frameworks


def believe_sign(case: Case, decision: Decision, sign: str) -> bool:
    """Refuse a sign that would be a way around the queue."""
    if decision.read("allow_opt_out") or case.policy.is_trusted(case.user.username):
        return True
    text = (
        f"this {case.workload.kind.name} may escape its queue because {sign}; with allowOptOut: false only "
        f"trustedUsers may submit that, so remove it, or ask an admin to trust {quote(case.user.username)}"
    )
    decision.report("UntrustedSign", text, Severity.REFUSAL)
    return False


def check_limits(decision: Decision, resolved: Resolved, fields: Container[str] = _EVERY_FIELD) -> None:
    """Refuse what a workload or its namespace may not ask. Asking for what it would get anyway is fine."""
    settings, given = decision.settings, resolved.given
    for field in _EVERY_FIELD:
        choice = settings.get(field)
        if not choice or field not in fields or not (choice.is_own or choice.level is Level.NAMESPACE):
            continue
        if field in _LIMITED:
            # Nothing will come of it, unless Kueue reads it itself.
            if settings["enabled"].value or choice.level is Level.KUEUE:
                _check_list(decision, resolved, field, choice)
        elif not settings["allow_opt_out"].value and choice.value != given[field].value:
            if field == "enabled" and not choice.value:
                _refuse(decision, f"the {choice.source} opts out of queueing", settings["allow_opt_out"])
            elif field == "on_problem" and choice.is_own:
                _refuse(decision, f"the {choice.source} overrides onProblem", settings["allow_opt_out"])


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


def refuse_unqueueing(decision: Decision) -> None:
    if not decision.read("allow_opt_out"):
        _refuse(decision, "this update drops the queue label", decision.settings["allow_opt_out"], "keep it")


def _refuse(decision: Decision, what: str, limit: Choice, fix: str = "remove it") -> None:
    text = f"{what}, which allowOptOut: false in the policy ({limit.source}) forbids; {fix}"
    decision.report("NotAllowed", text, Severity.REFUSAL)
