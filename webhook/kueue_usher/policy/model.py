"""The chart's values, the policy among them, and the policy that their shorthands stand for.

The chart's JSON schema is generated from this model.
"""

from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args

import msgspec
from msgspec import UNSET, Meta, UnsetType, field
from msgspec.structs import replace

from kueue_usher.api.meta import LABEL_KEY_PATTERN, LABEL_VALUE_PATTERN, Json, LabelSelector, convert
from kueue_usher.api.pods import Toleration
from kueue_usher.api.quantity import Quantity
from kueue_usher.jobs.kinds import KINDS, Kind
from kueue_usher.jobs.layout import Factor, Layout, Role
from kueue_usher.keys import HOSTNAME_LABEL

NAME_PATTERN = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$"
DURATION_PATTERN = r"^ *([0-9]+(\.[0-9]+)? *[smhdwSMHDW] *)+$"

# An object's name that also has to fit in a label.
Name = Annotated[str, Meta(pattern=NAME_PATTERN, max_length=63)]
LabelKey = Annotated[str, Meta(pattern=LABEL_KEY_PATTERN)]
LabelValue = Annotated[str, Meta(pattern=LABEL_VALUE_PATTERN, max_length=63)]
AcceleratorName = Annotated[str, Meta(pattern=LABEL_VALUE_PATTERN, min_length=1, max_length=40)]
Duration = Annotated[str, Meta(pattern=DURATION_PATTERN)]
Amount = (
    Annotated[str, Meta(pattern=r"^[0-9]+(\.[0-9]+)?([mkMGTPE]|[KMGTPE]i)?$")] | Annotated[float, Meta(ge=0)]
)
# One name or any of several; `*` stands for any text.
Patterns = str | Annotated[list[str], Meta(min_length=1)]

SubdomainName = Annotated[str, Meta(pattern=NAME_PATTERN, max_length=253)]
OptionalName = Annotated[str, Meta(pattern=f"^$|{NAME_PATTERN}", max_length=253)]
FlavorName = Annotated[str, Meta(pattern="^usher-[-a-z0-9]*[a-z0-9]$", max_length=253)]
NodeLabel = Annotated[str, Meta(pattern=f"^$|{LABEL_KEY_PATTERN[:-1]}={LABEL_VALUE_PATTERN[1:]}")]
Levels = Annotated[list[LabelKey], Meta(max_length=16, extra_json_schema={"uniqueItems": True})]
Port = Annotated[int, Meta(ge=1024, le=65535)]  # The server is not root.
Count = Annotated[int, Meta(ge=0)]
FieldName = Annotated[str, Meta(pattern=r"^$|^[a-z][A-Za-z0-9]*(\.[a-z][A-Za-z0-9]*){0,7}$")]  # Below `spec`.
LabelMap = dict[LabelKey, LabelValue]

if TYPE_CHECKING:  # A type checker cannot follow a Literal that is computed.
    KindName = str
else:
    KindName = Literal[*(kind.name for kind in KINDS.values())]
SubmitterName = Literal["skypilot", "metaflow", "flyte", "argo", "other"]
TopologyMode = Literal["preferred", "required"]

TAS_KINDS = ("LeaderWorkerSet",)  # What `tas` reviews, unless `webhook.kinds` says otherwise.

# The chart makes ClusterQueues of these names, and each gets LocalQueues of the same.
TAS_QUEUE = "tas"
REMOTE_QUEUE = "remote"
TAS_RULE = "tas"

DEFAULT_TRUSTED_USERS = (
    "system:kube-controller-manager",
    "system:serviceaccount:kube-system:*",
    "system:serviceaccount:kueue-system:*",
    "system:serviceaccount:jobset-system:*",
    "system:serviceaccount:lws-system:*",
    "system:serviceaccount:kubeflow:training-operator",
    "system:serviceaccount:kubeflow:mpi-operator",
    "system:serviceaccount:kubeflow-system:*",
    "system:serviceaccount:mpi-operator:mpi-operator",
    "system:serviceaccount:ray-system:kuberay-operator",
    "system:serviceaccount:kuberay-operator:kuberay-operator",
    "system:serviceaccount:kuberay-system:kuberay-operator",
    "system:serviceaccount:default:kuberay-operator",
    "system:serviceaccount:appwrapper-system:appwrapper-controller-manager",
    "system:serviceaccount:spark-operator:spark-operator-controller",
    "system:node:*",
)


class Strict(msgspec.Struct, rename="camel", forbid_unknown_fields=True, kw_only=True, omit_defaults=True):
    """What people type: an unknown field is a mistake."""


class Settings(Strict, kw_only=True):
    """What may be set at every level. None leaves a setting to the next source."""

    enabled: bool | None = None
    queue: Name | None = None
    priority: Name | None = None
    max_run_time: Duration | None = None
    accelerator: str | None = None
    pool: Name | Annotated[list[Name], Meta(min_length=1)] | None = None
    topology: LabelKey | None = None
    topology_mode: TopologyMode | None = None
    remote_queue: Name | None = None
    placement: Literal["auto", "local", "remote"] | None = None
    on_problem: Literal["deny", "warn"] | None = None
    mode: Literal["enforce", "audit"] | None = None
    allowed_queues: list[str] | None = None
    allowed_priorities: list[str] | None = None
    allowed_run_time: Duration | None = None
    allow_opt_out: bool | None = None
    fixed_nodes: bool | None = None


class Match(Strict, kw_only=True):
    """Every field that is given must match."""

    namespaces: Patterns | None = None
    submitters: SubmitterName | Annotated[list[SubmitterName], Meta(min_length=1)] | None = None
    # A pod of a Deployment or StatefulSet also matches its owner's kind.
    kinds: KindName | Annotated[list[KindName], Meta(min_length=1)] | None = None
    accelerators: Patterns | None = None
    queues: Patterns | None = None
    users: Patterns | None = None
    groups: Patterns | None = None
    priority_class_names: Patterns | None = None
    labels: dict[str, Patterns] = {}
    annotations: dict[str, Patterns] = {}
    namespace_labels: dict[str, Patterns] = {}


class Rule(Settings, kw_only=True):
    name: Annotated[str, Meta(min_length=1, max_length=63)] | None = None
    match: Match = field(default_factory=Match)


# For Helm. `parse` says the same in words.
_MATCHES_QUEUES = {"required": ["queues"], "properties": {"queues": {"type": ["string", "array"]}}}
_KEEPS_QUEUE = {
    "if": {"required": ["match"], "properties": {"match": _MATCHES_QUEUES}},
    "then": {"properties": {"queue": {"type": "null"}}},
}


class TolerationEntry(Strict, kw_only=True):
    """The chart hashes it as it is written, so an empty field is not an absent one."""

    key: str | UnsetType = UNSET
    operator: Literal["Exists", "Equal"] | UnsetType | None = UNSET
    value: str | UnsetType = UNSET
    effect: Literal["", "NoSchedule", "PreferNoSchedule", "NoExecute"] | UnsetType = UNSET
    toleration_seconds: int | UnsetType | None = UNSET

    def read(self) -> Toleration:
        return convert(msgspec.to_builtins(self), Toleration)


class Pool(Strict, kw_only=True):
    name: Name
    node_labels: LabelMap = {}
    quota: Quantity | None = None
    node: dict[LabelKey, Amount] = {}


class Accelerator(Settings, kw_only=True):
    aliases: list[str] = []
    resource: LabelKey = "nvidia.com/gpu"
    device_class: SubdomainName | None = None
    node_labels: LabelMap = {}
    tolerations: list[TolerationEntry] = []
    pools: list[Pool] = []
    quota: Quantity | None = None
    node: dict[LabelKey, Amount] = {}
    autoscales: bool = False  # Not by pool: a pod can use flavors with a topology or without, never both.


class LocalQueueEntry(Strict, kw_only=True):
    name: Name
    cluster_queue: SubdomainName
    namespaces: Patterns | None = None
    per_user: bool = False


class Policy(Strict, kw_only=True):
    namespace_selector: LabelSelector | None = None
    defaults: Settings = field(default_factory=Settings)
    rules: list[Annotated[Rule, Meta(extra_json_schema=_KEEPS_QUEUE)]] = []
    accelerators: dict[AcceleratorName, Accelerator] = {}
    local_queues: list[LocalQueueEntry] = []
    replace_labels: list[LabelKey] = []
    shared_with_workers: list[str] = []
    trusted_users: list[str] = field(default_factory=lambda: list(DEFAULT_TRUSTED_USERS))


class Team(Strict, kw_only=True):
    quota: dict[str, Amount] = {}
    borrowing_limit: Annotated[int, Meta(ge=0, le=0)] | dict[str, Amount] | None = None
    namespace_selector: LabelSelector | None = None
    preempt_lower_priority: bool = False
    retired: bool = False
    spec: Json = {}


class Worker(Strict, kw_only=True):
    name: SubdomainName
    kubeconfig_secret: SubdomainName


class Remote(Strict, kw_only=True):
    workers: list[Worker] = []
    quota: dict[str, Amount] = {}


class Kueue(Strict, kw_only=True):
    namespace: Name = "kueue-system"
    config_map: SubdomainName = "kueue-manager-config"
    api_version: Literal["", "v1beta1", "v1beta2"] = ""
    priority_classes: dict[Name, Annotated[int, Meta(ge=-(2**31), le=2**31 - 1)]] = {}
    cluster_queues: dict[SubdomainName, Team] = {}
    topology_levels: Levels = []
    extra_resources: list[LabelKey] = []
    flavor_names: dict[str, FlavorName] = {}
    flavor_taints: bool = False
    allow_unsafe_changes: bool = False
    remote: Remote = field(default_factory=Remote)

    @property
    def active_queues(self) -> dict[str, Team]:
        return {name: queue for name, queue in self.cluster_queues.items() if not queue.retired}


class Tas(Strict, kw_only=True):
    levels: Levels = []
    accelerator: NodeLabel = ""
    topology: Annotated[str, Meta(pattern=f"^$|{LABEL_KEY_PATTERN}")] = ""
    topology_mode: TopologyMode = "preferred"
    tolerations: list[TolerationEntry] = []


class ExternalKind(Strict, kw_only=True):
    api_version: Annotated[str, Meta(pattern=r"^[a-z0-9][-a-z0-9]*(\.[-a-z0-9]+)+/[a-z][a-z0-9]*$")]
    kind: Annotated[str, Meta(pattern="^[A-Z][A-Za-z0-9]*$", max_length=63)]
    resource: Name
    pod_template: FieldName = ""
    replicas: FieldName = ""
    suspend: FieldName = ""

    def describe(self) -> Kind:
        count = (Factor(self.replicas),) if self.replicas else ()
        roles = (Role(self.pod_template, name="main", count=count),) if self.pod_template else ()
        group, _, version = self.api_version.partition("/")
        framework = f"{self.kind}.{version}.{group}"  # As Kueue names what someone else's controller queues.
        names, layout = (self.kind, self.api_version, self.resource, framework), Layout(roles, self.suspend)
        return Kind(*names, layout, integration_is_optional=True, can_overflow=False, is_external=True)


class WebhookValues(Strict, kw_only=True):
    failure_policy: Literal["Fail", "Ignore"] = "Fail"
    timeout_seconds: Annotated[int, Meta(ge=1, le=30)] = 10
    priority_level: OptionalName = "workload-high"
    kinds: list[KindName] = []
    external_kinds: Annotated[list[ExternalKind], Meta(max_length=20)] = []
    port: Port = 9443
    client_ca: str = field(default="", name="clientCA")
    client_names: list[Annotated[str, Meta(pattern="^[^,]+$")]] = []


class Controller(Strict, kw_only=True):
    enabled: bool = True
    stuck_after: Duration = "10m"
    fail_timed_out_jobs: bool = True
    resources: Json = {}  # Only values.yaml has the default.


class IssuerRef(Strict, kw_only=True):
    name: SubdomainName
    kind: str = "Issuer"
    group: str = "cert-manager.io"


class Certificates(Strict, kw_only=True):
    source: Literal["self", "cert-manager", "secret"] = "self"
    secret_name: OptionalName = ""
    issuer_ref: IssuerRef | None = None
    lifetime: Duration = "90d"
    ca_lifetime: Duration = "3650d"


class Monitor(Strict, kw_only=True):
    enabled: bool = False
    labels: LabelMap = {}


class ServiceMonitor(Monitor, kw_only=True):
    interval: Annotated[str, Meta(pattern="^[1-9][0-9]*[smh]$")] = "30s"


class Dashboard(Monitor, kw_only=True):
    labels: LabelMap = field(default_factory=lambda: {"grafana_dashboard": "1"})


class MetricsValues(Strict, kw_only=True):
    port: Port = 8080
    per_user: bool = False
    service_monitor: ServiceMonitor = field(default_factory=ServiceMonitor)
    prometheus_rule: Monitor = field(default_factory=Monitor)
    dashboard: Dashboard = field(default_factory=Dashboard)


class NetworkPolicy(Strict, kw_only=True):
    enabled: bool = False
    webhook_from: list[Json] = []
    metrics_from: list[Json] = []


class Rbac(Strict, kw_only=True):
    read_nodes: bool = True


class Image(Strict, kw_only=True):
    repository: Annotated[str, Meta(min_length=1)] = "kueue-usher"
    tag: str = ""
    digest: Annotated[str, Meta(pattern="^(sha256:[0-9a-f]{64})?$")] = ""
    pull_policy: Literal["Always", "IfNotPresent", "Never"] = "IfNotPresent"


class DisruptionBudget(Strict, kw_only=True):
    enabled: bool = True
    max_unavailable: Count | Annotated[str, Meta(pattern="^[0-9]+%$")] = 1


class Values(Strict, kw_only=True):
    policy: Policy = field(default_factory=Policy)
    kueue: Kueue = field(default_factory=Kueue)
    tas: Tas = field(default_factory=Tas)
    webhook: WebhookValues = field(default_factory=WebhookValues)
    controller: Controller = field(default_factory=Controller)
    certificates: Certificates = field(default_factory=Certificates)
    metrics: MetricsValues = field(default_factory=MetricsValues)
    network_policy: NetworkPolicy = field(default_factory=NetworkPolicy)
    rbac: Rbac = field(default_factory=Rbac)

    image: Image = field(default_factory=Image)
    replica_count: Count = 2
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    drain_seconds: Count = 5
    host_network: bool = False
    pod_disruption_budget: DisruptionBudget = field(default_factory=DisruptionBudget)
    fullname_override: Annotated[str, Meta(pattern="^([a-z]([-a-z0-9]*[a-z0-9])?)?$")] = ""

    # Passed on to the pods as they are. Only values.yaml has their defaults.
    image_pull_secrets: list[Json] = []
    resources: Json = {}
    pod_security_context: Json = {}
    security_context: Json = {}
    priority_class_name: OptionalName = ""
    node_selector: LabelMap = {}
    tolerations: list[TolerationEntry] = []
    affinity: Json = {}
    topology_spread_constraints: list[Json] = []
    pod_labels: LabelMap = {}
    pod_annotations: dict[LabelKey, str] = {}
    extra_env: list[Json] = []

    # Helm hands this to every subchart.
    parent_values: dict[str, Any] = field(default_factory=dict, name="global")

    @property
    def kinds(self) -> tuple[str, ...]:
        """The kinds that reach the webhook."""
        default = TAS_KINDS if self.tas.levels else get_args(KindName)
        return (*(self.webhook.kinds or default), *(each.kind for each in self.webhook.external_kinds))


def expand_policy(values: Values) -> Policy:
    """Return the policy in force. What the admin wrote in `policy` comes before what a shorthand adds."""
    policy, tas = values.policy, values.tas
    if tas.levels:
        above_host = [level for level in tas.levels if level != HOSTNAME_LABEL]
        level = tas.topology or (above_host or tas.levels)[-1]
        placing = {"topology": level, "topology_mode": tas.topology_mode}
        policy = _add_queue(policy, TAS_QUEUE, enabled=False, queue=TAS_QUEUE, **placing)
        policy.rules = [*policy.rules, Rule(name=TAS_RULE, match=Match(accelerators="*"), enabled=True)]
    if values.kueue.remote.workers:
        policy = _add_queue(policy, REMOTE_QUEUE, remote_queue=REMOTE_QUEUE)
    return policy


def _add_queue(policy: Policy, name: str, **defaults: object) -> Policy:
    """Return a copy with a LocalQueue, and with those of the defaults that it lacks."""
    unset = {key: value for key, value in defaults.items() if getattr(policy.defaults, key) is None}
    local_queues = [*policy.local_queues, LocalQueueEntry(name=name, cluster_queue=name)]
    return replace(policy, local_queues=local_queues, defaults=replace(policy.defaults, **unset))
