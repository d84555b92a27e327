"""Finds unfinished work that names a LocalQueue, by asking the API server.

The queue's status cannot say that there is none. It counts nothing while the queue is stopped, leaves out
deactivated Workloads and work that has no Workload yet, and stands still while Kueue is down.
Nor can it say that there is some: Metaflow cancels a step by scaling it to no pods, and its Workload stays.
"""

from collections.abc import AsyncIterator, Collection, Iterable
from typing import Any, NamedTuple

from kueue_usher import keys
from kueue_usher.api.kueue import LocalQueue
from kueue_usher.api.meta import Meta
from kueue_usher.api.workloads import Work
from kueue_usher.diagnosis.pools import LIVE_PODS
from kueue_usher.jobs.kinds import KINDS, Kind
from kueue_usher.kube.api import Api, Resource, ignore_status
from kueue_usher.text import quote

# Workloads cannot be selected by queue, and each of SkyPilot's is 60 kB.
PAGE_SIZE = 20


class Occupant(NamedTuple):
    kind: str
    resource: Resource
    name: str = ""  # Empty for a Workload that the queue's status counts, and that was not found.

    def __str__(self) -> str:
        return f"{self.kind} {quote(self.name)} names it" if self.name else "it holds workloads"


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
                query["fieldSelector"] = LIVE_PODS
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


async def _list_work(api: Api, queue: LocalQueue, resource: Resource, **query: Any) -> AsyncIterator[Work]:
    """Yield the queue's unfinished objects, reading a page at a time."""
    with ignore_status(404):  # The kind is not installed.
        path = resource.path(queue.metadata.namespace)
        async for page in api.list_pages(path, Work, limit=str(PAGE_SIZE), **query):
            for each in page.items:
                named = each.spec.queue_name, each.metadata.labels.get(keys.QUEUE_LABEL)
                if queue.metadata.name in named and not each.has_ended:
                    yield each
            # One that has the queue's label and cannot be read may be unfinished.
            for name in page.odd if "labelSelector" in query else ():
                yield Work(Meta(name.rpartition("/")[2]))
