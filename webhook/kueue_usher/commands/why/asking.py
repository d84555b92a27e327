"""The questions: why does this run wait, which runs of this namespace do, and what is there at all?"""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from itertools import chain
from typing import Any

from kueue_usher.answers.answer import Party, RunAnswer
from kueue_usher.answers.answers import ON_THE_NODES, Answers, build_answer
from kueue_usher.answers.runs import (
    Run,
    explain_absence,
    find_last_stop,
    list_runs,
    match_runs,
    select_events,
)
from kueue_usher.api.events import ASIDES, CONTROLLER, WEBHOOK
from kueue_usher.api.meta import Json, Object
from kueue_usher.cluster import needs
from kueue_usher.cluster.lists import Loader, Query
from kueue_usher.cluster.snapshot import ForbiddenError, Snapshot, known, need
from kueue_usher.diagnosis.cause import State
from kueue_usher.diagnosis.owners import read_submitter
from kueue_usher.documents import InputError
from kueue_usher.jobs.kinds import POD, Kind
from kueue_usher.scheduler.usage import is_waiting

# In a list, each of these costs requests or a replay of the whole cohort.
MAX_DETAILED = 20
MAX_REPLAYED_WORKLOADS = 10_000
_BY_URGENCY = (State.WAITING, State.ADMITTED, State.STOPPED, State.UNQUEUED, State.RUNNING, State.FINISHED)
MAX_ATTRIBUTED = 100
# The reasons of the Events with which Kueue and Kubernetes start and stop a run.
_TURNS = ("Started", "Stopped", "Evicted", "Preempted", "TaintManagerEviction")
# Read only to lead from a pod to its Deployment.
_REPLICA_SET = Kind("ReplicaSet", "apps/v1", "replicasets", "", None)


async def ask_about(loader: Loader, namespace: str, target: str) -> RunAnswer:
    """Of several runs that go by this name, answer for the one that is furthest from running."""
    facts, runs = await _read_runs(loader, namespace)
    if not (matches := match_runs(runs, target)):
        return await _ask_about_absent(loader, namespace, target, runs)
    answers = Answers(facts)
    (run, *others) = [run for _, run in _sketch(answers, matches)] if len(matches) > 1 else matches
    run = await _read_details(loader, facts, run)
    is_told = run.workload and is_waiting(run.workload) and not facts.can_replay  # By the controller.
    if answers.find_cause(run).state not in (State.RUNNING, State.FINISHED) and not is_told:
        answers = Answers(await loader.read(needs.inventory))
    if answers.find_cause(run).reason in ON_THE_NODES:
        answers = Answers(await loader.read(needs.nodes, needs.device_pods, query=Query()))
    answer = await answers.find(run)
    answer.others = [
        f"Workload/{it.workload.metadata.name}" if it.workload and it.title == run.title else it.title
        for it in others
    ]
    await _attribute(loader, facts, runs, answer.list_parties())
    return answer


async def _ask_about_absent(loader: Loader, namespace: str, target: str, runs: Sequence[Run]) -> RunAnswer:
    """A run that was refused never existed, and Kueue deletes the plain pods that it stops. Events remain."""
    read = partial(needs.find_events, loader, namespace)
    said = await read(f"source={WEBHOOK}") + await read(f"source={CONTROLLER}")
    ours = [each for each in said if each.reason not in ASIDES]
    turns = [each for each in await read("") if each.reason.startswith(_TURNS)]
    if not (stop := find_last_stop(select_events(target, ours + turns))):
        told = [each for each in ours + turns if each.reason != "Started"]
        raise InputError(f"namespace {namespace}", explain_absence(target, runs, select_events(target, told)))
    subject, cause = stop
    return build_answer(Party(kind=subject.kind, name=subject.name, namespace=namespace), cause)


async def ask_about_all(loader: Loader, namespace: str) -> list[RunAnswer]:
    """Return those that neither run nor have finished. Only the first few name other runs."""
    facts, runs = await _read_runs(loader, namespace)
    answers = Answers(facts)
    idle = [(answer, run) for answer, run in _sketch(answers, runs) if _is_idle(answer, run)]
    detailed = min(MAX_DETAILED, MAX_REPLAYED_WORKLOADS // max(1, len(need(facts.workloads))))
    whole = [await _read_details(loader, facts, run) for _, run in idle[:detailed]]
    first = [await answers.find(run, suggests=False) for run in whole]
    await _attribute(loader, facts, runs, [party for each in first for party in each.list_parties()])
    return first + [answer for answer, _ in idle[detailed:]]


async def list_unfinished(loader: Loader, namespace: str, user: str) -> list[RunAnswer]:
    """Of all namespaces, with "" for one. Those that run come first, and then each line in its order."""
    facts, runs = await _read_runs(loader, namespace)
    found = (answer for answer, _ in _sketch(Answers(facts), runs) if user in ("", answer.user))
    live = (it for it in found if it.state not in (State.FINISHED, State.UNQUEUED) or it.reason == "Orphaned")
    return sorted(live, key=lambda each: each.state is not State.RUNNING)


async def _read_runs(loader: Loader, namespace: str) -> tuple[Snapshot, list[Run]]:
    """All but the namespace's Workloads may be hidden."""
    facts = await loader.read(needs.policy, needs.caller)
    if loader.release_namespace and not isinstance(facts.policy, ForbiddenError):
        need(facts.policy)
    kinds = [*(each for each in facts.kinds.values() if each is not POD), _REPLICA_SET]
    query = Query([namespace], is_wide=True, kinds=kinds)
    wanted = needs.view, needs.workloads, needs.timed_jobs, needs.pods, needs.parents, needs.events
    facts = await loader.read(*wanted, query=query)
    if namespace and namespace not in facts.view.namespaces and facts.view.knows("Namespace"):
        raise InputError(f"namespace {namespace}", "it does not exist; name another with -n")
    facts = facts if facts.can_replay else await loader.read(needs.boards)
    workloads, pods = _split(need(facts.workloads)), _split(known(facts.pods, ()))
    parents = {kind: _split(known(found, ())) for kind, found in need(facts.parents).items()}
    events, sees_pods, runs = _split(known(facts.events, ())), known(facts.pods, None) is not None, []
    for name in [namespace] if namespace else {*workloads, *pods, *chain(*parents.values())}:
        own = {kind: each[name] for kind, each in parents.items()}
        runs += list_runs(name, workloads[name], pods[name] if sees_pods else None, own, events[name])
    return facts, runs


def _split(objects: Sequence[Object]) -> dict[str, list[Any]]:
    by_namespace = defaultdict(list)
    for each in objects:
        by_namespace[each.metadata.namespace].append(each)
    return by_namespace


async def _read_details(loader: Loader, facts: Snapshot, run: Run) -> Run:
    """Add what was submitted, and what the controller has said."""
    found = await needs.find_objects(loader, Json, run.list_reviewed(facts.kinds.values()))
    run = run._replace(stored=[*filter(None, found)])
    selector = f"source={CONTROLLER},involvedObject.uid={run.top.uid}"
    return run._replace(events=await needs.find_events(loader, run.namespace, selector))


async def _attribute(loader: Loader, facts: Snapshot, runs: Sequence[Run], parties: Sequence[Party]) -> None:
    """Fill in their users. Kueue does not copy the record from an object to its Workload."""
    kinds = {each.name: each for each in facts.kinds.values()}
    near = {(each.namespace, each.top.kind, each.top.name): each for each in runs if each.meta}
    for party in parties:
        if run := near.get((party.namespace, party.kind, party.name)):
            party.user, party.self_declared = run.find_submitter()
    far = (each for each in parties if (each.namespace, each.kind, each.name) not in near)
    parties = [each for each in far if each.kind in kinds][:MAX_ATTRIBUTED]
    names = [(kinds[each.kind], each.namespace, each.name) for each in parties]
    for party, obj in zip(parties, await needs.find_objects(loader, Object, names), strict=True):
        if obj and (submitter := read_submitter([obj.metadata])).name:
            party.user, party.self_declared = submitter


def _sketch(answers: Answers, runs: Sequence[Run]) -> list[tuple[RunAnswer, Run]]:
    def order(answer: RunAnswer) -> tuple[int, float, str, str]:
        return _BY_URGENCY.index(answer.state), answer.position or math.inf, answer.namespace, answer.name

    return sorted(((answers.sketch(run), run) for run in runs), key=lambda each: order(each[0]))


def _is_idle(answer: RunAnswer, run: Run) -> bool:
    if answer.state is State.UNQUEUED:
        return answer.reason == "Orphaned" or any(each.status.phase == "Pending" for each in run.pods or ())
    return answer.state not in (State.RUNNING, State.FINISHED)
