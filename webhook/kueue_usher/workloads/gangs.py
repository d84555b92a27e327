"""Whether a workload needs all its pods at once."""

from typing import Any

from msgspec import ValidationError, field

from kueue_usher.objects.meta import Model, decode
from kueue_usher.workloads.job import GenericJob
from kueue_usher.workloads.kinds import JOB


class _JobSpec(Model, frozen=True):
    completion_mode: str = ""
    completions: int = 1
    parallelism: int = 1

    @property
    def is_gang(self) -> bool:
        """Pods that each have a rank, and that all start together, are taken to work together."""
        return self.completion_mode == "Indexed" and self.completions <= self.parallelism


class _ReplicatedJob(Model, frozen=True):
    depends_on: tuple[dict[str, Any], ...] = ()


class _Spec(_JobSpec, frozen=True):
    replicated_jobs: tuple[_ReplicatedJob, ...] = ()


class _Workload(Model, frozen=True):
    spec: _Spec = field(default_factory=_Spec)


def may_take_turns(workload: GenericJob) -> bool:
    """Whether it can finish on nodes that hold only some of its pods at a time."""
    if workload.is_pod:
        return False
    try:
        spec = decode(workload.data, _Workload).spec
    except ValidationError:  # The API server will say what is wrong with it.
        return True
    if workload.kind is JOB:
        return not spec.is_gang
    return any(
        other.get("status") == "Complete" for each in spec.replicated_jobs for other in each.depends_on
    )
