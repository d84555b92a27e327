"""Why a run has no Workload."""

from functools import partial

from kueue_usher import keys
from kueue_usher.answers.rehearsal import Rehearsal, choose_user, read_original
from kueue_usher.answers.runs import Run
from kueue_usher.api.view import UnknownError
from kueue_usher.cluster.snapshot import Snapshot, known
from kueue_usher.decision.result import Decision
from kueue_usher.diagnosis.cause import Cause, State, end_sentence
from kueue_usher.diagnosis.causes import Causes
from kueue_usher.diagnosis.failures import find_refusal
from kueue_usher.diagnosis.messages import read_stop
from kueue_usher.diagnosis.pods import (
    explain_no_workload,
    find_end_cause,
    find_orphans_cause,
    find_pods_cause,
    may_be_anyones,
)

# With these Kueue makes no Workload, whatever the queue is like.
_BEFORE_THE_QUEUE = ("KueueMissing", "IntegrationOff", "NamespaceIgnored", "PriorityMissing", "NoQueue")
_QUEUED_BY_POD = ("Deployment", "ReplicaSet", "StatefulSet")


def find_cause_without_workload(facts: Snapshot, causes: Causes, run: Run, decision: Decision) -> Cause:
    """`decision` is what the webhook would make of it now."""
    pods, labels = run.pods or (), run.meta.labels if run.meta else {}
    told = (each.find_condition("TerminationTarget") for each in pods if run.top.kind == "Pod")
    stop = next((read_stop(each.message) for each in told if each), None)
    if cause := stop or _find_orphans(facts, run) or _find_ending(run):
        return cause
    if not pods and run.top.kind in _QUEUED_BY_POD:
        said = find_refusal(pods, run.warnings)
        rest = f"they cannot be created: {said}" if said else "none is to be seen"
        return Cause(State.UNQUEUED, "NotQueued", f"Only its pods would be queued, and {rest}.")
    problems = (each for each in decision.problems if each.reason in _BEFORE_THE_QUEUE)
    problem = next(problems, None)
    live = [each for each in pods if not each.has_ended]
    if live and all(each.was_admitted and each.is_stopping for each in live):
        return Cause(State.UNQUEUED, "Orphaned", "Its Workload is gone, and its pods are still stopping.")
    is_free = not all(each.is_gated for each in live)
    if is_free or not (live or labels.get(keys.QUEUE_LABEL)):
        text = end_sentence(problem.text) if problem else _explain_unqueued(run, decision)
        explain = partial(causes.nodes.explain, None)
        progress = f" {find_pods_cause(pods, run.warnings, explain).message}" if live else ""
        return Cause(State.UNQUEUED, problem.reason if problem else "NotQueued", text + progress)
    cause = explain_no_workload(facts.view, labels, pods, run.warnings)
    if problem and cause.reason == "NoWorkload":
        return Cause(State.WAITING, problem.reason, end_sentence(problem.text), is_hopeless=True)
    return cause


def _find_orphans(facts: Snapshot, run: Run) -> Cause | None:
    """Where the objects between a pod and its Workload are hidden, it may have one all the same."""
    is_hidden = any(isinstance(each, UnknownError) for each in (known(facts.parents, None) or {}).values())
    return find_orphans_cause(each for each in run.pods or () if not (is_hidden and may_be_anyones(each)))


def _find_ending(run: Run) -> Cause | None:
    pods = run.pods or ()
    if run.ending:
        return find_end_cause(run.ending.type == "Failed", run.ending.message, pods, run.warnings)
    if run.top.kind == "Pod" and pods and all(each.has_ended for each in pods):
        return find_end_cause(any(each.status.phase == "Failed" for each in pods), "", pods, run.warnings)
    return None


async def decide_again(facts: Snapshot, run: Run) -> Decision:
    policy, can_judge = known(facts.policy, None), run.stored and run.namespace in facts.view.namespaces
    if not (policy and can_judge and (job := read_original(facts, run, run.stored[0]))):
        return Decision()
    return await Rehearsal(facts, policy, facts.view).try_job(run.namespace, choose_user(facts, run), job)


def _explain_unqueued(run: Run, decision: Decision) -> str:
    if run.meta and run.meta.labels.get(keys.QUEUE_LABEL):
        why = "Kueue passed over its queue label; ask an admin if Kueue manages this kind and namespace"
    elif decision.untouched:
        why = decision.untouched
    elif decision.is_audit:
        why = "the policy only audits it"
    elif decision.choices:
        why = "it was created before the policy covered it, or while the webhook was not called"
        return f"It is not queued, because {why}. Submit it again to queue it."
    else:
        why = f"it has no label {keys.QUEUE_LABEL}"
    return f"It is not queued, because {why}."
