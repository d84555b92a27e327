"""What goes into a decision."""

import msgspec

from kueue_usher import keys
from kueue_usher.api.view import Ref, View
from kueue_usher.jobs.groups import GroupFacts, GroupKey
from kueue_usher.jobs.job import GenericJob
from kueue_usher.policy.compiled import CompiledPolicy
from kueue_usher.policy.settings import Choice, Choices
from kueue_usher.scheduler.ledger import Ledger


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

    def is_trusted(self, allow_opt_out: Choice[bool]) -> bool:
        """Anyone can write a sign, so where opting out is forbidden only a trusted user's counts."""
        return bool(allow_opt_out.value or self.policy.is_trusted(self.user.username))


def offer_opt_out(case: Case, choices: Choices) -> str:
    """Return the end of a message, where opting out is allowed and would help."""
    config = case.view.kueue_config
    may_leave = choices.allow_opt_out.value and not (config and config.manage_jobs_without_queue_name)
    return f', or run it unqueued with the label {keys.PREFIX}enabled: "false"' if may_leave else ""
