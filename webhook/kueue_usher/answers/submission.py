"""What the webhook would decide if a stored run were submitted again, and the Workload it would get."""

from collections import Counter
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from kueue_usher.answers.runs import Run
from kueue_usher.api import pods, workloads
from kueue_usher.api.meta import Json, Meta, Owner
from kueue_usher.api.view import View
from kueue_usher.api.workloads import Workload
from kueue_usher.cluster.snapshot import Snapshot, known
from kueue_usher.decision.case import User
from kueue_usher.decision.original import recover_original
from kueue_usher.decision.result import Decision
from kueue_usher.jobs.job import GenericJob, read_workload
from kueue_usher.scheduler.demand import Demand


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


def imagine(view: View, meta: Meta, decisions: Sequence[Decision], usual_priority: int) -> Workload | None:
    """It does not exist yet, and so comes last among those of its priority.

    There is a decision for each shape of pod in a group, and otherwise one.
    """
    choices = decisions[0].choices
    if not choices or not choices.queue or any(each.is_audit or not each.pods for each in decisions):
        return None
    demands = (placed.demand for each in decisions for placed in each.pods)
    priority = view.priority_classes.get(choices.priority.value) if choices.priority else None
    spec = workloads.WorkloadSpec(
        choices.queue.value,
        tuple(_build_pod_set(str(number), each) for number, each in enumerate(demands)),
        priority.value if priority else usual_priority,
        maximum_execution_time_seconds=choices.max_run_time.value if choices.max_run_time else None,
    )
    return Workload(replace(meta, creation_timestamp=None), spec)


def _build_pod_set(name: str, demand: Demand) -> workloads.PodSet:
    # Kueue counts a LimitRange's defaults and a RuntimeClass's overhead too.
    charges = Counter(dict((demand.created or demand).requests)) + Counter(dict(demand.devices))
    requests = pods.Resources({name: f"{amount}m" for name, amount in charges.items()})
    spec = pods.PodSpec(
        (pods.Container(requests),),
        node_selector=dict(demand.node_selector),
        affinity=pods.require_terms(demand.terms),
        tolerations=demand.tolerations,
    )
    level, slices = demand.topology, demand.slices or ("", 0)
    is_free = True if level == "" else None
    topology = workloads.TopologyRequest(demand.within, level or "", is_free, demand.group, *slices)
    return workloads.PodSet(name, demand.count, demand.min_count, pods.PodTemplate(spec=spec), topology)
