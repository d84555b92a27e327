"""What state a run is in and why, in its owner's words: accelerators and pools, not resources and flavors."""

import re
from collections.abc import Iterable, Sequence
from datetime import timedelta
from enum import StrEnum
from typing import Literal

import msgspec

from kueue_usher import keys
from kueue_usher.api.quantity import format_quantity
from kueue_usher.api.view import View
from kueue_usher.chart.flavors import FlavorIdentity, identify_flavor
from kueue_usher.policy.accelerators import Catalog
from kueue_usher.policy.model import Policy
from kueue_usher.scheduler.demand import Demand
from kueue_usher.scheduler.needs import Need
from kueue_usher.text import count_noun, make_printable

MAX_QUOTED_MESSAGE = 300
MAX_TERMS = 3
_NAME = re.compile(r"[\w./-]*\w")


class State(StrEnum):
    WAITING = "waiting"
    ADMITTED = "admitted"  # Not all its pods run.
    RUNNING = "running"
    STOPPED = "stopped"
    FINISHED = "finished"
    UNQUEUED = "unqueued"


# The webhook's own reasons come on top of these. Each has a row in docs/waiting.md.
CauseReason = Literal[
    "WaitingForQuota",
    "QuotaBorrowed",
    "BehindBlockedHead",
    "TopologyFull",
    "Preempting",
    "Preempted",
    "BackingOff",
    "WaitingForPodsReady",
    "WaitingForCheck",
    "WaitingForWorker",
    "GroupIncomplete",
    "QueueMissing",
    "PriorityMissing",
    "Inadmissible",
    "Pending",
    "Overdue",
    "NoWorkload",
    "Unschedulable",
    "NoNodesAssigned",
    "PodsMissing",
    "PodsFailing",
    "PodsStarting",
    "NodeLost",
    "OverQuota",
    "Orphaned",
    "Edited",
    "Cancelled",
    "Admitted",
    "Running",
    "Evicted",
    "TimeLimitExceeded",
    "CheckRejected",
    "RetriesExhausted",
    "Deactivated",
    "OnHold",
    "Succeeded",
    "Failed",
    "NotQueued",
]


class Cause(msgspec.Struct, frozen=True, gc=False):
    """The message names nothing of another tenant's, and stays the same while the line moves."""

    state: State
    reason: str  # A `CauseReason`, or one of the webhook's.
    message: str
    is_hopeless: bool = False  # Whether it can never start unless the run or the configuration changes.
    is_broken: bool = False  # Whether it was admitted, and some of its pods cannot run.


OVERDUE_AFTER = timedelta(minutes=1)
# Kueue looks again at every run that it has set aside whenever a Workload of the cohort is deleted.
OVERDUE = Cause(
    State.WAITING,
    "Overdue",
    "There has been quota for it for over a minute, and Kueue has not admitted it. Kueue can overlook a run "
    "after a namespace is deleted: delete it and submit it again. If that does not help, Kueue may be down.",
)


def end_sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:].rstrip('. ')}."


def pass_on(message: str) -> str:
    """Make what another controller wrote fit to be part of a sentence."""
    text = make_printable(" ".join(message.split())).rstrip(".:")
    return text if len(text) <= MAX_QUOTED_MESSAGE else text[:MAX_QUOTED_MESSAGE] + "..."


class Wording:
    """With no catalog, accelerators are named after the labels of their flavors."""

    def __init__(self, view: View, catalog: Catalog | None = None) -> None:
        self._view = view
        self.catalog = catalog or Catalog(Policy())
        self._identities: dict[tuple[str, str], FlavorIdentity] = {}

    def identify(self, flavor: str, resource: str) -> FlavorIdentity:
        if (flavor, resource) not in self._identities:
            known = self._view.flavors.get(flavor)
            labels = known.spec.node_labels if known else {}
            self._identities[flavor, resource] = identify_flavor(self.catalog, flavor, labels, [resource], ())
        return self._identities[flavor, resource]

    def name_resource(
        self, resource: str, flavors: Iterable[str] = (), demands: Sequence[Demand] = ()
    ) -> str:
        """Name the accelerator that the flavors give or the pods were steered to, or else the resource."""
        if not self.catalog.is_accelerator(resource):
            return resource
        names = [name for each in flavors for name in self.identify(each, resource).accelerators]
        steered = (
            it.value for each in demands for it in each.tolerations if it.key == keys.ACCELERATOR_TAINT
        )
        return " or ".join(dict.fromkeys(names or filter(None, steered))) or resource

    def name_pool(self, flavor: str, resource: str) -> str:
        """Return such as "H100 spot", or the flavor's own name if it stands for no known accelerator."""
        accelerators, pool, _ = self.identify(flavor, resource)
        return f"{' or '.join(accelerators)} {pool}".strip() or flavor

    def describe_amount(
        self, amount: int, resource: str, flavors: Iterable[str] = (), demands: Sequence[Demand] = ()
    ) -> str:
        return f"{format_quantity(amount, resource)} {self.name_resource(resource, flavors, demands)}"

    def describe_needs(
        self, needs: Sequence[Need], resource: str, flavors: Iterable[str], demands: Sequence[Demand] = ()
    ) -> str:
        """Return such as "16 H100 (2 pods x 8)"."""
        parts = [(count, each[resource]) for it in needs for count, each in it.per_pod if resource in each]
        total = self.describe_amount(sum(count * each for count, each in parts), resource, flavors, demands)
        terms = [f"{count_noun(count, 'pod')} x {format_quantity(each, resource)}" for count, each in parts]
        is_worth_it = len(terms) <= MAX_TERMS and sum(count for count, _ in parts) > 1
        return f"{total} ({' + '.join(terms)})" if is_worth_it else total

    def pick_resource(self, resources: Iterable[str]) -> str:
        """Return the one that people would name first."""
        return min(
            resources, key=lambda it: (not self.catalog.is_accelerator(it), it != "cpu", it), default=""
        )

    def translate(self, text: str, resource: str) -> str:
        """Put pools in the place of the flavors that a message names."""
        flavors = self._view.flavors
        return _NAME.sub(lambda it: self.name_pool(it[0], resource) if it[0] in flavors else it[0], text)
