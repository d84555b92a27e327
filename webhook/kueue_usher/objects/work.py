"""An object of any kind that has pods, or a Workload, as far as it tells whether it still needs a queue."""

from msgspec import field

from kueue_usher.objects.meta import Condition, Model, Object

# What the kinds call an end, as a condition or as a phase.
_ENDS = frozenset({"Complete", "Completed", "Failed", "Finished", "Succeeded"})


class _Part(Model, frozen=True):
    count: int = 1  # Of a Workload's pod set.
    replicas: int = 1  # Of a JobSet's replicated job.


class WorkSpec(Model, frozen=True):
    queue_name: str = ""  # Of a Workload.
    pod_sets: tuple[_Part, ...] = ()
    replicated_jobs: tuple[_Part, ...] = ()
    parallelism: int | None = None  # Of a Job.

    @property
    def has_no_pods(self) -> bool:
        parts = self.pod_sets or self.replicated_jobs
        return not any(each.count and each.replicas for each in parts) if parts else self.parallelism == 0


class WorkStatus(Model, frozen=True):
    conditions: tuple[Condition, ...] = ()
    phase: str = ""  # Of a Pod.
    job_deployment_status: str = ""  # Of a RayJob.


class Work(Object, frozen=True):
    spec: WorkSpec = field(default_factory=WorkSpec)
    status: WorkStatus = field(default_factory=WorkStatus)

    @property
    def has_ended(self) -> bool:
        status = self.status
        states = [each.type for each in status.conditions if each.status == "True"]
        return not _ENDS.isdisjoint([*states, status.phase, status.job_deployment_status])
