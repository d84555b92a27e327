"""The two questions: why does this run wait, and which runs of this namespace do?"""

from collections.abc import Sequence

from kueue_usher.commands.why.answer import RunAnswer
from kueue_usher.commands.why.answers import ON_THE_NODES, Answers
from kueue_usher.commands.why.facts import Run
from kueue_usher.commands.why.reading import CONTROLLER, WEBHOOK, Reader
from kueue_usher.commands.why.runs import explain_absence, match_runs
from kueue_usher.diagnosis.cause import State
from kueue_usher.documents import InputError
from kueue_usher.kube.api import Api
from kueue_usher.scheduler.usage import is_waiting

# In a list, each of these costs requests or a replay of the whole cohort.
MAX_DETAILED = 20
MAX_REPLAYED_WORKLOADS = 10_000
_BY_URGENCY = (State.WAITING, State.ADMITTED, State.STOPPED, State.UNQUEUED, State.RUNNING, State.FINISHED)


async def ask_about(api: Api, release_namespace: str, namespace: str, target: str) -> RunAnswer:
    """Of several runs that go by this name, answer for the one that is furthest from running."""
    reader = Reader(api, [namespace])
    runs = await reader.read_all(release_namespace)
    if not (matches := match_runs(runs, target)):
        events = [each for source in (WEBHOOK, CONTROLLER) for each in await reader.read_events(source)]
        raise InputError(f"namespace {namespace}", explain_absence(target, runs, events))
    await _read_positions(reader, matches)
    answers = Answers(reader.facts)
    (first, run), *others = _sketch(answers, matches)
    run = await reader.read_details(run)
    if first.state not in (State.RUNNING, State.FINISHED):
        await reader.read_inventory()
        answers = Answers(reader.facts)
    if answers.find_cause(run).reason in ON_THE_NODES:
        await reader.read_occupants()
    answer = answers.find(run)
    answer.others = [
        f"Workload/{sketch.workload}" if each.title == run.title else each.title for sketch, each in others
    ]
    await reader.attribute(answer.list_parties())
    return answer


async def ask_about_all(api: Api, release_namespace: str, namespace: str) -> list[RunAnswer]:
    """Return those that neither run nor have finished. Only the first few get a start time."""
    reader = Reader(api, [namespace])
    runs = await reader.read_all(release_namespace)
    await _read_positions(reader, runs)
    answers = Answers(reader.facts)
    idle = [(answer, run) for answer, run in _sketch(answers, runs) if _is_idle(answer, run)]
    detailed = min(MAX_DETAILED, MAX_REPLAYED_WORKLOADS // max(1, len(reader.facts.workloads)))
    first = [answers.find(await reader.read_details(run), suggests=False) for _, run in idle[:detailed]]
    rest = [answer for answer, _ in idle[detailed:]]
    for answer in rest:
        answer.start_unknown = "the list is long; ask for this run by name" * (answer.state is State.WAITING)
    await reader.attribute([party for each in first for party in each.list_parties()])
    return first + rest


async def _read_positions(reader: Reader, runs: Sequence[Run]) -> None:
    if not reader.facts.sees_all:
        waiting = (run.workload for run in runs if run.workload and is_waiting(run.workload))
        await reader.read_positions(sorted({each.spec.queue_name for each in waiting} - {""}))


def _sketch(answers: Answers, runs: Sequence[Run]) -> list[tuple[RunAnswer, Run]]:
    def order(answer: RunAnswer) -> tuple[int, bool, int, str]:
        return _BY_URGENCY.index(answer.state), answer.position is None, answer.position or 0, answer.name

    return sorted(((answers.sketch(run), run) for run in runs), key=lambda each: order(each[0]))


def _is_idle(answer: RunAnswer, run: Run) -> bool:
    if answer.state is State.UNQUEUED:
        return any(each.status.phase == "Pending" for each in run.pods or ())
    return answer.state not in (State.RUNNING, State.FINISHED)
