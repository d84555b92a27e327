"""All that the checks know of a cluster, and what one says. A check that lacks a fact is not made."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Any, NamedTuple, TypeVar

from msgspec import Struct

from kueue_usher import keys
from kueue_usher.api import pods
from kueue_usher.api.meta import ConfigMap, Json, Object
from kueue_usher.api.nodes import Node
from kueue_usher.api.view import View
from kueue_usher.api.webhooks import MutatingWebhook, MutatingWebhookConfiguration
from kueue_usher.api.workloads import Workload
from kueue_usher.commands.doctor.objects import Deployment, Event, Pod, Service
from kueue_usher.diagnosis.pools import UnqueuedPod
from kueue_usher.policy.compiled import CompiledPolicy, Scope
from kueue_usher.policy.settings import Choice
from kueue_usher.text import list_names

T = TypeVar("T")

INSTANCE_LABEL = "app.kubernetes.io/instance"
WEBHOOK_DOMAIN = keys.PREFIX.rstrip("/")  # The end of our entries' names.
# `namespaceSelector: {}` selects these, but nothing runs there.
_IDLE_NAMESPACES = ("kube-public", "kube-node-lease")


class UnknownError(Exception):
    """Stands in for a fact. Its text says why the fact is not known."""


class AbsentError(UnknownError):
    """The chart is not installed, or its policy was deleted."""

    def __init__(self, place: str) -> None:
        super().__init__("there is no policy ConfigMap")
        self.place = place


class AmbiguousError(UnknownError):
    """There are several releases, and none was chosen."""


class InvalidPolicyError(UnknownError):
    def __init__(self, mistake: str) -> None:
        super().__init__("the policy is invalid")
        self.mistake = mistake


def need(fact: T | UnknownError) -> T:
    if isinstance(fact, UnknownError):
        raise fact
    return fact


class Release(NamedTuple):
    name: str
    namespace: str

    def __str__(self) -> str:
        return f"release {self.name} in namespace {self.namespace}"


class Backend(NamedTuple):
    """What stands behind a release's webhook configuration. None is an object that does not exist."""

    namespace: Object | UnknownError | None
    service: Service | UnknownError | None
    deployments: list[Deployment] | UnknownError
    pods: list[pods.Pod] | UnknownError
    preemptions: list[Event] | UnknownError


class ServingCertificate(NamedTuple):
    secret: str
    source: str  # As in `certificates.source`.
    pem: bytes


class DryRun(NamedTuple):
    kind: str
    namespace: str
    must_be_queued: bool
    created: Json  # Empty if it was refused.
    refusal: str = ""
    is_outage: bool = False  # Whether the refusal is for want of an answer, and not a verdict.
    audit: str = ""  # What an audit said of it. If that was "would add", it was sent again with its queue.


@dataclass
class Checkup:
    now: datetime
    patience: timedelta  # How long a pod group may be incomplete.
    namespace: str  # The only one to look at, if any.
    config_map: ConfigMap | UnknownError
    policy: CompiledPolicy | UnknownError
    view: View | UnknownError
    served_kinds: frozenset[str] | UnknownError
    webhooks: list[MutatingWebhookConfiguration] | UnknownError
    certificate: ServingCertificate | UnknownError
    nodes: list[Node] | UnknownError
    grouped_pods: list[Pod] | UnknownError
    dry_run: DryRun | UnknownError
    blockers: dict[str, str] | UnknownError = field(default_factory=dict)  # Why each LocalQueue cannot move.
    audit_events: list[Event] | UnknownError = field(default_factory=list)  # Would-be denials.
    workloads: Sequence[Workload] | UnknownError = ()  # Those that have not finished.
    queued_pods: Sequence[pods.Pod] | UnknownError = ()  # Likewise.
    unqueued_pods: list[UnqueuedPod] | UnknownError = field(default_factory=list)  # With devices.
    bare_releases: list[Release] = field(default_factory=list)  # Those whose policy ConfigMap is gone.
    backends: dict[Release, Backend] = field(default_factory=dict)  # Of those, and of the chosen one.

    @property
    def release(self) -> Release | None:
        """The one whose policy was found."""
        if isinstance(self.config_map, UnknownError):
            return None
        meta = self.config_map.metadata
        return Release(meta.labels.get(INSTANCE_LABEL, ""), meta.namespace)

    def need_view(self, *kinds: str) -> View:
        """Return the view if it has all objects of these kinds."""
        view = need(self.view)
        if not view.kueue_version and set(kinds) - {"Namespace"}:
            raise UnknownError("Kueue is not installed")
        if unknown := view.unknown.intersection(kinds):
            raise UnknownError(f"you may not list {list_names(unknown)} objects")
        return view

    def list_scopes(self) -> list[Scope]:
        """Return the namespaces in which work may be submitted, whether opted in or not."""
        policy = need(self.policy)
        return [
            policy.scope(namespace)
            for name, namespace in sorted(self.need_view("Namespace").namespaces.items())
            if not namespace.metadata.deletion_timestamp and name not in _IDLE_NAMESPACES
        ]

    def list_opted_in(self) -> list[Scope]:
        return [scope for scope in self.list_scopes() if scope.selected]

    def list_choices(self, scope: Scope, field: str) -> list[Choice[Any]]:
        """Return what the policy may give a workload in this namespace, with the usual value first."""
        policy = need(self.policy)
        rules, _ = policy.rules.stack_layers(scope.rules)
        entries = (entry.layer for entry in policy.catalog.entries.values())
        layers = (policy.resolve_namespace(scope), *rules, *entries)
        return list(dict.fromkeys(layer[field] for layer in layers if field in layer))

    def find_our_webhooks(self) -> MutatingWebhookConfiguration | None:
        release = need(self.config_map).metadata
        for each in need(self.webhooks):
            if each.metadata.labels.get(INSTANCE_LABEL) == release.labels.get(INSTANCE_LABEL) and any(
                entry.name.endswith(WEBHOOK_DOMAIN)
                and entry.client_config.service.namespace == release.namespace
                for entry in each.webhooks
            ):
                return each
        return None

    def list_releases(self) -> dict[Release, MutatingWebhook]:
        """Return an entry of each release, in the order in which they are called."""
        configurations = [] if isinstance(self.webhooks, UnknownError) else self.webhooks
        return {
            Release(it.metadata.labels.get(INSTANCE_LABEL, ""), entry.client_config.service.namespace): entry
            for it in sorted(configurations, key=lambda each: each.metadata.name)
            for entry in it.webhooks
            if entry.name == f"create.{WEBHOOK_DOMAIN}"
        }

    def need_our_webhooks(self) -> MutatingWebhookConfiguration:
        return need(self.find_our_webhooks() or UnknownError("the webhook is not registered"))

    def list_kueue_webhooks(self) -> list[MutatingWebhookConfiguration]:
        return [each for each in need(self.webhooks) if each.is_kueue]


class Verdict(StrEnum):
    OK = "ok"
    WARNING = "warning"  # It may be meant, or heal by itself.
    FAULT = "fault"
    NOT_MADE = "not-made"


class Diagnosis(Struct, frozen=True):
    """The subject stays out of the message, so that one cause in many places is reported once."""

    message: str
    fix: str  # A kubectl command, if it has one, comes last.
    subjects: tuple[str, ...] = ()  # As kubectl writes them: `namespace/research`.
    severity: Verdict = Verdict.FAULT


def fault(message: str, fix: str, *subjects: str) -> Diagnosis:
    return Diagnosis(message, fix, subjects)


def warning(message: str, fix: str, *subjects: str) -> Diagnosis:
    return Diagnosis(message, fix, subjects, Verdict.WARNING)
