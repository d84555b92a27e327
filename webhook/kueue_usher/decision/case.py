"""What goes into a decision."""

import msgspec

from kueue_usher import keys
from kueue_usher.api.pods import PodSpec
from kueue_usher.api.view import Ref, View
from kueue_usher.decision.report import Report, report
from kueue_usher.jobs.groups import GroupFacts, GroupKey
from kueue_usher.jobs.job import GenericJob
from kueue_usher.jobs.kinds import Kind
from kueue_usher.policy.compiled import CompiledPolicy
from kueue_usher.policy.settings import Choice
from kueue_usher.scheduler.claims import Claimed, count_claims
from kueue_usher.scheduler.ledger import Ledger
from kueue_usher.text import quote


class User(msgspec.Struct, frozen=True, gc=False):
    username: str = ""
    groups: tuple[str, ...] = ()


class Case(msgspec.Struct, frozen=True, gc=False):
    """A workload, and all that may bear on it."""

    workload: GenericJob
    namespace: str
    user: User
    policy: CompiledPolicy
    view: View
    ledger: Ledger
    now: float  # Seconds since the epoch.
    group_key: GroupKey | None = None
    group: GroupFacts | None = None  # None with a key: it has not been looked up, or could not be.
    unread: frozenset[Ref] = frozenset()  # Doubts that a look-up failed to settle.
    parent: GenericJob | None = None  # The JobSet that resumes this Job.
    counted: int = 0  # The replicas in the Workload of a StatefulSet that is scaled. 0: not known.
    is_scale: bool = False  # It came by the scale subresource, which Kueue's webhook never sees.
    queue: str = ""  # The LocalQueue that it is in or was routed to, where its settings may name another.

    @property
    def is_launch(self) -> bool:
        """Whether it is a pod of a SkyPilot cluster."""
        return bool(self.group_key and self.group_key.launch)

    def is_trusted(self, allow_opt_out: Choice[bool]) -> bool:
        """Anyone can write a sign, so where opting out is forbidden only a trusted user's counts."""
        return bool(allow_opt_out.value or self.policy.is_trusted(self.user.username))

    def is_server(self, allow_opt_out: Choice[bool]) -> bool:
        """Anyone can say that a Deployment made a pod."""
        return self.is_trusted(allow_opt_out) if self.workload.serving_owner else self.workload.is_serving

    def confirm_absence(self, ref: Ref, found: Report) -> Report:
        """Return a report that an object is missing, unless the look-up that would prove it has failed."""
        if ref not in self.unread or not found.problems:
            return found
        name = quote(ref.key.rpartition("/")[2])
        return report("Unavailable", f"cannot look up {ref.kind} {name} now; check its name, and try again")

    def offer_opt_out(self, allow_opt_out: Choice[bool]) -> str:
        """Return the end of a message, where opting out is allowed and would help."""
        may_leave = allow_opt_out.value and not self.view.config.manage_jobs_without_queue_name
        return f', or run it unqueued with the label {keys.PREFIX}enabled: "false"' if may_leave else ""

    def integrates(self, kind: Kind) -> bool:
        """Whether Kueue's integration for a kind is on, or may be."""
        return not self.view.kueue_config or self.view.kueue_config.integrates(kind.framework)

    def count_claims(self, spec: PodSpec) -> Claimed:
        return count_claims(self.view, self.namespace, spec, self.policy.catalog.device_classes)
