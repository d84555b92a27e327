"""Why a run has no Workload, and which pods hold devices without one."""

from collections.abc import Iterator, Sequence

from kueue_usher import keys
from kueue_usher.api.nodes import Node
from kueue_usher.api.pods import Pod, PodSpec
from kueue_usher.cluster.snapshot import Snapshot, known
from kueue_usher.commands.rehearsal import Rehearsal
from kueue_usher.commands.why.runs import Run
from kueue_usher.commands.why.submission import choose_user, read_original
from kueue_usher.decision.result import Decision
from kueue_usher.diagnosis.cause import Cause, State, end_sentence, pass_on
from kueue_usher.diagnosis.pods import find_group_cause, find_pods_cause, find_priority_cause
from kueue_usher.diagnosis.pools import read_unqueued
from kueue_usher.policy.accelerators import Catalog
from kueue_usher.scheduler.needs import may_tolerate
from kueue_usher.scheduler.usage import read_requests

# With these Kueue makes no Workload, whatever the queue is like.
_BEFORE_THE_QUEUE = ("KueueMissing", "IntegrationOff", "NamespaceIgnored", "PriorityMissing", "NoQueue")
_QUEUED_BY_POD = ("Deployment", "ReplicaSet", "StatefulSet")


def find_cause_without_workload(facts: Snapshot, run: Run, decision: Decision) -> Cause:
    """`decision` is what the webhook would make of it now."""
    pods, labels = run.pods or (), run.meta.labels if run.meta else {}
    if ending := _find_ending(run):
        return ending
    if not pods and run.top.kind in _QUEUED_BY_POD:
        return Cause(State.UNQUEUED, "NotQueued", "Only its pods would be queued, and none is to be seen.")
    problems = (each for each in decision.problems if each.reason in _BEFORE_THE_QUEUE)
    problem = next(problems, None)
    live = [each for each in pods if not each.has_ended]
    is_free = not all(each.is_gated for each in live)
    if is_free or not (live or labels.get(keys.QUEUE_LABEL)):
        text = end_sentence(problem.text) if problem else _explain_unqueued(run, decision)
        progress = f" {find_pods_cause(pods, 0).message}" if live else ""
        return Cause(State.UNQUEUED, problem.reason if problem else "NotQueued", text + progress)
    if cause := find_priority_cause(facts.view, labels) or find_group_cause(pods):
        return cause
    if problem:
        return Cause(State.WAITING, problem.reason, end_sentence(problem.text), is_hopeless=True)
    text = "Kueue has made no Workload for it. If that lasts, see its Events, and ask an admin if Kueue runs."
    return Cause(State.WAITING, "NoWorkload", text)


def _find_ending(run: Run) -> Cause | None:
    pods = run.pods or ()
    if run.ending:
        has_failed, said = run.ending.type == "Failed", pass_on(run.ending.message)
    elif run.top.kind == "Pod" and pods and all(each.has_ended for each in pods):
        has_failed, said = any(each.status.phase == "Failed" for each in pods), ""
    else:
        return None
    if has_failed:
        return Cause(State.FINISHED, "Failed", f"It has failed{said and ': '}{said}.")
    return Cause(State.FINISHED, "Succeeded", "It has finished.")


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


def list_in_the_way(
    catalog: Catalog, specs: Sequence[PodSpec], nodes: Sequence[Node], pods: Sequence[Pod]
) -> Iterator[Pod]:
    """Yield the unqueued pods that hold the kind of device that these ask for, on a node that suits them."""
    wanted: set[tuple[str, str]] = set()
    for spec in specs:
        requests = dict(read_requests(spec))
        suited = (each for each in nodes if _suits(each, spec, requests))
        wanted |= {(node.key, resource) for node in suited for resource in requests}
    for pod in pods:
        found = None if pod.has_ended else read_unqueued(catalog, pod.metadata, pod.spec)
        if found and any((found.node, resource) in wanted for resource in found.devices):
            yield pod


def _suits(node: Node, spec: PodSpec, requests: dict[str, int]) -> bool:
    labels, fields = node.metadata.labels, {"metadata.name": node.key}
    in_terms = (
        all(each.matches(labels) for each in term.match_expressions)
        and all(each.matches(fields) for each in term.match_fields)
        for term in spec.terms
    )
    return (
        node.is_up
        and spec.node_selector.items() <= labels.items()
        and (not spec.terms or any(in_terms))
        and all(any(may_tolerate(each, taint) for each in spec.tolerations) for taint in node.taints)
        and all(node.count(resource) >= amount for resource, amount in requests.items())
    )
