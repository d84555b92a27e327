"""The signs by which an object is none of our business. The chart's `matchConditions` read the same data."""

from itertools import pairwise
from typing import NamedTuple

from kueue_usher import keys
from kueue_usher.api.kueue import KueueConfig
from kueue_usher.api.meta import Meta, Owner, decode
from kueue_usher.api.pods import ProgramPod
from kueue_usher.jobs.job import GenericJob
from kueue_usher.jobs.kinds import JOB, KINDS, PARENT_KINDS

# Kueue knows each parent in one version. The children of any other are reviewed as if they had no owner.
PARENT_VERSIONS = {key: kind.api_version for key, kind in KINDS.items() if key in PARENT_KINDS}

# On MultiKueue's copies, which have no owner. On an object with one, the label came from a user's template.
COPY_LABEL = keys.MULTIKUEUE_ORIGIN_LABEL
# On a pod that Kueue queues through its parent.
CHILD_POD_LABELS = (keys.LWS_NAME_LABEL,)
CHILD_POD_ANNOTATIONS = (keys.SUSPENDING_PARENT_ANNOTATION,)

# The pod of a Deployment or StatefulSet needs a review if it has one of these, or a key of ours that is not
# passive. A passive one has no effect until something else queues the pod.
ENABLED_KEY = keys.PREFIX + "enabled"
QUEUEING_KEYS = (keys.QUEUE_LABEL, keys.PRIORITY_LABEL, keys.GROUP_LABEL)
_PASSIVE = "priority user max-run-time accelerator pool topology topology-mode remote-queue placement"
PASSIVE_KEYS = tuple(keys.PREFIX + name for name in _PASSIVE.split())

# An update needs a review if it changes one of these or a key of ours,
SETTING_LABELS = (keys.QUEUE_LABEL, keys.PRIORITY_LABEL, keys.MAX_TIME_LABEL)
# or drops one of these from an object that we decided on.
ADDED_KEYS = (
    keys.GROUP_LABEL,
    keys.GROUP_COUNT_ANNOTATION,
    keys.RETRIABLE_ANNOTATION,
    keys.PODSET_GROUP_ANNOTATION,
    keys.REQUIRED_TOPOLOGY_ANNOTATION,
    keys.PREFERRED_TOPOLOGY_ANNOTATION,
    keys.SLICE_TOPOLOGY_ANNOTATION,
    keys.SLICE_SIZE_ANNOTATION,
    keys.UNCONSTRAINED_TOPOLOGY_ANNOTATION,
)
# These tie a pod to its quota. A Job replaces a pod that loses the last, and leaves that one running.
BINDING_LABELS = (keys.KUEUE_MANAGED_LABEL, keys.PODSET_LABEL, "batch.kubernetes.io/controller-uid")


def asks_for_review(meta: Meta) -> bool:
    """Whether a Deployment or StatefulSet is handled as a whole. Otherwise each pod is, by its own keys."""
    entries = [*meta.labels.items(), *meta.annotations.items()]
    # Kustomize copies the label that opts a namespace in to every object.
    has_key = any(key.startswith(keys.PREFIX) and key != keys.MANAGED_LABEL for key, _ in entries)
    return keys.QUEUE_LABEL in meta.labels or (has_key and (ENABLED_KEY, "false") not in entries)


def find_skip_reason(job: GenericJob, kueue_config: KueueConfig | None, *, is_update: bool) -> str:
    """Say what marks an object as one that we never touch, or nothing."""
    meta, owner = job.meta, job.owner
    if COPY_LABEL in meta.labels and not owner:
        return f"it has the label {COPY_LABEL}"
    if owner and (_is_parent(owner) or (kueue_config and _is_external(kueue_config, owner))):
        return f"its owner is a {owner.kind}"
    # Kueue ends a prebuilt Workload whose pods differ from it, as ours would.
    if keys.QUEUE_LABEL in meta.labels and (
        keys.PREBUILT_LABEL in meta.labels or keys.PREBUILT_LABEL in meta.annotations
    ):
        return f"it has {keys.PREBUILT_LABEL}"
    # A LeaderWorkerSet's leader pods own the StatefulSets of their workers.
    if job.kind.is_on_request and keys.LWS_NAME_LABEL in meta.labels:
        return f"it has the label {keys.LWS_NAME_LABEL}"
    if not job.is_pod:
        return ""
    for key in CHILD_POD_LABELS:
        if key in meta.labels:
            return f"it has the label {key}"
    for key in CHILD_POD_ANNOTATIONS:
        if key in meta.annotations:
            return f"it has the annotation {key}"
    # By the time of an update, the scheduler has named a node for any pod.
    is_bound = not is_update and any(each.spec.node_name for each in job.pod_sets)
    return "it has a nodeName" if is_bound else ""


def find_owning_pod(job: GenericJob) -> Owner | None:
    """Return its controller if that is a pod, other than an LWS's leader, whose Workload has the workers."""
    owner = job.owner
    is_pod = owner and (owner.api_version, owner.kind) == ("v1", "Pod")
    return owner if is_pod and keys.LWS_NAME_LABEL not in job.meta.labels else None


def _is_parent(owner: Owner) -> bool:
    key = owner.group_kind
    return key in PARENT_KINDS and PARENT_VERSIONS.get(key, owner.api_version) == owner.api_version


def _is_external(config: KueueConfig, owner: Owner) -> bool:
    """Kueue names a controller of someone else's as `Kind.version.group`."""
    group, _, version = owner.api_version.rpartition("/")
    return f"{owner.kind}.{version}.{group}" in config.integrations.external_frameworks


_SKYPILOT_CONTROLLERS = ("sky-jobs-controller-", "sky-serve-controller-")
_HOOK_ANNOTATIONS = ("helm.sh/hook", "argocd.argoproj.io/hook")
# Flyte 2 marks a run's first task, but not whether it starts others. A large one does the work itself.
_MAX_PARENT_MILLICORES = 2000


class Chore(NamedTuple):
    """A pod or Job that only waits for other work, or serves a deployment.

    In a queue, it would hold quota while its work waits for that quota, or stall behind batch work, or expire
    while it is still needed.
    """

    title: str
    # Anyone can write a mark, so `allowOptOut: false` disregards it, unless whole runs would then be lost.
    is_opt_out: bool = True


def find_chore(job: GenericJob) -> Chore | None:
    """Say what its marks make it. With an accelerator it is no chore, which is for the caller to see."""
    labels, annotations = job.meta.labels, job.meta.annotations
    if (job.is_pod or job.kind is JOB) and any(key in annotations for key in _HOOK_ANNOTATIONS):
        return Chore("a hook")
    if not job.is_pod or not job.pod_sets:
        return None
    if labels.get(keys.SKYPILOT_CLUSTER_LABEL, "").startswith(_SKYPILOT_CONTROLLERS):
        return Chore("a SkyPilot controller", is_opt_out=False)
    if labels.get("spark-role") == "driver":
        return Chore("a Spark driver", is_opt_out=False)
    if "acme.cert-manager.io/http01-solver" in labels:
        return Chore("a solver of cert-manager")
    if "argo" in job.submitters and _serves_workflow(job):
        return Chore("a pod that Argo runs for itself")
    # A plugin's operator copies the label to pods of its own.
    is_root = labels.get("flyte.org/is-root") == "true" and job.owner and job.owner.kind == "TaskAction"
    if is_root and job.pod_sets[0].requests.get("cpu", 0) <= _MAX_PARENT_MILLICORES:
        return Chore("the first task of a Flyte run")
    return None


def _serves_workflow(pod: GenericJob) -> bool:
    if pod.meta.labels.get("workflows.argoproj.io/component") in ("agent", "artifact-gc"):
        return True
    # Only its command gives away the pod of a `resource` template.
    commands = (each.command for each in decode(pod.data, ProgramPod).spec.containers)
    return any(("argoexec", "resource") in pairwise(each) for each in commands)
