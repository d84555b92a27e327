"""What comes out of a decision."""

from collections.abc import Sequence
from typing import Literal

import msgspec

from kueue_usher.decision.edit import Edit, Restored
from kueue_usher.decision.placement.pods import Placed
from kueue_usher.decision.report import CLEAN, Problem, Report, Severity
from kueue_usher.jobs.groups import Founding
from kueue_usher.policy.settings import Choices, Layer
from kueue_usher.scheduler.ledger import Claim

Placement = Literal["", "local", "remote", "overflow"]


class Decision(msgspec.Struct, frozen=True, gc=False):
    report: Report = CLEAN
    choices: Choices | None = None  # What the workload ends up with. None: the policy does not cover it.
    layers: Sequence[Layer] = ()  # What each source said, the strongest first.
    edit: Edit | None = None
    restored: Restored = {}
    untouched: str = ""  # Why the workload is none of our business.
    mends: bool = False  # Whether the edit only keeps whole what was queued earlier, which an audit does too.
    placement: Placement = ""
    claim: Claim | None = None  # The room that it takes in a local queue.
    founding: Founding | None = None  # What the replicas must agree on before it is admitted.
    role: str = ""  # Of a pod in a group. It is recorded even if nothing else is added.
    pods: Sequence[Placed] = ()  # What it asks of its queue. Empty for a pod that joins a group.

    @property
    def problems(self) -> tuple[Problem, ...]:
        return self.report.problems

    @property
    def is_audit(self) -> bool:
        return self.choices is not None and self.choices.mode.value == "audit"

    def list_objections(self) -> list[Problem]:
        """Return the problems for which it is denied, or would be if it were not an audit."""
        if not self.report.problems:
            return []
        is_lenient = self.choices is not None and self.choices.on_problem.value == "warn"
        threshold = Severity.REFUSAL if is_lenient else Severity.PROBLEM
        return [problem for problem in self.problems if problem.severity >= threshold]
