"""The whole answer about a run, from a snapshot.

await Answers(snapshot).find(Run.of(workload, stored=[job]))
"""

from collections.abc import Container
from datetime import UTC, datetime
from functools import cache, partial

from msgspec.structs import asdict, replace

from kueue_usher.answers.answer import Party, PoolSupply, RunAnswer
from kueue_usher.answers.runs import Run, quote_event
from kueue_usher.answers.submission import choose_user
from kueue_usher.answers.suggestions import MENDABLE, list_suggestions
from kueue_usher.answers.unqueued import decide_again, find_cause_without_workload
from kueue_usher.api.pods import PodSpec, sum_requests
from kueue_usher.api.quantity import format_quantity
from kueue_usher.api.view import NOT_READ, UnknownError, elsewhere
from kueue_usher.api.workloads import Workload
from kueue_usher.cluster.snapshot import ForbiddenError, Snapshot, known, need
from kueue_usher.decision.case import User
from kueue_usher.decision.result import Decision
from kueue_usher.diagnosis.cause import Cause, State
from kueue_usher.diagnosis.causes import Causes
from kueue_usher.diagnosis.forecast import Forecast, Replay, Unknown
from kueue_usher.diagnosis.holders import Holder
from kueue_usher.diagnosis.messages import find_preemptor
from kueue_usher.diagnosis.owners import find_pod_owner, read_submitter
from kueue_usher.policy.accelerators import Catalog
from kueue_usher.policy.model import Policy
from kueue_usher.scheduler import usage
from kueue_usher.scheduler.demand import Demand, Reason
from kueue_usher.scheduler.usage import find_line, rank

MAX_AHEAD = 50
_NEVER = datetime.max.replace(tzinfo=UTC)
ON_THE_NODES = ("Unschedulable", "TopologyFull")  # The reasons for which nodes and their pods are read.
# The replay knows of quota alone, so with these it would foresee a start that does not come.
_BEYOND_THE_REPLAY = {
    "TopologyFull": Unknown.NODES,
    "WaitingForPodsReady": Unknown.PODS_READY,
    "WaitingForCheck": "that is up to its admission checks, and to any new nodes that they ask for",
    "WaitingForWorker": "that is up to the worker clusters",
}
# These take the pods away, and the cause with them. Only the controller's Event on it remains.
_AFTER_A_FAULT = ("Failed", "BackingOff", "RetriesExhausted")
_FAULTS = ("Unschedulable", "PodsMissing", "PodsFailing", "NodeLost")
_OF_THE_QUOTA = {"WaitingForQuota", "QuotaBorrowed", "BehindBlockedHead", "TopologyFull", "Pending", *Reason}


class Answers:
    def __init__(self, facts: Snapshot) -> None:
        self._facts, self._view = facts, facts.view
        self._policy, self._workloads = known(facts.policy, None), need(facts.workloads)
        catalog = self._policy.catalog if self._policy else Catalog(Policy())
        # Without the pods that are on them, the nodes would look free.
        self._sees_nodes = not any(
            isinstance(each, UnknownError) for each in (facts.nodes, facts.device_pods)
        )
        nodes, holders = (need(facts.nodes), facts.list_holders(catalog)) if self._sees_nodes else (None, [])
        self._causes = Causes(
            facts.view, self._workloads if facts.sees_all else None, catalog, nodes, holders
        )
        self._wording = self._causes.wording
        self._replay = Replay(facts.view, self._workloads, facts.now)
        self._list_unseen = cache(partial(list_unseen, facts))
        self._measure_once = cache(self._measure)
        self._waiting_summaries: dict[tuple[Demand, ...], tuple[dict[str, str], str]] = {}

    def find_cause(self, run: Run, decision: Decision | None = None) -> Cause:
        if not run.workload:
            cause = find_cause_without_workload(self._facts, self._causes, run, decision or Decision())
            return _find_announced(run, ["PriorityMissing"] * (cause.reason == "NoWorkload"), 0, cause)
        cause = self._causes.find(run.workload, run.pods, run.warnings)
        if cause.reason in _OF_THE_QUOTA and not self._facts.can_replay:
            return _find_announced(run, _OF_THE_QUOTA, rank(run.workload).queued_at, cause)
        if cause.reason == "Unschedulable" and not self._sees_nodes:
            admitted = run.workload.find_condition("Admitted")
            since = admitted.last_transition_time if admitted else None
            return _find_announced(run, [cause.reason], since.timestamp() if since else 0, cause)
        if cause.reason in _AFTER_A_FAULT and not run.pods:
            faults = [each for each in run.events if each.reason in _FAULTS]
            if last := max(faults, key=lambda each: each.time, default=None):
                return replace(cause, message=f"{cause.message} Earlier: {quote_event(last)}")
        return cause

    def sketch(self, run: Run, decision: Decision | None = None) -> RunAnswer:
        """Return the part that is quick to find: its cause, its needs and its position."""
        cause, workload = self.find_cause(run, decision), run.workload
        answer = RunAnswer(
            **asdict(self._describe(run)), state=cause.state, reason=cause.reason, message=cause.message
        )
        answer.unchecked = [*self._list_unseen(run.namespace)]
        if workload:
            answer.queue = workload.spec.queue_name
            if usage.is_waiting(workload):
                answer.position = self._facts.find_position(workload)
                shape = usage.find_cluster_queue(self._view, workload), usage.list_demands(workload)
                answer.needs, answer.free = self._measure_once(*shape) or (answer.summary, [])
        return answer

    async def find(self, run: Run, *, suggests: bool = True) -> RunAnswer:
        if not (workload := run.workload):
            return self.sketch(run, await decide_again(self._facts, run))
        answer = self.sketch(run)
        if answer.reason == "Preempted" and (uid := find_preemptor(workload)):
            named = (each for each in self._workloads if each.metadata.uid == uid)
            answer.preempted_by = next((self._describe(Run.of(each)) for each in named), None)
        if answer.reason in ON_THE_NODES:
            found = self._list_in_the_way(run, workload)
            answer.unqueued_pods = [self._describe_pod(each) for each in found if each.is_unqueued]
            others = {
                it.workload.key: it.workload for it in found if it.workload and it.workload is not workload
            }
            answer.holders = [self._describe(Run.of(each)) for each in others.values()]
        if answer.state is State.WAITING:
            self._add_outlook(answer, run, workload)
            is_due = answer.starts_at and answer.starts_at <= self._facts.now
            if suggests and self._facts.can_replay and answer.reason in MENDABLE and not is_due:
                await self._add_suggestions(answer, run)
        return answer

    def _add_outlook(self, answer: RunAnswer, run: Run, workload: Workload) -> None:
        if place := self._facts.places.get(workload.key):
            ahead = self._facts.lines[find_line(self._view, workload)][: min(place - 1, MAX_AHEAD)]
            answer.ahead = [self._describe(Run.of(each)) for each in ahead]
        if self._facts.can_replay:
            forecast = self._replay.foresee(workload)
        else:
            holders = self._list_visible_holders(workload) if answer.reason == "WaitingForQuota" else ()
            forecast = Forecast(unknown=Unknown.HIDDEN, holders=holders)
        answer.holders = [self._describe(Run.of(each)) for each in forecast.holders]
        answer.rivals = [self._describe(Run.of(each)) for each in forecast.rivals]
        answer.start_unknown = _BEYOND_THE_REPLAY.get(answer.reason) or forecast.unknown or ""
        if not answer.start_unknown and self.find_cause(run).is_hopeless:
            answer.start_unknown = Unknown.NEVER_FITS
        if not answer.start_unknown:
            answer.starts_at, answer.assumes = forecast.starts_at, forecast.assumes
        if forecast.not_before and forecast.not_before > self._facts.now:
            answer.not_before = forecast.not_before

    async def _add_suggestions(self, answer: RunAnswer, run: Run) -> None:
        found = await list_suggestions(self._facts, self._replay, run)
        answer.suggestions, answer.changes = [each.text for each in found], [each.change for each in found]
        user, rules = choose_user(self._facts, run), self._policy.source.rules if self._policy else ()
        if user != known(self._facts.caller, User()) and any(each.match.groups for each in rules):
            answer.unchecked.append(f"the policy's rules on groups: those of {user.username} are not known")

    def _list_visible_holders(self, workload: Workload) -> tuple[Workload, ...]:
        """Without the arithmetic: those with the same accelerator and queue, the first to end first."""

        view, wording = self._view, self._wording
        queue = usage.find_cluster_queue(view, workload)

        def name_need(each: Workload) -> tuple[str, str]:
            resource = wording.pick_resource(usage.sum_resources(view, each))
            name = wording.name_resource(resource, demands=usage.list_demands(each))
            return name, usage.find_cluster_queue(view, each) if queue else each.spec.queue_name

        own = name_need(workload)
        found = (each for each in self._workloads if usage.holds_quota(each) and name_need(each) == own)
        return tuple(sorted(found, key=lambda each: usage.find_end(each) or _NEVER))

    def _measure(self, name: str, demands: tuple[Demand, ...]) -> tuple[str, list[PoolSupply]] | None:
        """Say what they need of the resource that they lack, and how much of that each pool has."""
        quota, wording, queue = self._causes.quota, self._wording, self._view.cluster_queues.get(name)
        if (
            not queue
            or "ResourceFlavor" in self._view.unknown
            or not (needs := quota.list_needs(queue, demands))
        ):
            return None
        resource = wording.pick_resource(quota.list_lacking(name, needs, quota.measure_free))
        flavors = quota.list_flavors(name, needs, resource)
        is_of_one_type = len({wording.identify(each, resource).accelerators for each in flavors}) == 1
        free = [
            PoolSupply(
                (is_of_one_type and wording.identify(each, resource).pool)
                or wording.name_pool(each, resource),
                format_quantity(quota.measure_free(name, (each, resource)), resource),
                format_quantity(quota.measure_most(name, (each, resource)), resource),
            )
            for each in flavors
        ]
        return wording.describe_needs(needs, resource, flavors, demands), free

    def _list_in_the_way(self, run: Run, workload: Workload) -> list[Holder]:
        """Its pods have their flavor's selectors. Until it has pods, each flavor that it could get counts."""
        view, specs = self._view, [each.spec for each in run.pods or () if each.unschedulable]
        if not specs and (queue := view.cluster_queues.get(usage.find_cluster_queue(view, workload))):
            needs = self._causes.quota.list_needs(queue, usage.list_demands(workload))
            flavors = [view.flavors[it].spec for each in needs for it in each.flavors if it in view.flavors]
            specs = [
                replace(
                    spec,
                    node_selector=spec.node_selector | flavor.node_labels,
                    tolerations=spec.tolerations + flavor.tolerations,
                )
                for spec in (each.template.spec or PodSpec() for each in workload.spec.pod_sets)
                for flavor in flavors
            ]
        return self._causes.nodes.list_in_the_way({repr(each): each for each in specs}.values())

    def _describe(self, run: Run) -> Party:
        user, is_declared = run.find_submitter()
        party = Party(
            kind=run.top.kind,
            name=run.top.name,
            namespace=run.namespace,
            user=user,
            self_declared=is_declared,
        )
        if workload := run.workload:
            spec = workload.spec
            party.workload = workload.metadata.name
            party.priority = spec.priority_class
            party.resources, party.summary = self._summarize(workload)
            party.ends_at = usage.find_end(workload) if usage.holds_quota(workload) else None
        return party

    def _summarize(self, workload: Workload) -> tuple[dict[str, str], str]:
        """A long line has thousands of rivals, and few shapes."""
        demands, is_holder = usage.list_demands(workload), usage.holds_quota(workload)
        if not is_holder and (known := self._waiting_summaries.get(demands)):
            return known
        amounts, summary = usage.sum_resources(self._view, workload), ""
        if resource := self._wording.pick_resource(amounts):
            flavors = [flavor for flavor, name in usage.read_held(workload) if name == resource]
            summary = self._wording.describe_amount(amounts[resource], resource, flavors, demands)
        found = {name: format_quantity(each, name) for name, each in amounts.items()}, summary
        return found if is_holder else self._waiting_summaries.setdefault(demands, found)

    def _describe_pod(self, holder: Holder) -> Party:
        pod, meta, owner = holder.pod, holder.pod.metadata, find_pod_owner(holder.pod.metadata)
        amounts, whose = sum_requests(pod.spec), f", of {owner.kind} {owner.name}" * (owner.kind != "Pod")
        (user, is_declared), resource = read_submitter([meta]), self._wording.pick_resource(amounts)
        held = self._wording.describe_amount(amounts[resource], resource)
        return Party(
            kind="Pod",
            name=meta.name,
            namespace=meta.namespace,
            user=user,
            self_declared=is_declared,
            resources={name: format_quantity(each, name) for name, each in amounts.items()},
            summary=f"{held} on node {pod.spec.node_name}{whose} ({holder.standing})",
        )


def _find_announced(run: Run, reasons: Container[str], since: float, rough: Cause) -> Cause:
    """Prefer what the controller last said, which sees more, unless that was about an earlier wait."""
    latest = max(run.events, key=lambda each: each.time, default=None)
    if not latest or latest.reason not in reasons or latest.time < since:
        return rough
    return Cause(rough.state, latest.reason, quote_event(latest))


def list_unseen(facts: Snapshot, namespace: str) -> list[str]:
    """Say what the answers about this namespace lack, and why."""
    unknown = facts.view.unknown
    quota = [f"{kind}s" for kind in ("ClusterQueue", "Cohort", "ResourceFlavor") if kind in unknown]
    parents = known(facts.parents, None) or {}
    kinds = [kind.resource for kind, found in parents.items() if isinstance(found, UnknownError)]
    lines = {
        f"the quota, and how much of it is free: you may not list {', '.join(quota)}": quota,
        f"runs that have no Workload and no pods: you may not list {', '.join(kinds)}": kinds,
        f"whether its pods run: you may not list pods in {namespace}": isinstance(facts.pods, ForbiddenError),
        f"why pods are not created or do not start: you may not list Events in {namespace}": isinstance(
            facts.events, ForbiddenError
        ),
        "other namespaces' queues: you may not list LocalQueues in all namespaces": elsewhere("LocalQueue")
        in unknown,
        "other namespaces' runs, and so when it starts and what would start it sooner: "
        "you may not list Workloads in all namespaces": elsewhere("Workload") in unknown,
    }
    unseen = [line for line, holds in lines.items() if holds]
    is_refused = any(isinstance(each, ForbiddenError) for each in (facts.nodes, facts.device_pods))
    if is_refused and facts.device_pods is not NOT_READ:
        unseen.append(
            "the nodes as they are now, and which pods are in the way: "
            "you may not list nodes, and pods in all namespaces"
        )
    if isinstance(policy := facts.policy, UnknownError):
        cause = (
            "you may not list the ConfigMaps of kueue-usher"
            if isinstance(policy, ForbiddenError)
            else policy.line
        )
        unseen.append(f"what the policy says of it, and what would start it sooner: {cause}")
    for queue, places in (known(facts.positions, None) or {}).items():
        if isinstance(places, UnknownError):
            unseen.append(f"its place in line: Kueue's visibility API did not give you that of queue {queue}")
    unseen += [f"{name}: {why}" for name, why in facts.left_out.items() if f" {namespace}/" in name]
    return sorted(unseen)
