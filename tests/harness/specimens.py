"""Objects of every kind, in the shapes whose pods are easy to count wrongly."""

import json

from kueue_usher.decision.case import Case, User
from kueue_usher.decision.placement.trainjob import add_runtime_pods
from kueue_usher.jobs.job import read_workload
from kueue_usher.jobs.kinds import KINDS
from tests.harness.manifests import (
    BUILDERS,
    app_wrapper,
    jobset,
    kubeflow_job,
    lws,
    pod,
    ray,
    runtime,
    server,
    spark,
    template,
    train_job,
)
from tests.harness.offline import NAMESPACE, Offline
from tests.harness.recording import Recording

SIDECAR = {"name": "proxy", "image": "proxy", "resources": {"requests": {"cpu": "250m"}}}


def change(manifest, *path, **fields):
    target = manifest["spec"]
    for step in path:
        target = target[step]
    target.update(fields)
    return manifest


def build_ray_job(**pods):
    """With the default that the real CRD would give it."""
    return change(ray("RayJob", **pods), submissionMode="K8sJobMode")


def build_mpi(name, **mpi):
    jobs = {"launcher": ("trainer", template()), "node": (None, template(cpu=2))}
    policy = {"numProcPerNode": 1, "mpiImplementation": "OpenMPI", "sshAuthMountPath": "/root/.ssh", **mpi}
    return runtime(name, policy={"numNodes": 1, "mpi": policy}, jobs=jobs)


TORCH = runtime()
TUNING = runtime(
    "tuning",
    "TrainingRuntime",
    {"numNodes": 3},
    {"dataset-initializer": ("dataset-initializer", template()), "node": ("trainer", template(gpus=1))},
)
RUNTIMES = [TORCH, TUNING, build_mpi("mpi"), build_mpi("mpi-launcher", runLauncherAsNode=True)]
_WRAPPED = [
    pod("one", initContainers=[SIDECAR | {"restartPolicy": "Always"}]),
    {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "no-pods"}},
    server("Deployment", replicas=3),
    jobset(gpus=1),
    kubeflow_job("PyTorchJob"),
    change(build_ray_job(), "rayClusterSpec", "workerGroupSpecs", 0, numOfHosts=2),
]
_DECLARED = [{"path": "template.spec.tfReplicaSpecs.Worker.template", "replicas": 5}]
_AUTOSCALING = {"kueue.x-k8s.io/elastic-job": "true"}

SPECIMENS = {kind.lower(): build(gpus=1) for kind, build in BUILDERS.items()} | {
    "rayjob": build_ray_job(gpus=1),
    "lws-leader": lws(size=3, leader={}, gpus=1),
    "ray-hosts": change(ray("RayCluster"), "workerGroupSpecs", 0, numOfHosts=4),
    "ray-own-submitter": change(build_ray_job(), submitterPodTemplate=template(cpu=3)),
    "ray-sidecar-submitter": change(ray("RayJob"), submissionMode="SidecarMode"),
    "ray-no-submitter": change(ray("RayJob"), submissionMode="HTTPMode", submitterPodTemplate=template()),
    "ray-autoscaler": change(ray("RayCluster", annotations=_AUTOSCALING), enableInTreeAutoscaling=True),
    "ray-own-autoscaler": change(
        ray("RayCluster", annotations=_AUTOSCALING),
        enableInTreeAutoscaling=True,
        autoscalerOptions={"resources": SIDECAR["resources"]},
    ),
    "ray-redis": ray("RayService", annotations={"ray.io/ft-enabled": "True"}),
    "trainjob": train_job(nodes=2, gpus=4),
    "trainjob-steps": train_job(on=TUNING),
    "trainjob-mpi": train_job(on=RUNTIMES[2], nodes=4, gpus=1),
    "trainjob-mpi-launcher": train_job(on=RUNTIMES[3], nodes=4, gpus=1),
    "appwrapper-inferred": app_wrapper(wrapped=_WRAPPED),
    "appwrapper-declared": change(
        app_wrapper(wrapped=[kubeflow_job("TFJob")]), "components", 0, podSets=_DECLARED
    ),
    "spark-limits": change(
        spark(cpu=None),
        "executor",
        cores=4,
        coreLimit="2",
        memory="2g",
        memoryOverhead="1g",
        sidecars=[SIDECAR],
    ),
}
for _name, _manifest in SPECIMENS.items():
    _manifest["metadata"]["name"] = _name
RECORDING = Recording("pod-sets", {name: [each, RUNTIMES] for name, each in SPECIMENS.items()})


def list_our_pod_sets(manifest):
    """Return [name, count, requests in thousandths] for each."""
    kind = KINDS[manifest["apiVersion"].rpartition("/")[0], manifest["kind"]]
    source = Offline(objects=RUNTIMES).source
    workload = read_workload(kind, json.dumps(manifest).encode())
    case, _ = add_runtime_pods(Case(workload, NAMESPACE, User(), source.policy, source.view, None, 0))
    # Kueue has names of its own for these.
    renamed = {"pod": "main"} | ({"worker": "main"} if len(case.workload.pod_sets) == 1 else {})
    is_renamed = kind.name in ("Pod", "LeaderWorkerSet")
    return sorted(
        [
            (renamed.get(each.name, each.name) if is_renamed else each.name)
            .lower()
            .replace("wrapped", workload.name),
            each.count,
            each.requests,
        ]
        for each in case.workload.pod_sets
    )
