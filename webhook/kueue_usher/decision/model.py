"""What goes into a decision, and what comes out."""

from enum import IntEnum
from typing import Literal, NamedTuple

import msgspec

from kueue_usher.capacity import Claim, Ledger
from kueue_usher.decision.edit import Edit, Restored
from kueue_usher.objects.view import Ref, View
from kueue_usher.policy.compiled import CompiledPolicy
from kueue_usher.policy.settings import Layer
from kueue_usher.text import make_printable
from kueue_usher.workloads.groups import GroupFacts, GroupKey
from kueue_usher.workloads.job import GenericJob

# The reasons that `capacity` finds come on top of these. Each has a row in docs/troubleshooting.md.
Reason = Literal[
    "AcceleratorAmbiguous",
    "AcceleratorConflict",
    "AcceleratorUnknown",
    "GroupEnded",
    "GroupFull",
    "GroupMismatch",
    "GroupSizeUnknown",
    "IntegrationOff",
    "InvalidObject",
    "InvalidValue",
    "KeyIgnored",
    "KueueMissing",
    "NamespaceIgnored",
    "NoQueue",
    "NotAllowed",
    "PriorityMissing",
    "QueuedAlone",
    "QueueMissing",
    "RemoteImpossible",
    "TemplatesDisagree",
    "TopologyUnavailable",
    "Unavailable",
    "UntrustedSign",
]


class Severity(IntEnum):
    WARNING = 1  # Never denied.
    PROBLEM = 2  # Denied, unless `onProblem` is `warn`.
    REFUSAL = 3  # Always denied.


class Problem(NamedTuple):
    reason: str
    text: str
    severity: Severity = Severity.PROBLEM

    @property
    def message(self) -> str:
        return "kueue-usher: " + make_printable(self.text)


class User(msgspec.Struct, frozen=True, gc=False):
    username: str = ""
    groups: tuple[str, ...] = ()


class Case(msgspec.Struct, gc=False):
    """A workload, and all that may bear on it."""

    workload: GenericJob
    namespace: str
    user: User
    policy: CompiledPolicy
    view: View
    ledger: Ledger
    now: float  # Seconds since the epoch.
    old: GenericJob | None = None  # On an update.
    group_key: GroupKey | None = None
    group: GroupFacts | None = None  # None with a key: it could not be looked up.


class Decision(msgspec.Struct, gc=False):
    edit: Edit | None = None
    restored: Restored = {}
    untouched: str = ""  # Why the workload is none of our business.
    problems: list[Problem] = []
    layers: list[Layer] = []  # What each source says, the strongest first.
    settings: Layer = {}
    placement: Literal["", "local", "remote", "overflow"] = ""
    claim: Claim | None = None  # The room that it takes in a local queue.
    asked_group: bool = False  # Whether the facts about the pod's group mattered.
    missing: list[Ref] = []  # Not in the view. A live read may find them, and change the decision.
    unchecked: list[str] = []  # Checks for which the view has no facts.

    def report(self, reason: Reason, text: str, severity: Severity = Severity.PROBLEM) -> None:
        self.problems.append(Problem(reason, text, severity))

    def read(self, field: str) -> object:
        choice = self.settings.get(field)
        return choice.value if choice else None

    @property
    def is_audit(self) -> bool:
        return self.read("mode") == "audit"

    def list_objections(self) -> list[Problem]:
        """Return the problems for which it is denied, or would be if it were not an audit."""
        if not self.problems:
            return []
        threshold = Severity.REFUSAL if self.read("on_problem") == "warn" else Severity.PROBLEM
        return [problem for problem in self.problems if problem.severity >= threshold]
