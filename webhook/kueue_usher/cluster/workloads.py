"""The Workloads that hold quota or may yet want it."""

from kueue_usher import keys
from kueue_usher.kube.api import Api, Resource
from kueue_usher.objects.quantity import QuantityError
from kueue_usher.objects.workloads import Workload
from kueue_usher.waiting.usage import list_demands, read_held

LIST_TIMEOUT = 60.0


def locate_workloads(version: str) -> Resource:
    return Resource(f"{keys.KUEUE_GROUP}/{version}", "workloads")


async def list_live_workloads(api: Api, version: str, namespace: str = "") -> list[Workload]:
    listing = await api.list_readable(
        locate_workloads(version).path(namespace), Workload, timeout=LIST_TIMEOUT
    )
    return [each for each in listing.items if is_live(each)]


def is_live(workload: Workload) -> bool:
    """Whether it has not finished. One with an amount such as `1e999` would break every sum."""
    if workload.find_condition("Finished"):
        return False
    try:
        list_demands(workload)
        read_held(workload)
    except QuantityError:
        return False
    return True
