"""Finds unfinished work that names a LocalQueue, by asking the API server.

The queue's status cannot say that there is none. It counts nothing while the queue is stopped, leaves out
deactivated Workloads and work that has no Workload yet, and stands still while Kueue is down.
Nor can it say that there is some: Metaflow cancels a step by scaling it to no pods, and its Workload stays.
"""

from collections.abc import AsyncIterator, Collection, Iterable
from typing import NamedTuple

from msgspec import field

from kueue_usher import keys
from kueue_usher.kube.api import TIMEOUT, Api, ApiError, Listing, Resource
from kueue_usher.objects.kueue import LocalQueue
from kueue_usher.objects.meta import Condition, Model, Object
from kueue_usher.text import quote
from kueue_usher.workloads.kinds import KINDS, Kind

# Workloads cannot be selected by queue, and each of SkyPilot's is 60 kB.
PAGE_SIZE = 20
# What the kinds call an end, as a condition or as a phase.
_ENDS = frozenset({"Complete", "Completed", "Failed", "Finished", "Succeeded"})


class Occupant(NamedTuple):
    kind: str
    resource: Resource
    name: str = ""  # Empty for a Workload that the queue's status counts, and that was not found.

    def __str__(self) -> str:
        return f"{self.kind} {quote(self.name)} names it" if self.name else "it holds workloads"


class _Part(Model, frozen=True):
    count: int = 1  # Of a Workload's pod set.
    replicas: int = 1  # Of a JobSet's replicated job.


class _WorkSpec(Model, frozen=True):
    queue_name: str = ""  # Of a Workload.
    pod_sets: tuple[_Part, ...] = ()
    replicated_jobs: tuple[_Part, ...] = ()
    parallelism: int | None = None  # Of a Job.

    @property
    def has_no_pods(self) -> bool:
        parts = self.pod_sets or self.replicated_jobs
        return not any(each.count and each.replicas for each in parts) if parts else self.parallelism == 0


class _WorkStatus(Model, frozen=True):
    conditions: tuple[Condition, ...] = ()
    phase: str = ""  # Of a Pod.
    job_deployment_status: str = ""  # Of a RayJob.


class _Work(Object, frozen=True):
    spec: _WorkSpec = field(default_factory=_WorkSpec)
    status: _WorkStatus = field(default_factory=_WorkStatus)

    def waits_or_runs_in(self, queue: str) -> bool:
        status = self.status
        states = [each.type for each in status.conditions if each.status == "True"]
        has_ended = not _ENDS.isdisjoint([*states, status.phase, status.job_deployment_status])
        return not has_ended and queue in (self.spec.queue_name, self.metadata.labels.get(keys.QUEUE_LABEL))


async def find_occupant(
    api: Api,
    queue: LocalQueue,
    kueue_api_version: str,
    kinds: Collection[str],
    last: Occupant | None = None,
    external: Iterable[Kind] = (),
) -> Occupant | None:
    """Return an object of one of these kinds, or a Workload. While `last` stays, only it is read."""
    if (
        last
        and last.name
        and await _search(api, queue, last.resource, fieldSelector=f"metadata.name={last.name}")
    ):
        return last
    for kind in (*KINDS.values(), *external):
        if kind.name in kinds:
            resource = Resource(kind.api_version, kind.resource)
            query = {"labelSelector": f"{keys.QUEUE_LABEL}={queue.metadata.name}"}
            if kind.name == "Pod":
                query["fieldSelector"] = "status.phase!=Succeeded,status.phase!=Failed"
            if name := await _search(api, queue, resource, **query):
                return Occupant(kind.name, resource, name)
    workloads, empty = Resource(kueue_api_version, "workloads"), 0
    async for each in _list_work(api, queue, workloads):
        if not each.spec.has_no_pods:
            return Occupant("Workload", workloads, each.metadata.name)
        empty += 1
    return Occupant("Workload", workloads) if queue.status.workloads > empty else None


async def _search(api: Api, queue: LocalQueue, resource: Resource, **query: str) -> str:
    """Read up to the first object that needs the queue, and return its name."""
    async for each in _list_work(api, queue, resource, **query):
        if not each.spec.has_no_pods:
            return each.metadata.name
    return ""


async def _list_work(api: Api, queue: LocalQueue, resource: Resource, **query: str) -> AsyncIterator[_Work]:
    """Yield the queue's unfinished objects, reading a page at a time."""
    path, query["limit"] = resource.path(queue.metadata.namespace), str(PAGE_SIZE)
    while True:
        try:
            page = await api.get(path, Listing[_Work], timeout=TIMEOUT, **query)
        except ApiError as error:
            if error.status == 404:  # The kind is not installed.
                return
            raise
        for each in page.items:
            if each.waits_or_runs_in(queue.metadata.name):
                yield each
        if not page.metadata.next_page:
            return
        query["continue"] = page.metadata.next_page
