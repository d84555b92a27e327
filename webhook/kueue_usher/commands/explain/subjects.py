"""What the API server would ask the webhook about, were a manifest applied."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from kueue_usher import keys
from kueue_usher.api.meta import Json, Meta, Object
from kueue_usher.api.view import TABLES
from kueue_usher.api.workloads import Workload
from kueue_usher.cluster.manifests import Manifest
from kueue_usher.decision.case import User
from kueue_usher.decision.edit import Edit, read_record
from kueue_usher.decision.original import recover_original
from kueue_usher.documents import FieldPath
from kueue_usher.jobs.job import read_object
from kueue_usher.jobs.kinds import JOB, KINDS, POD, UNQUEUEABLE, Kind
from kueue_usher.jobs.signs import asks_for_review
from kueue_usher.text import list_names, quote

Kinds = Mapping[tuple[str, str], Kind]

_PLACEHOLDER_UID = "00000000-0000-0000-0000-000000000000"
# One CRD serves these beside the version that we ask for, so the API server converts them for the webhook.
_EQUIVALENT_VERSIONS = ("ray.io/v1alpha1",)
# These may name what they run, with no container or image in sight.
_RUN_BY_REFERENCE = ("FlyteWorkflow", "InferenceService", "LLMInferenceService", "PipelineRun", "TaskRun")
# As in nvidia.com/gpu, gpus, numGPUs, gpu_count and acceleratorType.
_DEVICE_FIELD = re.compile("(?i:gpu|accelerator)|(?<![a-z])tpu|T[Pp][Uu]|/(neuron|gaudi|mig-)")


class Maker(NamedTuple):
    """A kind that we never see, but whose controller makes objects that we do."""

    api_version: str
    template: str  # Its field in `spec`.
    makes: Kind
    owner: str  # The kind that owns what is made.


MAKERS = {
    ("batch", "CronJob"): Maker("batch/v1", "jobTemplate", JOB, "CronJob"),
    ("apps", "Deployment"): Maker("apps/v1", "template", POD, "ReplicaSet"),
    ("apps", "ReplicaSet"): Maker("apps/v1", "template", POD, "ReplicaSet"),
    ("apps", "StatefulSet"): Maker("apps/v1", "template", POD, "StatefulSet"),
}


class Subject(NamedTuple):
    title: str  # The manifest's kind.
    name: str
    namespace: str
    object: Json
    kind: Kind = POD  # Of `object`.
    user: User = User()  # A controller. With no name, it is whoever applies the manifest.
    notes: tuple[str, ...] = ()
    server: "Subject | None" = None  # What makes it, which is reviewed instead if that may not opt out.
    obstacle: str = ""  # Why it gets no review, although it has pods.
    is_unsent: bool = False  # Whether the webhook is then sure not to see it.
    template: str = ""  # The template of a workflow that makes it.
    left_out: tuple[FieldPath, ...] = ()  # Fields that are known only when that workflow runs.


def find_subject(manifest: Manifest, namespace: str, kinds: Kinds) -> Subject | None:
    """Raise an InputError for a workload that the API server would not take for one."""
    key, version = (manifest.group, manifest.kind), manifest.value["apiVersion"]
    if not ((kind := kinds.get(key)) or key in MAKERS or _has_pods(manifest)):
        return None
    meta = read_meta(manifest, namespace)
    subject = Subject(manifest.kind, meta.name or meta.generate_name, meta.namespace, manifest.value)
    if not (kind or key in MAKERS):
        reason = f"the webhook is not sent a {manifest.kind}, only the pods or jobs that it makes"
        reason = "a DaemonSet's pods are never queued" if key == ("apps", "DaemonSet") else reason
        return subject._replace(obstacle=reason, is_unsent=True)
    if kind and version not in (kind.api_version, *_EQUIVALENT_VERSIONS):
        reason = f"the webhook is sent {kind.api_version}, and {quote(version)} only where one CRD serves"
        return subject._replace(obstacle=f"{reason} both; otherwise it sees the pods, one by one")
    if not subject.name:
        reason = f"this {manifest.kind} has no name; give it a name or a generateName"
        raise manifest.blame(("metadata",), reason)
    if kind and (not kind.is_on_request or asks_for_review(meta)):
        manifest.convert(kind.model)
        return subject._replace(kind=kind)
    server = kind or UNQUEUEABLE.get(key)
    return make_child(manifest, meta)._replace(server=subject._replace(kind=server) if server else None)


def make_child(manifest: Manifest, meta: Meta) -> Subject:
    """Return what the controller of one of the `MAKERS` would create."""
    maker, name = MAKERS[manifest.group, manifest.kind], meta.name or meta.generate_name
    template = manifest.read_part(("spec", maker.template), maker.makes.model)
    given, owner = template.get("metadata", {}), build_owner(maker.api_version, maker.owner, name)
    metadata = {"generateName": f"{name}-", "ownerReferences": [owner]}
    metadata |= {key: given[key] for key in ("labels", "annotations") if key in given}
    kind = {"apiVersion": maker.makes.api_version, "kind": maker.makes.name}
    child = kind | {"metadata": metadata, "spec": template.get("spec")}
    notes = tuple(
        f"{quote(key)} on the {manifest.kind} itself has no effect; move it to spec.{maker.template}.metadata"
        for key in meta.labels | meta.annotations
        if key.startswith(keys.PREFIX)
    )
    controller = build_service_account("kube-system", f"{maker.owner.lower()}-controller")
    return Subject(manifest.kind, name, meta.namespace, child, maker.makes, controller, notes)


def read_meta(manifest: Manifest, namespace: str) -> Meta:
    meta = manifest.convert(Object).metadata
    return replace(meta, namespace=meta.namespace or namespace)


def build_owner(version: str, kind: str, name: str) -> Json:
    return {"apiVersion": version, "kind": kind, "name": name, "uid": _PLACEHOLDER_UID, "controller": True}


def build_service_account(namespace: str, name: str) -> User:
    groups = ("system:serviceaccounts", f"system:serviceaccounts:{namespace}", "system:authenticated")
    return User(f"system:serviceaccount:{namespace}:{name}", groups)


def resubmit(subject: Subject, workloads: Mapping[str, Workload]) -> Subject:
    """Take a stored object as its owner submitted it. `workloads` are by the UIDs of their owners."""
    try:
        job = read_object(subject.kind, subject.object)
    except ValueError:
        return subject  # Its review will say what is wrong.
    if subject.obstacle or not job.meta.uid:
        return subject
    notes, workload = [*subject.notes], workloads.get(job.meta.uid)
    if record := read_record(job.meta):
        notes.append(describe_record(record))
        notes.append("it was saved from a cluster, so it is explained without what it got then")
    if not workload and any(keys.PODSET_LABEL in each.meta.labels for each in job.pod_sets):
        notes.append(
            "Kueue has admitted it, and what its flavor added is taken for its own; give its Workload too"
        )
    return subject._replace(object=recover_original(subject.kind, subject.object, workload), notes=(*notes,))


def describe_record(record: Edit) -> str:
    given = list_names(f"{setting} from {source}" for setting, source in record.sources.items())
    return f"when it was created it got: {given}" + (f"; {record.why}" if record.why else "")


def list_lookalikes(manifests: Sequence[Manifest]) -> Iterator[str]:
    """Describe what is skipped although it was probably meant to be a workload."""
    kinds: dict[tuple[str, str], Kind | Maker] = {**KINDS, **MAKERS}
    known = {kind.casefold(): f"{each.api_version} {kind}" for (_, kind), each in kinds.items()}
    for each in manifests:
        if (each.group, each.kind) not in kinds and (meant := known.get(each.kind.casefold())):
            found = f"{quote(each.value['apiVersion'])} {quote(each.kind)}"
            yield str(each.blame((), f"{found} is skipped, since it is not {meant}"))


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
