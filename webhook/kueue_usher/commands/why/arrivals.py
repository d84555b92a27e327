"""When runs that are about to be submitted would start. This is the line that `explain` adds on a cluster."""

from datetime import datetime
from typing import NamedTuple

from msgspec.structs import replace

from kueue_usher.answers.rehearsal import imagine
from kueue_usher.api.meta import Meta
from kueue_usher.api.workloads import Workload
from kueue_usher.cluster.snapshot import Snapshot, known
from kueue_usher.commands.why.table import describe_start
from kueue_usher.decision.result import Decision
from kueue_usher.diagnosis.forecast import Replay
from kueue_usher.jobs.job import GenericJob
from kueue_usher.text import count_noun

MAX_ARRIVALS = 50  # Each takes a replay.


class Start(NamedTuple):
    text: str = ""
    time: datetime | None = None


class Arrivals:
    """Each run finds those before it in line."""

    def __init__(self, facts: Snapshot) -> None:
        self._facts, self._earlier = facts, list[Workload]()

    def foresee(self, namespace: str, job: GenericJob, decision: Decision) -> Start:
        """Say nothing of what is not queued, or joins a group."""
        facts, number = self._facts, len(self._earlier)
        priority = self._find_priority(job, decision)
        meta = Meta(name=f"new/{number}", namespace=namespace, uid=f"{number:03}")
        if not (imagined := imagine(facts.view, meta, [_count_group(decision)], priority or 0)):
            return Start()
        if not facts.can_replay:
            return Start("unknown, because you may not list the queues and Workloads of all namespaces")
        if priority is None:
            return Start("unknown, because its priority cannot be read")
        if number >= MAX_ARRIVALS:
            return Start(f"unknown, because only the first {MAX_ARRIVALS} workloads are foreseen")
        forecast = Replay(facts.view, [*facts.timed.values(), *self._earlier], facts.now).find_start(imagined)
        self._earlier.append(imagined)
        condition = forecast.unknown or forecast.assumes
        text = describe_start(forecast.starts_at, condition, forecast.not_before, facts.now.astimezone())
        cost = f"; it would preempt {count_noun(len(forecast.victims), 'run')}" if forecast.victims else ""
        return Start(text + cost, forecast.starts_at)

    def _find_priority(self, job: GenericJob, decision: Decision) -> int | None:
        """As Kueue does: by its label, or else by the pods' class, or else by the default one."""
        if decision.choices and (asked := decision.choices.priority):
            named = self._facts.view.priority_classes.get(asked.value)
            return named.value if named else None
        classes, name = known(self._facts.pod_priorities, ()), job.priority_class_name
        found = (each.value for each in classes if (each.key == name if name else each.global_default))
        return next(found, None if name else 0)


def _count_group(decision: Decision) -> Decision:
    """The first pod of a named group does not speak for the others. They are taken to be like it."""
    if not (size := decision.choices and decision.choices.group_size):
        return decision
    pods = [replace(each, demand=replace(each.demand, count=size.value)) for each in decision.pods]
    return replace(decision, pods=pods)
