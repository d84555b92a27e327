"""A TrainJob's pod sets: its runtime's, with its patches and its `trainer` laid over them."""

from typing import Any

from msgspec import Raw, to_builtins
from msgspec.structs import replace

from kueue_usher import keys
from kueue_usher.api.meta import Json, Model, convert
from kueue_usher.api.pods import PodTemplate, Resources, sum_requests
from kueue_usher.api.trainer import ReplicatedJob, RuntimeSpec
from kueue_usher.jobs.layout import decode_spec
from kueue_usher.jobs.podsets import NO_META, Form, JobPodSet

OUR_MANAGER = keys.STEERING_MANAGER
KUEUE_MANAGER = keys.KUEUE_PREFIX + "manager"
_STEP_LABEL = "trainer.kubeflow.org/trainjob-ancestor-step"
_NODE = "node"  # The name of the container that trains, and of MPI's workers.
_REPEAT = "repeat the runtime's amount in trainer.resourcesPerNode, or give 0 there"


class _RuntimeRef(Model, frozen=True):
    name: str = ""
    kind: str = "ClusterTrainingRuntime"


class _Trainer(Model, frozen=True):
    num_nodes: int | None = None
    resources_per_node: Resources | None = None


class _Patch(Model, frozen=True):
    manager: str = ""
    training_runtime_spec: RuntimeSpec = RuntimeSpec()


class TrainJobSpec(Model, frozen=True):
    runtime_ref: _RuntimeRef = _RuntimeRef()
    trainer: _Trainer = _Trainer()
    runtime_patches: tuple[Json, ...] = ()  # Whole, since they are written back.

    def list_job_patches(self, manager: str | None = None) -> list[ReplicatedJob]:
        """Return those of one manager or of all, in the order in which they apply."""
        patches = [convert(each, _Patch) for each in self.runtime_patches]
        return [
            job
            for each in patches
            if manager in (None, each.manager)
            for job in each.training_runtime_spec.template.spec.replicated_jobs
        ]


def read_train_job(data: bytes | Raw) -> TrainJobSpec:
    return decode_spec(data, TrainJobSpec)


def adapt_train_job(data: bytes | Raw, pod_sets: list[JobPodSet]) -> list[JobPodSet]:
    """It has no pods until its runtime is known, so this only makes sure that it can be read."""
    read_train_job(data).list_job_patches()
    return []


def build_pod_sets(job: TrainJobSpec, runtime: RuntimeSpec) -> list[JobPodSet]:
    """Raise `ValueError` for a template that cannot be read."""
    pod_sets, patches = [], job.list_job_patches()
    mpi = runtime.ml_policy and runtime.ml_policy.mpi
    for each in runtime.template.spec.replicated_jobs:
        template, labels = each.template.spec.template, each.template.metadata.labels
        for patch in (patch.template for patch in patches if patch.name == each.name):
            template, labels = overlay(template, patch.spec.template), labels | patch.metadata.labels
        is_trainer = labels.get(_STEP_LABEL) == "trainer"
        pods = convert(template, PodTemplate)
        if not (spec := pods.spec):
            continue
        resources = job.trainer.resources_per_node
        is_node = is_trainer or (mpi and mpi.run_launcher_as_node and each.name == _NODE)
        uncounted = {}
        if is_node and resources and to_builtins(resources):
            named = zip(template["spec"].get("containers") or (), spec.containers, strict=True)
            sized = [
                replace(it, resources=resources) if raw.get("name") == _NODE else it for raw, it in named
            ]
            whole, spec = spec, replace(spec, containers=tuple(sized))
            # Kueue replaces the runtime's resources, and Trainer 2.3 merges them.
            counted = sum_requests(spec) | resources.requests | resources.limits
            uncounted = {name: _REPEAT for name in sum_requests(whole) if name not in counted}
        # Trainer runs each of its own steps once.
        count = (1 if _STEP_LABEL in labels else each.replicas) * _count(job, runtime, each, is_trainer)
        pod_sets.append(
            JobPodSet(
                each.name,
                (),
                pods.metadata or NO_META,
                spec,
                max(count, 0),
                form=Form.ELSEWHERE,
                uncounted=uncounted,
                follows_another=each.follows_another,
            )
        )
    return pod_sets


def _count(job: TrainJobSpec, runtime: RuntimeSpec, each: ReplicatedJob, is_trainer: bool) -> int:
    policy, nodes = runtime.ml_policy, job.trainer.num_nodes
    if nodes is not None and policy and policy.mpi:
        if each.name == _NODE:
            return max(nodes - 1, 1) if policy.mpi.run_launcher_as_node else nodes
    elif nodes is not None and is_trainer:
        return nodes
    return policy.num_nodes if is_trainer and policy else each.template.spec.parallelism


def overlay(base: Any, patch: Any) -> Any:
    """Merge as Trainer does, in the fields that we read. A patch to a container cannot change those."""
    if not (isinstance(base, dict) and isinstance(patch, dict)):
        return base if patch is None else patch
    changed = (key for key in patch if key not in ("containers", "initContainers"))
    return base | {key: overlay(base.get(key), patch[key]) for key in changed}
