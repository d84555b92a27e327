"""What would become of a workload in one LocalQueue."""

from collections.abc import Sequence
from typing import NamedTuple

from kueue_usher import keys
from kueue_usher.capacity import check_queue, is_multikueue
from kueue_usher.decision.model import Case, Decision, Problem, Severity
from kueue_usher.decision.topology import Placed, add_topology
from kueue_usher.objects.kueue import ClusterQueue, LocalQueue, LocalQueueSpec
from kueue_usher.objects.meta import Meta
from kueue_usher.objects.view import Ref, View
from kueue_usher.policy.compiled import Scope
from kueue_usher.policy.settings import Choice, Level
from kueue_usher.text import list_names, quote, suggest
from kueue_usher.workloads.kinds import LEADER_WORKER_SET


class Plan(NamedTuple):
    queue: Choice
    pods: Sequence[Placed]
    problems: list[Problem]
    cluster_queue: ClusterQueue | None = None
    is_remote: bool = False

    @property
    def can_start(self) -> bool:
        return all(each.severity is Severity.WARNING for each in self.problems)


def find_local_queue(case: Case, decision: Decision, scope: Scope, name: str) -> LocalQueue | None:
    key = f"{case.namespace}/{name}"
    if queue := case.view.local_queues.get(key):
        return queue
    decision.missing.append(Ref("LocalQueue", key))
    if case.policy.is_audited(scope) and not decision.is_audit:
        return None
    # One that the policy calls for is being made, and Kueue hands a late queue the work that waits for it.
    target = case.policy.list_local_queues(scope).get(name)
    meta = Meta(name=name, namespace=case.namespace)
    return LocalQueue(meta, spec=LocalQueueSpec(cluster_queue=target)) if target else None


def plan_queue(case: Case, decision: Decision, scope: Scope, queue: Choice, pods: Sequence[Placed]) -> Plan:
    view = case.view
    local_queue = find_local_queue(case, decision, scope, queue.value)
    if not local_queue and "LocalQueue" not in view.unknown:
        return Plan(queue, pods, [describe_missing_queue(case, scope, queue)])
    if not local_queue:
        decision.unchecked.append(f"whether queue {quote(queue.value)} exists: no LocalQueues were given")
    target = local_queue.spec.cluster_queue if local_queue else ""
    cluster_queue = view.cluster_queues.get(target)
    if not cluster_queue and (not local_queue or "ClusterQueue" in view.unknown):
        decision.unchecked.append(
            f"whether queue {quote(queue.value)} can ever start it: its ClusterQueue was not given"
        )

    asked, mode = decision.settings.get("topology"), decision.settings["topology_mode"].value
    has_leader = case.workload.kind is LEADER_WORKER_SET
    known = cluster_queue if view.unknown.isdisjoint(("ResourceFlavor", "Topology")) else None
    placed, problem = view.derive(
        ("topology", target, pods, asked, mode, has_leader),
        lambda: add_topology(view, known, pods, asked, mode, has_leader=has_leader),
    )
    problems = [problem] if problem else []
    labels = scope.namespace.metadata.labels
    if local_queue and (
        finding := check_queue(view, local_queue, labels, tuple([each.demand for each in placed]))
    ):
        severity = Severity.PROBLEM if finding.certain else Severity.WARNING
        problems.append(Problem(finding.reason, finding.message, severity))
    plan = Plan(
        queue, placed, problems, cluster_queue, bool(cluster_queue and is_multikueue(view, cluster_queue))
    )
    if problems and target:
        decision.missing += _list_doubts(view, target, plan)
    return plan


def _list_doubts(view: View, target: str, plan: Plan) -> list[Ref]:
    """Return what may have been made, or raised, a moment ago."""
    doubts = [] if plan.can_start and plan.cluster_queue else [Ref("ClusterQueue", target)]
    for group in plan.cluster_queue.spec.resource_groups if plan.cluster_queue else ():
        for quota in group.flavors:
            flavor = view.flavors.get(quota.name)
            if not flavor:
                doubts.append(Ref("ResourceFlavor", quota.name))
            elif flavor.spec.topology_name and flavor.spec.topology_name not in view.topologies:
                doubts.append(Ref("Topology", flavor.spec.topology_name))
    return doubts


def check_priority(case: Case, decision: Decision) -> bool:
    """Kueue makes no Workload at all for a class that does not exist."""
    choice, classes = decision.settings.get("priority"), case.view.priority_classes
    if not choice or choice.value in classes:
        return True
    if "WorkloadPriorityClass" in case.view.unknown:
        decision.unchecked.append(f"whether priority {quote(choice.value)} exists: no classes were given")
        return True
    decision.missing.append(Ref("WorkloadPriorityClass", choice.value))
    text = (
        f"priority {quote(choice.value)} (from {choice.describe_source()}) is not a WorkloadPriorityClass"
        f"{suggest(choice.value, classes)}; create it, or use one that exists: {list_names(classes)}"
    )
    decision.report("PriorityMissing", text)
    return False


def check_kueue(case: Case, decision: Decision, scope: Scope) -> None:
    """Report a workload that Kueue would not queue, whatever its labels."""
    config, kind = case.view.kueue_config, case.workload.kind
    if not config:
        return
    if not config.integrates(kind.framework):
        text = (
            f"Kueue's {quote(kind.framework)} integration is off, so this {kind.name} would run unqueued; "
            "ask an admin to add it to integrations.frameworks in Kueue's configuration"
        )
        decision.report("IntegrationOff", text)
    selector = config.managed_jobs_namespace_selector
    if selector and not selector.matches(
        {keys.NAMESPACE_NAME_LABEL: case.namespace} | scope.namespace.metadata.labels
    ):
        text = (
            f"Kueue ignores namespace {quote(case.namespace)}, so it would never admit this {kind.name}; "
            "ask an admin to widen managedJobsNamespaceSelector in Kueue's configuration"
        )
        decision.report("NamespaceIgnored", text)


def find_default_queue(case: Case, decision: Decision, scope: Scope) -> Choice | None:
    if find_local_queue(case, decision, scope, keys.DEFAULT_QUEUE):
        return Choice(keys.DEFAULT_QUEUE, "namespace's LocalQueue", Level.BUILT_IN)
    return None


def describe_missing_queue(case: Case, scope: Scope, queue: Choice) -> Problem:
    prefix = case.namespace + "/"
    names = {key.removeprefix(prefix) for key in case.view.local_queues if key.startswith(prefix)}
    names.update(case.policy.list_local_queues(scope).keys() - {queue.value})
    text = (
        f"queue {quote(queue.value)} (from {queue.describe_source()}) is not a LocalQueue in namespace "
        f"{quote(case.namespace)}{suggest(queue.value, names)}; "
        f"create it, or use one that exists: {list_names(names)}"
    )
    return Problem("QueueMissing", text)
