"""A workload's pod sets as Kueue will see them."""

import re
from collections.abc import Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from kueue_usher import keys
from kueue_usher.api.pods import PodSpec, sum_requests
from kueue_usher.decision.case import Case
from kueue_usher.decision.edit import PodEdit
from kueue_usher.decision.placement.accelerators import Steering
from kueue_usher.jobs import spark
from kueue_usher.jobs.kinds import JOB, SPARK_APPLICATION
from kueue_usher.jobs.podsets import Form
from kueue_usher.policy.accelerators import NodePool
from kueue_usher.scheduler.claims import Claimed
from kueue_usher.scheduler.demand import ONE, Demand, list_limit_only


class Placed(Struct, frozen=True, gc=False):
    """A pod set, with what we add to it and what it then asks of Kueue."""

    demand: Demand
    edit: PodEdit
    accelerators: tuple[str, ...] = ()  # As in `Steering.names`.
    pools: tuple[NodePool, ...] = ()
    is_auxiliary: bool = False  # Whether it goes without a topology.
    is_steered: bool = True  # False: what it says of its accelerator is a mistake.

    @property
    def uses_accelerator(self) -> bool:
        return bool(self.accelerators)


def read_integer(text: str) -> int:
    """Return -1 for what Kueue cannot read as a number of 0 or more."""
    return int(text) if re.fullmatch(r"\+?[0-9]{1,10}", text) else -1


def describe_pods(case: Case, steerings: Sequence[Steering], copies: int) -> list[Placed]:
    """Return them steered. A pod stands for `copies` pods where it speaks for its whole group."""
    workload = case.workload
    least = workload.meta.annotations.get(keys.MIN_PARALLELISM_ANNOTATION, "") if workload.kind is JOB else ""
    min_count = number if least and (number := read_integer(least)) > 0 else None
    placed, is_spark = [], workload.kind is SPARK_APPLICATION
    for pod_set, steering in zip(workload.pod_sets, steerings, strict=True):
        # Queued one by one, Spark's executors need not all fit.
        count = 1 if is_spark and not case.integrates(workload.kind) else pod_set.count * copies
        facts = (pod_set.spec, steering.edit, workload.is_pod)
        demand = case.policy.memo.recall(facts, _build_demand, *facts)
        demand = replace(demand, count=count, min_count=min_count, **_read_topology(pod_set.meta.annotations))
        if pod_set.spec.resource_claims:
            demand = _add_claims(demand, case.count_claims(pod_set.spec), steering)
        elif spark.OPERATOR_LABEL in pod_set.meta.labels:
            demand = replace(demand, has_claims=True)  # Its operator may add a GPU after us.
        is_bare = demand.topology is not None and pod_set.spec.names_no_resource
        edit = replace(steering.edit, zero_request=is_bare and pod_set.form is Form.TEMPLATE)
        is_auxiliary = not (pod_set.takes_topology or steering.names)
        is_steered = not steering.problem
        placed.append(Placed(demand, edit, steering.names, steering.pools, is_auxiliary, is_steered))
    return placed


def _add_claims(demand: Demand, claimed: Claimed, steering: Steering) -> Demand:
    devices = claimed.devices
    if claimed.lacks_template and steering.entry and steering.entry.device_class:
        devices = devices or ((steering.entry.resource, ONE),)  # Enough to tell the right flavors.
    return replace(
        demand, has_claims=True, devices=devices, exact=claimed.exact and devices == claimed.devices
    )


def _read_topology(annotations: dict[str, str]) -> dict[str, Any]:
    """Return the fields of a `Demand` that a template's own annotations set."""
    group = annotations.get(keys.PODSET_GROUP_ANNOTATION, "")
    if annotations.keys().isdisjoint(keys.TOPOLOGY_ANNOTATIONS):
        return {"group": group}
    within = annotations.get(keys.REQUIRED_TOPOLOGY_ANNOTATION, "")
    topology = within or annotations.get(keys.PREFERRED_TOPOLOGY_ANNOTATION, "")
    level = annotations.get(keys.SLICE_TOPOLOGY_ANNOTATION)
    size = read_integer(annotations.get(keys.SLICE_SIZE_ANNOTATION, ""))
    slices = (level, size) if level and size > 0 else None
    return {"group": group, "topology": topology, "within": within, "slices": slices}


def _build_demand(spec: PodSpec, edit: PodEdit, is_pod: bool) -> Demand:
    spec = edit.apply(spec)
    return Demand.of(spec, sum_requests(spec).items(), limit_only=() if is_pod else list_limit_only(spec))
