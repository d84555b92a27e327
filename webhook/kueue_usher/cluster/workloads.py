"""The Workloads that hold quota or may yet want it."""

from kueue_usher.cluster.kueue import locate_workloads
from kueue_usher.kube.api import LIST_TIMEOUT, Api
from kueue_usher.objects.workloads import Workload
from kueue_usher.waiting.usage import is_countable


async def list_live_workloads(api: Api, version: str, namespace: str = "") -> list[Workload]:
    listing = await api.list_readable(
        locate_workloads(version).path(namespace), Workload, timeout=LIST_TIMEOUT
    )
    return [each for each in listing.items if is_live(each)]


def is_live(workload: Workload) -> bool:
    return not workload.find_condition("Finished") and is_countable(workload)
