"""The two questions: why does this run wait, and which runs of this namespace do?"""

from collections.abc import Sequence

from msgspec.structs import asdict

from kueue_usher import keys
from kueue_usher.answers.answer import Party, RunAnswer
from kueue_usher.answers.answers import ON_THE_NODES, Answers
from kueue_usher.answers.runs import (
    Run,
    explain_absence,
    find_last_stop,
    list_runs,
    match_runs,
    select_events,
)
from kueue_usher.api.events import CONTROLLER, WEBHOOK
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
    answers = Answers(facts := await _read_positions(loader, facts, matches))
    (run, *others) = [run for _, run in _sketch(answers, matches)] if len(matches) > 1 else matches
    run = await _read_details(loader, facts, run)
    if answers.find_cause(run).state not in (State.RUNNING, State.FINISHED):
        answers = Answers(await loader.read(needs.inventory))
    if answers.find_cause(run).reason in ON_THE_NODES:
        answers = Answers(await loader.read(needs.nodes, needs.device_pods, query=Query()))
    answer = await answers.find(run)
    answer.others = [
        f"Workload/{it.workload.metadata.name}" if it.workload and it.title == run.title else it.title
        for it in others
    ]
    await _attribute(loader, facts, answer.list_parties())
    return answer


async def _ask_about_absent(loader: Loader, namespace: str, target: str, runs: Sequence[Run]) -> RunAnswer:
    """A run that was refused never existed, and Kueue deletes the plain pods that it stops. Events remain."""
    ours = [
        it
        for by in (WEBHOOK, CONTROLLER)
        for it in await needs.find_events(loader, namespace, f"source={by}")
    ]
    turns = [it for it in await needs.find_events(loader, namespace, "") if it.reason.startswith(_TURNS)]
    if not (stop := find_last_stop(select_events(target, ours + turns))):
        told = [each for each in ours + turns if each.reason != "Started"]
        raise InputError(f"namespace {namespace}", explain_absence(target, runs, select_events(target, told)))
    subject, cause = stop
    party = Party(kind=subject.kind, name=subject.name, namespace=namespace)
    return RunAnswer(**asdict(party), state=cause.state, reason=cause.reason, message=cause.message)


async def ask_about_all(loader: Loader, namespace: str) -> list[RunAnswer]:
    """Return those that neither run nor have finished. Only the first few get a start time."""
    facts, runs = await _read_runs(loader, namespace)
    answers = Answers(facts := await _read_positions(loader, facts, runs))
    idle = [(answer, run) for answer, run in _sketch(answers, runs) if _is_idle(answer, run)]
    detailed = min(MAX_DETAILED, MAX_REPLAYED_WORKLOADS // max(1, len(need(facts.workloads))))
    first = [
        await answers.find(await _read_details(loader, facts, run), suggests=False)
        for _, run in idle[:detailed]
    ]
    rest = [answer for answer, _ in idle[detailed:]]
    for answer in rest:
        answer.start_unknown = "the list is long; ask for this run by name" * (answer.state is State.WAITING)
    await _attribute(loader, facts, [party for each in first for party in each.list_parties()])
    return first + rest


async def _read_runs(loader: Loader, namespace: str) -> tuple[Snapshot, list[Run]]:
    """All but the namespace's Workloads may be hidden."""
    facts = await loader.read(needs.policy, needs.caller)
    if loader.release_namespace and not isinstance(facts.policy, ForbiddenError):
        need(facts.policy)
    kinds = [*(each for each in facts.kinds.values() if each is not POD), _REPLICA_SET]
    query = Query([namespace], is_wide=True, kinds=kinds)
    facts = await loader.read(
        needs.view, needs.workloads, needs.pods, needs.parents, needs.events, query=query
    )
    if namespace not in facts.view.namespaces and facts.view.knows("Namespace"):
        raise InputError(f"namespace {namespace}", "it does not exist; name another with -n")
    parents = {kind: known(found, ()) for kind, found in need(facts.parents).items()}
    return facts, list_runs(
        namespace, need(facts.workloads), known(facts.pods, None), parents, known(facts.events, ())
    )


async def _read_positions(loader: Loader, facts: Snapshot, runs: Sequence[Run]) -> Snapshot:
    if facts.sees_all:
        return facts
    queues = {run.workload.spec.queue_name for run in runs if run.workload and is_waiting(run.workload)}
    return await loader.read(needs.positions, query=loader.query._replace(local_queues=queues - {""}))


async def _read_details(loader: Loader, facts: Snapshot, run: Run) -> Run:
    """Add what was submitted, and what the controller has said."""
    if kind := {each.name: each for each in facts.kinds.values()}.get(run.top.kind):
        metas = (each.metadata for each in reversed(run.pods or ()) if kind is POD)
        by_role = {each.annotations.get(keys.ROLE_HASH_ANNOTATION): each.name for each in metas}
        named = [(kind, run.namespace, each) for each in by_role.values() or [run.top.name]]
        run = run._replace(stored=[each for each in await needs.find_objects(loader, Json, named) if each])
    selector = f"source={CONTROLLER},involvedObject.uid={run.top.uid}"
    return run._replace(events=await needs.find_events(loader, run.namespace, selector))


async def _attribute(loader: Loader, facts: Snapshot, parties: Sequence[Party]) -> None:
    """Fill in their users. Kueue does not copy the record from an object to its Workload."""
    kinds = {each.name: each for each in facts.kinds.values()}
    parties = [each for each in parties[:MAX_ATTRIBUTED] if each.kind in kinds]
    found = await needs.find_objects(
        loader, Object, [(kinds[it.kind], it.namespace, it.name) for it in parties]
    )
    for party, obj in zip(parties, found, strict=True):
        if obj and (submitter := read_submitter([obj.metadata])).name:
            party.user, party.self_declared = submitter


def _sketch(answers: Answers, runs: Sequence[Run]) -> list[tuple[RunAnswer, Run]]:
    def order(answer: RunAnswer) -> tuple[int, bool, int, str]:
        return _BY_URGENCY.index(answer.state), answer.position is None, answer.position or 0, answer.name

    return sorted(((answers.sketch(run), run) for run in runs), key=lambda each: order(each[0]))


def _is_idle(answer: RunAnswer, run: Run) -> bool:
    if answer.state is State.UNQUEUED:
        return answer.reason == "Orphaned" or any(each.status.phase == "Pending" for each in run.pods or ())
    return answer.state not in (State.RUNNING, State.FINISHED)
