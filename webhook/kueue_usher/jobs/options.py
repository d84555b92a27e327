"""Fields that only Kueue's rules for one kind ask about. They are decoded apart, so no other kind pays."""

from typing import Generic, TypeVar

from msgspec import field

from kueue_usher.api.meta import Model, decode
from kueue_usher.api.trainer import JobStep
from kueue_usher.jobs.job import GenericJob
from kueue_usher.jobs.kinds import APP_WRAPPER, JOB, JOB_SET

T = TypeVar("T")


class JobOptions(Model, frozen=True):
    parallelism: int = 1
    completions: int = 1
    completion_mode: str = ""


class JobSetOptions(Model, frozen=True):
    replicated_jobs: tuple[JobStep, ...] = ()


class _WorkerGroup(Model, frozen=True):
    group_name: str = ""


class RayClusterOptions(Model, frozen=True):
    enable_in_tree_autoscaling: bool = False
    worker_group_specs: tuple[_WorkerGroup, ...] = ()


class RayOptions(RayClusterOptions, frozen=True):
    """Of a RayCluster, a RayJob or a RayService."""

    shutdown_after_job_finishes: bool = False
    cluster_selector: dict[str, str] = {}
    ray_cluster_spec: RayClusterOptions | None = None
    ray_cluster_config: RayClusterOptions | None = None

    @property
    def cluster(self) -> RayClusterOptions:
        return self.ray_cluster_spec or self.ray_cluster_config or self


class _DynamicAllocation(Model, frozen=True):
    enabled: bool = False


class SparkOptions(Model, frozen=True):
    mode: str = ""
    dynamic_allocation: _DynamicAllocation = field(default_factory=_DynamicAllocation)


class _Holder(Model, Generic[T], frozen=True):
    spec: T


def read_options(workload: GenericJob, model: type[T]) -> T | None:
    """Return None for a field of the wrong type, which the API server goes on to refuse."""
    try:
        return decode(workload.data, _Holder[model]).spec  # type: ignore[valid-type]
    except ValueError:
        return None


def may_take_turns(workload: GenericJob) -> bool:
    """Whether it can finish on nodes that hold only some of its pods at a time."""
    if workload.kind is JOB:
        job = read_options(workload, JobOptions)
        # Pods that each have a rank, and that all start together, are taken to work together.
        return not job or job.completion_mode != "Indexed" or job.completions > job.parallelism
    if workload.kind is JOB_SET:
        jobs = read_options(workload, JobSetOptions)
        return not jobs or any(each.follows_another for each in jobs.replicated_jobs)
    # An AppWrapper may hold anything, and its components need not work together.
    return workload.kind is APP_WRAPPER or any(each.follows_another for each in workload.pod_sets)
