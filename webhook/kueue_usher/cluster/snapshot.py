"""All that is known of a cluster at one moment, and what stands in for the rest."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from kueue_usher.api.events import Event
from kueue_usher.api.meta import ConfigMap, Json, Meta, Object
from kueue_usher.api.nodes import Node
from kueue_usher.api.pods import Pod
from kueue_usher.api.view import NOT_READ, UnknownError, View, elsewhere
from kueue_usher.api.webhooks import MutatingWebhookConfiguration
from kueue_usher.api.workloads import PriorityClass, Work, Workload
from kueue_usher.cluster.lookups import Lookups
from kueue_usher.cluster.release import Deployment, Release, Service, ServingCertificate
from kueue_usher.decision.case import User
from kueue_usher.diagnosis.holders import Holder, list_holders
from kueue_usher.diagnosis.stalls import Stall, list_stalls
from kueue_usher.jobs.kinds import JOB, KINDS, Kind
from kueue_usher.policy.accelerators import Catalog
from kueue_usher.policy.compiled import CompiledPolicy
from kueue_usher.scheduler.usage import list_lines

T = TypeVar("T")
D = TypeVar("D")

BOARD_NAME = "kueue-usher-runs"  # The ConfigMap in which a namespace finds its places and starts.
MAX_DEADLINE = 2**31  # As for Kueue's limit. A Job's may be more seconds than a date holds.
UNCOUNTABLE = "it asks for an amount that cannot be read"


class ForbiddenError(UnknownError):
    def __init__(self, reason: str) -> None:
        super().__init__(reason, f"{reason}; ask the cluster's admin for that permission")


class NotInstalledError(UnknownError):
    """The chart is not installed, or its policy was deleted."""

    def __init__(self, place: str) -> None:
        fix = "install it, or check --context and --release-namespace"
        super().__init__("there is no policy ConfigMap", f"{place}: kueue-usher is not installed here; {fix}")
        self.place = place


class SeveralReleasesError(UnknownError):
    pass


class InvalidPolicyError(UnknownError):
    def __init__(self, key: str, mistake: str) -> None:
        super().__init__(
            "the policy is invalid", f"ConfigMap {key}: the installed policy is invalid: {mistake}"
        )
        self.mistake = mistake


def need(fact: T | UnknownError) -> T:
    if isinstance(fact, UnknownError):
        raise fact
    return fact


def known(fact: T | UnknownError, default: D) -> T | D:
    return default if isinstance(fact, UnknownError) else fact


class Backend(NamedTuple):
    """What stands behind a release's webhook configuration. None is an object that does not exist."""

    namespace: Object | UnknownError | None
    service: Service | UnknownError | None
    deployments: list[Deployment] | UnknownError
    pods: list[Pod] | UnknownError
    preemptions: list[Event] | UnknownError


@dataclass(frozen=True, kw_only=True)
class Snapshot:
    now: datetime = field(default_factory=lambda: datetime.now(UTC))
    view: View = field(default_factory=View)
    left_out: Mapping[str, str] = field(default_factory=dict)  # Why each odd object was, by `Kind key`.
    lookups: Lookups | None = None  # For the few objects that only a review names.

    # The function of the same name in `needs` says what each of these holds.
    config_map: ConfigMap | UnknownError = NOT_READ
    policy: CompiledPolicy | UnknownError = NOT_READ
    caller: User | UnknownError = NOT_READ
    workloads: Sequence[Workload] | UnknownError = NOT_READ
    timed_jobs: Sequence[Work] | UnknownError = NOT_READ
    boards: Sequence[ConfigMap] | UnknownError = NOT_READ
    nodes: Sequence[Node] | UnknownError = NOT_READ
    has_autoscaler: bool | UnknownError = NOT_READ
    pods: Sequence[Pod] | UnknownError = NOT_READ
    queued_pods: Sequence[Pod] | UnknownError = NOT_READ
    device_pods: Sequence[Pod] | UnknownError = NOT_READ
    grouped_pods: Sequence[Pod] | UnknownError = NOT_READ
    pod_priorities: Sequence[PriorityClass] | UnknownError = NOT_READ
    parents: Mapping[Kind, Sequence[Work] | UnknownError] | UnknownError = NOT_READ
    owners: Mapping[Kind, Sequence[Object] | UnknownError] | UnknownError = NOT_READ
    objects: Sequence[Json] | UnknownError = NOT_READ
    services: Sequence[Meta] | UnknownError = NOT_READ
    workers: Sequence[Object] | UnknownError = NOT_READ
    served_kinds: frozenset[str] | UnknownError = NOT_READ
    webhooks: Sequence[MutatingWebhookConfiguration] | UnknownError = NOT_READ
    certificate: ServingCertificate | UnknownError = NOT_READ
    events: Sequence[Event] | UnknownError = NOT_READ
    audit_events: Sequence[Event] | UnknownError = NOT_READ
    blockers: Mapping[str, str] | UnknownError = NOT_READ
    bare_releases: Sequence[Release] | UnknownError = NOT_READ
    backends: Mapping[Release, Backend] | UnknownError = NOT_READ

    def need_view(self, *kinds: str) -> View:
        """Return the view if it has the objects of these kinds."""
        if not self.view.kueue_version and set(kinds) - {"Namespace"}:
            raise UnknownError(
                "Kueue is not installed", "Kueue is not installed; install it, or check --context"
            )
        for kind in kinds:
            need(self.view.unknown.get(kind))
        return self.view

    @property
    def kinds(self) -> dict[tuple[str, str], Kind]:
        """Those that the webhook knows, with any that an admin added."""
        return {**KINDS, **(policy.external_kinds if (policy := known(self.policy, None)) else {})}

    @property
    def sees_all(self) -> bool:
        """Whether it has the Workloads and LocalQueues of all namespaces."""
        is_whole = self.view.knows(elsewhere("LocalQueue"), elsewhere("Workload"))
        return is_whole and not isinstance(self.workloads, UnknownError)

    @property
    def can_replay(self) -> bool:
        return self.sees_all and self.view.knows("LocalQueue", "ClusterQueue", "ResourceFlavor")

    @cached_property
    def lines(self) -> dict[str, list[Workload]]:
        return list_lines(self.view, need(self.workloads))

    @cached_property
    def places(self) -> dict[str, int]:
        """Among the Workloads that can be seen."""
        return {each.key: place for line in self.lines.values() for place, each in enumerate(line, 1)}

    @cached_property
    def timed(self) -> dict[str, Workload]:
        """The Workloads by key, each with its Job's deadline for a time limit if that is the shorter."""
        near = known((known(self.parents, None) or {}).get(JOB, ()), ())
        deadlines = {it.metadata.uid: it.spec.active_deadline_seconds for it in known(self.timed_jobs, near)}

        def shorten(workload: Workload) -> Workload:
            owners, spec = workload.metadata.owner_references, workload.spec
            if not (deadline := deadlines.get(owners[0].uid) if owners else None):
                return workload
            deadline = min(deadline, MAX_DEADLINE) + workload.status.seconds_used  # It restarts with the Job.
            limit = min(deadline, spec.maximum_execution_time_seconds or deadline)
            return replace(workload, spec=replace(spec, maximum_execution_time_seconds=limit))

        return {each.key: shorten(each) for each in need(self.workloads)}

    def list_holders(self, catalog: Catalog) -> list[Holder]:
        """Return the pods that hold these accelerators."""
        is_whole = self.view.knows(elsewhere("Workload"))
        return list_holders(
            catalog, known(self.workloads, None) if is_whole else None, need(self.device_pods)
        )

    def list_unqueued(self, catalog: Catalog) -> list[Holder]:
        return [each for each in self.list_holders(catalog) if each.is_unqueued]

    def list_stalls(self, holders: Sequence[Holder]) -> Iterator[Stall]:
        workloads = [each for each in need(self.workloads) if not each.find_condition("Finished")]
        listed = (known(self.parents, None) or {}).items()
        parents = ((kind, each) for kind, found in listed for each in known(found, ()))
        more = known(self.events, ()), parents, known(self.nodes, None), holders
        return list_stalls(self.view, need(self.policy), workloads, need(self.queued_pods), *more)
