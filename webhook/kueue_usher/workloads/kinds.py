"""The kinds that we label, one entry each. Decoders, the policy's names and the chart follow from it."""

from dataclasses import dataclass
from functools import cached_property

from kueue_usher.objects.pods import PodSpec
from kueue_usher.workloads.layout import Decoded, Factor, Layout, Role, build_object_model


@dataclass(frozen=True, eq=False)
class Kind:
    name: str
    api_version: str
    resource: str
    framework: str  # Its name in Kueue's list of integrations.
    layout: Layout | None  # None for a Pod, which is its own template.
    has_managed_by: bool = False  # Whether we set its `managedBy` for MultiKueue, besides reading it.
    # Earlier releases let it through, so where Kueue's integration is off we warn rather than refuse.
    integration_is_optional: bool = False

    @cached_property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    @cached_property
    def model(self) -> type[Decoded]:
        return build_object_model(self.name, self.layout.build_spec_model() if self.layout else PodSpec)


def _lay_out_kubeflow(replica_specs: str) -> Layout:
    roles = (Role("template", each=replica_specs, count=(Factor("replicas"),)),)
    return Layout(roles, suspend="runPolicy.suspend")


def _lay_out_ray(cluster: str) -> Layout:
    hosts = (Factor("replicas"), Factor("numOfHosts", at_least_one=True))
    head = Role(f"{cluster}headGroupSpec.template", name="head")
    workers = Role("template", each=f"{cluster}workerGroupSpecs", key="groupName", count=hosts)
    return Layout((head, workers), suspend="suspend", managed_by="managedBy")


_JOB_PODS = Role("template", name="main", count=(Factor("parallelism", at_most="completions"),))
_REPLICATED_JOBS = Role(
    "template.spec.template",
    each="replicatedJobs",
    key="name",
    count=(Factor("replicas"), Factor("template.spec.parallelism", at_most="template.spec.completions")),
)
_LEADER = Role("leaderWorkerTemplate.leaderTemplate", name="leader")
_WORKERS = Role(
    "leaderWorkerTemplate.workerTemplate",
    name="worker",
    count=(Factor("leaderWorkerTemplate.size", includes=_LEADER.template),),
)

_ENTRIES = (
    POD := Kind("Pod", "v1", "pods", "pod", None),
    JOB := Kind(
        "Job",
        "batch/v1",
        "jobs",
        "batch/job",
        Layout((_JOB_PODS,), suspend="suspend", managed_by="managedBy"),
        has_managed_by=True,
    ),
    Kind(
        "JobSet",
        "jobset.x-k8s.io/v1alpha2",
        "jobsets",
        "jobset.x-k8s.io/jobset",
        Layout((_REPLICATED_JOBS,), suspend="suspend", managed_by="managedBy"),
        has_managed_by=True,
    ),
    LEADER_WORKER_SET := Kind(
        "LeaderWorkerSet",
        "leaderworkerset.x-k8s.io/v1",
        "leaderworkersets",
        "leaderworkerset.x-k8s.io/leaderworkerset",
        Layout((_LEADER, _WORKERS), workloads="replicas"),
    ),
    Kind(
        "PyTorchJob",
        "kubeflow.org/v1",
        "pytorchjobs",
        "kubeflow.org/pytorchjob",
        _lay_out_kubeflow("pytorchReplicaSpecs"),
    ),
    Kind("TFJob", "kubeflow.org/v1", "tfjobs", "kubeflow.org/tfjob", _lay_out_kubeflow("tfReplicaSpecs")),
    Kind(
        "MPIJob",
        "kubeflow.org/v2beta1",
        "mpijobs",
        "kubeflow.org/mpijob",
        _lay_out_kubeflow("mpiReplicaSpecs"),
    ),
    Kind(
        "JAXJob",
        "kubeflow.org/v1",
        "jaxjobs",
        "kubeflow.org/jaxjob",
        _lay_out_kubeflow("jaxReplicaSpecs"),
        integration_is_optional=True,
    ),
    Kind("RayJob", "ray.io/v1", "rayjobs", "ray.io/rayjob", _lay_out_ray("rayClusterSpec.")),
    Kind("RayCluster", "ray.io/v1", "rayclusters", "ray.io/raycluster", _lay_out_ray("")),
)
KINDS = {(kind.group, kind.name): kind for kind in _ENTRIES}

# Owners whose children we never touch. Kueue queues the owner; a DaemonSet's pods are never queued.
PARENT_KINDS = frozenset(key for key, kind in KINDS.items() if kind is not POD) | {
    ("apps", "DaemonSet"),
    ("kubeflow.org", "PaddleJob"),
    ("kubeflow.org", "XGBoostJob"),
    ("ray.io", "RayService"),
    ("sparkoperator.k8s.io", "SparkApplication"),
    ("trainer.kubeflow.org", "TrainJob"),
    ("workload.codeflare.dev", "AppWrapper"),
}
# Owners whose pods are queued only on request, with the kind that people know them by.
SERVING_OWNERS = {("apps", "ReplicaSet"): "Deployment", ("apps", "StatefulSet"): "StatefulSet"}
