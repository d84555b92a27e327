"""What a policy and its queues would give a run, by the server's own `Reviewer`."""

from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from kueue_usher import keys
from kueue_usher.admission.patch import apply_patch
from kueue_usher.api.kueue import ClusterQueueStatus
from kueue_usher.api.meta import Json
from kueue_usher.api.view import View
from kueue_usher.cluster.snapshot import Snapshot
from kueue_usher.commands.plan.future import copy_view
from kueue_usher.commands.plan.runs import Submission
from kueue_usher.commands.rehearsal import TIMEOUT, Rehearsal, build_request
from kueue_usher.diagnosis.pools import measure_pools
from kueue_usher.jobs.job import GenericJob, read_workload
from kueue_usher.jobs.kinds import Kind
from kueue_usher.jobs.podsets import JobPodSet
from kueue_usher.policy.compiled import CompiledPolicy
from kueue_usher.scheduler.demand import Demand
from kueue_usher.scheduler.needs import list_flavors


class Handling(NamedTuple):
    settings: dict[str, str]
    denial: str = ""
    warnings: dict[str, str] = {}  # By reason, since the wording may change with a quota.


class Stage(Rehearsal):
    """One in which the queues are idle."""

    def __init__(self, present: Snapshot, policy: CompiledPolicy, view: View) -> None:
        super().__init__(present, policy, copy_view(view))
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
        queue = self.view.local_queues.get(f"{namespace}/{labels.get(keys.QUEUE_LABEL, keys.DEFAULT_QUEUE)}")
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
