"""Kueue's queues and flavors, and what its configuration changes. One model reads v1beta1 and v1beta2."""

import re
from collections.abc import Iterable
from datetime import datetime

from kueue_usher import keys
from kueue_usher.api.meta import Condition, LabelSelector, Model, Object
from kueue_usher.api.pods import ProgramPod, Taint, Toleration
from kueue_usher.api.quantity import Counted, Quantity, parse_quantity

CONFIG_KEY = "controller_manager_config.yaml"
BY_USAGE = "UsageBasedAdmissionFairSharing"


class QueueSpec(Model, frozen=True, kw_only=True):
    stop_policy: str = "None"

    @property
    def is_stopped(self) -> bool:
        return self.stop_policy in ("Hold", "HoldAndDrain")


class FairSharing(Counted, frozen=True):
    weight: Quantity = "1"


class LocalQueueSpec(QueueSpec, frozen=True):
    cluster_queue: str = ""
    fair_sharing: FairSharing = FairSharing()


class PastUse(Counted, frozen=True):
    consumed_resources: dict[str, Quantity] = {}
    last_update: datetime | None = None


class FairSharingStatus(Model, frozen=True):
    admission_fair_sharing_status: PastUse = PastUse()


class LocalQueueStatus(Model, frozen=True):
    pending_workloads: int = 0
    reserving_workloads: int = 0
    admitted_workloads: int = 0
    fair_sharing: FairSharingStatus = FairSharingStatus()

    @property
    def workloads(self) -> int:
        return self.pending_workloads + max(self.reserving_workloads, self.admitted_workloads)


class LocalQueue(Object, frozen=True):
    spec: LocalQueueSpec = LocalQueueSpec()
    status: LocalQueueStatus = LocalQueueStatus()

    @property
    def is_ours(self) -> bool:
        """Whether some release of kueue-usher made it."""
        return keys.OWNER_LABEL in self.metadata.labels


class Quota(Counted, frozen=True):
    name: str
    nominal_quota: Quantity = 0
    borrowing_limit: Quantity | None = None
    lending_limit: Quantity | None = None


class FlavorQuotas(Model, frozen=True):
    name: str
    resources: tuple[Quota, ...] = ()


class ResourceGroup(Model, frozen=True):
    covered_resources: tuple[str, ...] = ()
    flavors: tuple[FlavorQuotas, ...] = ()


def list_flavor_names(groups: Iterable[ResourceGroup]) -> list[str]:
    """In the order in which Kueue tries them."""
    return [flavor.name for group in groups for flavor in group.flavors]


class EffectiveQuotas(Model, frozen=True):
    """What an orchestrator has put in place of the spec's resource groups. Even none replaces them."""

    resource_groups: tuple[ResourceGroup, ...] = ()


class CheckRule(Model, frozen=True):
    name: str


class CheckStrategy(Model, frozen=True):
    admission_checks: tuple[CheckRule, ...] = ()


class BorrowWithinCohort(Model, frozen=True):
    policy: str = "Never"
    max_priority_threshold: int | None = None


class Preemption(Model, frozen=True):
    within_cluster_queue: str = "Never"
    reclaim_within_cohort: str = "Never"
    borrow_within_cohort: BorrowWithinCohort = BorrowWithinCohort()


class FlavorFungibility(Model, frozen=True):
    when_can_borrow: str = "MayStopSearch"
    when_can_preempt: str = "TryNextFlavor"
    preference: str = "BorrowingOverPreemption"


class AdmissionScope(Model, frozen=True):
    admission_mode: str = ""


class ClusterQueueSpec(QueueSpec, frozen=True):
    resource_groups: tuple[ResourceGroup, ...] = ()
    namespace_selector: LabelSelector | None = None  # Absent admits no namespace.
    cohort_name: str = ""
    cohort: str = ""  # v1beta1
    admission_checks: tuple[str, ...] = ()  # v1beta1
    admission_checks_strategy: CheckStrategy = CheckStrategy()
    queueing_strategy: str = "BestEffortFIFO"
    preemption: Preemption = Preemption()
    flavor_fungibility: FlavorFungibility = FlavorFungibility()
    admission_scope: AdmissionScope = AdmissionScope()

    @property
    def parent(self) -> str:
        """Its cohort, in either version."""
        return self.cohort_name or self.cohort

    @property
    def check_names(self) -> tuple[str, ...]:
        rules = self.admission_checks_strategy.admission_checks
        return self.admission_checks + tuple(rule.name for rule in rules)


class Usage(Counted, frozen=True):
    name: str
    total: Quantity = 0


class FlavorUsage(Model, frozen=True):
    name: str
    resources: tuple[Usage, ...] = ()


class ClusterQueueStatus(Model, frozen=True):
    conditions: tuple[Condition, ...] = ()
    flavors_reservation: tuple[FlavorUsage, ...] = ()
    pending_workloads: int = 0
    reserving_workloads: int = 0
    effective_quotas: EffectiveQuotas | None = None
    fair_sharing: Model | None = None  # Kueue writes it only where fair sharing is on.

    @property
    def inactive(self) -> Condition | None:
        """Kueue's report that the queue admits nothing. A queue that it has not seen yet has none."""
        return next((it for it in self.conditions if (it.type, it.status) == ("Active", "False")), None)


class ClusterQueue(Object, frozen=True):
    spec: ClusterQueueSpec = ClusterQueueSpec()
    status: ClusterQueueStatus = ClusterQueueStatus()

    @property
    def resource_groups(self) -> tuple[ResourceGroup, ...]:
        """The quota that Kueue schedules by."""
        return (self.status.effective_quotas or self.spec).resource_groups

    def read_reserved(self, flavor: str = "") -> dict[tuple[str, str], int]:
        """Return what is held of one flavor or of all, by flavor and resource. It is up to a second old."""
        return {
            (usage.name, each.name): parse_quantity(each.total)
            for usage in self.status.flavors_reservation
            if flavor in ("", usage.name)
            for each in usage.resources
        }

    @property
    def is_retired(self) -> bool:
        """Whether the chart has taken its quota away and stopped it for good."""
        return keys.RETIRED_ANNOTATION in self.metadata.annotations


class CohortSpec(Model, frozen=True):
    parent_name: str = ""
    resource_groups: tuple[ResourceGroup, ...] = ()


class CohortStatus(Model, frozen=True):
    effective_quotas: EffectiveQuotas | None = None


class Cohort(Object, frozen=True):
    spec: CohortSpec = CohortSpec()
    status: CohortStatus = CohortStatus()

    @property
    def resource_groups(self) -> tuple[ResourceGroup, ...]:
        """The quota that Kueue schedules by."""
        return (self.status.effective_quotas or self.spec).resource_groups


class FlavorSpec(Model, frozen=True):
    node_labels: dict[str, str] = {}
    node_taints: tuple[Taint, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    topology_name: str = ""


class ResourceFlavor(Object, frozen=True):
    spec: FlavorSpec = FlavorSpec()


class TopologyLevel(Model, frozen=True):
    node_label: str


class TopologySpec(Model, frozen=True):
    levels: tuple[TopologyLevel, ...] = ()


class Topology(Object, frozen=True):
    spec: TopologySpec = TopologySpec()


class AdmissionCheckSpec(Model, frozen=True):
    controller_name: str = ""


class AdmissionCheck(Object, frozen=True):
    spec: AdmissionCheckSpec = AdmissionCheckSpec()


class Integrations(Model, frozen=True):
    frameworks: tuple[str, ...] = ()
    external_frameworks: tuple[str, ...] = ()
    pod_options: dict[str, object] = {}  # Selectors by which older releases leave some pods alone.


class Transformation(Counted, frozen=True):
    input: str
    strategy: str = "Retain"
    multiply_by: str = ""
    outputs: dict[str, Quantity] = {}


class DeviceClassMapping(Model, frozen=True):
    name: str = ""
    device_class_names: tuple[str, ...] = ()
    sources: tuple[Model, ...] = ()


class ResourceConfig(Model, frozen=True):
    exclude_resource_prefixes: tuple[str, ...] = ()
    transformations: tuple[Transformation, ...] = ()
    quota_check_strategy: str = ""
    device_class_mappings: tuple[DeviceClassMapping, ...] = ()


class WaitForPodsReady(Model, frozen=True):
    recovery_timeout: str = ""
    block_admission: bool | None = None
    enable: bool = False  # Only in v1beta1, where blocking is the default.

    @property
    def is_blocking(self) -> bool:
        """Whether one run that is not ready keeps all others from being admitted."""
        return self.enable if self.block_admission is None else self.block_admission


class AdmissionFairSharing(Model, frozen=True):
    usage_half_life_time: str = "0s"
    usage_sampling_interval: str = "5m"
    resource_weights: dict[str, float] = {}


def _is_zero(duration: str) -> bool:
    return bool(re.fullmatch(r"(0[a-z]*)+", duration))


class ManagerPod(ProgramPod, frozen=True):
    """A pod of Kueue itself. Its chart passes feature gates as a flag."""

    @property
    def feature_gates(self) -> dict[str, bool]:
        line = " ".join(word for each in self.spec.containers for word in (*each.command, *each.args))
        listed = re.findall(r"-feature-gates[= ]([\w=, ]*)", line)
        pairs = re.findall(r"(\w+) ?= ?(\w+)", listed[-1] if listed else "")
        return {name: value.lower() in ("true", "t", "1") for name, value in pairs}


class KueueConfig(Model, frozen=True):
    integrations: Integrations = Integrations()
    resources: ResourceConfig = ResourceConfig()
    feature_gates: dict[str, bool] = {}
    manage_jobs_without_queue_name: bool = False
    managed_jobs_namespace_selector: LabelSelector | None = None
    wait_for_pods_ready: WaitForPodsReady = WaitForPodsReady()
    admission_fair_sharing: AdmissionFairSharing = AdmissionFairSharing()

    def integrates(self, framework: str) -> bool:
        own, external = self.integrations.frameworks, self.integrations.external_frameworks
        return framework in (own or ("batch/job",)) or framework in external

    @property
    def has_recovery_timeout(self) -> bool:
        """Whether a run that stops being ready is evicted, as it is by default from 0.19."""
        is_zero = _is_zero(self.wait_for_pods_ready.recovery_timeout)
        return not (is_zero or self.feature_gates.get("DisableWaitForPodsReady"))

    @property
    def records_use(self) -> bool:
        is_forgetful = _is_zero(self.admission_fair_sharing.usage_half_life_time)
        return not is_forgetful and self.allows("AdmissionFairSharing")

    def allows(self, gate: str) -> bool:
        """Whether a feature gate that is on by default has been left on."""
        return self.feature_gates.get(gate, True)
