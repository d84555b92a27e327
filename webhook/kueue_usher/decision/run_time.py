"""`allowedRunTime`: the longest that a run may be given."""

from kueue_usher import keys
from kueue_usher.decision.case import Case
from kueue_usher.decision.report import CLEAN, Report, Severity, report
from kueue_usher.policy.scalars import format_duration, parse_count
from kueue_usher.policy.settings import Choice, Choices, Layer


def cap_run_time(case: Case, settings: Layer, layers: list[Layer]) -> None:
    """Put the cap in the place of no time limit, or of a longer one from no stronger a part of the policy."""
    cap, limit = settings["allowed_run_time"], settings.get("max_run_time")
    if limit:
        first = next(each for each in layers if "allowed_run_time" in each or limit in each.values())
        if limit.is_override or limit.value <= cap.value or "allowed_run_time" not in first:
            return
    elif _is_server(case, settings["allow_opt_out"]):
        return
    settings["max_run_time"] = cap._replace(source=f"allowedRunTime in {cap.source}")


def check_run_time(limits: Choices, given: Layer, asked: Choice[int]) -> Report:
    """Asking for no longer than the policy would give anyway is always fine."""
    cap, usual = limits.allowed_run_time, given.get("max_run_time")
    if not cap or asked.value <= max(cap.value, usual.value if usual else 0):
        return CLEAN
    return _refuse(cap, f"a run time of {format_duration(asked.value)} (from the {asked.source})", "ask for")


def check_limit_label(case: Case, limits: Choices, label: str | None) -> Report:
    """Refuse queued work whose label, which we will leave as it is, gives it no time limit."""
    cap = limits.allowed_run_time
    if not cap or read_seconds(label) or _is_server(case, limits.allow_opt_out):
        return CLEAN
    return _refuse(cap, "a run with no time limit", f"set the label {keys.MAX_TIME_LABEL} to the seconds in")


def read_seconds(label: str | None) -> int | None:
    """Return the time limit that Kueue takes from its label. It ignores one that is too large."""
    try:
        return parse_count(label or "")
    except ValueError:
        return None


def _is_server(case: Case, allow_opt_out: Choice[bool]) -> bool:
    """Anyone can say that a Deployment made a pod."""
    if not case.workload.serving_owner:
        return case.workload.is_serving
    return case.is_trusted(allow_opt_out)


def _refuse(cap: Choice[int], what: str, fix: str) -> Report:
    text = (
        f"{what} is not allowed here by allowedRunTime in the policy ({cap.source}); "
        f"{fix} {format_duration(cap.value)} or less"
    )
    return report("NotAllowed", text, Severity.FORBIDDEN)
