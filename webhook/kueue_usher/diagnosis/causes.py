"""Why a Workload is not running.

Kueue's own message covers only the flavors that it tried last, so the arithmetic comes first. The message
counts where the view lacks the queues, or where the quota is there and Kueue still holds the Workload back.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property, partial

from msgspec.structs import replace

from kueue_usher import keys
from kueue_usher.api.events import Event
from kueue_usher.api.kueue import ClusterQueue, LocalQueue
from kueue_usher.api.nodes import Node
from kueue_usher.api.pods import Pod, PodSpec
from kueue_usher.api.quantity import format_quantity
from kueue_usher.api.view import View
from kueue_usher.api.workloads import Workload
from kueue_usher.diagnosis import messages
from kueue_usher.diagnosis.cause import SHORT_OF_QUOTA, Cause, State, end_sentence, pass_on
from kueue_usher.diagnosis.holders import Holder
from kueue_usher.diagnosis.nodes import NodeState
from kueue_usher.diagnosis.owners import find_topmost
from kueue_usher.diagnosis.pods import (
    CANCELLED,
    RUNNING,
    find_end_cause,
    find_orphans_cause,
    find_pods_cause,
    group_by_requests,
    is_at_work,
)
from kueue_usher.diagnosis.quota import QuotaState
from kueue_usher.nodefit.nodes import Fit, assess_flavor, has_nodes
from kueue_usher.policy.accelerators import Catalog
from kueue_usher.policy.personal import find_shared
from kueue_usher.scheduler import usage
from kueue_usher.scheduler.checks import check_queue, is_multikueue
from kueue_usher.scheduler.demand import Demand, Finding, Reason
from kueue_usher.scheduler.usage import list_demands, list_lines, rank, takes_turns
from kueue_usher.scheduler.wording import Wording
from kueue_usher.text import quote

OUT_OF_TURN = "recent use, later runs of those who have used less go first."
_OF_THE_QUEUE = (Reason.QUEUE_STOPPED, Reason.QUEUE_INACTIVE)
_OF_THE_SHAPE = (Reason.EXCEEDS_QUOTA, Reason.NO_MATCHING_FLAVOR, Reason.RESOURCE_NOT_COVERED)
_NOT_TRIED = ("Waiting", "WaitingForPodsReady", "PendingEvaluation", "Inadmissible")


class Causes:
    """The causes at one moment. Make another when the view or the Workloads have changed.

    `workloads` are all those of the cluster. With None, usage is taken from the ClusterQueues' status.
    """

    def __init__(
        self,
        view: View,
        workloads: Iterable[Workload] | None,
        catalog: Catalog | None = None,
        nodes: Sequence[Node] | None = None,
        holders: Iterable[Holder] = (),
    ) -> None:
        self._view = view
        self._workloads = list(workloads or ())
        self.wording = Wording(view, catalog)
        self.quota = QuotaState(view, None if workloads is None else self._workloads)
        self.nodes = NodeState(view, self.wording, self.quota, nodes, holders)
        self._by_shape: dict[tuple[str, tuple[Demand, ...]], Cause | None] = {}

    def find(
        self, workload: Workload, pods: Sequence[Pod] | None = None, events: Sequence[Event] = ()
    ) -> Cause:
        """`pods` are all of its own. Without them, only its PodsReady condition shows whether it runs.

        `events` are the warnings on those, and on the objects between them and the Workload.
        """
        if finished := workload.find_condition("Finished"):
            # Kueue calls a group that has ended a success, however many of its pods failed.
            is_partial = re.match(r"Pods succeeded: (\d+)/(?!\1\.)", finished.message)
            has_failed = bool(is_partial) or finished.reason not in ("Succeeded", "JobFinished")
            said = finished.message or finished.reason.removeprefix("Failed")
            return find_orphans_cause(pods or ()) or find_end_cause(has_failed, said, pods or (), events)
        if stop := messages.find_stop_cause(workload):
            return stop
        if workload.spec.pod_sets and not workload.pod_count:
            return CANCELLED
        eviction = messages.find_eviction_cause(workload)
        if workload.status.admission:
            return eviction or self._check_admission(workload) or self._check_pods(workload, pods, events)
        cause = self._find_waiting(workload)
        return cause if cause.is_hopeless or cause.reason in _OF_THE_QUEUE else eviction or cause

    def _find_waiting(self, workload: Workload) -> Cause:
        view, name = self._view, find_shared(workload.spec.queue_name)
        quoted = quote(name)
        if local := usage.find_local_queue(view, workload):  # A user's own goes by the shared name.
            local = replace(local, metadata=replace(local.metadata, name=name))
        elif f"{workload.metadata.namespace}/{name}" in view.local_queues:
            text = f"Its user's place in queue {quoted} is being made. If this lasts, the webhook is down."
            return Cause(State.WAITING, "QueueMissing", text)
        if not name:
            text = f"It names no queue, and Kueue holds such work back. Give it the label {keys.QUEUE_LABEL}."
            return Cause(State.WAITING, "QueueMissing", text, is_hopeless=True)
        if not local and "LocalQueue" not in view.unknown:
            text = f"Queue {quoted} does not exist in its namespace. Use another, or ask an admin for it."
            return Cause(State.WAITING, "QueueMissing", text, is_hopeless=True)
        if local and local.spec.is_stopped:
            text = f"Queue {quoted} is stopped until an admin clears stopPolicy on that LocalQueue."
            return Cause(State.WAITING, Reason.QUEUE_STOPPED, text)
        if not local or not view.knows("ClusterQueue", "ResourceFlavor"):
            return messages.find_told_cause(workload) or messages.guess_cause(view, self.wording, workload)
        shape = local.key, list_demands(workload)
        if shape not in self._by_shape:
            self._by_shape[shape] = self._check_quota(local, shape[1])
        cause = self._by_shape[shape]
        if cause and cause.reason not in SHORT_OF_QUOTA:
            return cause
        if cause and workload.key in self._passed_over:
            whose = "its queue's" if name == workload.spec.queue_name else "its user's"
            cause = replace(cause, message=f"{cause.message} Because of {whose} {OUT_OF_TURN}")
        queue = view.cluster_queues[local.spec.cluster_queue]
        text = f"There is quota for it in queue {quoted}, so it is due to start."
        return (
            messages.find_told_cause(workload)
            or cause
            or self._check_head(workload, queue)
            or self._check_topology(workload, queue)
            or Cause(State.WAITING, "Pending", text)
        )

    def _check_quota(self, local: LocalQueue, demands: tuple[Demand, ...]) -> Cause | None:
        """Return None if there is quota for the pod sets now."""
        view, quota, name = self._view, self.quota, local.spec.cluster_queue
        queue, namespace = view.cluster_queues.get(name), view.namespaces.get(local.metadata.namespace)
        labels = {keys.NAMESPACE_NAME_LABEL: local.metadata.namespace}
        labels |= namespace.metadata.labels if namespace else {}
        finding = check_queue(view, local, labels, demands, self.wording.catalog)
        if finding and finding.reason == Reason.NAMESPACE_NOT_ADMITTED and not namespace:
            finding = None  # Its labels are not known.
        if finding:
            return self._judge(finding, local, demands)
        needs = quota.list_needs(queue, demands) if queue else ()
        if quota.assign(name, needs, quota.measure_free) is not None:
            return None
        resource = self.wording.pick_resource(quota.list_lacking(name, needs, quota.measure_free))
        flavors = quota.list_flavors(name, needs, resource)
        wanted = self.wording.describe_needs(needs, resource, flavors, demands)
        text = f"It needs {wanted} in queue {quote(local.metadata.name)}"
        if quota.assign(name, needs, quota.measure_own) is not None:
            return Cause(State.WAITING, "QuotaBorrowed", f"{text}, whose quota another queue has borrowed.")
        return Cause(State.WAITING, "WaitingForQuota", f"{text}, and other runs hold that quota.")

    def _judge(self, finding: Finding, local: LocalQueue, demands: tuple[Demand, ...]) -> Cause:
        """Say what the webhook would say of a new run."""
        queue, text = local.spec.cluster_queue, end_sentence(finding.message.partition(" (not certain: ")[0])
        # Once Kueue has reported its charges, only Cohorts that we cannot see leave a doubt.
        is_known = all(each.devices for each in demands) and "Cohort" not in self._view.unknown
        is_hopeless = finding.certain or (is_known and finding.reason in _OF_THE_SHAPE)
        if (target := self._view.cluster_queues.get(queue)) and target.is_retired:
            is_hopeless = not local.is_ours  # Ours move, with their work.
        return Cause(State.WAITING, finding.reason, text, is_hopeless)

    @cached_property
    def _passed_over(self) -> set[str]:
        """Those that would go before some run which is ahead of them, were it not for past use."""
        view, found = self._view, set()
        fair = {name for name, queue in view.cluster_queues.items() if takes_turns(view, queue)}
        for name, line in list_lines(view, self._workloads if fair else ()).items():
            last = rank(line[0])[:2]
            for each in line if name in fair else ():
                if (own := rank(each)[:2]) < last:
                    found.add(each.key)
                last = max(last, own)
        return found

    @cached_property
    def _heads(self) -> dict[str, Workload]:
        """By ClusterQueue. One that backs off blocks nobody."""
        ready = (each for each in self._workloads if not each.find_condition("Requeued", "False"))
        return {name: line[0] for name, line in list_lines(self._view, ready).items()}

    def _check_head(self, workload: Workload, queue: ClusterQueue) -> Cause | None:
        if queue.spec.queueing_strategy != "StrictFIFO":
            return None
        head = self._heads.get(queue.metadata.name)
        if head.key == workload.key if head else queue.status.pending_workloads <= 1:
            return None
        text = (
            f"There is quota for it, but queue {quote(find_shared(workload.spec.queue_name))} admits "
            "strictly in order, and the run at its head cannot start yet."
        )
        return Cause(State.WAITING, "BehindBlockedHead", text)

    def _check_topology(self, workload: Workload, queue: ClusterQueue) -> Cause | None:
        """Kueue has passed over a Workload for which there is quota. On a topology, the nodes are why."""
        view, name, demands = self._view, queue.metadata.name, list_demands(workload)
        passed_over = workload.find_condition("QuotaReserved", "False")
        if not passed_over or passed_over.reason in _NOT_TRIED or is_multikueue(view, queue):
            return None
        needs = self.quota.list_needs(queue, demands)
        resource = self.wording.pick_resource(each for need in needs for each in need.amounts)
        flavors = self.quota.list_flavors(name, needs, resource)
        if not any(each in view.flavors and view.flavors[each].spec.topology_name for each in flavors):
            return None
        wanted = self.wording.describe_needs(needs, resource, flavors, demands)
        if not (with_nodes := [each for each in flavors if not self._lacks_nodes(each)]):
            text = f"There is quota for {wanted}, but its pool has no nodes on the topology. "
            text += messages.NO_SCALE_UP
            return Cause(State.WAITING, Reason.NO_MATCHING_NODE, text, is_hopeless=True)
        if misfit := self._find_misfit(workload, with_nodes):
            text = f"There is quota for it, but {misfit.cause}."
            return Cause(State.WAITING, misfit.reason or Reason.TOPOLOGY_TOO_SMALL, text, is_hopeless=True)
        level = next((each.within for each in demands if each.within), "")
        where = f"no single {quote(level)} has" if level else "the nodes have no"
        return Cause(
            State.WAITING, "TopologyFull", f"There is quota for {wanted}, but {where} room for it now."
        )

    def _lacks_nodes(self, name: str) -> bool:
        """Without a topology, pods that find no node make an autoscaler add one."""
        view, flavor = self._view, self._view.flavors.get(name)
        if not (flavor and flavor.spec.topology_name and "Node" not in view.unknown):
            return False
        return not has_nodes(view, flavor.spec)

    def _find_misfit(self, workload: Workload, flavors: Iterable[str]) -> Fit | None:
        """Return why the nodes of none of these flavors could hold it, even if they were empty."""
        demands = [
            replace(demand, requests=usage.read_requests(each.template.spec), devices=())
            for demand, each in zip(list_demands(workload), workload.spec.pod_sets, strict=True)
        ]
        known = (self._view.flavors[each] for each in flavors if each in self._view.flavors)
        fits = [assess_flavor(self._view, each, demands) for each in known]
        return fits[0] if fits and all(each.holds is False for each in fits) else None

    def _check_admission(self, workload: Workload) -> Cause | None:
        """A Workload can have quota before Kueue lists its admission checks, and wait after they pass."""
        if workload.find_condition("Admitted"):
            return None
        checks = workload.status.admission_checks
        if not (state := next((each for each in checks if each.state != "Ready"), None)):
            passed = "its admission checks have passed. Kueue has yet to admit it"
            text = passed if checks else "waits for Kueue to start its admission checks"
            return Cause(State.WAITING, "WaitingForCheck", f"It has quota, and {text}.")
        check = self._view.admission_checks.get(state.name)
        if check and check.spec.controller_name == keys.MULTIKUEUE_CONTROLLER:
            text = "It has quota here, and waits for a MultiKueue worker cluster to admit it."
            return Cause(State.WAITING, "WaitingForWorker", text)
        said = f": {pass_on(state.message)}" if state.message else ""
        text = f"It has quota, and waits for the admission check {quote(state.name)}{said}."
        return Cause(State.WAITING, "WaitingForCheck", text)

    def _check_pods(self, workload: Workload, pods: Sequence[Pod] | None, events: Sequence[Event]) -> Cause:
        if worker := workload.status.cluster_name:
            text = f"It was admitted on the MultiKueue worker cluster {quote(worker)}, where its pods are."
            if workload.find_condition("PodsReady", "False"):
                return Cause(State.ADMITTED, "Admitted", text)
            return Cause(State.RUNNING, "Running", text)
        assignments = workload.status.admission.pod_set_assignments if workload.status.admission else ()
        if any(each.is_placed_nowhere for each in assignments):
            text = (
                "Kueue admitted it and gave its pods no nodes, which is a bug in Kueue. "
                f"Delete it, and submit it again with {keys.PREFIX}topology=none "
                f"and without {keys.PODSET_GROUP_ANNOTATION}."
            )
            return Cause(State.ADMITTED, "NoNodesAssigned", text, is_hopeless=True)
        if pods is None:
            if workload.find_condition("PodsReady"):
                return Cause(State.RUNNING, "Running", RUNNING)
            return Cause(State.ADMITTED, "Admitted", "It has been admitted.")
        counts = {each.name: each.count for each in workload.spec.pod_sets}
        admitted = sum(counts.get(each.name, 0) if each.count is None else each.count for each in assignments)
        gone = sum(each.count for each in workload.status.reclaimable_pods)
        expected = admitted - max(gone, sum(each.status.phase == "Succeeded" for each in pods))
        is_group = find_topmost(workload).kind == "Pod" and admitted > 1
        explain = partial(self.nodes.explain, workload)
        cause = find_pods_cause(pods, events, explain, expected, is_group=is_group)
        return (cause.state is State.RUNNING and _check_size(self._view, workload, pods)) or cause


def _check_size(view: View, workload: Workload, pods: Sequence[Pod]) -> Cause | None:
    """Kueue does not notice a resize in place. A container that a webhook injected is not one."""
    specs = ((each.name, each.template.spec or PodSpec()) for each in workload.spec.pod_sets)
    sizes_by_name = {name: len(spec.containers + spec.init_containers) for name, spec in specs}
    asked: Counter[str] = Counter()
    for requests, alike in group_by_requests(filter(is_at_work, pods)):
        sizes = (sizes_by_name.get(each.metadata.labels.get(keys.PODSET_LABEL, "")) for each in alike)
        count = [*sizes].count(len(alike[0].spec.containers + alike[0].spec.init_containers))
        asked.update({name: amount * count for name, amount in requests.items()})
    held = usage.sum_resources(view, workload)
    if not (over := [each for each in ("cpu", "memory") if asked[each] > held[each] > 0]):
        return None
    used, quota = (format_quantity(each[over[0]], over[0]) for each in (asked, held))
    text = (
        f"Its pods request {used} {over[0]} and it holds quota for {quota}, as after a resize in place. "
        "Undo that, or submit it again at the new size."
    )
    return Cause(State.RUNNING, "OverQuota", text)
