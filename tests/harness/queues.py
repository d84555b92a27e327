"""Kueue's objects, for tests that do not let the chart make them."""

from datetime import UTC, datetime

from kueue_usher import keys
from tests.harness.crds import KUEUE_VERSION
from tests.harness.manifests import GPU

AMPLE = {"cpu": "10000", "memory": "100Ti", "ephemeral-storage": "100Ti", GPU: "1000"}


def kueue_object(kind, name, version=KUEUE_VERSION, namespace=None, **fields):
    meta = {"name": name} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": f"{keys.KUEUE_GROUP}/{version}", "kind": kind, "metadata": meta, **fields}


def flavor(name="plain", version=KUEUE_VERSION, **spec):
    return kueue_object("ResourceFlavor", name, version, spec=spec)


def cluster_queue(name="shared", flavors=None, version=KUEUE_VERSION, **spec):
    """`flavors` maps a flavor's name to its quota, by resource. What it leaves out is ample."""
    quotas = {each: AMPLE | quota for each, quota in (flavors or {"plain": {}}).items()}
    group = {
        "coveredResources": list(next(iter(quotas.values()))),
        "flavors": [
            {
                "name": each,
                "resources": [{"name": key, "nominalQuota": value} for key, value in quota.items()],
            }
            for each, quota in quotas.items()
        ],
    }
    return kueue_object(
        "ClusterQueue", name, version, spec={"namespaceSelector": {}, "resourceGroups": [group], **spec}
    )


def local_queue(name="main", target="shared", namespace=None, version=KUEUE_VERSION):
    return kueue_object("LocalQueue", name, version, namespace, spec={"clusterQueue": target})


def priority_class(name, value=100, version=KUEUE_VERSION):
    return kueue_object("WorkloadPriorityClass", name, version, value=value)


def condition(name, status, reason, message=""):
    """One that has just changed."""
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    return {"type": name, "status": status, "reason": reason, "message": message, "lastTransitionTime": now}
