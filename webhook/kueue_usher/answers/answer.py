"""An answer, as `why -o json` prints it. docs/waiting.md says what each field holds."""

from datetime import datetime

import msgspec

from kueue_usher.diagnosis.cause import State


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


class RunAnswer(Party, kw_only=True):
    state: State
    reason: str
    message: str
    queue: str = ""
    needs: str = ""
    free: list[PoolSupply] = []
    position: int | None = None
    ahead: list[Party] = []
    holders: list[Party] = []
    rivals: list[Party] = []
    preempted_by: Party | None = None
    unqueued_pods: list[Party] = []
    starts_at: datetime | None = None
    assumes: str = ""
    start_unknown: str = ""
    not_before: datetime | None = None
    suggestions: list[str] = []
    changes: list[Amendment] = []
    others: list[str] = []
    unchecked: list[str] = []

    def list_parties(self) -> list[Party]:
        preemptor = [self.preempted_by] if self.preempted_by else []
        return [*preemptor, *self.holders, *self.rivals, *self.ahead]
