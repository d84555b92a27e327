"""What `plan -o json` prints."""

from typing import Literal

from msgspec import Struct


class Change(Struct, frozen=True):
    before: str | None
    after: str | None


class Affected(Struct, frozen=True):
    """A live run that would get another answer, were it submitted again."""

    kind: str
    name: str
    namespace: str
    allowed: bool
    message: str  # Why it would be denied, or what it would newly be warned of.
    changes: dict[str, Change]  # By setting.


class QuotaChange(Struct, frozen=True, rename="camel"):
    """Amounts are Kubernetes quantities, and None is no limit."""

    name: str  # As in a queue's `quota`, such as `H100/reserved` or `cpu`.
    flavor: str
    resource: str
    before: str | None
    after: str | None
    in_use: str


class QueueChange(Struct, frozen=True):
    name: str
    change: Literal["added", "changed", "retired"]
    quotas: list[QuotaChange]


class PlanProblem(Struct, frozen=True):
    reason: str
    subject: str  # As kubectl writes it, such as `clusterqueue/vision`. It may be empty.
    message: str
    fix: str
    unsafe: bool = False  # Whether Helm would fail, or a pool could be given out twice.


class Plan(Struct, frozen=True):
    workloads: list[Affected]
    queues: list[QueueChange]
    problems: list[PlanProblem]

    @property
    def is_safe(self) -> bool:
        return all(each.allowed for each in self.workloads) and not any(it.unsafe for it in self.problems)
