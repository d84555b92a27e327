"""The whole answer about a run, from a snapshot.

await Answers(snapshot).find(Run.of(workload, stored=[job]))
"""

from collections.abc import Container, Iterable
from datetime import UTC, datetime
from functools import cache, cached_property, partial

from msgspec.structs import asdict, replace

from kueue_usher.answers.answer import Party, Prospect, RunAnswer
from kueue_usher.answers.board import SLACK_SECONDS, STALE_SECONDS, Board
from kueue_usher.answers.prospects import Prospects
from kueue_usher.answers.runs import Run, quote_event
from kueue_usher.answers.suggestions import suggest
from kueue_usher.answers.unqueued import decide_again, find_cause_without_workload
from kueue_usher.api.events import ASIDES
from kueue_usher.api.meta import Owner
from kueue_usher.api.pods import PodSpec, sum_requests
from kueue_usher.api.quantity import format_quantity
from kueue_usher.api.view import NOT_READ, UnknownError
from kueue_usher.api.workloads import Workload
from kueue_usher.cluster.snapshot import ForbiddenError, Snapshot, known, need
from kueue_usher.decision.result import Decision
from kueue_usher.diagnosis.cause import OVERDUE, OVERDUE_AFTER, SHORT_OF_QUOTA, Cause, State
from kueue_usher.diagnosis.causes import Causes
from kueue_usher.diagnosis.holders import Holder
from kueue_usher.diagnosis.messages import find_preemptor
from kueue_usher.diagnosis.owners import find_pod_owner
from kueue_usher.diagnosis.pods import UNEXPLAINED
from kueue_usher.policy.accelerators import Catalog
from kueue_usher.policy.model import Policy
from kueue_usher.policy.personal import find_shared
from kueue_usher.scheduler import usage
from kueue_usher.scheduler.demand import Demand, Reason
from kueue_usher.scheduler.usage import find_line, rank

MAX_AHEAD = 50
_NEVER = datetime.max.replace(tzinfo=UTC)
ON_THE_NODES = ("Unschedulable", "TopologyFull")  # The reasons for which nodes and their pods are read.
# These take the pods away, and the cause with them. Only the controller's Event on it remains.
_AFTER_A_FAULT = ("Failed", "BackingOff", "RetriesExhausted")
_FAULTS = ("Unschedulable", "PodsMissing", "PodsFailing", "NodeLost")
_OF_THE_QUOTA = {*SHORT_OF_QUOTA, "BehindBlockedHead", "TopologyFull", "Pending", "Overdue", *Reason}


class Answers:
    def __init__(self, facts: Snapshot) -> None:
        self._facts, self._view = facts, facts.view
        self._workloads, policy = need(facts.workloads), known(facts.policy, None)
        catalog = policy.catalog if policy else Catalog(Policy())
        # Without the pods that are on them, the nodes would look free.
        self._sees_nodes = None not in (known(facts.nodes, None), known(facts.device_pods, None))
        nodes, holders = (need(facts.nodes), facts.list_holders(catalog)) if self._sees_nodes else (None, [])
        everyone = self._workloads if facts.sees_all else None
        self._causes = Causes(facts.view, everyone, catalog, nodes, holders)
        self._wording = self._causes.wording
        self._prospects = Prospects(facts, self._wording, self._causes.quota)
        self._list_unseen = cache(partial(list_unseen, facts))
        self._waiting_summaries: dict[tuple[Demand, ...], tuple[dict[str, str], str]] = {}

    def find_cause(self, run: Run, decision: Decision | None = None) -> Cause:
        if not run.workload:
            cause = find_cause_without_workload(self._facts, self._causes, run, decision or Decision())
            return _find_announced(run, ["PriorityMissing"] * (cause.reason == "NoWorkload"), 0, cause)
        cause = self._causes.find(run.workload, run.pods, run.warnings)
        if cause.reason in _OF_THE_QUOTA and not self._facts.can_replay:
            told = (published := self._find_published(run.workload)) and published.cause
            return told or _find_announced(run, _OF_THE_QUOTA, rank(run.workload).queued_at, cause)
        if cause.reason == "Pending" and self._is_overdue(run, run.workload):
            return OVERDUE
        if cause.reason == "Unschedulable" and not self._sees_nodes:
            return _find_announced(run, [cause.reason], usage.read_since(run.workload, "Admitted"), cause)
        if cause.reason in _AFTER_A_FAULT and not run.pods:
            faults = (it for it in run.events if it.reason in _FAULTS and UNEXPLAINED not in it.message)
            if last := max(faults, key=lambda each: each.time, default=None):
                return replace(cause, message=f"{cause.message} Earlier: {quote_event(last)}")
        return cause

    def sketch(self, run: Run, decision: Decision | None = None) -> RunAnswer:
        """Return all but the suggestions and the other runs, which cost more."""
        facts, cause, workload = self._facts, self.find_cause(run, decision), run.workload
        answer = build_answer(self._describe(run), cause)
        if workload:
            answer.queue, published = find_shared(workload.spec.queue_name), self._find_published(workload)
            answer.take(published or self._prospects.find(workload, cause))
            if is_waiting := usage.is_waiting(workload):
                answer.needs = answer.needs or answer.summary
                answer.ahead_count = (answer.position or facts.places.get(workload.key, 1)) - 1
            if published:
                answer.as_of = datetime.fromtimestamp(self._boards[run.namespace].written, UTC)
            elif not facts.can_replay and (is_waiting or usage.holds_quota(workload)):
                answer.unchecked.append(self._explain_silence(run.namespace, is_waiting))
        answer.unchecked += self._list_unseen(run.namespace, facts.can_replay or not workload)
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
            others = {it.workload.key: it.workload for it in found if it.workload}
            answer.holders = self._describe_all(it for it in others.values() if it is not workload)
        if answer.state is State.WAITING:
            self._add_others(answer, workload)
            due = Prospect(self.find_cause(run), starts_at=answer.starts_at)
            if suggests and self._prospects.is_mendable(due):
                sooner = await suggest(self._facts, self._prospects.replay, run)
                answer.suggestions, answer.changes = [*sooner.suggestions], [*sooner.changes]
                answer.unchecked += sooner.unchecked
        return answer

    def _add_others(self, answer: RunAnswer, workload: Workload) -> None:
        facts, line = self._facts, find_line(self._view, workload)
        if place := facts.places.get(workload.key):
            answer.ahead = self._describe_all(facts.lines[line][: min(place - 1, MAX_AHEAD)])
        if facts.can_replay:
            forecast = self._prospects.replay.foresee(facts.timed[workload.key])
            rivals = (each for each in forecast.rivals if usage.find_cluster_queue(self._view, each) != line)
            answer.holders = self._describe_all(forecast.holders) or answer.holders
            answer.rivals = self._describe_all(rivals)
        elif answer.reason == "WaitingForQuota":
            answer.holders = self._describe_all(self._list_visible_holders(workload))

    def _is_overdue(self, run: Run, workload: Workload) -> bool:
        """Only the controller knows how long there has been quota, unless Kueue has never even tried it."""
        if any(each.reason == OVERDUE.reason for each in run.warnings):
            return True
        waited = self._facts.now.timestamp() - rank(workload).queued_at
        is_untried = not workload.status.conditions and waited > OVERDUE_AFTER.total_seconds()
        return is_untried and find_line(self._view, workload) not in self._busy_queues

    @cached_property
    def _busy_queues(self) -> set[str]:
        return {usage.find_cluster_queue(self._view, it) for it in self._workloads if usage.holds_quota(it)}

    @cached_property
    def _boards(self) -> dict[str, Board]:
        """A controller that is down shows by a board's age, or by a run that it lacks."""
        facts, now = self._facts, self._facts.now.timestamp()
        stored = () if facts.can_replay else known(facts.boards, ())
        boards = {each.metadata.namespace: Board.read(each) for each in stored}
        for each in filter(usage.is_waiting, self._workloads if boards else ()):
            if (board := boards.get(each.metadata.namespace)) and not each.find_condition("Evicted"):
                is_missed = board.is_whole and each.metadata.uid not in board.runs
                if is_missed and rank(each).queued_at < now - SLACK_SECONDS:
                    del boards[each.metadata.namespace]
        return {name: it for name, it in boards.items() if it.written > now - STALE_SECONDS}

    def _find_published(self, workload: Workload) -> Prospect | None:
        """Unless the Workload shows that it is out of date."""
        board = self._boards.get(workload.metadata.namespace)
        if not (found := board and board.find(workload.metadata.uid)):
            return None
        is_past = found.starts_at and (self._facts.now - found.starts_at).total_seconds() > SLACK_SECONDS
        is_true = usage.is_waiting(workload) if found.cause else usage.holds_quota(workload)
        return found if is_true and not is_past else None

    def _explain_silence(self, namespace: str, is_waiting: bool) -> str:
        board = self._boards.get(namespace)
        what = "its place, its start and what would start it sooner" if is_waiting else "whether it borrows"
        if isinstance(self._facts.boards, ForbiddenError):
            why = f"you may not list ConfigMaps in {namespace}, where the controller publishes that"
        elif board and not board.is_whole:
            why = "the controller publishes that only for the first few thousand runs of a namespace"
        else:
            why = "the controller has not said; if that lasts, it is off or down, or skips this namespace"
        return f"{what}: {why}"

    def _list_visible_holders(self, workload: Workload) -> list[Workload]:
        """Without the arithmetic: those with the same accelerator and queue, the first to end first."""
        view, wording = self._view, self._wording
        queue = usage.find_cluster_queue(view, workload)

        def name_need(each: Workload) -> tuple[str, str]:
            resource = wording.pick_resource(usage.sum_resources(view, each))
            name = wording.name_resource(resource, demands=usage.list_demands(each))
            return name, usage.find_cluster_queue(view, each) if queue else find_shared(each.spec.queue_name)

        own = name_need(workload)
        found = (it for it in self._facts.timed.values() if usage.holds_quota(it) and name_need(it) == own)
        return sorted(found, key=lambda each: usage.find_end(each) or _NEVER)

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

    def _describe_all(self, workloads: Iterable[Workload]) -> list[Party]:
        return [self._describe(Run.of(each)) for each in workloads]

    def _describe(self, run: Run) -> Party:
        party = Party(kind=run.top.kind, name=run.top.name, namespace=run.namespace)
        party.user, party.self_declared = run.find_submitter()
        if workload := run.workload:
            party.workload, party.priority = workload.metadata.name, workload.spec.priority_class
            party.resources, party.summary = self._summarize(workload)
            if usage.holds_quota(workload):
                party.ends_at = usage.find_end(self._facts.timed[workload.key])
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
        party = self._describe(Run(Owner(kind="Pod", name=meta.name), meta.namespace, meta=meta))
        amounts, whose = sum_requests(pod.spec), f", of {owner.kind} {owner.name}" * (owner.kind != "Pod")
        resource = self._wording.pick_resource(amounts)
        held = self._wording.describe_amount(amounts[resource], resource)
        party.resources = {name: format_quantity(each, name) for name, each in amounts.items()}
        party.summary = f"{held} on node {pod.spec.node_name}{whose} ({holder.standing})"
        return party


def build_answer(party: Party, cause: Cause) -> RunAnswer:
    return RunAnswer(**asdict(party), state=cause.state, reason=cause.reason, message=cause.message)


def _find_announced(run: Run, reasons: Container[str], since: float, rough: Cause) -> Cause:
    """Prefer what the controller last said, which sees more, unless that was about an earlier wait."""
    latest = max((it for it in run.events if it.reason not in ASIDES), key=lambda it: it.time, default=None)
    if not latest or latest.reason not in reasons or latest.time < since:
        return rough
    return Cause(rough.state, latest.reason, quote_event(latest))


def list_unseen(facts: Snapshot, namespace: str, needs_policy: bool) -> list[str]:
    """Say what the answers about this namespace lack, and why."""
    parents = known(facts.parents, None) or {}
    kinds = [kind.resource for kind, found in parents.items() if isinstance(found, UnknownError)]
    unseen = [f"runs that have no Workload and no pods: you may not list {', '.join(kinds)}"] if kinds else []
    if facts.can_replay and "Cohort" in facts.view.unknown:
        unseen.append("the quota of cohorts: you may not list Cohorts")
    if isinstance(facts.pods, ForbiddenError):
        unseen.append(f"whether its pods run: you may not list pods in {namespace}")
    if isinstance(facts.events, ForbiddenError):
        unseen.append(f"why pods are not created or do not start: you may not list Events in {namespace}")
    is_refused = any(isinstance(each, ForbiddenError) for each in (facts.nodes, facts.device_pods))
    if is_refused and facts.device_pods is not NOT_READ:
        cause = "you may not list nodes, and pods in all namespaces"
        unseen.append(f"the nodes as they are now, and which pods are in the way: {cause}")
    if needs_policy and isinstance(policy := facts.policy, UnknownError):
        is_refused = isinstance(policy, ForbiddenError)
        cause = "you may not list the ConfigMaps of kueue-usher" if is_refused else policy.line
        unseen.append(f"what the policy says of it, and what would start it sooner: {cause}")
    unseen += [f"{name}: {why}" for name, why in facts.left_out.items() if f" {namespace}/" in name]
    return sorted(unseen)
