"""The policy, as an admin writes it. The chart's JSON schema is generated from this model."""

from typing import TYPE_CHECKING, Annotated, Literal

import msgspec
from msgspec import UNSET, Meta, UnsetType, field

from kueue_usher.api.meta import LABEL_KEY_PATTERN, LABEL_VALUE_PATTERN, LabelSelector, convert
from kueue_usher.api.pods import Toleration
from kueue_usher.api.quantity import Quantity
from kueue_usher.jobs.kinds import KINDS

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

if TYPE_CHECKING:  # A type checker cannot follow a Literal that is computed.
    KindName = str
else:
    KindName = Literal[*(kind.name for kind in KINDS.values())]
SubmitterName = Literal["skypilot", "metaflow", "flyte", "argo", "other"]
TopologyMode = Literal["preferred", "required"]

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
    node_labels: dict[LabelKey, LabelValue] = {}
    quota: Quantity | None = None
    node: dict[LabelKey, Amount] = {}


class Accelerator(Settings, kw_only=True):
    aliases: list[str] = []
    resource: LabelKey = "nvidia.com/gpu"
    device_class: Annotated[str, Meta(pattern=NAME_PATTERN, max_length=253)] | None = None
    node_labels: dict[LabelKey, LabelValue] = {}
    tolerations: list[TolerationEntry] = []
    pools: list[Pool] = []
    quota: Quantity | None = None
    node: dict[LabelKey, Amount] = {}
    autoscales: bool = False  # Not by pool: a pod can use flavors with a topology or without, never both.


class LocalQueueEntry(Strict, kw_only=True):
    name: Name
    cluster_queue: Annotated[str, Meta(pattern=NAME_PATTERN, max_length=253)]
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
