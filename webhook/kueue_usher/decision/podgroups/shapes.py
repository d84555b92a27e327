"""A group as Kueue sees it: a pod set for each shape of pod. It allows few, and later no new one."""

import zlib

import msgspec
from msgspec.structs import replace

from kueue_usher import keys
from kueue_usher.api.meta import Meta
from kueue_usher.api.pods import PodSpec, sum_requests
from kueue_usher.decision.case import Case
from kueue_usher.decision.draft import Draft, JoiningDraft
from kueue_usher.decision.edit import Edit, PodEdit, read_record
from kueue_usher.decision.placement.accelerators import UNTYPED, keep_to_pools, steer_pods
from kueue_usher.decision.placement.pods import describe_pods, read_integer
from kueue_usher.decision.placement.queues import plan_queue
from kueue_usher.decision.podgroups.siblings import NEW_NAME, compute_role, digest_role
from kueue_usher.decision.report import CLEAN, Report, report, report_finding, soften, warn
from kueue_usher.decision.settings.resolve import Resolved
from kueue_usher.decision.validation.rejections import is_name
from kueue_usher.jobs.groups import GroupFacts
from kueue_usher.policy.settings import Choice, Level
from kueue_usher.scheduler.checks import check_pod_set_count
from kueue_usher.scheduler.demand import Reason
from kueue_usher.text import quote

_PREFIX = "launch-"
_TOO_MANY = (
    Reason.EXCEEDS_QUOTA,
    Reason.EXCEEDS_RESOURCE_QUOTA,
    Reason.GANG_TOO_LARGE,
    Reason.TOPOLOGY_TOO_SMALL,
)


def name_shape(draft: Draft, edit: Edit, first: Meta | None = None) -> Edit:
    """Keep a launch on the host's network, whose pods each have random ports, from being a pod set per pod.

    A replacement must get the name that its forerunner had. So what goes into the digest may never change,
    and a group whose `first` member was left to Kueue's own hash stays so.
    """
    if not (draft.given.group and draft.case.is_launch):
        return edit
    pod = draft.case.workload.pod_sets[0]
    if not pod.spec.host_network or keys.ROLE_HASH_ANNOTATION in pod.meta.annotations:
        return edit
    if first and not first.annotations.get(keys.ROLE_HASH_ANNOTATION, "").startswith(_PREFIX):
        return edit
    spec = pod.spec
    shape = (pod.requests, spec.node_selector, spec.terms, spec.tolerations, spec.runtime_class_name)
    name = f"{_PREFIX}{zlib.crc32(msgspec.json.encode(shape, order='sorted')):08x}"
    return edit.annotate({keys.ROLE_HASH_ANNOTATION: name})


def check_shapes(draft: JoiningDraft) -> Report:
    """Report a joining pod with which its group has too many shapes. Kueue has named those of the others."""
    case, siblings = draft.case, draft.siblings
    meta, group = case.workload.meta, siblings.first.labels[keys.GROUP_LABEL]
    if meta.annotations.get(keys.FAST_ADMISSION_ANNOTATION) == "true":
        return CLEAN
    shapes = {_read_shape(each, is_launch=case.is_launch) for each in siblings.members}
    own = meta.annotations.get(keys.ROLE_HASH_ANNOTATION)
    is_new = own not in shapes if own else siblings.placement is None
    if not (finding := check_pod_set_count(case.view, len(shapes) + is_new)):
        return CLEAN
    text = (
        f"{finding.message} (in group {quote(group)}, pods that differ in requests, ports, selectors or "
        "tolerations are different pod sets)"
    )
    return report_finding(replace(finding, message=text))


def check_together(draft: JoiningDraft) -> Report:
    """A user's pods may differ, so each is checked alone. Warn when those that are alike are too many."""
    case, resolved, siblings = draft.case, draft.resolved, draft.siblings
    queue, is_running = siblings.choices.queue, keys.PODSET_LABEL in siblings.first.labels
    if not queue or is_running or case.is_launch:
        return CLEAN
    role = f'"role":"{siblings.role}"'
    alike = sum(role in each.annotations.get(keys.DECISION_ANNOTATION, "") for each in siblings.members)
    if not alike:
        return CLEAN
    plan = plan_queue(case, resolved, queue, describe_pods(case, resolved.steerings, alike + 1))
    return soften(Report(tuple([each for each in plan.report.problems if each.reason in _TOO_MANY])))


def check_replacement(draft: Draft) -> Report:
    """Kueue starts only a pod that has the shape of a pod set, and evicts a group that stays short of one."""
    case = draft.case
    if not (case.group and case.group.workload and draft.given.group_size):
        return CLEAN
    pod, shapes = case.workload.pod_sets[0], [sum_requests(each) for each in _list_specs(case.group)]
    if not shapes or pod.requests in shapes or keys.ROLE_HASH_ANNOTATION in pod.meta.annotations:
        return CLEAN
    roles = {record.role for each in case.group.pods if (record := read_record(each))}
    if compute_role(case, draft.resolved) in roles:
        return CLEAN
    text = (
        "no pod set of this group's Workload has these requests, so Kueue would never start this pod; "
        f"give it those of the pod that it replaces, or {NEW_NAME}"
    )
    # Another webhook may change requests, unless a sibling was stored with just those that we saw.
    if any(digest_role(case, draft.resolved, each) in roles for each in shapes):
        return report("GroupMismatch", text)
    return warn("GroupMismatch", f"{text} (not certain: another webhook may change them)")


def share_accelerator(case: Case, resolved: Resolved) -> tuple[Resolved, Report]:
    """Kueue gives each shape a flavor on its own, so a pod that names no accelerator takes its group's."""
    (steering,), (pod,), catalog = resolved.steerings, case.workload.pod_sets, case.policy.catalog
    able = {name for name, each in catalog.entries.items() if each.resource in pod.requests}
    if not case.group or case.is_launch or len(able) < 2 or steering.problem:
        return resolved, CLEAN
    # A replacement must be steered as its forerunner was, which only the Workload remembers.
    specs = _list_specs(case.group)
    records = (record for each in case.group.pods if (record := read_record(each)))
    peers: list[PodSpec] | list[PodEdit] = [it for it in specs if sum_requests(it) == pod.requests] or specs
    peers = peers or [added for each in records for added in each.pods.values()]
    names = {it.value for each in peers for it in each.tolerations if it.key == keys.ACCELERATOR_TAINT}
    if "" in names and not specs:
        text = "some pods of this group name no accelerator, and its pods differ, so Kueue may give them"
        fix = f"set {keys.PREFIX}accelerator on every pod"
        return resolved, warn("AcceleratorsMixed", f"{text} different ones; {fix}")
    if steering.names != UNTYPED or len(names) != 1 or not names <= able:
        return resolved, CLEAN
    steerings = steer_pods(case, Choice(names.pop(), "group", Level.BUILT_IN))
    pool = resolved.choices.pool
    return resolved._replace(steerings=keep_to_pools(case, steerings, pool) if pool else steerings), CLEAN


def check_member(draft: Draft) -> Report:
    """Kueue makes no Workload for a group while a pod has a wrong rank, or a wrong name for its shape."""
    meta, size = draft.case.workload.meta, draft.given.group_size
    if not size or not draft.case.workload.is_pod:
        return CLEAN
    if not is_name(meta.annotations.get(keys.ROLE_HASH_ANNOTATION, "any").lower()):
        text = (
            f'Kueue names a pod set after {keys.ROLE_HASH_ANNOTATION}; use only letters, digits and "-" in it'
        )
        return report("KueueRejects", text)
    key = meta.annotations.get(keys.GROUP_INDEX_KEY_ANNOTATION)
    index = meta.labels.get(key, "") if key else meta.labels.get(keys.GROUP_INDEX_LABEL)
    if index is None or 0 <= read_integer(index) < size.value:
        return CLEAN
    text = (
        f"Kueue takes this pod's rank in its group from the label {quote(key or keys.GROUP_INDEX_LABEL)}, "
        f"which is {quote(index)}; make it a number from 0 to {size.value - 1}"
    )
    return report("KueueRejects", text)


def _read_shape(pod: Meta, *, is_launch: bool) -> str:
    """Where Kueue has named none, our record stands in. A launch is alike, and too large to read through."""
    if name := pod.annotations.get(keys.ROLE_HASH_ANNOTATION):
        return name
    record = None if is_launch else read_record(pod)
    return record.role if record else ""


def _list_specs(facts: GroupFacts) -> list[PodSpec]:
    pod_sets = facts.workload.spec.pod_sets if facts.workload else ()
    return [each.template.spec for each in pod_sets if each.template.spec]
