"""Fields that only Kueue's rules for one kind ask about. They are decoded apart, so no other kind pays."""

from typing import Generic, TypeVar

from msgspec import field

from kueue_usher.objects.meta import Model, decode
from kueue_usher.objects.trainer import Stage
from kueue_usher.workloads.job import GenericJob

T = TypeVar("T")


class JobOptions(Model, frozen=True):
    parallelism: int = 1
    completions: int = 1
    completion_mode: str = ""


class JobSetOptions(Model, frozen=True):
    replicated_jobs: tuple[Stage, ...] = ()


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
