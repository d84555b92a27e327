"""Each subject goes through the server's `Reviewer`, and the answer is laid out with its reasons."""

import time
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

import msgspec

from kueue_usher import keys
from kueue_usher.admission.patch import apply_patch
from kueue_usher.admission.review import Answer, Request
from kueue_usher.admission.reviewer import Reviewer
from kueue_usher.answers.rehearsal import build_request
from kueue_usher.api.inventory import STOCKS
from kueue_usher.api.meta import Json, Object, convert
from kueue_usher.cluster import needs
from kueue_usher.cluster.files import FileSource
from kueue_usher.cluster.lists import Loader, Query
from kueue_usher.cluster.manifests import Manifest
from kueue_usher.cluster.snapshot import known, need
from kueue_usher.commands.explain.subjects import Subject, Unjudged, describe_record
from kueue_usher.commands.explain.survey import (
    SURE_REASONS,
    find_obstacle,
    is_key,
    list_doubts,
    survey_manifests,
)
from kueue_usher.commands.why.arrivals import Arrivals
from kueue_usher.decision.case import User
from kueue_usher.decision.edit import read_record
from kueue_usher.decision.result import Decision
from kueue_usher.jobs.kinds import POD
from kueue_usher.text import quote


class Offer(msgspec.Struct):
    value: Any
    source: str


class Traced(Offer):
    """One setting. Its value is None if no source has it, or if none of theirs applies."""

    overrode: list[Offer]


class Explanation(msgspec.Struct, kw_only=True):
    """An entry of `explain -o json`."""

    kind: str
    name: str
    namespace: str
    template: str  # Of a workflow.
    judged: bool = True
    allowed: bool = True
    message: str = ""  # Why it is denied.
    warnings: list[str] = []
    untouched: str  # Why it is none of the webhook's business.
    problems: list[Json] = []
    settings: dict[str, Traced] = {}
    notes: list[str] = []
    unchecked: list[str]
    patch: list[Json] = []
    object: Json
    starts: str = ""  # On a cluster.
    starts_at: datetime | None = msgspec.field(default=None, name="startsAt")


async def explain_installed(
    loader: Loader, manifests: Sequence[Manifest], namespace: str, user: User
) -> list[Explanation]:
    """Explain the manifests as if they were applied to the cluster, by default by the caller."""
    policy = need((await loader.read(needs.policy)).policy)
    if not (subjects := survey_manifests(manifests, namespace, policy.external_kinds)):
        return []
    cluster = await loader.read(
        *(needs.view, needs.inventory, needs.workloads, needs.timed_jobs, needs.pod_priorities),
        *([] if user.username or user.groups else [needs.caller]),
        query=Query(sorted({subject.namespace for subject in subjects}), is_wide=True),
    )
    cluster.need_view("Namespace")
    source = FileSource(policy, manifests, namespace, cluster)
    return await explain_subjects(
        subjects, source, known(cluster.caller, user), Arrivals(source.take_snapshot())
    )


async def explain_subjects(
    subjects: Sequence[Subject | Unjudged], source: FileSource, user: User, arrivals: Arrivals | None = None
) -> list[Explanation]:
    """Review them as one burst, in order: each finds the group places and the quota that the others took."""
    started = time.time()
    reviewer = Reviewer(source, clock=lambda: started)
    explanations = []
    for number, found in enumerate(subjects):
        if isinstance(subject := find_obstacle(found, source.policy), Unjudged):
            explanations.append(_pass_over(subject))
            continue
        if subject.server:
            whole = subject._replace(kind=subject.server, object=subject.manifest.value, user=None, notes=())
            trial = await reviewer.review(_build_request(whole, user, dry_run=True))
            subject = subject if trial.decision.untouched else whole
        request = _build_request(subject, user)
        answer = await reviewer.review(request)
        explanation = _lay_out(subject, answer, source, request.user_info)
        explanation.unchecked += list_doubts(subject, source.policy)
        if any(not is_key(path) for path in subject.left_out):
            _withhold(explanation)
        elif arrivals and answer.workload and explanation.allowed:
            start = arrivals.foresee(subject.namespace, answer.workload, answer.decision)
            explanation.starts, explanation.starts_at = start
        meta = convert(explanation.object, Object).metadata
        if explanation.allowed and subject.kind is POD and not meta.uid:
            name = meta.name or f"{meta.generate_name}{number}"
            source.add_pod(msgspec.structs.replace(meta, name=name, namespace=subject.namespace))
        explanations.append(explanation)
    return explanations


def _build_request(subject: Subject, user: User, *, dry_run: bool = False) -> Request:
    return build_request(
        subject.kind, subject.namespace, subject.user or user, subject.object, dry_run=dry_run
    )


def _pass_over(found: Unjudged) -> Explanation:
    return Explanation(
        kind=found.manifest.kind,
        name=found.name,
        namespace=found.namespace,
        template=found.template,
        judged=False,
        untouched=found.reason if found.is_unsent else "",
        unchecked=[found.reason],
        object=found.object,
    )


def _withhold(explanation: Explanation) -> None:
    """Take back a denial that the fields which were left out may be the cause of."""
    if not explanation.allowed and not any(each["reason"] in SURE_REASONS for each in explanation.problems):
        explanation.unchecked.insert(0, f"without what is not known yet, it gets: {explanation.message}")
        explanation.judged, explanation.allowed = False, True
        explanation.message, explanation.problems = "", []


def _lay_out(subject: Subject, answer: Answer, source: FileSource, user: User) -> Explanation:
    response, decision = answer.response, answer.decision
    return Explanation(
        kind=subject.manifest.kind,
        name=subject.name,
        namespace=subject.namespace,
        template=subject.template,
        allowed=response.allowed,
        message=response.status.message if response.status else "",
        warnings=list(response.warnings),
        untouched=decision.untouched,
        problems=[{"reason": each.reason, "message": each.message} for each in decision.problems],
        settings=_trace(decision),
        notes=[*subject.notes, *_list_notes(subject, answer, source)],
        unchecked=list(dict.fromkeys(_list_unchecked(decision, source, user))),
        patch=msgspec.json.decode(response.patch or b"[]"),
        object=apply_patch(subject.object, response.patch),
    )


def _trace(decision: Decision) -> dict[str, Traced]:
    outcomes = {}
    for field, choice in msgspec.structs.asdict(decision.choices).items() if decision.choices else ():
        value, source = (choice.value, choice.source) if choice else (None, "")
        offers = [
            Offer(layer[field].value, layer[field].source) for layer in decision.layers if field in layer
        ]
        outcomes[_camelize(field)] = Traced(value, source, [each for each in offers if each.value != value])
    return outcomes


def _list_notes(subject: Subject, answer: Answer, source: FileSource) -> Iterator[str]:
    decision, namespace = answer.decision, quote(subject.namespace)
    if subject.namespace in source.assumed and decision.choices:
        yield f"namespace {namespace} is not in the files, so it is taken as opted in, and otherwise bare"
    elif source.cluster and subject.namespace not in source.view.namespaces:
        yield f"namespace {namespace} does not exist"
    if decision.edit and decision.edit.why:
        yield decision.edit.why
    if decision.edit and decision.edit.labels.get(keys.GROUP_LABEL, "").endswith("-00000000"):
        yield "the real group's name will end in the start of the head Service's UID"
    if answer.workload and (record := read_record(answer.workload.meta)):
        yield describe_record(record)


def _list_unchecked(decision: Decision, source: FileSource, user: User) -> Iterator[str]:
    view, rules = source.view, source.policy.source.rules

    def blame(line: str) -> str:
        """On a cluster, a fact is lacking only for want of a permission."""
        return f"{line.rpartition(': ')[0]}: you may not read what that takes" if source.cluster else line

    yield from map(blame, decision.report.unchecked)
    if (
        decision.choices
        and not user.username
        and any(rule.match.users or rule.match.groups for rule in rules)
    ):
        yield "the rules that ask who submits it: say who with --as and --as-group"
    if decision.untouched or not (decision.choices and decision.choices.queue):
        return
    if view.kueue_config is None or source.assumes_config:
        cause = "cannot be read" if source.cluster else "was not given"
        yield f"Kueue's integrations and resource settings: its ConfigMap {cause}"
    if "ResourceFlavor" in view.unknown and "ClusterQueue" not in view.unknown:
        yield blame("whether a flavor's nodes suit it: no ResourceFlavors were given")
    lacking = [f"{kind}s" for kind in STOCKS if kind in view.unknown]
    if lacking and source.cluster:
        yield f"whether its pods could be created and scheduled: you may not list {', '.join(lacking)}"
    elif "Nodes" in lacking and decision.choices.fixed_nodes.value:  # Only then could they deny it.
        yield "whether the nodes could hold it: no Nodes were given"
    if decision.placement in ("local", "overflow") and not source.cluster:
        yield "how full the local queue is now: a queue with no status in the files is taken as idle"


def _camelize(field: str) -> str:
    first, *rest = field.split("_")
    return first + "".join(word.title() for word in rest)
