"""Kueue takes a pod that is done, or was resized away, for one that is not ready, and evicts the whole run.

Refusing that eviction makes Kueue try it again, at growing intervals. Until one goes through it does not
look at the run's time limit, so the first one after that limit does.
"""

from collections.abc import Sequence
from datetime import UTC, datetime

from kueue_usher import keys
from kueue_usher.api.meta import Object
from kueue_usher.api.pods import Pod
from kueue_usher.api.workloads import Workload
from kueue_usher.jobs.groups import place_services
from kueue_usher.kube.api import PODS, SERVICES, Api
from kueue_usher.scheduler.usage import find_end

_OWNER_LABELS = {"Job": keys.JOB_NAME_LABEL, "JobSet": keys.JOBSET_NAME_LABEL}


async def is_eviction_mistaken(api: Api, workload: Workload) -> bool:
    evicted, end = workload.find_condition("Evicted"), find_end(workload)
    if not evicted or evicted.reason != "PodsReadyTimeout" or (end and end <= datetime.now(UTC)):
        return False
    meta, owner = workload.metadata, workload.metadata.owner_references[0]
    if owner.kind in _OWNER_LABELS:
        query = {"labelSelector": f"{_OWNER_LABELS[owner.kind]}={owner.name}"}
    elif owner.kind == "Pod" and owner.controller:
        query = {"fieldSelector": f"metadata.name={owner.name}"}
    else:
        query = {"labelSelector": f"{keys.GROUP_LABEL}={meta.name}"}
    pods = await api.list(PODS.path(meta.namespace), Pod, metadata_only=False, timeout=3, **query)
    count = workload.pod_count
    if pods.items and (launch := pods.items[0].metadata.labels.get(keys.SKYPILOT_CLUSTER_LABEL)):
        # A worker that is lost keeps its Service. One that SkyPilot takes away does not.
        selector = f"{keys.SKYPILOT_CLUSTER_LABEL}={launch}"
        services = await api.list(SERVICES.path(meta.namespace), Object, timeout=3, labelSelector=selector)
        count = min(count, len(place_services(launch, (each.metadata for each in services.items))) or count)
    return is_only_finishing(pods.items, count)


def is_only_finishing(pods: Sequence[Pod], count: int) -> bool:
    """Whether no pod is missing, and each container is ready or has succeeded. Failed pods get replaced."""
    pods = [each for each in pods if each.status.phase != "Failed"]
    return len(pods) >= count and all(each.status.phase == "Succeeded" or _is_working(each) for each in pods)


def _is_working(pod: Pod) -> bool:
    if pod.find_condition("Ready"):
        return True
    unready = [each.state.terminated for each in pod.status.container_statuses if not each.ready]
    return bool(unready) and all(each and each.exit_code == 0 for each in unready)
