"""The kinds that we label, one entry each. Decoders, the policy's names and the chart follow from it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

from msgspec import Raw

from kueue_usher.api.pods import PodSpec
from kueue_usher.api.trainer import TRAINER_API_VERSION
from kueue_usher.jobs.appwrapper import adapt_app_wrapper
from kueue_usher.jobs.layout import (
    JOB_PODS,
    REPLICATED_JOBS,
    Decoded,
    Factor,
    Layout,
    Path,
    Role,
    build_object_model,
)
from kueue_usher.jobs.podsets import JobPodSet
from kueue_usher.jobs.ray import SUBMITTER, adapt_ray
from kueue_usher.jobs.spark import adapt_spark
from kueue_usher.jobs.trainjob import adapt_train_job


@dataclass(frozen=True, eq=False)
class Kind:
    name: str
    api_version: str
    resource: str
    framework: str  # Its name in Kueue's list of integrations. Empty if Kueue cannot queue it.
    layout: Layout | None  # None for a Pod, which is its own template.
    controller: str = ""  # The `managedBy` that means its own controller. Kueue replaces it with MultiKueue.
    # Earlier releases let it through, so where Kueue's integration is off we warn rather than refuse.
    integration_is_optional: bool = False
    # Where the layout is not the whole truth: from the object and the layout's pod sets, to Kueue's.
    adapt: Callable[[bytes | Raw, list[JobPodSet]], list[JobPodSet]] | None = None
    is_serving: bool = False  # Whether it is meant to run for ever.
    is_on_request: bool = False  # Whether it is reviewed only if it has the queue label or a key of ours.
    can_overflow: bool = True
    is_external: bool = False  # Whether an admin added it.

    @property
    def has_hidden_pods(self) -> bool:
        """Whether it runs pods even if we find no template in it."""
        return self.is_external or self is TRAIN_JOB

    @cached_property
    def managed_by_path(self) -> Path:
        """Empty if it has no `managedBy`."""
        return ("spec", *self.layout.managed_by.split(".")) if self.layout and self.layout.managed_by else ()

    @cached_property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    @cached_property
    def model(self) -> type[Decoded]:
        return build_object_model(self.layout.build_spec_model() if self.layout else PodSpec)


def _describe_kubeflow(
    name: str, field: str, version: str = "v1", operator: str = "training", *, is_optional: bool = False
) -> Kind:
    roles = (Role("template", each=field, count=(Factor("replicas"),)),)
    return Kind(
        name,
        f"kubeflow.org/{version}",
        f"{name.lower()}s",
        f"kubeflow.org/{name.lower()}",
        Layout(
            roles,
            suspend="runPolicy.suspend",
            managed_by="runPolicy.managedBy",
            priority_class="runPolicy.schedulingPolicy.priorityClass",
        ),
        controller=f"kubeflow.org/{operator}-operator",
        integration_is_optional=is_optional,
    )


def _describe_ray(name: str, cluster: str, *more: Role, is_service: bool = False) -> Kind:
    hosts = (Factor("replicas"), Factor("numOfHosts", at_least_one=True))
    head = Role(f"{cluster}headGroupSpec.template", name="head")
    workers = Role("template", each=f"{cluster}workerGroupSpecs", key="groupName", count=hosts)
    suspend = f"{cluster}suspend" if is_service else "suspend"
    return Kind(
        name,
        "ray.io/v1",
        f"{name.lower()}s",
        f"ray.io/{name.lower()}",
        Layout((head, workers, *more), suspend=suspend, managed_by="managedBy"),
        controller="ray.io/kuberay-operator",
        integration_is_optional=is_service,
        adapt=adapt_ray,
        is_serving=is_service,
    )


def _describe_server(name: str, layout: Layout) -> Kind:
    return Kind(
        name,
        "apps/v1",
        f"{name.lower()}s",
        name.lower(),
        layout,
        integration_is_optional=True,
        is_serving=True,
        is_on_request=True,
        can_overflow=False,
    )


_LEADER = Role("leaderWorkerTemplate.leaderTemplate", name="leader")
_WORKERS = Role(
    "leaderWorkerTemplate.workerTemplate",
    name="worker",
    count=(Factor("leaderWorkerTemplate.size", includes=_LEADER.template),),
)

_REPLICAS = Layout((Role("template", name="main"),), workloads="replicas")

_ENTRIES = (
    POD := Kind("Pod", "v1", "pods", "pod", None),
    JOB := Kind(
        "Job",
        "batch/v1",
        "jobs",
        "batch/job",
        Layout((JOB_PODS,), suspend="suspend", managed_by="managedBy"),
        controller="kubernetes.io/job-controller",
    ),
    JOB_SET := Kind(
        "JobSet",
        "jobset.x-k8s.io/v1alpha2",
        "jobsets",
        "jobset.x-k8s.io/jobset",
        Layout((REPLICATED_JOBS,), suspend="suspend", managed_by="managedBy"),
        controller="jobset.sigs.k8s.io/jobset-controller",
    ),
    LEADER_WORKER_SET := Kind(
        "LeaderWorkerSet",
        "leaderworkerset.x-k8s.io/v1",
        "leaderworkersets",
        "leaderworkerset.x-k8s.io/leaderworkerset",
        Layout((_LEADER, _WORKERS), workloads="replicas"),
        is_serving=True,
    ),
    _describe_kubeflow("PyTorchJob", "pytorchReplicaSpecs"),
    _describe_kubeflow("TFJob", "tfReplicaSpecs"),
    _describe_kubeflow("MPIJob", "mpiReplicaSpecs", "v2beta1", "mpi"),
    _describe_kubeflow("JAXJob", "jaxReplicaSpecs", is_optional=True),
    _describe_kubeflow("XGBoostJob", "xgbReplicaSpecs", is_optional=True),
    _describe_kubeflow("PaddleJob", "paddleReplicaSpecs", is_optional=True),
    _describe_ray("RayJob", "rayClusterSpec.", Role("submitterPodTemplate", name=SUBMITTER)),
    _describe_ray("RayCluster", ""),
    _describe_ray("RayService", "rayClusterConfig.", is_service=True),
    TRAIN_JOB := Kind(
        "TrainJob",
        TRAINER_API_VERSION,
        "trainjobs",
        "trainer.kubeflow.org/trainjob",
        Layout((), suspend="suspend", managed_by="managedBy"),
        controller="trainer.kubeflow.org/trainjob-controller",
        integration_is_optional=True,
        adapt=adapt_train_job,
    ),
    APP_WRAPPER := Kind(
        "AppWrapper",
        "workload.codeflare.dev/v1beta2",
        "appwrappers",
        "workload.codeflare.dev/appwrapper",
        Layout((), suspend="suspend", managed_by="managedBy"),
        controller="workload.codeflare.dev/appwrapper-controller",
        integration_is_optional=True,
        adapt=adapt_app_wrapper,
    ),
    SPARK_APPLICATION := Kind(
        "SparkApplication",
        "sparkoperator.k8s.io/v1beta2",
        "sparkapplications",
        "sparkoperator.k8s.io/sparkapplication",
        Layout((Role("driver", is_flat=True), Role("executor", is_flat=True)), suspend="suspend"),
        integration_is_optional=True,
        adapt=adapt_spark,
        can_overflow=False,
    ),
    DEPLOYMENT := _describe_server("Deployment", _REPLICAS),
    STATEFUL_SET := _describe_server(
        "StatefulSet", Layout((Role("template", name="main", count=(Factor("replicas"),)),))
    ),
)
KINDS = {(kind.group, kind.name): kind for kind in _ENTRIES}
# Reviewed only where opting out is forbidden, to keep accelerators out of them.
UNQUEUEABLE = {
    ("apps", name): replace(_describe_server(name, _REPLICAS), framework="")
    for name in ("DaemonSet", "ReplicaSet")
}

# Owners whose children we never touch. Kueue queues the owner; a DaemonSet's pods are never queued.
PARENT_KINDS = frozenset(
    [
        ("apps", "DaemonSet"),
        *(key for key, kind in KINDS.items() if kind is not POD and not kind.is_on_request),
    ]
)
# Owners whose pods are queued only on request, with the kind that people know them by.
SERVING_OWNERS = {("apps", "ReplicaSet"): "Deployment", ("apps", "StatefulSet"): "StatefulSet"}
