"""The chart's values, and the policy that their shorthands stand for. The JSON schema comes from this."""

from typing import Annotated, Any, Literal, get_args

from msgspec import Meta, field
from msgspec.structs import replace

from kueue_usher.api.meta import LABEL_KEY_PATTERN, LABEL_VALUE_PATTERN, Json, LabelSelector
from kueue_usher.jobs.kinds import Kind
from kueue_usher.jobs.layout import Factor, Layout, Role
from kueue_usher.keys import HOSTNAME_LABEL
from kueue_usher.policy.model import (
    NAME_PATTERN,
    Amount,
    Duration,
    KindName,
    LabelKey,
    LabelValue,
    LocalQueueEntry,
    Match,
    Name,
    Policy,
    Rule,
    Strict,
    TolerationEntry,
    TopologyMode,
)

SubdomainName = Annotated[str, Meta(pattern=NAME_PATTERN, max_length=253)]
OptionalName = Annotated[str, Meta(pattern=f"^$|{NAME_PATTERN}", max_length=253)]
FlavorName = Annotated[str, Meta(pattern="^usher-[-a-z0-9]*[a-z0-9]$", max_length=253)]
NodeLabel = Annotated[str, Meta(pattern=f"^$|{LABEL_KEY_PATTERN[:-1]}={LABEL_VALUE_PATTERN[1:]}")]
Levels = Annotated[list[LabelKey], Meta(max_length=16, extra_json_schema={"uniqueItems": True})]
Port = Annotated[int, Meta(ge=1024, le=65535)]  # The server is not root.
Count = Annotated[int, Meta(ge=0)]
FieldName = Annotated[str, Meta(pattern=r"^$|^[a-z][A-Za-z0-9]*(\.[a-z][A-Za-z0-9]*){0,7}$")]  # Below `spec`.
LabelMap = dict[LabelKey, LabelValue]

TAS_KINDS = ("LeaderWorkerSet",)  # What `tas` reviews, unless `webhook.kinds` says otherwise.

# The chart makes ClusterQueues of these names, and each gets LocalQueues of the same.
TAS_QUEUE = "tas"
REMOTE_QUEUE = "remote"
TAS_RULE = "tas"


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
    viewer_groups: list[str] = field(default_factory=lambda: ["system:authenticated"])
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
