"""Kueue's Workload, as far as it tells who waits, who holds quota and until when. Scripts are never built."""

from datetime import datetime

from kueue_usher.api.meta import Condition, Model, Object
from kueue_usher.api.pods import PodTemplate
from kueue_usher.api.quantity import Quantity

# What the kinds call an end, as a condition or as a phase.
ENDS = frozenset({"Complete", "Completed", "Failed", "Finished", "Succeeded"})


class TimedCondition(Condition, frozen=True):
    last_transition_time: datetime | None = None


class SliceLayer(Model, frozen=True):
    topology: str = ""
    size: int = 0


class TopologyRequest(Model, frozen=True):
    required: str = ""
    preferred: str = ""
    unconstrained: bool | None = None
    pod_set_group_name: str = ""
    pod_set_slice_required_topology: str = ""
    pod_set_slice_size: int = 0
    podset_slice_required_topology_constraints: tuple[SliceLayer, ...] = ()  # The widest first.

    @property
    def slices(self) -> tuple[str, int] | None:
        plain = SliceLayer(self.pod_set_slice_required_topology, self.pod_set_slice_size)
        widest = next(iter(self.podset_slice_required_topology_constraints), plain)
        return (widest.topology, widest.size) if widest.topology and widest.size > 0 else None

    @property
    def level(self) -> str | None:
        """None if it asks for no topology, as when it only names the labels of the pods' ranks."""
        named = self.required or self.preferred or (self.slices[0] if self.slices else "")
        return named if named or self.unconstrained is not None else None


class PodSet(Model, frozen=True):
    name: str = "main"
    count: int = 1
    min_count: int | None = None
    template: PodTemplate = PodTemplate()
    topology_request: TopologyRequest | None = None


class PriorityClass(Object, frozen=True):
    """Kueue's WorkloadPriorityClass, or that of pods."""

    value: int = 0
    global_default: bool = False


class PriorityClassRef(Model, frozen=True):
    name: str = ""


class WorkloadSpec(Model, frozen=True):
    queue_name: str = ""
    pod_sets: tuple[PodSet, ...] = ()
    priority: int = 0
    priority_class_ref: PriorityClassRef | None = None
    priority_class_name: str = ""  # v1beta1
    active: bool = True
    maximum_execution_time_seconds: int | None = None

    @property
    def priority_class(self) -> str:
        return self.priority_class_ref.name if self.priority_class_ref else self.priority_class_name


class TopologyAssignment(Model, frozen=True):
    slices: tuple[Model, ...] = ()
    domains: tuple[Model, ...] = ()  # v1beta1


class PodSetAssignment(Model, frozen=True):
    name: str = "main"
    count: int | None = None
    flavors: dict[str, str] = {}  # By resource.
    resource_usage: dict[str, Quantity] = {}  # Of all its pods.
    topology_assignment: TopologyAssignment | None = None

    @property
    def is_placed_nowhere(self) -> bool:
        return bool(self.count) and self.topology_assignment == TopologyAssignment()


class Admission(Model, frozen=True):
    cluster_queue: str = ""
    pod_set_assignments: tuple[PodSetAssignment, ...] = ()


class PodSetRequest(Model, frozen=True):
    name: str = "main"
    resources: dict[str, Quantity] = {}  # Of all its pods.


class ReclaimablePods(Model, frozen=True):
    name: str = "main"
    count: int = 0


class RequeueState(Model, frozen=True):
    count: int = 0
    requeue_at: datetime | None = None


class CheckState(Model, frozen=True):
    name: str = ""
    state: str = ""
    message: str = ""


class WorkloadStatus(Model, frozen=True):
    conditions: tuple[TimedCondition, ...] = ()
    admission: Admission | None = None
    resource_requests: tuple[PodSetRequest, ...] = ()  # Only while it has no quota.
    reclaimable_pods: tuple[ReclaimablePods, ...] = ()
    requeue_state: RequeueState | None = None
    admission_checks: tuple[CheckState, ...] = ()
    accumulated_past_execution_time_seconds: int = 0
    accumulated_past_exexcution_time_seconds: int = 0  # As v1beta1 spells it.
    cluster_name: str = ""  # The MultiKueue worker.

    @property
    def seconds_used(self) -> int:
        """How long it ran before its latest admission."""
        return self.accumulated_past_execution_time_seconds or self.accumulated_past_exexcution_time_seconds


class Workload(Object, frozen=True):
    spec: WorkloadSpec = WorkloadSpec()
    status: WorkloadStatus = WorkloadStatus()

    @property
    def pod_count(self) -> int:
        return sum(each.count for each in self.spec.pod_sets)

    @property
    def queue_key(self) -> str:
        """The `key` of its LocalQueue."""
        return f"{self.metadata.namespace}/{self.spec.queue_name}"

    def find_condition(self, name: str, status: str = "True") -> TimedCondition | None:
        for each in self.status.conditions:
            if each.type == name and each.status == status:
                return each
        return None


class _Part(Model, frozen=True):
    count: int = 1  # Of a Workload's pod set.
    replicas: int = 1  # Of a JobSet's replicated job.


class _RunPolicy(Model, frozen=True):
    suspend: bool = False


class WorkSpec(_RunPolicy, frozen=True):
    run_policy: _RunPolicy = _RunPolicy()  # Of Kubeflow's kinds.
    queue_name: str = ""  # Of a Workload.
    pod_sets: tuple[_Part, ...] = ()
    replicated_jobs: tuple[_Part, ...] = ()
    parallelism: int | None = None  # Of a Job.
    active_deadline_seconds: int | None = None

    @property
    def is_suspended(self) -> bool:
        return self.suspend or self.run_policy.suspend

    @property
    def has_no_pods(self) -> bool:
        parts = self.pod_sets or self.replicated_jobs
        return not any(each.count and each.replicas for each in parts) if parts else self.parallelism == 0


class WorkStatus(Model, frozen=True):
    conditions: tuple[Condition, ...] = ()
    phase: str = ""  # Of a Pod.
    job_deployment_status: str = ""  # Of a RayJob.


class Work(Object, frozen=True):
    """A Workload, or an object of any kind that has pods."""

    spec: WorkSpec = WorkSpec()
    status: WorkStatus = WorkStatus()

    @property
    def has_ended(self) -> bool:
        status = self.status
        states = [each.type for each in status.conditions if each.status == "True"]
        return not ENDS.isdisjoint([*states, status.phase, status.job_deployment_status])
