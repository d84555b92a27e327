"""Each setting's value: the first source that has it wins. Keys that had no effect are reported."""

from typing import NamedTuple

from kueue_usher.api.view import Ref
from kueue_usher.decision.case import Case
from kueue_usher.decision.placement.accelerators import UNTYPED, Steering, keep_to_pools, steer_pods
from kueue_usher.decision.report import CLEAN, Report, doubt, report, warn
from kueue_usher.decision.result import Decision
from kueue_usher.decision.settings.overrides import OwnOverrides, read_overrides
from kueue_usher.jobs.kinds import POD
from kueue_usher.jobs.submitters import describe_launcher
from kueue_usher.policy.compiled import Scope
from kueue_usher.policy.settings import Choice, Choices, Layer, Level, drop_forbidden_audit


class Resolved(NamedTuple):
    choices: Choices
    layers: list[Layer]  # What each source says, the strongest first.
    given: Layer  # What the policy alone would give, were nothing overridden.
    steerings: list[Steering]  # By pod set.
    scope: Scope
    own: OwnOverrides

    def leave(self, untouched: str = "", found: Report = CLEAN) -> Decision:
        """Return the decision to add nothing."""
        return Decision(found, self.choices, self.layers, untouched=untouched)


def resolve(case: Case) -> Resolved | Decision:
    """For a workload that the policy does not cover, return the decision to leave it alone."""
    namespace = case.view.namespaces.get(case.namespace)
    scope = namespace and case.policy.scope(namespace)
    if not scope or not scope.selected:
        return Decision(doubt(Ref("Namespace", case.namespace)), untouched="its namespace has not opted in")
    kind = case.workload.kind
    if (kind if kind.framework else POD).name not in case.policy.kinds:
        return Decision(untouched="webhook.kinds leaves its kind out")

    workload = case.workload
    own, mask = read_overrides(workload), _select_rules(case, scope)
    specs = [each.spec for each in workload.pod_sets]
    # The user bears on a server's pod, and the cluster on a claim.
    if workload.serving_owner or any(each.resource_claims for each in specs):
        return _settle(case, scope, own, mask)
    role = (workload.is_serving, workload.is_pod and describe_launcher(workload.meta))
    facts = ("resolve", own.kueue.layer, own.ours.layer, hex(mask), scope.overrides.layer, role, specs)
    alike = case.policy.memo.recall(facts, _settle, case, scope, own, mask)
    return Resolved(alike.choices, alike.layers, alike.given, alike.steerings, scope, own)


def _settle(case: Case, scope: Scope, own: OwnOverrides, mask: int) -> Resolved:
    resolved = _stack_layers(case, scope, own, mask, own.ours.layer.get("accelerator"))
    # Rules may ask about the accelerator and also set it, so the second case takes two rounds.
    accelerator = resolved.choices.accelerator
    if accelerator and not accelerator.is_own and any(each.names == UNTYPED for each in resolved.steerings):
        resolved = _stack_layers(case, scope, own, mask, accelerator)
    if pool := resolved.choices.pool:
        return resolved._replace(steerings=keep_to_pools(case, resolved.steerings, pool))
    return resolved


def _select_rules(case: Case, scope: Scope) -> int:
    if not scope.rules:
        return 0
    workload, rules = case.workload, case.policy.rules
    kinds = (workload.kind.name, workload.serving_owner)
    metadata = workload.merge_metadata() if rules.reads_metadata else ({}, {})
    by_workload = rules.select_by_workload(
        kinds, workload.submitters, *metadata, workload.priority_class_name
    )
    return scope.rules & by_workload & rules.select_by_user(case.user.username, case.user.groups)


def _stack_layers(
    case: Case, scope: Scope, own: OwnOverrides, mask: int, accelerator: Choice[str] | None
) -> Resolved:
    policy, from_namespace, steerings = case.policy, scope.overrides.layer, steer_pods(case, accelerator)
    steered = [each for each in steerings if each.names]
    if mask:
        mask &= policy.rules.select_by_accelerators([name for each in steered for name in each.names])
    rule_layers, from_rules = policy.rules.stack_layers(mask)
    # Pods that may run on several accelerators take the settings of none.
    entry = steered[0].entry if steered and all(each.entry is steered[0].entry for each in steered) else None
    from_entry = entry.layer if entry else {}

    overridden = own.ours.layer | own.kueue.layer
    implied: Layer = {}
    if queue := overridden.get("queue"):
        implied["enabled"] = Choice(True, queue.source, Level.WORKLOAD)
    if entry and steered[0].source:
        implied["accelerator"] = Choice(entry.name, steered[0].source, Level.WORKLOAD)
    by_kind = _default_by_kind(case, uses_accelerator=bool(steered))

    base = policy.defaults | from_entry
    merged = {**base, **from_namespace, **by_kind, **from_rules, **implied, **overridden}
    merged |= {"accelerator": accelerator} if accelerator else {}
    if case.workload.is_serving and "max_run_time" not in overridden:
        merged.pop("max_run_time", None)
    layers = [own.kueue.layer, own.ours.layer, implied, *rule_layers, by_kind]
    layers += [from_namespace, from_entry, policy.defaults]
    given = {**base, **by_kind, **from_rules}
    drop_forbidden_audit(merged, given)
    if "allowed_run_time" in given:
        _cap_run_time(case, merged, layers)
        _cap_run_time(case, given, layers)
    return Resolved(Choices(**merged), layers, given, steerings, scope, own)


def _cap_run_time(case: Case, settings: Layer, layers: list[Layer]) -> None:
    """Put the cap in the place of no time limit, or of a longer one from no stronger a part of the policy."""
    cap, limit = settings["allowed_run_time"], settings.get("max_run_time")
    if limit:
        first = next(each for each in layers if "allowed_run_time" in each or limit in each.values())
        if limit.is_override or limit.value <= cap.value or "allowed_run_time" not in first:
            return
    elif case.is_server(settings["allow_opt_out"]):
        return
    settings["max_run_time"] = cap._replace(source=f"allowedRunTime in {cap.source}")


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


def check_keys(resolved: Resolved) -> Report:
    """Report the keys that would have counted, had they been right."""
    own, enabled, found = resolved.own, resolved.choices.enabled.value, CLEAN
    for overrides in (own.kueue, own.ours, resolved.scope.overrides):
        for text in overrides.ignored:
            found += warn("KeyIgnored", text)
        for field, complaint in overrides.invalid.items():
            winner = resolved.choices.find(field)
            would_count = not winner or complaint.level <= winner.level
            if would_count and (enabled or field == "enabled" or (field == "queue" and complaint.is_own)):
                found += report("InvalidValue", complaint.value)
    mode = resolved.scope.overrides.layer.get("mode")
    if mode and mode.value != resolved.choices.mode.value and mode.level < resolved.choices.mode.level:
        text = f"the {mode.source} is ignored: with allowOptOut: false, only the policy audits"
        found += warn("KeyIgnored", text)
    for field, text in own.disagreements.items():
        if enabled or field == "enabled":
            found += report("TemplatesDisagree", text)
    return found
