"""An answer, as `why -o json` prints it. docs/commands.md says what each field holds."""

from datetime import datetime
from itertools import chain, zip_longest

import msgspec

from kueue_usher.diagnosis.cause import Cause, State


class Party(msgspec.Struct, rename="camel", kw_only=True):
    """A run, by its topmost object."""

    kind: str
    name: str
    namespace: str
    workload: str | None = None
    user: str = ""
    self_declared: bool = False
    priority: str = ""
    resources: dict[str, str] = {}
    summary: str = ""  # Of the resources, such as "8 H100".
    ends_at: datetime | None = None


class PoolSupply(msgspec.Struct):
    """How much of the resource that a run lacks one pool could give its queue."""

    pool: str
    free: str
    quota: str


class Amendment(msgspec.Struct, rename="camel", frozen=True, omit_defaults=True):
    """What to submit differently. An empty change is the same run again."""

    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    drops_type: bool = False  # Whether the pods' own selectors on the accelerator's type go.
    pods: int | None = None  # In its largest pod set.
    devices: int | None = None  # For each pod.


class Prospect(msgspec.Struct, rename="camel", frozen=True, omit_defaults=True, gc=False):
    """The part of an answer that takes a sight of all queues. It names nothing of another tenant's."""

    cause: Cause | None = None  # Of one that is in line.
    needs: str = ""
    free: tuple[PoolSupply, ...] = ()
    position: int | None = None
    held_by_others: str = ""
    overtaken_by: int = 0
    starts_at: datetime | None = None
    assumes: str = ""
    start_unknown: str = ""
    not_before: datetime | None = None
    suggestions: tuple[str, ...] = ()
    changes: tuple[Amendment, ...] = ()
    pools: tuple[str, ...] = ()
    borrowed: bool = False
    unchecked: tuple[str, ...] = ()


class RunAnswer(Party, kw_only=True):
    state: State
    reason: str
    message: str
    queue: str = ""
    needs: str = ""
    free: list[PoolSupply] = []
    position: int | None = None
    ahead_count: int = 0
    ahead: list[Party] = []
    holders: list[Party] = []
    held_by_others: str = ""
    overtaken_by: int = 0
    rivals: list[Party] = []
    preempted_by: Party | None = None
    unqueued_pods: list[Party] = []
    starts_at: datetime | None = None
    assumes: str = ""
    start_unknown: str = ""
    not_before: datetime | None = None
    suggestions: list[str] = []
    changes: list[Amendment] = []
    pools: list[str] = []
    borrowed: bool = False
    as_of: datetime | None = None
    others: list[str] = []
    unchecked: list[str] = []

    def take(self, prospect: Prospect) -> None:
        """Its fields are ours by name."""
        for name, value in msgspec.structs.asdict(prospect).items():
            if name != "cause":
                setattr(self, name, [*value] if isinstance(value, tuple) else value)

    def list_parties(self) -> list[Party]:
        """The first of each list come first."""
        turns = zip_longest([self.preempted_by], self.holders, self.ahead, self.rivals)
        return [*filter(None, chain.from_iterable(turns))]
