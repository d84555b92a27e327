"""The Workloads that hold quota or may yet want it."""

from collections import Counter
from collections.abc import Iterable

from kueue_usher.api.kueue import LocalQueue
from kueue_usher.api.workloads import Workload
from kueue_usher.cluster.kueue import locate_workloads
from kueue_usher.kube.api import LIST_TIMEOUT, Api, ApiError
from kueue_usher.kube.throttle import call_each
from kueue_usher.scheduler.usage import is_countable

CROWDED = 100  # Workloads in a namespace.
MAX_CROWDED = 64  # Namespaces. Their names go into one URL.
LISTS_AT_ONCE = 4


async def list_workloads(api: Api, version: str, namespace: str = "", **query: str) -> list[Workload]:
    """From the API server's cache. Decoding them from etcd costs it six times as much."""
    path = locate_workloads(version).path(namespace)
    try:
        listing = await api.list_readable(path, Workload, timeout=LIST_TIMEOUT, resourceVersion="0", **query)
    except ApiError as error:
        if error.status != 404:  # Kueue is being installed or removed.
            raise
        return []
    return listing.items


async def list_all_workloads(api: Api, version: str, queues: Iterable[LocalQueue]) -> list[Workload]:
    """The API server encodes a list on one core, so each crowded namespace gets a list of its own.

    The queues' counts only decide how to split the work. Nothing is missed if they are stale.
    """
    counts: Counter[str] = Counter()
    for queue in queues:
        counts[queue.metadata.namespace] += queue.status.workloads
    crowded = [name for name, count in counts.most_common(MAX_CROWDED) if count >= CROWDED]
    others = ",".join(f"metadata.namespace!={each}" for each in crowded)
    try:
        rest = await list_workloads(api, version, fieldSelector=others)
    except ApiError as error:
        if error.status != 429:  # While its cache fills, the API server takes no selector.
            raise
        return await list_workloads(api, version)
    parts = await call_each(lambda each: list_workloads(api, version, each), crowded, LISTS_AT_ONCE)
    return rest + [each for part in parts for each in part]


async def list_live_workloads(api: Api, version: str, namespace: str = "") -> list[Workload]:
    return [each for each in await list_workloads(api, version, namespace) if is_live(each)]


def is_live(workload: Workload) -> bool:
    return not workload.find_condition("Finished") and is_countable(workload)
