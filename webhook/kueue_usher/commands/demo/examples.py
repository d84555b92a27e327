"""The example cluster, and the runs that are submitted to it."""

from typing import NamedTuple

from kueue_usher import keys
from kueue_usher.api.meta import Json

NAMESPACE = "research"
_LAUNCH = "pretrain-5f3a"
_NODES = [f"{_LAUNCH}-{role}" for role in ("head", "worker1", "worker2", "worker3")]


class Example(NamedTuple):
    title: str
    manifests: list[Json]
    user: str = "alice"


def _build(api_version: str, kind: str, name: str, spec: Json, **metadata: object) -> Json:
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name, **metadata}, "spec": spec}


def _build_pod_spec(gpus: int) -> Json:
    resources = {"requests": {"cpu": "4"}, "limits": {"nvidia.com/gpu": str(gpus)} if gpus else {}}
    return {"containers": [{"name": "main", "image": "example.com/train", "resources": resources}]}


def _build_job_spec(pods: int = 1, gpus: int = 0) -> Json:
    return {"parallelism": pods, "template": {"spec": _build_pod_spec(gpus)}}


def _build_jobset(name: str, workers: int, gpus: int, **metadata: object) -> Json:
    jobs = [{"name": "worker", "replicas": workers, "template": {"spec": _build_job_spec(gpus=gpus)}}]
    return _build("jobset.x-k8s.io/v1alpha2", "JobSet", name, {"replicatedJobs": jobs}, **metadata)


_SKYPILOT = {keys.SKYPILOT_CLUSTER_LABEL: _LAUNCH}
_H100 = {keys.PREFIX + "accelerator": "h100"}

CLUSTER = [
    _build("v1", "Namespace", NAMESPACE, {}, labels={keys.MANAGED_LABEL: "true"}),
    _build(f"{keys.KUEUE_GROUP}/v1beta2", "LocalQueue", "main", {"clusterQueue": "shared"}),
    *(
        _build("v1", "Service", name, {}, labels=_SKYPILOT, uid=f"7c41e0b{i}")
        for i, name in enumerate(_NODES)
    ),
]
RUNS = [
    Example(
        "A 4-node SkyPilot launch becomes one group",
        [_build("v1", "Pod", name, _build_pod_spec(8), labels=_SKYPILOT) for name in _NODES],
        "bob",
    ),
    Example(
        "A Metaflow step meets an admin's rule",
        [
            _build(
                "batch/v1", "Job", "etl", _build_job_spec(), annotations={"metaflow/flow_name": "NightlyEtl"}
            )
        ],
    ),
    Example("A JobSet is steered to its GPUs", [_build_jobset("finetune", 2, 8, annotations=_H100)]),
    Example(
        "A user overrides the priority",
        [_build("batch/v1", "Job", "eval", _build_job_spec(), labels={keys.PREFIX + "priority": "high"})],
    ),
    Example(
        "A mistyped queue is refused, not left waiting",
        [_build("batch/v1", "Job", "typo", _build_job_spec(), labels={keys.QUEUE_LABEL: "mian"})],
    ),
    Example("So is a run that could never fit", [_build_jobset("giant", 8, 8, annotations=_H100)]),
    Example(
        "A run that has to wait is told why, and until when (it is 12:00, and Kueue is simulated)",
        [_build("batch/v1", "Job", "train", _build_job_spec(2, 8), labels=_H100)],
        "carol",
    ),
]
