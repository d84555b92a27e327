"""What a policy and its queues would give a run, by the server's own `Reviewer`."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from kueue_usher import keys
from kueue_usher.admission.patch import apply_patch
from kueue_usher.admission.review import GroupKind, Request
from kueue_usher.admission.reviewer import Reviewer
from kueue_usher.api.kueue import ClusterQueueStatus
from kueue_usher.api.meta import Json, Meta, Object, convert
from kueue_usher.api.view import OWNING_POD, Ref, View
from kueue_usher.cluster.kueue import KUEUE_KINDS
from kueue_usher.commands.plan.future import copy_view
from kueue_usher.commands.plan.present import Present
from kueue_usher.commands.plan.runs import Submission
from kueue_usher.diagnosis.pools import measure_pools
from kueue_usher.jobs.groups import GroupFacts, GroupKey, place_services
from kueue_usher.jobs.job import GenericJob, read_workload
from kueue_usher.jobs.kinds import POD, Kind
from kueue_usher.jobs.podsets import JobPodSet
from kueue_usher.policy.compiled import CompiledPolicy
from kueue_usher.scheduler.demand import Demand
from kueue_usher.scheduler.needs import list_flavors


class Treatment(NamedTuple):
    settings: dict[str, str]
    denial: str = ""
    warnings: dict[str, str] = {}  # By reason, since the wording may change with a quota.


class Stage:
    """A `Source` in which each run is the only one: queues are idle, and no pod has a sibling yet."""

    def __init__(self, present: Present, policy: CompiledPolicy, view: View) -> None:
        self.policy, self.view = policy, copy_view(view)
        for name, queue in view.cluster_queues.items():
            idle = ClusterQueueStatus(queue.status.conditions, effective_quotas=queue.status.effective_quotas)
            self.view.cluster_queues[name] = replace(queue, status=idle)
        self._cluster, self._reviewer = present.cluster, Reviewer(self)
        self._names = name_pools(view, policy)
        self._asked: set[Ref] = set()
        self._pods = {
            f"{meta['namespace']}/{meta['name']}": each
            for each in present.objects
            if each["kind"] == POD.name and (meta := each["metadata"])
        }
        self._launches: dict[tuple[str, str], list[Meta]] = defaultdict(list)
        for each in present.services:
            launch = each.namespace, each.labels[keys.SKYPILOT_CLUSTER_LABEL]
            self._launches[launch].append(replace(each, creation_timestamp=None))

    async def submit(self, namespace: str, submission: Submission) -> Treatment:
        kind, obj = submission.kind, submission.original
        request = Request(
            uid="plan",
            kind=GroupKind(kind.name, kind.group),
            operation="CREATE",
            namespace=namespace,
            user_info=submission.user,
            dry_run=True,
            object=msgspec.Raw(msgspec.json.encode(obj)),
        )
        answer = await self._reviewer.review(request, patience=60)
        if status := answer.response.status:
            return Treatment({}, status.message)
        objections = answer.decision.list_objections()
        warnings = {each.reason: each.message for each in answer.decision.problems if each not in objections}
        if objections:
            warnings = {"Audit": f"kueue-usher: enforcing would deny it: {objections[0].text}"}
        patched = apply_patch(obj, answer.response.patch)
        return Treatment(self.read_settings(namespace, kind, patched), warnings=warnings)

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

    async def recall_group(self, key: GroupKey, pod: str, deadline: float) -> GroupFacts | None:
        return await self.read_group(key, deadline)

    async def read_group(self, key: GroupKey, deadline: float) -> GroupFacts | None:
        services = [] if key.name else self._launches[key.namespace, key.launch]
        return GroupFacts(place_services(key.launch, services))

    async def confirm(
        self, view: View, refs: Sequence[Ref], deadline: float, namespace: str = ""
    ) -> tuple[View, list[Ref]]:
        """The view has the last word on namespaces and Kueue's objects. The rest is read once."""
        wanted = [it for it in refs if it.kind not in ("Namespace", OWNING_POD, *KUEUE_KINDS)]
        failed: list[Ref] = []
        if wanted := [each for each in wanted if each not in self._asked]:
            self.view, failed = await self._cluster.confirm(self.view, wanted, deadline, namespace)
            self._asked |= {*wanted} - {*failed}
        pods = [*view.owning_pods, *(each.key for each in refs if each.kind == OWNING_POD)]
        found = (convert(self._pods[key], Object) for key in pods if key in self._pods)
        return self.view.overlay((OWNING_POD, each) for each in found), failed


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
