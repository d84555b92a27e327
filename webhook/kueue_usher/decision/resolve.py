"""Each setting's value: the first source that has it wins."""

from typing import NamedTuple

from kueue_usher.decision.accelerators import UNTYPED, Steering, steer_pods
from kueue_usher.decision.asks import OwnAsks, read_own_asks
from kueue_usher.decision.model import Case, Decision, Severity
from kueue_usher.objects.view import Ref
from kueue_usher.policy.compiled import Scope
from kueue_usher.policy.settings import Choice, Layer, Level
from kueue_usher.workloads.submitters import describe_launcher


class Resolved(NamedTuple):
    scope: Scope
    own: OwnAsks
    steerings: list[Steering]  # By pod set.
    given: Layer  # What the policy alone would give, were nothing asked.


def find_scope(case: Case, decision: Decision) -> Scope | None:
    """Return None, with the reason in the decision, for a workload that the policy does not cover."""
    namespace = case.view.namespaces.get(case.namespace)
    scope = namespace and case.policy.scope(namespace)
    if not scope or not scope.selected:
        decision.missing.append(Ref("Namespace", case.namespace))
        decision.untouched = "its namespace has not opted in"
    elif case.workload.kind.name not in case.policy.kinds:
        decision.untouched = "webhook.kinds leaves its kind out"
    else:
        return scope
    return None


def resolve_settings(case: Case, decision: Decision, scope: Scope) -> Resolved:
    """Fill in the decision's layers and settings."""
    workload, rules = case.workload, case.policy.rules
    own = read_own_asks(workload)
    if mask := scope.rules:
        kinds = (workload.kind.name, workload.serving_owner)
        mask &= rules.select_by_workload(kinds, workload.submitters, *workload.merge_metadata())
        mask &= rules.select_by_user(case.user.username, case.user.groups)

    # Rules may ask about the accelerator and also set it, so the second case takes two rounds.
    steerings = steer_pods(case, own.ours.layer.get("accelerator"))
    given = _stack_layers(case, decision, scope, own, mask, steerings)
    accelerator = decision.settings.get("accelerator")
    if accelerator and not accelerator.is_own and any(each.names == UNTYPED for each in steerings):
        steerings = steer_pods(case, accelerator)
        given = _stack_layers(case, decision, scope, own, mask, steerings)
        decision.settings["accelerator"] = accelerator
    return Resolved(scope, own, steerings, given)


def _stack_layers(
    case: Case, decision: Decision, scope: Scope, own: OwnAsks, mask: int, steerings: list[Steering]
) -> Layer:
    policy = case.policy
    steered = [each for each in steerings if each.names]
    if mask:
        mask &= policy.rules.select_by_accelerators([name for each in steered for name in each.names])
    rule_layers, from_rules = policy.rules.stack_layers(mask)
    # Pods that may run on several accelerators take the settings of none.
    entry = steered[0].entry if steered and all(each.entry is steered[0].entry for each in steered) else None
    from_entry = entry.layer if entry else {}

    asked = own.ours.layer | own.kueue.layer
    implied: Layer = {}
    if queue := asked.get("queue"):
        implied["enabled"] = Choice(True, queue.source, Level.WORKLOAD)
    if entry and steered[0].source:
        implied["accelerator"] = Choice(entry.name, steered[0].source, Level.WORKLOAD)
    by_kind = _default_by_kind(case, uses_accelerator=bool(steered))

    base = policy.defaults | from_entry
    decision.settings = {**base, **scope.asks.layer, **by_kind, **from_rules, **implied, **asked}
    decision.layers = [own.kueue.layer, own.ours.layer, implied, *rule_layers, by_kind]
    decision.layers += [scope.asks.layer, from_entry, policy.defaults]
    limit = decision.settings.get("max_run_time")
    if limit and not limit.is_own and case.workload.is_serving:
        del decision.settings["max_run_time"]
    return {**base, **by_kind, **from_rules}


def _default_by_kind(case: Case, *, uses_accelerator: bool) -> Layer:
    """Some pods are queued only if a rule or they themselves say so."""
    workload = case.workload
    if not workload.is_pod:
        return {}
    if workload.serving_owner:
        # At full quota a queued rollout would stall.
        what = f"a pod of a {workload.serving_owner}"
    else:
        # It would hold quota while the work that it starts waits for that quota.
        what = "" if uses_accelerator else describe_launcher(workload.meta)
    return {"enabled": Choice(False, f"default for {what}", Level.KIND)} if what else {}


def report_mistakes(decision: Decision, resolved: Resolved) -> None:
    """Report the keys that would have counted, had they been right."""
    own, enabled = resolved.own, decision.read("enabled")
    for asks in (own.kueue, own.ours, resolved.scope.asks):
        for text in asks.ignored:
            decision.report("KeyIgnored", text, Severity.WARNING)
        for field, complaint in asks.invalid.items():
            winner = decision.settings.get(field)
            would_count = not winner or complaint.level <= winner.level
            if would_count and (enabled or field == "enabled" or (field == "queue" and complaint.is_own)):
                decision.report("InvalidValue", complaint.value)
    for field, text in own.disagreements.items():
        if enabled or field == "enabled":
            decision.report("TemplatesDisagree", text)
