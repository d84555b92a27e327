"""All that the checks know of a cluster, and what one says. A check that lacks a fact is not made."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import timedelta
from enum import StrEnum
from functools import cached_property
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from kueue_usher import keys
from kueue_usher.api.kueue import KueueConfig, LocalQueue
from kueue_usher.api.meta import Owner
from kueue_usher.api.pods import Pod
from kueue_usher.api.view import NOT_READ, UnknownError
from kueue_usher.api.webhooks import MutatingWebhookConfiguration
from kueue_usher.cluster.release import Release, list_releases, read_release
from kueue_usher.cluster.snapshot import Snapshot, need
from kueue_usher.diagnosis.holders import Holder
from kueue_usher.diagnosis.owners import find_pod_owner
from kueue_usher.policy.compiled import Scope
from kueue_usher.policy.personal import is_personal
from kueue_usher.policy.settings import Choice

# `namespaceSelector: {}` selects these, but nothing runs there.
_IDLE_NAMESPACES = ("kube-public", "kube-node-lease")
RESTORE = "restore it with `helm upgrade --install`, or with a sync of your GitOps tool"


class DryRun(NamedTuple):
    kind: str
    namespace: str
    must_be_queued: bool
    created: Pod  # Empty if it was refused. Of another kind, it is the metadata.
    refusal: str = ""
    is_outage: bool = False  # Whether the refusal is for want of an answer, and not a verdict.
    audit: str = ""  # What an audit said of it. If that was "would add", it was sent again with its queue.

    @property
    def was_decided(self) -> bool:
        return bool(self.audit) or keys.DECISION_ANNOTATION in self.created.metadata.annotations


@dataclass(frozen=True, kw_only=True)
class Checkup(Snapshot):
    patience: timedelta  # How long a pod group may be incomplete.
    namespace: str  # The only one to look at, if any.
    dry_run: DryRun | UnknownError = NOT_READ

    @property
    def release(self) -> Release:
        """The one whose policy was found."""
        return read_release(need(self.config_map).metadata)

    @cached_property
    def holders(self) -> list[Holder]:
        return self.list_holders(need(self.policy).catalog)

    @property
    def logs_command(self) -> str:
        return f"kubectl -n {self.release.namespace} logs -l {self.release.selector}"

    @cached_property
    def queues(self) -> defaultdict[str, dict[str, LocalQueue]]:
        """By namespace and name. A user's own is left out, since it follows the one that it is behind."""
        found: defaultdict[str, dict[str, LocalQueue]] = defaultdict(dict)
        for queue in self.need_view("LocalQueue").local_queues.values():
            if not is_personal(queue.metadata.name):
                found[queue.metadata.namespace][queue.metadata.name] = queue
        return found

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
        release = self.release
        return next((each for each in need(self.webhooks) if release in list_releases([each])), None)

    def need_our_webhooks(self) -> MutatingWebhookConfiguration:
        return need(self.find_our_webhooks() or UnknownError("the webhook is not registered"))

    def need_config(self) -> KueueConfig:
        kueue = need(self.policy).values.kueue
        if not self.view.kueue_version:
            raise UnknownError("Kueue is not installed")
        if not self.view.kueue_config:
            raise UnknownError(
                f"cannot read Kueue's ConfigMap {kueue.namespace}/{kueue.config_map}; "
                "check your permissions, and the values kueue.namespace and kueue.configMap"
            )
        return self.view.kueue_config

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


Findings = Iterator[Diagnosis]


def in_each_namespace(check: Callable[[Checkup, Scope], Findings]) -> Callable[[Checkup], Findings]:
    """Make a check in every namespace that is opted in, which is then the subject of what it finds."""

    def check_all(facts: Checkup) -> Findings:
        for scope in facts.list_opted_in():
            for each in check(facts, scope):
                yield replace(each, subjects=(f"namespace/{scope.namespace.key}",))

    return check_all


def spell_subject(owner: Owner, namespace: str) -> str:
    return f"{owner.kind.lower()}/{owner.name} -n {namespace}"


def spell_owner(holder: Holder) -> str:
    return spell_subject(find_pod_owner(holder.pod.metadata), holder.pod.metadata.namespace)


def fault(message: str, fix: str, *subjects: str) -> Diagnosis:
    return Diagnosis(message, fix, subjects)


def warning(message: str, fix: str, *subjects: str) -> Diagnosis:
    return Diagnosis(message, fix, subjects, Verdict.WARNING)
