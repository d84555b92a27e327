"""What would become of a workload in one LocalQueue: its pods are placed there, and then checked."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from kueue_usher import keys
from kueue_usher.api.kueue import ClusterQueue, LocalQueue, LocalQueueSpec, list_flavor_names
from kueue_usher.api.meta import Meta
from kueue_usher.api.view import Ref, View
from kueue_usher.decision.case import Case
from kueue_usher.decision.placement.nodes import check_nodes, foresee_creation
from kueue_usher.decision.placement.placing import Option, Wish, list_options
from kueue_usher.decision.placement.pods import Placed
from kueue_usher.decision.report import (
    CLEAN,
    Report,
    Severity,
    doubt,
    leave_unchecked,
    report,
    report_finding,
)
from kueue_usher.decision.settings.resolve import Resolved
from kueue_usher.jobs.kinds import LEADER_WORKER_SET
from kueue_usher.policy.personal import find_shared
from kueue_usher.policy.settings import Choice, Choices, Level
from kueue_usher.scheduler.checks import check_queue, is_multikueue
from kueue_usher.scheduler.ledger import Claim
from kueue_usher.text import offer_names, quote, suggest

MAX_SEPARATE_REPLICAS = 32


class QueuePlan(NamedTuple):
    queue: Choice[str]
    pods: Sequence[Placed]
    report: Report
    cluster_queue: ClusterQueue | None = None
    is_remote: bool = False
    claim: Claim | None = None  # The room for which its accelerator was chosen.


NO_PLAN = QueuePlan(Choice("", "", Level.BUILT_IN), (), CLEAN)


def choose_queue(case: Case, resolved: Resolved) -> tuple[Choice[str] | None, Report]:
    """Return the queue to start from. With none set, it is the one that Kueue would give unlabelled work."""
    choices = resolved.choices
    if queue := choices.queue or (choices.remote_queue if choices.placement.value == "remote" else None):
        return queue, CLEAN
    exists, found = find_local_queue(case, resolved, keys.DEFAULT_QUEUE)
    return Choice(keys.DEFAULT_QUEUE, "namespace's LocalQueue", Level.BUILT_IN) if exists else None, found


def find_local_queue(case: Case, resolved: Resolved, name: str) -> tuple[LocalQueue | None, Report]:
    key, policy, scope = f"{case.namespace}/{name}", case.policy, resolved.scope
    if queue := case.view.local_queues.get(key):
        return queue, CLEAN
    # One that the policy calls for is being made, and Kueue hands a late queue the work that waits for it.
    is_coming = resolved.choices.mode.value == "audit" or not policy.is_audited(scope)
    if is_coming and (target := policy.list_local_queues(scope).get(name)):
        queue = LocalQueue(
            Meta(name=name, namespace=case.namespace), spec=LocalQueueSpec(cluster_queue=target)
        )
    return queue, doubt(Ref("LocalQueue", key))


def plan_queue(case: Case, resolved: Resolved, queue: Choice[str], pods: Sequence[Placed]) -> QueuePlan:
    view, name = case.view, queue.value
    local_queue, found = find_local_queue(case, resolved, name)
    if view.kueue_version is None:
        return QueuePlan(queue, pods, found)
    if not local_queue and "LocalQueue" not in view.unknown:
        return QueuePlan(queue, pods, found + report_missing_queue(case, resolved, queue))
    if not local_queue:
        found += leave_unchecked(f"whether queue {quote(name)} exists: no LocalQueues were given")
    target = local_queue.spec.cluster_queue if local_queue else ""
    cluster_queue = view.cluster_queues.get(target)
    if not cluster_queue and (not local_queue or "ClusterQueue" in view.unknown):
        found += leave_unchecked(
            f"whether queue {quote(name)} can ever start it: its ClusterQueue was not given"
        )

    is_remote = bool(cluster_queue and is_multikueue(view, cluster_queue))
    pods, creating = foresee_creation(case, pods) if cluster_queue and not is_remote else (pods, CLEAN)
    (placed, placing, *_), claim = _choose_option(case, resolved.choices, cluster_queue, pods)
    found += placing
    if local_queue:
        labels, demands = resolved.scope.namespace.metadata.labels, tuple([each.demand for each in placed])
        checked = report_finding(check_queue(view, local_queue, labels, demands, case.policy.catalog))
        found += checked if cluster_queue else case.confirm_absence(Ref("ClusterQueue", target), checked)
    if cluster_queue and not is_remote and not found.reaches(Severity.PROBLEM):
        found += creating
        found += check_nodes(case, cluster_queue, placed, has_fixed_nodes=resolved.choices.fixed_nodes.value)
    if found.problems and target:
        found += _doubt_supply(view, target, cluster_queue, is_refused=found.reaches(Severity.PROBLEM))
    return QueuePlan(queue, placed, found, cluster_queue, is_remote, claim)


def _choose_option(
    case: Case, choices: Choices, queue: ClusterQueue | None, pods: Sequence[Placed]
) -> tuple[Option, Claim | None]:
    view, catalog = case.view, case.policy.catalog
    wish = Wish(pods, choices.topology, choices.topology_mode.value, case.workload.kind is LEADER_WORKER_SET)
    known = None if "ResourceFlavor" in view.unknown else queue
    options = view.derive(
        ("place", catalog.digest, known and known.metadata.name, wish),
        lambda: list_options(view, catalog, known, wish),
    )
    # Room comes and goes, but a group's pods must be placed alike, and what was placed must stay so.
    is_free = not case.group_key and keys.DECISION_ANNOTATION not in case.workload.meta.annotations
    if known and len(options) > 1 and is_free:
        for each in options:
            if claim := find_room(case, known, each.pods):
                # Holding it costs the ledger a recount, which pays off for a sweep's many small runs.
                return each, claim if len(pods) == 1 else None
    return options[0], None


def find_room(case: Case, queue: ClusterQueue, pods: Sequence[Placed]) -> Claim | None:
    """Return what the whole run would take, if it fits now."""
    demands, workloads = [each.demand for each in pods], case.workload.spec.workloads
    if case.workload.is_pod:
        # Each pod of a group comes by itself, and claims its own share.
        demands = [replace(each, count=1) for each in demands]
    elif 1 < workloads <= MAX_SEPARATE_REPLICAS:
        # Each replica is a Workload, and may get another flavor than the rest.
        demands = [replace(each, group=each.group and str(i)) for i in range(workloads) for each in demands]
    elif workloads != 1:
        demands = [replace(each, count=each.count * max(workloads, 0)) for each in demands]
    return case.ledger.find_room(case.view, queue, tuple(demands), case.now)


def _doubt_supply(view: View, target: str, queue: ClusterQueue | None, *, is_refused: bool) -> Report:
    """Name what may have been made, or raised, a moment ago."""
    doubts = [Ref("ClusterQueue", target)] if is_refused or not queue else []
    for name in list_flavor_names(queue.resource_groups) if queue else ():
        if not (flavor := view.flavors.get(name)):
            doubts.append(Ref("ResourceFlavor", name))
        elif flavor.spec.topology_name and flavor.spec.topology_name not in view.topologies:
            doubts.append(Ref("Topology", flavor.spec.topology_name))
    return Report(doubts=tuple(doubts))


def report_missing_queue(case: Case, resolved: Resolved, queue: Choice[str]) -> Report:
    prefix = case.namespace + "/"
    names = {
        find_shared(key.removeprefix(prefix)) for key in case.view.local_queues if key.startswith(prefix)
    }
    names.update(case.policy.list_local_queues(resolved.scope).keys() - {queue.value})
    text = (
        f"{queue.describe('queue')} is not a LocalQueue in namespace {quote(case.namespace)}"
        f"{suggest(queue.value, names)}; create it{offer_names(names)}"
    )
    return case.confirm_absence(Ref("LocalQueue", prefix + queue.value), report("QueueMissing", text))
