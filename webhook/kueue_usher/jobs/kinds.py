"""The kinds that we label, one entry each. Decoders, the policy's names and the chart follow from it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from msgspec import Raw

from kueue_usher.api.pods import PodSpec
from kueue_usher.api.trainer import TRAINER_API_VERSION
from kueue_usher.jobs.appwrapper import adapt_app_wrapper
from kueue_usher.jobs.layout import JOB_PODS, REPLICATED_JOBS, Factor, Layout, Path, Role, build_object_model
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
    def model(self) -> type[Any]:
        return build_object_model(self.layout.build_spec_model() if self.layout else PodSpec)


_SUSPENDABLE = Layout((), suspend="suspend", managed_by="managedBy")


def _describe(name: str, api_version: str, layout: Layout, **traits: Any) -> Kind:
    """Kueue names an integration by the API group and the kind."""
    framework = f"{api_version.partition('/')[0]}/{name.lower()}"
    return Kind(name, api_version, f"{name.lower()}s", framework, layout, **traits)


def _describe_kubeflow(
    name: str, field: str, version: str = "v1", operator: str = "training", **traits: Any
) -> Kind:
    layout = Layout(
        (Role("template", each=field, count=(Factor("replicas"),)),),
        suspend="runPolicy.suspend",
        managed_by="runPolicy.managedBy",
        priority_class="runPolicy.schedulingPolicy.priorityClass",
    )
    controller = f"kubeflow.org/{operator}-operator"
    return _describe(name, f"kubeflow.org/{version}", layout, controller=controller, **traits)


def _describe_ray(name: str, cluster: str, *more: Role, suspend: str = "suspend", **traits: Any) -> Kind:
    hosts = (Factor("replicas"), Factor("numOfHosts", at_least_one=True))
    head = Role(f"{cluster}headGroupSpec.template", name="head")
    workers = Role("template", each=f"{cluster}workerGroupSpecs", key="groupName", count=hosts)
    layout = Layout((head, workers, *more), suspend=suspend, managed_by="managedBy")
    return _describe(
        name, "ray.io/v1", layout, controller="ray.io/kuberay-operator", adapt=adapt_ray, **traits
    )


def _describe_server(name: str, layout: Layout) -> Kind:
    kind = _describe(name, "apps/v1", layout, is_serving=True, is_on_request=True, can_overflow=False)
    return replace(kind, framework=name.lower(), integration_is_optional=True)


_LEADER = Role("leaderWorkerTemplate.leaderTemplate", name="leader")
_WORKERS = Role(
    "leaderWorkerTemplate.workerTemplate",
    name="worker",
    count=(Factor("leaderWorkerTemplate.size", includes=_LEADER.template),),
)

_REPLICAS = Layout((Role("template", name="main"),), workloads="replicas")

_ENTRIES = (
    POD := Kind("Pod", "v1", "pods", "pod", None),
    JOB := _describe(
        "Job", "batch/v1", replace(_SUSPENDABLE, roles=(JOB_PODS,)), controller="kubernetes.io/job-controller"
    ),
    JOB_SET := _describe(
        "JobSet",
        "jobset.x-k8s.io/v1alpha2",
        replace(_SUSPENDABLE, roles=(REPLICATED_JOBS,)),
        controller="jobset.sigs.k8s.io/jobset-controller",
    ),
    LEADER_WORKER_SET := _describe(
        "LeaderWorkerSet",
        "leaderworkerset.x-k8s.io/v1",
        Layout((_LEADER, _WORKERS), workloads="replicas"),
        is_serving=True,
    ),
    _describe_kubeflow("PyTorchJob", "pytorchReplicaSpecs"),
    _describe_kubeflow("TFJob", "tfReplicaSpecs"),
    _describe_kubeflow("MPIJob", "mpiReplicaSpecs", "v2beta1", "mpi"),
    _describe_kubeflow("JAXJob", "jaxReplicaSpecs", integration_is_optional=True),
    _describe_kubeflow("XGBoostJob", "xgbReplicaSpecs", integration_is_optional=True),
    _describe_kubeflow("PaddleJob", "paddleReplicaSpecs", integration_is_optional=True),
    _describe_ray("RayJob", "rayClusterSpec.", Role("submitterPodTemplate", name=SUBMITTER)),
    _describe_ray("RayCluster", ""),
    _describe_ray(
        "RayService",
        "rayClusterConfig.",
        suspend="rayClusterConfig.suspend",
        integration_is_optional=True,
        is_serving=True,
    ),
    TRAIN_JOB := _describe(
        "TrainJob",
        TRAINER_API_VERSION,
        _SUSPENDABLE,
        controller="trainer.kubeflow.org/trainjob-controller",
        integration_is_optional=True,
        adapt=adapt_train_job,
    ),
    APP_WRAPPER := _describe(
        "AppWrapper",
        "workload.codeflare.dev/v1beta2",
        _SUSPENDABLE,
        controller="workload.codeflare.dev/appwrapper-controller",
        integration_is_optional=True,
        adapt=adapt_app_wrapper,
    ),
    SPARK_APPLICATION := _describe(
        "SparkApplication",
        "sparkoperator.k8s.io/v1beta2",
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
PARENT_KINDS = frozenset(key for key, kind in KINDS.items() if kind is not POD and not kind.is_on_request)
PARENT_KINDS |= {("apps", "DaemonSet")}
# Owners whose pods are queued only on request, with the kind that people know them by.
SERVING_OWNERS = {("apps", "ReplicaSet"): "Deployment", ("apps", "StatefulSet"): "StatefulSet"}
