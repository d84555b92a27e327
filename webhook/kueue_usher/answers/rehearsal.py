"""The webhook's own `Reviewer` at work on a snapshot: what a stored run would get if it came again."""

import time
from collections import Counter, defaultdict
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from kueue_usher import keys
from kueue_usher.admission.review import GroupKind, Request
from kueue_usher.admission.reviewer import Reviewer
from kueue_usher.answers.runs import Run
from kueue_usher.api import pods, workloads
from kueue_usher.api.meta import Json, Meta, Object, Owner, convert
from kueue_usher.api.view import OWNING_POD, Ref, View
from kueue_usher.api.workloads import Workload
from kueue_usher.cluster.kueue import KUEUE_KINDS
from kueue_usher.cluster.snapshot import Snapshot, known
from kueue_usher.decision.case import Case, User
from kueue_usher.decision.original import recover_original
from kueue_usher.decision.result import Decision
from kueue_usher.jobs.groups import GroupFacts, GroupKey, place_services
from kueue_usher.jobs.job import GenericJob, read_object
from kueue_usher.jobs.kinds import POD, Kind
from kueue_usher.policy.compiled import CompiledPolicy
from kueue_usher.scheduler.demand import Demand

TIMEOUT = 60  # For a review's look-ups.


def build_request(kind: Kind, namespace: str, user: User, obj: Json, *, dry_run: bool = True) -> Request:
    named, written = GroupKind(kind.name, kind.group), msgspec.Raw(msgspec.json.encode(obj))
    return Request("rehearsal", named, "CREATE", namespace, user_info=user, dry_run=dry_run, object=written)


class Rehearsal(Reviewer):
    """It is its own `Source`, in which each run is the only one: no pod has a sibling yet."""

    def __init__(self, snapshot: Snapshot, policy: CompiledPolicy, view: View) -> None:
        self.snapshot, self.policy, self.view = snapshot, policy, view
        super().__init__(self, clock=snapshot.now.timestamp)
        self._asked: set[Ref] = set()
        whole = (convert(each, Object) for each in known(snapshot.objects, ()) if each["kind"] == POD.name)
        self._pods = {each.key: each for each in (*known(snapshot.pods, ()), *whole)}
        self._launches: dict[tuple[str, str], list[Meta]] = defaultdict(list)
        for each in known(snapshot.services, ()):
            launch = each.namespace, each.labels[keys.SKYPILOT_CLUSTER_LABEL]
            self._launches[launch].append(replace(each, creation_timestamp=None))

    async def try_job(self, namespace: str, user: User, job: GenericJob) -> Decision:
        """Like `review`, for one that has no manifest. A pod's count stands for its siblings."""
        case = Case(job, namespace, user, self.policy, self.view, self._ledger, 0)
        return await self._decide(case, time.monotonic() + TIMEOUT)

    async def recall_group(self, key: GroupKey, pod: str, deadline: float) -> GroupFacts | None:
        return await self.read_group(key, deadline)

    async def read_group(self, key: GroupKey, deadline: float) -> GroupFacts | None:
        services = [] if key.name else self._launches[key.namespace, key.launch]
        return GroupFacts(place_services(key.launch, services))

    async def confirm(
        self, view: View, refs: Sequence[Ref], deadline: float, namespace: str = ""
    ) -> tuple[View, list[Ref]]:
        """The view has the last word on namespaces and Kueue's objects. The rest is read once."""
        wanted = [it for it in refs if it.kind not in ("Namespace", OWNING_POD, *KUEUE_KINDS)]
        failed: list[Ref] = []
        if (wanted := [each for each in wanted if each not in self._asked]) and self.snapshot.lookups:
            self.view, failed = await self.snapshot.lookups.confirm(self.view, wanted, deadline, namespace)
            self._asked |= {*wanted} - {*failed}
        pods = [*view.owning_pods, *(each.key for each in refs if each.kind == OWNING_POD)]
        return self.view.overlay((OWNING_POD, self._pods[key]) for key in pods if key in self._pods), failed


def read_original(facts: Snapshot, run: Run, stored: Json) -> GenericJob | None:
    """Return None for a kind that the webhook does not know, or an object that it could not read."""
    if not (kind := facts.kinds.get(Owner(stored["apiVersion"], stored["kind"]).group_kind)):
        return None
    try:
        return read_object(kind, recover_original(kind, stored, run.workload))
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
