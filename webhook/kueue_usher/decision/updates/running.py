"""Edits that do harm only because the work is queued.

Kueue treats work in one of two ways. It compares a job or a single pod with its Workload, and stops it when
they differ. For the rest it makes a Workload once and never looks again, so what they gain is not counted:
the pods of a group or a job, a JobSet's Jobs, a StatefulSet, a LeaderWorkerSet.
"""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import msgspec

from kueue_usher import keys
from kueue_usher.api.meta import Json, Model
from kueue_usher.api.quantity import parse_quantity
from kueue_usher.decision.case import Case
from kueue_usher.decision.report import CLEAN, Report, warn
from kueue_usher.decision.result import Decision
from kueue_usher.decision.settings.limits import refuse_unqueueing
from kueue_usher.decision.settings.resolve import resolve
from kueue_usher.jobs.job import GenericJob, read_options
from kueue_usher.jobs.kinds import DEPLOYMENT, LEADER_WORKER_SET, POD, STATEFUL_SET
from kueue_usher.jobs.signs import BINDING_LABELS, find_owning_pod, find_skip_reason
from kueue_usher.policy.settings import Choices
from kueue_usher.text import list_names, quote

# Applying a manifest again drops what we and Kueue added to these, and gets it back.
_RESTORED = ("nodeSelector", "affinity", "tolerations", "schedulingGates")
_CONTAINERS = ("containers", "initContainers")


def decide_orphaning(case: Case) -> Decision:
    """The chart sends no other delete than one that orphans the pods of unfinished, queued work."""
    if isinstance(resolved := resolve(case), Decision):
        return resolved
    job = case.workload
    if job.spec.managed_by == keys.MULTIKUEUE_CONTROLLER or not case.integrates(job.kind):
        return resolved.leave()
    fix = "delete it with propagationPolicy: Background, which is kubectl's default"
    if job.kind is STATEFUL_SET:
        text = "its orphaned pods keep their quota, and a StatefulSet that adopts them takes as much again"
        return resolved.leave(found=warn("RunDisrupted", f"{text}; {fix}"))
    what = f"this delete orphans the {job.kind.name}'s pods, which can then run outside its quota"
    return resolved.leave(found=_report_overrun(resolved.choices, what, fix))


def check_running(case: Case, choices: Choices, old: GenericJob) -> Report:
    # An autoscaler knows nothing of quota.
    if (case.policy.is_controller(case.user.username) and not case.is_scale) or not _is_queued(case, old):
        return CLEAN
    new, is_compared = case.workload, _is_compared(case, old)
    if (is_compared or new.is_pod) and old.is_suspended and not new.is_suspended:
        fate, fix = ("deletes", "keep its scheduling gate") if new.is_pod else ("stops", "keep suspend: true")
        what = f"this update starts the {new.kind.name} before its turn, and Kueue then {fate} it"
        return _report_overrun(choices, what, f"{fix} until Kueue admits it")
    found = _check_ties(choices, old, new) + _check_rollout(old, new)
    if is_compared:
        return found + _check_compared(old, new)
    # A Deployment's new pods are queued for what they ask, and Kueue follows the size of a RayJob's cluster.
    if new.kind.name in ("Deployment", "RayCluster"):
        return found
    grown = _check_growth(choices, old, new)
    if new.kind is STATEFUL_SET and not grown.problems:
        return found + _check_replicas(choices, old.pod_count, new.pod_count, case.counted)
    return found + grown


def _is_queued(case: Case, job: GenericJob) -> bool:
    is_admitted = any(keys.PODSET_LABEL in each.meta.labels for each in job.pod_sets)
    return is_admitted or (keys.QUEUE_LABEL in job.meta.labels and case.integrates(job.kind))


def _is_compared(case: Case, job: GenericJob) -> bool:
    if job.kind is POD:
        is_grouped = keys.GROUP_LABEL in job.meta.labels or keys.GROUP_LABEL in job.meta.annotations
        return keys.KUEUE_MANAGED_LABEL in job.meta.labels and not is_grouped
    is_part = find_skip_reason(job, case.view.kueue_config, is_update=True) or find_owning_pod(job)
    return bool(job.kind.layout and job.kind.layout.suspend and not is_part)


def _check_compared(old: GenericJob, new: GenericJob) -> Report:
    kind, was, now = new.kind.name, old.is_suspended, new.is_suspended
    if now and not was:
        names = (each.meta.annotations.get(keys.WORKLOAD_ANNOTATION) for each in old.pod_sets)
        workload = next((f"Workload {quote(name)}" for name in names if name), "its Workload")
        text = f"Kueue resumes a suspended {kind} at once, so this only restarts its pods"
        return warn("RunDisrupted", f"{text}; to pause it, set spec.active: false on {workload}")
    is_elastic = new.meta.annotations.get(keys.ELASTIC_ANNOTATION) == "true"
    counts = [[each.count for each in job.pod_sets] for job in (old, new)]
    if was or not new.pod_count:  # Whoever asks for no pods wants them stopped.
        return CLEAN
    if counts[0] != counts[1] and not is_elastic:
        part = "number of pods"
    elif _list_containers(old) != _list_containers(new):
        part = "image or resources"
    else:
        return CLEAN
    fate = "deletes a queued pod" if new.is_pod else f"stops all pods of a {kind}, and queues it again,"
    if old.serving_owner:
        fix = f"change its {old.serving_owner} instead"
    else:
        fix = f"to keep this run, submit the change as a new {kind}"
    return warn("RunDisrupted", f"Kueue {fate} when its {part} changes; {fix}")


def _check_growth(choices: Choices, old: GenericJob, new: GenericJob) -> Report:
    kind, per_pod = new.kind.name, new.kind is STATEFUL_SET
    if not (more := _sum_requests(new, per_pod=per_pod) - _sum_requests(old, per_pod=per_pod)):
        return CLEAN
    what = f"this update gives the {kind} more {list_names(more)} than Kueue counts for it"
    again = f"create {'the run' if new.is_pod or new.owner else f'this {kind}'} again with the new size"
    return _report_overrun(choices, what, again)


def _check_replicas(choices: Choices, had: int, has: int, counted: int) -> Report:
    """A StatefulSet's Workload keeps its first count, even at 0. Kueue compares the two, but not reliably."""
    if has in (0, had, counted) or had < has <= max(counted, 1):
        return CLEAN
    kind = STATEFUL_SET.name
    if has < had:
        text = f"Kueue takes a shrunken {kind} for unready, and evicts it; scale it to 0 and then to {has}"
        return warn("RunDisrupted", text)
    what = f"with more replicas than it first had, a {kind} runs past its quota, or Kueue stops it for good"
    again = f"create this {kind} again with the new size"
    if not (had or counted):  # It may only be going back to its first size.
        return warn("RunDisrupted", f"{what}; for more, {again}")
    return _report_overrun(choices, what, again)


def _sum_requests(job: GenericJob, *, per_pod: bool) -> Counter[str]:
    total: Counter[str] = Counter()
    for each in job.pod_sets:
        total.update({name: n * (1 if per_pod else each.count) for name, n in each.requests.items()})
    return total


def _check_ties(choices: Choices, old: GenericJob, new: GenericJob) -> Report:
    for key in BINDING_LABELS if new.is_pod else ():
        if key in old.meta.labels and new.meta.labels.get(key) != old.meta.labels[key]:
            what = f"without its label {key}, this pod may run on outside its quota"
            return _report_overrun(choices, what, "keep the label, or delete the pod")
    is_part = new.is_pod and old.owner and keys.KUEUE_MANAGED_LABEL not in old.meta.labels
    if is_part and old.meta.owner_references != new.meta.owner_references:
        what = "with other owners, this pod may outlive its job and run on outside its quota"
        return _report_overrun(choices, what, "keep its ownerReferences as they are")
    return CLEAN


def _report_overrun(choices: Choices, what: str, fix: str) -> Report:
    is_allowed = choices.allow_opt_out.value
    return warn("QuotaBypassed", f"{what}; {fix}") if is_allowed else refuse_unqueueing(choices, what, fix)


class _RollingUpdate(Model, frozen=True):
    max_surge: int | str = 0
    max_unavailable: int | str = 1


class _Strategy(Model, frozen=True):
    rolling_update: _RollingUpdate | None = None  # A Deployment's.
    rolling_update_configuration: _RollingUpdate | None = None  # A LeaderWorkerSet's.


class _ServerSpec(Model, frozen=True):
    strategy: _Strategy = _Strategy()
    rollout_strategy: _Strategy = _Strategy()


def _check_rollout(old: GenericJob, new: GenericJob) -> Report:
    """Report one that cannot go on without a surge."""
    if new.kind not in (LEADER_WORKER_SET, DEPLOYMENT) or not (old.spec.workloads and new.spec.workloads):
        return CLEAN
    spec = read_options(new, _ServerSpec) or _ServerSpec()
    update = spec.strategy.rolling_update or spec.rollout_strategy.rolling_update_configuration
    spare = update.max_unavailable if update and update.max_surge not in (0, "0%") else 1
    if isinstance(spare, str):
        percent = spare.removesuffix("%")
        spare = int(percent) * new.spec.workloads // 100 if percent.isdecimal() else 1
    if spare or not _rolls_out(old, new):
        return CLEAN
    if new.kind is DEPLOYMENT:
        text = "this rollout needs quota for a new pod before an old one goes, so a full queue stalls it"
    else:
        text = "Kueue keeps no Workload for the surge of a LeaderWorkerSet, so this rollout may never end"
    return warn("RunDisrupted", f"{text}; set maxSurge: 0 and maxUnavailable: 1")


def _rolls_out(old: GenericJob, new: GenericJob) -> bool:
    for was, now in zip(old.pod_sets, new.pod_sets, strict=False):
        # `kubectl rollout restart` adds an annotation.
        maps = ((each.meta.labels, each.meta.annotations, each.spec.node_selector) for each in (was, now))
        if any(after.items() - before.items() for before, after in zip(*maps, strict=True)):
            return True
    return _list_own_fields(old) != _list_own_fields(new)


def _list_own_fields(job: GenericJob) -> list[Json]:
    return [{key: it for key, it in spec.items() if key not in _RESTORED} for spec in _list_specs(job)]


def _list_containers(job: GenericJob) -> object:
    written = [[spec.get(field) for field in _CONTAINERS] for spec in _list_specs(job)]
    return written, [each.requests for each in job.pod_sets]


def _list_specs(job: GenericJob) -> Iterator[Json]:
    document = msgspec.json.decode(job.data)
    return (_normalise(each.find_written_spec(document)) for each in job.pod_sets)


def _normalise(value: Any, field: str = "") -> Any:
    """A Go client writes a custom resource back with empty fields, and spells its quantities anew."""
    if isinstance(value, list):
        return [_normalise(each) for each in value]
    if not isinstance(value, dict):
        return value
    is_amounts = field in ("requests", "limits")
    items = ((key, _read_amount(it) if is_amounts else _normalise(it, key)) for key, it in value.items())
    return {key: it for key, it in items if it}


def _read_amount(value: Any) -> Any:
    try:
        return parse_quantity(str(value))
    except ValueError:
        return value
