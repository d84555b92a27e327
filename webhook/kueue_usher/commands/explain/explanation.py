"""Each subject goes through the server's `Reviewer`, and the answer is laid out with its reasons."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

import msgspec

from kueue_usher import keys
from kueue_usher.admission.patch import apply_patch
from kueue_usher.admission.review import Answer
from kueue_usher.admission.reviewer import Reviewer
from kueue_usher.answers.rehearsal import build_request
from kueue_usher.api.inventory import STOCKS
from kueue_usher.api.meta import Json, Object, convert
from kueue_usher.api.workloads import Workload
from kueue_usher.cluster import needs
from kueue_usher.cluster.files import FileSource
from kueue_usher.cluster.lists import Loader, Query
from kueue_usher.cluster.manifests import Manifest
from kueue_usher.cluster.snapshot import known, need
from kueue_usher.commands.explain.argo import CONTROLLER, WORKFLOW_KINDS, Workflow
from kueue_usher.commands.explain.placeholders import is_key, list_decisive
from kueue_usher.commands.explain.subjects import Subject, describe_record, find_subject, resubmit
from kueue_usher.commands.why.arrivals import Arrivals
from kueue_usher.decision.case import User
from kueue_usher.decision.edit import read_record
from kueue_usher.decision.result import Decision
from kueue_usher.documents import format_path
from kueue_usher.jobs.kinds import KINDS, POD
from kueue_usher.policy.compiled import CompiledPolicy
from kueue_usher.text import list_names, quote

# These are about a name or value that is written out, whatever the pods turn out to be.
_SURE_REASONS = ("AcceleratorUnknown", "InvalidValue", "NotAllowed", "PriorityMissing", "QueueMissing")


class Offer(msgspec.Struct):
    value: Any
    source: str


class Traced(Offer):
    """One setting. Its value is None if no source has it, or if none of theirs applies."""

    overrode: list[Offer]


class Explanation(msgspec.Struct, rename="camel"):
    """An entry of `explain -o json`."""

    kind: str
    name: str
    namespace: str
    template: str  # Of a workflow.
    object: Json
    judged: bool = True
    allowed: bool = True
    message: str = ""  # Why it is denied.
    warnings: list[str] = []
    untouched: str = ""  # Why it is none of the webhook's business.
    problems: list[Json] = []
    settings: dict[str, Traced] = {}
    notes: list[str] = []
    unchecked: list[str] = []
    patch: list[Json] = []
    starts: str = ""  # On a cluster.
    starts_at: datetime | None = None


def list_subjects(manifests: Sequence[Manifest], namespace: str, policy: CompiledPolicy) -> list[Subject]:
    """Return all that has pods: what can be reviewed, and what can only be named."""
    kinds, found, workloads = KINDS | policy.external_kinds, [], dict[str, Workload]()
    for manifest in manifests:
        if (key := (manifest.group, manifest.kind)) in WORKFLOW_KINDS:
            found += Workflow(manifest, namespace, manifests, kinds).list_subjects()
        elif key == (keys.KUEUE_GROUP, "Workload"):
            workload = manifest.convert(Workload)
            workloads |= {owner.uid: workload for owner in workload.metadata.owner_references}
        elif subject := find_subject(manifest, namespace, kinds):
            found.append(subject)
    return [resubmit(each, workloads) for each in found]


async def explain_installed(
    loader: Loader, manifests: Sequence[Manifest], namespace: str, user: User
) -> list[Explanation]:
    """Explain the manifests as if they were applied to the cluster, by default by the caller."""
    policy = need((await loader.read(needs.policy)).policy)
    if not (subjects := list_subjects(manifests, namespace, policy)):
        return []
    cluster = await loader.read(
        *(needs.view, needs.inventory, needs.workloads, needs.timed_jobs, needs.pod_priorities),
        *([] if user.username or user.groups else [needs.caller]),
        query=Query(sorted({subject.namespace for subject in subjects}), is_wide=True),
    )
    cluster.need_view("Namespace")
    source = FileSource(policy, manifests, namespace, cluster)
    return await explain_subjects(subjects, source, known(cluster.caller, user))


async def explain_subjects(subjects: Sequence[Subject], source: FileSource, user: User) -> list[Explanation]:
    """Review them as one burst, in order: each finds the group places and the quota that the others took."""
    snapshot, explanations = source.take_snapshot(), []
    reviewer, arrivals = Reviewer(source, clock=snapshot.now.timestamp), Arrivals(snapshot)

    async def review(subject: Subject, *, dry_run: bool = False) -> Answer:
        creator = subject.user if subject.user.username else user
        request = build_request(subject.kind, subject.namespace, creator, subject.object, dry_run=dry_run)
        return await reviewer.review(request)

    for number, subject in enumerate(subjects):
        found = Explanation(subject.title, subject.name, subject.namespace, subject.template, subject.object)
        explanations.append(found)
        if obstacle := subject.obstacle or _find_obstacle(subject, source.policy):
            found.judged, found.unchecked, found.untouched = False, [obstacle], obstacle * subject.is_unsent
            continue
        if subject.server and not (await review(subject.server, dry_run=True)).decision.untouched:
            subject = subject.server
        _lay_out(found, subject, answer := await review(subject), source, user)
        if fields := [format_path(path) for path in subject.left_out if not is_key(path)]:
            found.unchecked.append(f"what is known only when it runs: {list_names(fields)}")
            _withhold(found)
        elif source.cluster and answer.workload and found.allowed:
            start = arrivals.foresee(subject.namespace, answer.workload, answer.decision)
            found.starts, found.starts_at = start
        meta = convert(found.object, Object).metadata
        if found.allowed and subject.kind is POD and not meta.uid:
            name = meta.name or f"{meta.generate_name}{number}"
            source.add_pod(msgspec.structs.replace(meta, name=name, namespace=subject.namespace))
    return explanations


def _find_obstacle(subject: Subject, policy: CompiledPolicy) -> str:
    fields = list_decisive(subject.left_out, policy)
    return f"its settings depend on what is known only when it runs: {list_names(fields)}" if fields else ""


def _withhold(found: Explanation) -> None:
    """Take back a denial that the fields which were left out may be the cause of."""
    if not found.allowed and not any(each["reason"] in _SURE_REASONS for each in found.problems):
        found.unchecked.insert(0, f"without what is not known yet, it gets: {found.message}")
        found.judged, found.allowed, found.message, found.problems = False, True, "", []


def _lay_out(found: Explanation, subject: Subject, answer: Answer, source: FileSource, user: User) -> None:
    response, decision = answer.response, answer.decision
    found.allowed, found.message = response.allowed, response.status.message if response.status else ""
    found.warnings, found.untouched = list(response.warnings), decision.untouched
    found.problems = [{"reason": each.reason, "message": each.message} for each in decision.problems]
    found.settings = _trace(decision)
    found.notes = [*subject.notes, *_list_notes(subject, answer, source)]
    found.unchecked = list(dict.fromkeys(_list_unchecked(decision, source, subject.user, user)))
    found.patch = msgspec.json.decode(response.patch or b"[]")
    found.object = apply_patch(subject.object, response.patch)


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


def _list_unchecked(decision: Decision, source: FileSource, controller: User, user: User) -> Iterator[str]:
    view, rules = source.view, source.policy.source.rules

    def blame(line: str) -> str:
        """On a cluster, a fact is lacking only for want of a permission."""
        return f"{line.rpartition(': ')[0]}: you may not read what that takes" if source.cluster else line

    yield from map(blame, decision.report.unchecked)
    if decision.choices and any(rule.match.users or rule.match.groups for rule in rules):
        if controller == CONTROLLER:
            yield f"the rules that ask who submits it: Argo's controller is taken to be {controller.username}"
        elif not (controller.username or user.username):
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
