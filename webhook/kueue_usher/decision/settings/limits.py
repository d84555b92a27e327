"""What the admin allows a workload or its namespace to override."""

from kueue_usher import keys
from kueue_usher.decision.case import Case
from kueue_usher.decision.report import CLEAN, Report, Severity, report
from kueue_usher.decision.settings.resolve import Resolved, read_template_labels
from kueue_usher.jobs.signs import SETTING_LABELS
from kueue_usher.policy.compiled import compile_patterns
from kueue_usher.policy.scalars import format_duration, read_count
from kueue_usher.policy.settings import Choice, Choices, Layer, Level
from kueue_usher.text import list_names, quote


def check_overrides(resolved: Resolved, asked: Choices) -> Report:
    """Check the overrides in `asked`. Asking for what the policy would give anyway is always fine."""
    limits, given, found = resolved.choices, resolved.given, CLEAN
    for name, choice, allowed, alike in (
        ("queue", asked.queue, limits.allowed_queues, ("queue", "remote_queue")),
        ("remote queue", asked.remote_queue, limits.allowed_queues, ("queue", "remote_queue")),
        ("priority", asked.priority, limits.allowed_priorities, ("priority",)),
    ):
        if allowed and choice and _takes_effect(choice, limits):
            usual = [given[each].value for each in alike if each in given]
            if choice is asked.queue and "queue" not in given:
                usual.append(keys.DEFAULT_QUEUE)
            if choice.value not in usual:
                found += _check_list(name, choice, allowed)
    run_time = limits.allowed_run_time and asked.max_run_time
    if run_time and _takes_effect(run_time, limits):
        found += check_run_time(limits, given, run_time)
    enabled, on_problem = asked.enabled, asked.on_problem
    if not enabled.value and enabled.is_override and given["enabled"].value:
        found += refuse_unqueueing(limits, f"the {enabled.source} opts out of queueing", "remove it")
    if on_problem.is_own and on_problem.value != given["on_problem"].value:
        found += refuse_unqueueing(limits, f"the {on_problem.source} overrides onProblem", "remove it")
    return found


def check_pod_labels(
    case: Case, resolved: Resolved, labels: dict[str, str], judged: dict[str, str]
) -> Report:
    """Check a template whose pods Kueue queues by their own labels, where these differ from `judged`."""
    other = {key: labels.get(key, "") for key in SETTING_LABELS if labels.get(key) != judged.get(key)}
    own, limits = read_template_labels(other), resolved.choices
    found = check_overrides(resolved, Choices(**own.layer))
    if complaint := own.invalid.get("queue"):
        found += refuse_unqueueing(limits, f"the {complaint.source} names no queue", "correct it")
    return found + (check_limit_label(case, limits, None) if "max_run_time" in own.invalid else CLEAN)


def _takes_effect(choice: Choice[str] | Choice[int], limits: Choices) -> bool:
    """On a workload that is not enabled, the only override with any effect is Kueue's own label."""
    return choice.is_override and (limits.enabled.value or choice.level is Level.KUEUE)


def _check_list(name: str, choice: Choice[str], allowed: Choice[list[str]]) -> Report:
    if compile_patterns(allowed.value)(choice.value):
        return CLEAN
    text = (
        f"{name} {quote(choice.value)} (from the {choice.source}) is not allowed here "
        f"by the policy ({allowed.source}); allowed: {list_names(allowed.value)}"
    )
    return report("NotAllowed", text, Severity.FORBIDDEN)


def refuse_unqueueing(choices: Choices, what: str, fix: str) -> Report:
    """Refuse a way out of the queue, unless opting out is allowed."""
    if (limit := choices.allow_opt_out).value:
        return CLEAN
    text = f"{what}, which allowOptOut: false in the policy ({limit.source}) forbids; {fix}"
    return report("NotAllowed", text, Severity.FORBIDDEN)


def check_run_time(limits: Choices, given: Layer, asked: Choice[int]) -> Report:
    """Asking for no longer than the policy would give anyway is always fine."""
    cap, usual = limits.allowed_run_time, given.get("max_run_time")
    if not cap or asked.value <= max(cap.value, usual.value if usual else 0):
        return CLEAN
    what = f"a run time of {format_duration(asked.value)} (from the {asked.source})"
    return _refuse_run_time(cap, what, "ask for")


def check_limit_label(case: Case, limits: Choices, label: str | None) -> Report:
    """Refuse queued work whose label, which we will leave as it is, gives it no time limit."""
    cap = limits.allowed_run_time
    if not cap or read_count(label) or case.is_server(limits.allow_opt_out):
        return CLEAN
    fix = f"set the label {keys.MAX_TIME_LABEL} to the seconds in"
    return _refuse_run_time(cap, "a run with no time limit", fix)


def _refuse_run_time(cap: Choice[int], what: str, fix: str) -> Report:
    text = (
        f"{what} is not allowed here by allowedRunTime in the policy ({cap.source}); "
        f"{fix} {format_duration(cap.value)} or less"
    )
    return report("NotAllowed", text, Severity.FORBIDDEN)
