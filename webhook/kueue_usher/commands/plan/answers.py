"""The cluster once the values are installed, and what its policy and queues would give a run."""

from collections.abc import Callable
from typing import NamedTuple

import msgspec
from msgspec import to_builtins
from msgspec.structs import replace

from kueue_usher import keys
from kueue_usher.admission.patch import apply_patch
from kueue_usher.answers.rehearsal import TIMEOUT, Rehearsal, build_request
from kueue_usher.api.kueue import ClusterQueueStatus, LocalQueue, LocalQueueSpec
from kueue_usher.api.meta import Json, Meta, Object, convert
from kueue_usher.api.view import TABLES, View
from kueue_usher.chart.objects import list_charted
from kueue_usher.chart.transition import list_made
from kueue_usher.cluster.files import list_opt_in_labels
from kueue_usher.cluster.snapshot import Snapshot, known
from kueue_usher.commands.plan.runs import Submission
from kueue_usher.diagnosis.pools import measure_pools
from kueue_usher.jobs.job import GenericJob, read_workload
from kueue_usher.jobs.kinds import Kind
from kueue_usher.jobs.podsets import JobPodSet
from kueue_usher.policy.compiled import CompiledPolicy
from kueue_usher.policy.personal import find_shared
from kueue_usher.scheduler.demand import Demand
from kueue_usher.scheduler.needs import list_flavors


def foresee(
    present: Snapshot, release: str, policy: CompiledPolicy, opts_in: Callable[[str], object]
) -> View:
    """`opts_in` says, by name, which further namespaces are to be taken as opted in."""
    view = present.view.copy()
    for name, namespace in view.namespaces.items():
        if opts_in(name) and not policy.scope(namespace).selected:
            labels = (
                namespace.metadata.labels | list_opt_in_labels(policy) | {keys.NAMESPACE_NAME_LABEL: name}
            )
            view.namespaces[name] = Object(replace(namespace.metadata, labels=labels))
    installed = known(present.policy, None)
    rendered = list_charted(installed.values, release) if installed else ()
    was_set = {(each["kind"], each["metadata"]["name"]): each.get("spec", {}) for each in rendered}
    for each in list_made(present.view, policy.values, release):
        kind, name = each["kind"], each["metadata"]["name"]
        if kind == "ClusterQueue" and (live := view.cluster_queues.get(name)):
            # Helm leaves alone a field that someone has set by hand, such as a hold.
            fields = to_builtins(live.spec).items()
            kept = {key: it for key, it in fields if key not in was_set.get((kind, name), ())}
            each["spec"] = ({} if live.is_retired else kept) | each["spec"]
        view.table(kind)[name] = convert(each, TABLES[kind].model)
    _move_local_queues(view, policy)
    return view


def _move_local_queues(view: View, policy: CompiledPolicy) -> None:
    scopes = {name: policy.scope(namespace) for name, namespace in view.namespaces.items()}
    tended = {name: scope for name, scope in scopes.items() if not policy.is_audited(scope)}
    queues = view.local_queues.items()
    view.local_queues = {
        key: it for key, it in queues if not (it.is_ours and it.metadata.namespace in tended)
    }
    for namespace, scope in tended.items():
        for name, target in policy.list_local_queues(scope).items():
            made = LocalQueue(Meta(name=name, namespace=namespace), spec=LocalQueueSpec(cluster_queue=target))
            view.local_queues.setdefault(made.key, made)
    for key, queue in queues:
        if shared := view.local_queues.get(find_shared(key)):
            view.local_queues.setdefault(
                key, replace(queue, spec=replace(queue.spec, cluster_queue=shared.spec.cluster_queue))
            )


class Handling(NamedTuple):
    settings: dict[str, str]
    denial: str = ""
    warnings: dict[str, str] = {}  # By reason, since the wording may change with a quota.


class Stage(Rehearsal):
    """One in which the queues are idle."""

    def __init__(self, present: Snapshot, policy: CompiledPolicy, view: View) -> None:
        super().__init__(present, policy, view.copy())
        for name, queue in view.cluster_queues.items():
            idle = ClusterQueueStatus(queue.status.conditions, effective_quotas=queue.status.effective_quotas)
            self.view.cluster_queues[name] = replace(queue, status=idle)
        self._names = name_pools(view, policy)

    async def submit(self, namespace: str, submission: Submission) -> Handling:
        kind, obj = submission.kind, submission.original
        answer = await self.review(build_request(kind, namespace, submission.user, obj), TIMEOUT)
        if status := answer.response.status:
            return Handling({}, status.message)
        objections = answer.decision.list_objections()
        warnings = {each.reason: each.message for each in answer.decision.problems if each not in objections}
        if objections:
            warnings = {"Audit": f"kueue-usher: enforcing would deny it: {objections[0].text}"}
        patched = apply_patch(obj, answer.response.patch)
        return Handling(self.read_settings(namespace, kind, patched), warnings=warnings)

    def read_settings(self, namespace: str, kind: Kind, obj: Json) -> dict[str, str]:
        """Return what Kueue would make of an object."""
        job = read_workload(kind, msgspec.json.encode(obj))
        labels, annotations = job.merge_metadata()
        name = find_shared(labels.get(keys.QUEUE_LABEL, keys.DEFAULT_QUEUE))
        queue = self.view.local_queues.get(f"{namespace}/{name}")
        target = queue.spec.cluster_queue if queue else ""
        seconds = labels.get(keys.MAX_TIME_LABEL)
        settings = {
            "queue": queue.metadata.name if queue else labels.get(keys.QUEUE_LABEL),
            "clusterQueue": target,
            "priority": labels.get(keys.PRIORITY_LABEL),
            "pool": ", ".join(self._list_pools(job, target)),
            "maxRunTime": seconds and f"{seconds}s",
            "topology": _read_topology(annotations),
            "groupSize": annotations.get(keys.GROUP_COUNT_ANNOTATION),
        }
        return {name: value for name, value in settings.items() if value}

    def _list_pools(self, job: GenericJob, target: str) -> list[str]:
        """Return those that it could be admitted to, in the order in which Kueue tries them."""
        if not (queue := self.view.cluster_queues.get(target)):
            return []
        names = (
            self._names.get((flavor.key, resource), flavor.key)
            for pod_set in job.pod_sets
            for resource in filter(self.policy.catalog.is_accelerator, pod_set.requests)
            for flavor in list_flavors(self.view, queue, _build_demand(pod_set, resource))
        )
        return list(dict.fromkeys(names))


def name_pools(view: View, policy: CompiledPolicy) -> dict[tuple[str, str], str]:
    """Return, by flavor and resource, the names that users know."""
    return {(it.flavor, it.resource): it.name for it in measure_pools(view, policy.catalog, (), None, None)}


def _build_demand(pod_set: JobPodSet, resource: str) -> Demand:
    spec, requests = pod_set.spec, ((resource, pod_set.requests[resource]),)
    return Demand(1, requests, tuple(spec.node_selector.items()), spec.terms, spec.tolerations)


def _read_topology(annotations: dict[str, str]) -> str:
    if level := annotations.get(keys.REQUIRED_TOPOLOGY_ANNOTATION):
        return f"{level} (required)"
    return annotations.get(keys.PREFERRED_TOPOLOGY_ANNOTATION, "")
