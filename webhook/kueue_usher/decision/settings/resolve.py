"""Each setting's value: the first source that has it wins. Keys that had no effect are reported."""

from typing import NamedTuple

from msgspec.structs import replace

from kueue_usher import keys
from kueue_usher.api.meta import Meta
from kueue_usher.api.view import Ref
from kueue_usher.decision.case import Case
from kueue_usher.decision.placement.accelerators import UNTYPED, Steering, keep_to_pools, steer_pods
from kueue_usher.decision.report import CLEAN, Report, doubt
from kueue_usher.decision.result import Decision
from kueue_usher.jobs.job import GenericJob
from kueue_usher.jobs.kinds import POD
from kueue_usher.jobs.podsets import NO_META
from kueue_usher.jobs.signs import find_chore
from kueue_usher.policy import scalars
from kueue_usher.policy.compiled import Scope
from kueue_usher.policy.personal import find_shared
from kueue_usher.policy.settings import (
    Choice,
    Choices,
    Layer,
    Level,
    Overrides,
    Setting,
    drop_forbidden_audit,
)
from kueue_usher.text import quote


def _parse_label_name(text: str) -> str:
    """We may not tidy Kueue's own label, so it has to be right as it stands."""
    if not text:
        raise ValueError("remove it, or give it a value")
    if scalars.parse_name(text) != text:
        raise ValueError("remove the spaces")
    return text


_KUEUE_LABELS = {
    keys.QUEUE_LABEL: Setting(lambda text: find_shared(_parse_label_name(text)), field="queue"),
    keys.PRIORITY_LABEL: Setting(_parse_label_name, field="priority"),
    keys.MAX_TIME_LABEL: Setting(scalars.parse_count, field="max_run_time"),
    keys.GROUP_LABEL: Setting(_parse_label_name, field="group"),
}
_KUEUE_ANNOTATIONS = _KUEUE_LABELS | {
    keys.GROUP_LABEL: Setting(lambda text: scalars.parse_name(text, limit=253), field="group"),
    keys.GROUP_COUNT_ANNOTATION: Setting(scalars.parse_count, field="group_size"),
}
_TOPOLOGY_MODES = {
    keys.REQUIRED_TOPOLOGY_ANNOTATION: "required",
    keys.PREFERRED_TOPOLOGY_ANNOTATION: "preferred",
}
_TOPOLOGY = Setting(scalars.parse_level, field="topology")
_SHARED_PREFIX = "kueue"  # Of Kueue's keys and of ours.


class OwnOverrides(NamedTuple):
    kueue: Overrides
    ours: Overrides
    disagreements: dict[str, str]  # Complaints about pod templates, by setting.


_NO_OVERRIDES = OwnOverrides(Overrides(), Overrides(), {})


def read_overrides(workload: GenericJob) -> OwnOverrides:
    """The object's keys come before its templates', and an annotation before a label."""
    templates = [] if workload.is_pod else [each for each in workload.pod_sets if _has_keys(each.meta)]
    if not templates and not _has_keys(workload.meta):
        return _NO_OVERRIDES
    own = OwnOverrides(*_read_keys(workload.meta, ""), {})
    # What the object says settles a disagreement only if it outranks the templates' keys.
    settled = (set(own.kueue.layer), own.kueue.layer.keys() | own.ours.layer.keys())
    for pod_set in templates:
        from_template = _read_keys(pod_set.meta, "pod template ")
        for overrides, found, on_object in zip(own[:2], from_template, settled, strict=True):
            for field, choice in found.layer.items():
                first = overrides.layer.setdefault(field, choice)
                # Kueue takes a topology for each pod set, so there they may differ.
                per_pod_set = overrides is own.kueue and field.startswith("topology")
                if first.value != choice.value and field not in on_object and not per_pod_set:
                    own.disagreements[field] = (
                        f"the pod templates disagree in the {choice.source.removeprefix('pod template ')}: "
                        f"{quote(first.value)} and {quote(choice.value)}; "
                        f"make them equal, or set that key on the {workload.kind.name}"
                    )
            overrides.invalid = found.invalid | overrides.invalid
            overrides.ignored += [each for each in found.ignored if each not in overrides.ignored]
    return own


def read_written(old: GenericJob, new: GenericJob) -> OwnOverrides:
    """Read only the keys that an update adds or changes, which no key that it leaves alone can outrank."""
    before = {each.name: each.meta for each in old.pod_sets}
    pod_sets = [replace(it, meta=_subtract(it.meta, before.get(it.name, NO_META))) for it in new.pod_sets]
    return read_overrides(replace(new, meta=_subtract(new.meta, old.meta), pod_sets=pod_sets))


def _subtract(new: Meta, old: Meta) -> Meta:
    return Meta(
        labels={key: text for key, text in new.labels.items() if old.labels.get(key) != text},
        annotations={key: text for key, text in new.annotations.items() if old.annotations.get(key) != text},
    )


def read_template_labels(labels: dict[str, str]) -> Overrides:
    return _read_keys(Meta(labels=labels), "pod template ")[0]


def _has_keys(meta: Meta) -> bool:
    """Most objects have none, and one search finds that out."""
    return _SHARED_PREFIX in " ".join([*meta.labels, *meta.annotations])


def _read_keys(meta: Meta, where: str) -> tuple[Overrides, Overrides]:
    kueue, ours = Overrides(), Overrides()
    for place, entries, settings in (
        (where + "label", meta.labels, _KUEUE_LABELS),
        (where + "annotation", meta.annotations, _KUEUE_ANNOTATIONS),
    ):
        for key, setting in settings.items():
            if key in entries:
                kueue.read(setting, entries[key], f"{place} {key}", Level.KUEUE)
    for key, mode in _TOPOLOGY_MODES.items():
        if key in meta.annotations:
            source = f"{where}annotation {key}"
            kueue.read(_TOPOLOGY, meta.annotations[key], source, Level.KUEUE)
            kueue.layer.setdefault("topology_mode", Choice(mode, source, Level.KUEUE))
    ours.read_ours(meta.annotations, where + "annotation", Level.WORKLOAD)
    ours.read_ours(meta.labels, where + "label", Level.WORKLOAD)
    return kueue, ours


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
    if not (scope := case.policy.find_scope(case.view, case.namespace)):
        return Decision(doubt(Ref("Namespace", case.namespace)), untouched="its namespace has not opted in")
    kind = case.workload.kind
    if (kind if kind.framework else POD).name not in case.policy.kinds:
        return Decision(untouched="webhook.kinds leaves its kind out")

    workload = case.workload
    own, mask = read_overrides(workload), select_rules(case, scope)
    # The user bears on a server's pod, and the cluster on a claim.
    if workload.serving_owner or any(each.spec.resource_claims for each in workload.pod_sets):
        return _settle(case, scope, own, mask)
    role = (workload.is_serving, find_chore(workload))
    layers = (own.kueue.layer, own.ours.layer, scope.overrides.layer)
    pods = [(each.spec.placement, *each.requests) for each in workload.pod_sets]  # No amount bears on it.
    facts = ("resolve", layers, hex(mask), case.queue, role, pods)
    alike = case.policy.memo.recall(facts, _settle, case, scope, own, mask)
    return Resolved(alike.choices, alike.layers, alike.given, alike.steerings, scope, own)


def _settle(case: Case, scope: Scope, own: OwnOverrides, mask: int) -> Resolved:
    """The rules that ask about the queue have their say once the others have chosen it."""
    rules = case.policy.rules
    resolved = _steer(case, scope, own, first := mask & rules.select_by_queue())
    queue = resolved.choices.queue
    mask &= rules.select_by_queue(case.queue or (queue.value if queue else keys.DEFAULT_QUEUE))
    if mask == first:
        return resolved
    resolved = _steer(case, scope, own, mask)
    return resolved._replace(choices=replace(resolved.choices, queue=queue))


def _steer(case: Case, scope: Scope, own: OwnOverrides, mask: int) -> Resolved:
    resolved = _stack_layers(case, scope, own, mask, own.ours.layer.get("accelerator"))
    # Rules may ask about the accelerator and also set it, so the second case takes two rounds.
    accelerator = resolved.choices.accelerator
    if accelerator and not accelerator.is_own and any(each.names == UNTYPED for each in resolved.steerings):
        resolved = _stack_layers(case, scope, own, mask, accelerator)
    if pool := resolved.choices.pool:
        return resolved._replace(steerings=keep_to_pools(case, resolved.steerings, pool))
    return resolved


def select_rules(case: Case, scope: Scope) -> int:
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

    base = policy.defaults | from_entry
    by_kind = _default_by_kind(case, base | from_rules, uses_accelerator=bool(steered))
    merged = {**base, **from_namespace, **by_kind, **from_rules, **implied, **overridden}
    merged |= {"accelerator": accelerator} if accelerator else {}
    # A chore may have the queue that was named for its whole workflow, and must still outlast the steps.
    is_endless = case.workload.is_serving or (by_kind and merged["enabled"].level is not Level.RULE)
    if is_endless and "max_run_time" not in overridden:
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


def _default_by_kind(case: Case, given: Layer, *, uses_accelerator: bool) -> Layer:
    """Servers' pods and chores are queued only if a rule or they themselves say so."""
    workload = case.workload
    if workload.serving_owner:
        # At full quota a queued rollout would stall.
        what = f"a pod of a {workload.serving_owner}"
    elif (chore := find_chore(workload)) and (given["allow_opt_out"].value or not chore.is_opt_out):
        if uses_accelerator or any(each.spec.resource_claims for each in workload.pod_sets):
            return {}
        what = chore.title
    else:
        return {}
    return {"enabled": Choice(False, f"default for {what}", Level.KIND)}
