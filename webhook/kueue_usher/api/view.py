"""What is known of a cluster. Watches fill it for the server, and files for `explain` and `demo`."""

from collections import ChainMap
from collections.abc import Callable, Iterable, MutableMapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self, TypeVar

from kueue_usher.api import kueue
from kueue_usher.api.inventory import STOCKS, DeviceFacts, Inventory
from kueue_usher.api.kueue import KueueConfig
from kueue_usher.api.meta import Condition, Meta, Object
from kueue_usher.api.trainer import TrainingRuntime
from kueue_usher.api.webhooks import MutatingWebhookConfiguration
from kueue_usher.api.workloads import PriorityClass
from kueue_usher.memo import Memo

T = TypeVar("T")
_DEFAULT_CONFIG = KueueConfig()


class UnknownError(Exception):
    """Stands in for a fact, and says why it is not known. A command that needs the fact ends with `line`."""

    def __init__(self, reason: str, line: str = "") -> None:
        super().__init__(reason)
        self.line = line or reason


NOT_READ = UnknownError("it has not been read")


def elsewhere(kind: str) -> str:
    """Return the name in `View.unknown` for a kind's objects outside the namespaces that were asked about."""
    return f"{kind} in other namespaces"


class Table(NamedTuple):
    attribute: str
    plural: str
    model: type[Object]


TABLES = {
    "Namespace": Table("namespaces", "namespaces", Object),
    "LocalQueue": Table("local_queues", "localqueues", kueue.LocalQueue),
    "ClusterQueue": Table("cluster_queues", "clusterqueues", kueue.ClusterQueue),
    "Cohort": Table("cohorts", "cohorts", kueue.Cohort),
    "ResourceFlavor": Table("flavors", "resourceflavors", kueue.ResourceFlavor),
    "Topology": Table("topologies", "topologies", kueue.Topology),
    "AdmissionCheck": Table("admission_checks", "admissionchecks", kueue.AdmissionCheck),
    "WorkloadPriorityClass": Table("priority_classes", "workloadpriorityclasses", PriorityClass),
    "ClusterTrainingRuntime": Table("cluster_runtimes", "clustertrainingruntimes", TrainingRuntime),
    "TrainingRuntime": Table("runtimes", "trainingruntimes", TrainingRuntime),
}
RUNTIME_KINDS = ("ClusterTrainingRuntime", "TrainingRuntime")  # Never watched: each TrainJob reads its own.
OWNING_POD = "Pod"  # Never watched: one is read when something that it owns is reviewed.


class Ref(NamedTuple):
    """An object of one of the `TABLES`, or an `OWNING_POD`, by its kind and `Object.key`."""

    kind: str
    key: str


class Remainder(NamedTuple):
    """What a stopped run has left of its time limit."""

    seconds: int
    expires: int  # When this is forgotten, in seconds since the epoch.


@dataclass(slots=True)
class View:
    namespaces: MutableMapping[str, Object] = field(default_factory=dict)
    local_queues: MutableMapping[str, kueue.LocalQueue] = field(default_factory=dict)
    cluster_queues: MutableMapping[str, kueue.ClusterQueue] = field(default_factory=dict)
    cohorts: MutableMapping[str, kueue.Cohort] = field(default_factory=dict)
    flavors: MutableMapping[str, kueue.ResourceFlavor] = field(default_factory=dict)
    topologies: MutableMapping[str, kueue.Topology] = field(default_factory=dict)
    admission_checks: MutableMapping[str, kueue.AdmissionCheck] = field(default_factory=dict)
    priority_classes: MutableMapping[str, PriorityClass] = field(default_factory=dict)
    kueue_version: str | None = "v1beta2"  # The one that we read. None: Kueue is not installed.
    kueue_versions: tuple[str, ...] = ("v1beta2",)  # All that it serves.
    kueue_config: KueueConfig | None = None  # None: it cannot be read.
    inventory: Inventory = field(default_factory=Inventory, compare=False)
    devices: DeviceFacts = field(default_factory=DeviceFacts)
    # The webhook configurations of other releases of kueue-usher that are called before ours.
    earlier_releases: dict[str, MutatingWebhookConfiguration] = field(default_factory=dict)
    owning_pods: dict[str, Meta] = field(default_factory=dict)  # Only ever those of one review.
    remainders: dict[str, dict[str, Remainder]] = field(default_factory=dict)  # By namespace and run.
    cluster_runtimes: MutableMapping[str, TrainingRuntime] = field(default_factory=dict)
    runtimes: MutableMapping[str, TrainingRuntime] = field(default_factory=dict)
    # Why we have no facts of a kind, of which absence then proves nothing. The inventory's kinds begin so.
    unknown: dict[str, UnknownError] = field(default_factory=lambda: dict.fromkeys(STOCKS, NOT_READ))
    derived: Memo = field(default_factory=Memo)

    @property
    def config(self) -> KueueConfig:
        """Kueue's configuration, or its defaults where that cannot be read."""
        return self.kueue_config or _DEFAULT_CONFIG

    def is_gate_on(self, name: str) -> bool:
        """For a feature gate that is on by default from Kueue 0.15, the first release to serve v1beta2."""
        return self.config.feature_gates.get(name, "v1beta2" in self.kueue_versions)

    def knows(self, *kinds: str) -> bool:
        return not any(kind in self.unknown for kind in kinds)

    def table(self, kind: str) -> MutableMapping[str, Any]:
        table: MutableMapping[str, Any] = getattr(self, TABLES[kind].attribute)
        return table

    def list_owners(self) -> list[kueue.ClusterQueue | kueue.Cohort]:
        """Return all that can have quota."""
        return [*self.cluster_queues.values(), *self.cohorts.values()]

    def find_inactivity(self, queue: kueue.ClusterQueue) -> Condition | None:
        """Return Kueue's report that it is inactive, unless what it misses has come. The report lags."""
        condition = queue.status.inactive
        if not condition or condition.reason not in ("FlavorNotFound", "TopologyNotFound"):
            return condition
        flavors = map(self.flavors.get, kueue.list_flavor_names(queue.resource_groups))
        is_whole = all(each and each.spec.topology_name in ("", *self.topologies) for each in flavors)
        return None if is_whole else condition

    def is_active(self, queue: kueue.ClusterQueue) -> bool:
        return not (queue.spec.is_stopped or self.find_inactivity(queue))

    def derive(self, key: object, compute: Callable[[], T]) -> T:
        """Compute once what follows from the configuration and the specs of the cluster-wide Kueue objects.

        Whoever changes one of those, or its effective quotas, clears `derived`, and so does a change in
        the shapes of the nodes. The rest of a status is not covered, nor is a Namespace or LocalQueue.
        """
        return self.derived.recall(key, compute)

    def copy(self) -> Self:
        """Return one whose tables can be changed."""
        tables: Any = {table.attribute: dict(self.table(kind)) for kind, table in TABLES.items()}
        return replace(self, unknown={**self.unknown}, derived=Memo(), **tables)

    def overlay(self, found: Iterable[tuple[str, Object]]) -> Self:
        """Return a view that also has these (kind, object) pairs, leaving this one as it is."""
        view = replace(self)
        for kind, obj in found:
            if kind == OWNING_POD:
                view.owning_pods = {obj.key: obj.metadata}
            else:
                view.derived = Memo()
                setattr(view, TABLES[kind].attribute, ChainMap({obj.key: obj}, view.table(kind)))
        return view

    def defer_to(self, live: Self) -> Self:
        """Return a view in which what was laid over `live` counts only while that lacks it."""
        tables: Any = {
            table.attribute: ChainMap(live.table(kind), self.table(kind))
            for kind, table in TABLES.items()
            if self.table(kind) is not live.table(kind)
        }
        return replace(self, derived=Memo(), **tables) if tables else self
