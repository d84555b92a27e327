"""The signs by which an object is none of our business. The chart's `matchConditions` read the same data."""

from kueue_usher import keys
from kueue_usher.api.kueue import KueueConfig
from kueue_usher.api.meta import Meta, Owner
from kueue_usher.jobs.job import GenericJob
from kueue_usher.jobs.kinds import KINDS, PARENT_KINDS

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
