"""The Workloads that hold quota or may yet want it."""

from kueue_usher.cluster.kueue import locate_workloads
from kueue_usher.kube.api import LIST_TIMEOUT, Api
from kueue_usher.objects.workloads import Workload
from kueue_usher.waiting.usage import is_countable


async def list_workloads(api: Api, version: str, namespace: str = "") -> list[Workload]:
    """From the API server's cache. Decoding them from etcd costs it six times as much."""
    path = locate_workloads(version).path(namespace)
    return (await api.list_readable(path, Workload, timeout=LIST_TIMEOUT, resourceVersion="0")).items


async def list_live_workloads(api: Api, version: str, namespace: str = "") -> list[Workload]:
    return [each for each in await list_workloads(api, version, namespace) if is_live(each)]


def is_live(workload: Workload) -> bool:
    return not workload.find_condition("Finished") and is_countable(workload)
