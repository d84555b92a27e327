"""Submitting work, and reading what became of it."""

import json

import pytest

from kueue_usher import keys
from tests.harness import ApiError, eventually, queues

QUEUE, PRIORITY, MAX_TIME = keys.QUEUE_LABEL, keys.PRIORITY_LABEL, keys.MAX_TIME_LABEL
PRIORITIES = {"low": 10, "normal": 100, "high": 1000}


def build_values(*local_queues, **policy):
    """Values under which the chart makes one ample ClusterQueue, and the policy these LocalQueues for it."""
    entries = [{"name": name, "clusterQueue": "shared"} for name in local_queues or ["main"]]
    return {
        "policy": {
            "defaults": {"queue": "main"},
            "accelerators": {"T4": {"nodeLabels": {"example.com/gpu": "t4"}, "quota": 1000}},
            "localQueues": entries,
        }
        | policy,
        "kueue": {"priorityClasses": PRIORITIES, "clusterQueues": {"shared": {}}},
    }


def make_queues(cluster):
    """Make the ample ClusterQueue `shared` and the priority classes, for a chart that makes none."""
    version = cluster.kueue.version
    classes = [queues.priority_class(name, value, version) for name, value in PRIORITIES.items()]
    for each in (queues.flavor(version=version), queues.cluster_queue(version=version), *classes):
        cluster.create(each)


def refuse(send, *args, **options):
    """Return the ApiError with which the webhook refuses this request."""
    with pytest.raises(ApiError) as refusal:
        send(*args, **options)
    assert "denied the request: kueue-usher: " in refusal.value.message
    return refusal.value


def read_decision(obj):
    return json.loads(obj.annotations[keys.DECISION_ANNOTATION])


def is_untouched(obj):
    return keys.DECISION_ANNOTATION not in obj.annotations and QUEUE not in obj.labels


def list_warnings(obj):
    """Return our warnings alone: Kubernetes and Kueue have their own."""
    return [each for each in obj.warnings if each.startswith("kueue-usher: ")]


def wait_for_admission(cluster, namespace, count=1):
    """Wait until the real Kueue has admitted exactly this many Workloads, and return them."""

    def read():
        workloads = cluster.list("Workload", namespace)
        admitted = [each.has_condition("Admitted") for each in workloads]
        assert admitted == [True] * count, [each.get("status") for each in workloads]
        return workloads

    return eventually(read, 90)
