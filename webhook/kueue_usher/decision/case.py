"""What goes into a decision."""

import msgspec

from kueue_usher.capacity import Ledger
from kueue_usher.objects.view import Ref, View
from kueue_usher.policy.compiled import CompiledPolicy
from kueue_usher.policy.settings import Choice
from kueue_usher.workloads.groups import GroupFacts, GroupKey
from kueue_usher.workloads.job import GenericJob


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
