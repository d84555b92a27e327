"""What the webhook would decide if a stored run were submitted again, and the Workload it would get."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from kueue_usher.answers.runs import Run
from kueue_usher.api import pods, workloads
from kueue_usher.api.meta import Json, Meta, Owner
from kueue_usher.api.workloads import Workload
from kueue_usher.cluster.snapshot import Snapshot, known
from kueue_usher.decision.case import User
from kueue_usher.decision.original import recover_original
from kueue_usher.decision.result import Decision
from kueue_usher.jobs.job import GenericJob, read_workload
from kueue_usher.scheduler.demand import Demand


class Imagined(NamedTuple):
    """A Workload that does not exist yet, and so comes last among those of its priority."""

    workload: Workload
    demands: tuple[Demand, ...]


def read_original(facts: Snapshot, run: Run, stored: Json) -> GenericJob | None:
    """Return None for a kind that the webhook does not know, or an object that it could not read."""
    if not (kind := facts.kinds.get(Owner(stored["apiVersion"], stored["kind"]).group_kind)):
        return None
    try:
        return read_workload(kind, msgspec.json.encode(recover_original(kind, stored, run.workload)))
    except (ValueError, RecursionError):
        return None


def choose_user(facts: Snapshot, run: Run) -> User:
    """The record has no groups, so only the caller's are known."""
    name, is_declared = run.find_submitter()
    caller = known(facts.caller, User())
    return caller if is_declared or name in ("", caller.username) else User(name)


def imagine(meta: Meta, decisions: Sequence[Decision], priority: int) -> Imagined | None:
    """There is a decision for each shape of pod in a group, and otherwise one. `priority` is its value."""
    choices = decisions[0].choices
    if not choices or not choices.queue or any(each.is_audit or not each.pods for each in decisions):
        return None
    demands = tuple(_charge(placed.demand) for each in decisions for placed in each.pods)
    spec = workloads.WorkloadSpec(
        choices.queue.value,
        tuple(_build_pod_set(str(number), each) for number, each in enumerate(demands)),
        priority,
        maximum_execution_time_seconds=choices.max_run_time.value if choices.max_run_time else None,
    )
    return Imagined(Workload(replace(meta, creation_timestamp=None), spec), demands)


def _charge(demand: Demand) -> Demand:
    """Kueue counts a LimitRange's defaults and a RuntimeClass's overhead too."""
    return replace(demand, requests=demand.created.requests) if demand.created else demand


def _build_pod_set(name: str, demand: Demand) -> workloads.PodSet:
    requests = pods.Resources({name: f"{amount}m" for name, amount in (*demand.requests, *demand.devices)})
    spec = pods.PodSpec(
        (pods.Container(requests),),
        node_selector=dict(demand.node_selector),
        affinity=pods.require_terms(demand.terms),
        tolerations=demand.tolerations,
    )
    level = demand.topology
    topology = None if level is None else workloads.TopologyRequest(demand.within, level, not level)
    return workloads.PodSet(name, demand.count, demand.min_count, pods.PodTemplate(spec=spec), topology)
