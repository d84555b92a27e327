"""The kinds that we label. A new one is a spec that lists its pod templates, and a row in `KINDS`."""

from collections.abc import Iterator
from typing import Generic, NamedTuple, TypeVar

from msgspec import field

from kueue_usher.objects.meta import Meta, Model
from kueue_usher.objects.pods import PodSpec, PodTemplate

Path = tuple[str | int, ...]
Slot = tuple[str, Path, PodTemplate | None, int]  # A name, the path below `spec`, the template, its pods.


class Spec(Model, frozen=True):
    suspend: bool = False
    managed_by: str = ""

    def list_templates(self) -> Iterator[Slot]:
        raise NotImplementedError

    def is_suspended(self) -> bool:
        return self.suspend

    def count_workloads(self) -> int:
        return 1


class JobSpec(Spec, frozen=True):
    template: PodTemplate | None = None
    parallelism: int = 1
    completions: int | None = None

    def count_pods(self) -> int:
        return self.parallelism if self.completions is None else min(self.parallelism, self.completions)

    def list_templates(self) -> Iterator[Slot]:
        yield "main", ("template",), self.template, self.count_pods()


class JobTemplate(Model, frozen=True):
    spec: JobSpec = field(default_factory=JobSpec)


class ReplicatedJob(Model, frozen=True):
    name: str = ""
    replicas: int = 1
    template: JobTemplate = field(default_factory=JobTemplate)


class JobSetSpec(Spec, frozen=True):
    replicated_jobs: tuple[ReplicatedJob, ...] = ()

    def list_templates(self) -> Iterator[Slot]:
        for i, job in enumerate(self.replicated_jobs):
            spec = job.template.spec
            path = ("replicatedJobs", i, "template", "spec", "template")
            yield job.name, path, spec.template, job.replicas * spec.count_pods()


class LeaderWorkerTemplate(Model, frozen=True):
    size: int = 1
    leader_template: PodTemplate | None = None
    worker_template: PodTemplate | None = None


class LeaderWorkerSetSpec(Spec, frozen=True):
    replicas: int = 1
    leader_worker_template: LeaderWorkerTemplate = field(default_factory=LeaderWorkerTemplate)

    def list_templates(self) -> Iterator[Slot]:
        group = self.leader_worker_template
        workers = group.size - 1 if group.leader_template else group.size
        yield "leader", ("leaderWorkerTemplate", "leaderTemplate"), group.leader_template, 1
        yield "worker", ("leaderWorkerTemplate", "workerTemplate"), group.worker_template, workers

    def count_workloads(self) -> int:
        return self.replicas


class Replicas(Model, frozen=True):
    replicas: int = 1
    template: PodTemplate | None = None


class RunPolicy(Model, frozen=True):
    suspend: bool = False


class KubeflowSpec(Spec, frozen=True):
    run_policy: RunPolicy = field(default_factory=RunPolicy)
    pytorch_replica_specs: dict[str, Replicas] = {}
    tf_replica_specs: dict[str, Replicas] = {}
    mpi_replica_specs: dict[str, Replicas] = {}

    def list_templates(self) -> Iterator[Slot]:
        for key, roles in (
            ("pytorchReplicaSpecs", self.pytorch_replica_specs),
            ("tfReplicaSpecs", self.tf_replica_specs),
            ("mpiReplicaSpecs", self.mpi_replica_specs),
        ):
            for name, role in roles.items():
                yield name, (key, name, "template"), role.template, role.replicas

    def is_suspended(self) -> bool:
        return self.run_policy.suspend


class RayGroup(Model, frozen=True):
    group_name: str = ""
    replicas: int = 1
    num_of_hosts: int = 1
    template: PodTemplate | None = None


class RayClusterSpec(Spec, frozen=True):
    head_group_spec: RayGroup = field(default_factory=RayGroup)
    worker_group_specs: tuple[RayGroup, ...] = ()

    def list_templates(self) -> Iterator[Slot]:
        yield "head", ("headGroupSpec", "template"), self.head_group_spec.template, 1
        for i, group in enumerate(self.worker_group_specs):
            count = group.replicas * max(group.num_of_hosts, 1)
            yield group.group_name, ("workerGroupSpecs", i, "template"), group.template, count


class RayJobSpec(Spec, frozen=True):
    ray_cluster_spec: RayClusterSpec = field(default_factory=RayClusterSpec)

    def list_templates(self) -> Iterator[Slot]:
        for name, path, template, count in self.ray_cluster_spec.list_templates():
            yield name, ("rayClusterSpec", *path), template, count


S = TypeVar("S")


class Manifest(Model, Generic[S], frozen=True):
    metadata: Meta | None = None
    spec: S | None = None


class Kind(NamedTuple):
    name: str
    api_version: str
    framework: str  # Its name in Kueue's list of integrations.
    model: type[Manifest[PodSpec]] | type[Manifest[Spec]]
    has_managed_by: bool = False  # Whether we set `spec.managedBy` for MultiKueue.

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]


def _define(name: str, api_version: str, spec: type[Spec], *, has_managed_by: bool = False) -> Kind:
    framework = f"{api_version.partition('/')[0]}/{name.lower()}"
    return Kind(name, api_version, framework, Manifest[spec], has_managed_by)  # type: ignore[valid-type]


POD = Kind("Pod", "v1", "pod", Manifest[PodSpec])
JOB = _define("Job", "batch/v1", JobSpec, has_managed_by=True)
LEADER_WORKER_SET = _define("LeaderWorkerSet", "leaderworkerset.x-k8s.io/v1", LeaderWorkerSetSpec)
KINDS = {
    (kind.group, kind.name): kind
    for kind in (
        POD,
        JOB,
        _define("JobSet", "jobset.x-k8s.io/v1alpha2", JobSetSpec, has_managed_by=True),
        LEADER_WORKER_SET,
        _define("PyTorchJob", "kubeflow.org/v1", KubeflowSpec),
        _define("TFJob", "kubeflow.org/v1", KubeflowSpec),
        _define("MPIJob", "kubeflow.org/v2beta1", KubeflowSpec),
        _define("RayJob", "ray.io/v1", RayJobSpec),
        _define("RayCluster", "ray.io/v1", RayClusterSpec),
    )
}

# Owners whose children we never touch. Kueue queues the owner; a DaemonSet's pods are never queued.
PARENT_KINDS = frozenset(KINDS.keys() - {("", "Pod")}) | {
    ("apps", "DaemonSet"),
    ("kubeflow.org", "JAXJob"),
    ("kubeflow.org", "PaddleJob"),
    ("kubeflow.org", "XGBoostJob"),
    ("ray.io", "RayService"),
    ("sparkoperator.k8s.io", "SparkApplication"),
    ("trainer.kubeflow.org", "TrainJob"),
    ("workload.codeflare.dev", "AppWrapper"),
}
# Owners whose pods are queued only on request, with the kind that people know them by.
SERVING_OWNERS = {("apps", "ReplicaSet"): "Deployment", ("apps", "StatefulSet"): "StatefulSet"}
