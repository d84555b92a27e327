"""Everything in the files that has pods: what can be reviewed, how surely, and what can only be named."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from kueue_usher import keys
from kueue_usher.api.meta import Meta, Object
from kueue_usher.api.view import TABLES
from kueue_usher.api.workloads import Workload
from kueue_usher.cluster.manifests import Manifest, list_manifests
from kueue_usher.commands.explain.argo import (
    CONTROLLER,
    WORKFLOW_KINDS,
    Made,
    Workflow,
    is_open,
    leave_out,
    list_open,
)
from kueue_usher.commands.explain.subjects import MAKERS, Subject, Unjudged, find_subjects, resubmit
from kueue_usher.documents import Document, FieldPath, InputError, format_path
from kueue_usher.jobs.kinds import KINDS, Kind
from kueue_usher.policy.compiled import CompiledPolicy
from kueue_usher.text import list_names, quote

_Kinds = Mapping[tuple[str, str], Kind]

# One CRD serves these beside the version that we ask for, so the API server converts them for the webhook.
_EQUIVALENT_VERSIONS = ("ray.io/v1alpha1",)
# These may name what they run, with no container or image in sight.
_RUN_BY_REFERENCE = ("FlyteWorkflow", "InferenceService", "LLMInferenceService", "PipelineRun", "TaskRun")
# As in nvidia.com/gpu, gpus, numGPUs, gpu_count and acceleratorType.
_DEVICE_FIELD = re.compile("(?i:gpu|accelerator)|(?<![a-z])tpu|T[Pp][Uu]|/(neuron|gaudi|mig-)")

# These are about a name or value that is written out, whatever the pods turn out to be.
SURE_REASONS = ("AcceleratorUnknown", "InvalidValue", "NotAllowed", "PriorityMissing", "QueueMissing")


def survey_manifests(
    manifests: Sequence[Manifest], namespace: str, external: _Kinds | None = None
) -> list[Subject | Unjudged]:
    """`external` are the kinds that an admin added."""
    kinds = {**KINDS, **(external or {})}
    found: list[Subject | Unjudged] = []
    for manifest in manifests:
        if (manifest.group, manifest.kind) not in WORKFLOW_KINDS:
            found += _survey(manifest, namespace, kinds)
            continue
        meta = _read_meta(manifest, namespace)
        for made in Workflow(manifest, meta, manifests).list_made():
            found += _survey_made(made, manifest, meta, kinds)
    workloads = _index_workloads(manifests)
    return [resubmit(each, workloads) if isinstance(each, Subject) else each for each in found]


def _index_workloads(manifests: Sequence[Manifest]) -> dict[str, Workload]:
    given = (
        it.convert(Workload) for it in manifests if (it.group, it.kind) == (keys.KUEUE_GROUP, "Workload")
    )
    return {owner.uid: each for each in given for owner in each.metadata.owner_references}


def _read_meta(manifest: Manifest, namespace: str) -> Meta:
    meta = manifest.convert(Object).metadata
    return replace(meta, namespace=meta.namespace or namespace)


def _survey(manifest: Manifest, namespace: str, kinds: _Kinds) -> Sequence[Subject | Unjudged]:
    key, version = (manifest.group, manifest.kind), manifest.value["apiVersion"]
    kind, is_unsent = kinds.get(key), True
    if kind and version not in (kind.api_version, *_EQUIVALENT_VERSIONS):
        is_unsent = False
        reason = (
            f"the webhook is sent {kind.api_version}, and {quote(version)} only where one CRD serves both; "
            "otherwise it sees the pods, one by one"
        )
    elif kind or key in MAKERS:
        return find_subjects([manifest], namespace, kinds)
    elif key == ("apps", "DaemonSet"):
        reason = "a DaemonSet's pods are never queued"
    elif key in WORKFLOW_KINDS:
        reason, is_unsent = "a workflow within a workflow is not followed; give it as a file", False
    elif _has_pods(manifest):
        reason = f"the webhook is not sent a {manifest.kind}, only the pods or jobs that it makes"
    else:
        return []
    meta = _read_meta(manifest, namespace)
    return [
        Unjudged(manifest, meta.name or meta.generate_name, meta.namespace, manifest.value, reason, is_unsent)
    ]


def _survey_made(made: Made, workflow: Manifest, meta: Meta, kinds: _Kinds) -> Iterator[Subject | Unjudged]:
    name = meta.name or meta.generate_name
    unjudged = Unjudged(workflow, name, meta.namespace, workflow.value, made.obstacle, template=made.template)
    if made.object is None:
        yield unjudged
        return
    left_out = tuple(list_open(made.object))
    where = f"{workflow.document.name}, in template {quote(made.template)}"
    document = Document(where, leave_out(made.object, frozenset(left_out)), workflow.document.line)
    try:
        found = [x for each in list_manifests([document]) for x in _survey(each, meta.namespace, kinds)]
    except InputError:
        if all(map(is_key, left_out)):
            raise
        yield unjudged._replace(reason="too much of it is known only when it runs")
        return
    for each in found:
        placed = each._replace(manifest=workflow, name=name, template=made.template)
        if isinstance(placed, Subject):
            placed = placed._replace(user=placed.user or made.user, left_out=left_out)
        yield placed


def _has_pods(manifest: Manifest) -> bool:
    if manifest.kind in TABLES or manifest.group == keys.KUEUE_GROUP:
        return False  # Facts, whose templates belong to something else.
    is_custom = "." in manifest.group and not f".{manifest.group}".endswith(".k8s.io")
    return manifest.kind in _RUN_BY_REFERENCE or any(
        (key == "containers" and isinstance(value, list))
        or (key == "image" and isinstance(value, str))
        or (is_custom and value and _DEVICE_FIELD.search(key))
        for key, value in _walk(manifest.value.get("spec"))
    )


def _walk(value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        yield from value.items()
        value = list(value.values())
    for each in value if isinstance(value, list) else ():
        yield from _walk(each)


def is_key(path: FieldPath) -> bool:
    return path[-2:-1] in (("labels",), ("annotations",))


def find_obstacle(subject: Subject | Unjudged, policy: CompiledPolicy) -> Subject | Unjudged:
    """Return it as unjudged if its settings depend on a field that was left out."""
    if isinstance(subject, Unjudged) or not subject.left_out:
        return subject
    asked = {key for rule in policy.source.rules for key in (*rule.match.labels, *rule.match.annotations)}

    def is_decisive(path: FieldPath) -> bool:
        if not is_key(path):
            return not {"metadata", "spec"}.isdisjoint(path[-1:]) or path[-2:-1] == ("metadata",)
        key = str(path[-1])
        return key in asked or key.startswith((keys.PREFIX, keys.KUEUE_GROUP)) or is_open(key)

    if not (decisive := [format_path(path) for path in subject.left_out if is_decisive(path)]):
        return subject
    reason = f"its settings depend on what is known only when it runs: {list_names(decisive)}"
    return Unjudged(
        subject.manifest, subject.name, subject.namespace, subject.object, reason, template=subject.template
    )


def list_doubts(subject: Subject, policy: CompiledPolicy) -> Iterator[str]:
    if fields := [format_path(path) for path in subject.left_out if not is_key(path)]:
        yield f"what is known only when it runs: {list_names(fields)}"
    if subject.user == CONTROLLER and any(x.match.users or x.match.groups for x in policy.source.rules):
        yield f"the rules that ask who submits it: Argo's controller is taken to be {CONTROLLER.username}"
