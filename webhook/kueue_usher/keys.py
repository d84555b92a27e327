"""The label and annotation keys that we read or write."""

# Ours. A setting's key is the prefix and its name, as a label or as an annotation.
PREFIX = "kueue-usher.io/"
MANAGED_LABEL = PREFIX + "managed"  # Opts a namespace in.
MODE_KEY = PREFIX + "mode"  # Also the label, `audit`, on the Event of a would-be denial.
DECISION_ANNOTATION = PREFIX + "decision"  # What we added, and from which source.
USER_KEY = PREFIX + "user"  # Whose run it is, where a shared service account submits it.
OWNER_LABEL = PREFIX + "owner"  # On a LocalQueue that we made: which installation did.
POLICY_VERSION_ANNOTATION = PREFIX + "policy-version"  # On the last good policy: what it is a copy of.
POLICY_DIGEST_ANNOTATION = PREFIX + "policy-digest"  # On the webhook configuration: what it was made from.
RETIRED_ANNOTATION = PREFIX + "retired"  # On a ClusterQueue that only keeps count of its running work.
ACCELERATOR_TAINT = PREFIX + "accelerator"  # We tolerate it on steered pods. Admins' flavors may have it.
POOL_TAINT = PREFIX + "pool"  # Tolerated by pods that are kept to a pool, so that their Workload names it.
ACCELERATOR_LABEL = PREFIX + "accelerator"  # On a remote flavor whose accelerator has no node labels.
NO_NODE_LABEL = PREFIX + "no-node"  # Required where an affinity term must go on matching no node.
STEERING_MANAGER = PREFIX + "steering"  # Of our entry in a TrainJob's `runtimePatches`.

# Kueue's.
KUEUE_GROUP = "kueue.x-k8s.io"
KUEUE_PREFIX = KUEUE_GROUP + "/"
QUEUE_LABEL = KUEUE_PREFIX + "queue-name"
PRIORITY_LABEL = KUEUE_PREFIX + "priority-class"
MAX_TIME_LABEL = KUEUE_PREFIX + "max-exec-time-seconds"
GROUP_LABEL = KUEUE_PREFIX + "pod-group-name"  # From Kueue 0.18 also an annotation, which wins.
GROUP_COUNT_ANNOTATION = KUEUE_PREFIX + "pod-group-total-count"
RETRIABLE_ANNOTATION = KUEUE_PREFIX + "retriable-in-group"
GROUP_INDEX_LABEL = KUEUE_PREFIX + "pod-group-pod-index"
GROUP_INDEX_KEY_ANNOTATION = KUEUE_PREFIX + "pod-group-pod-index-label"  # Names a label to copy into that.
ROLE_HASH_ANNOTATION = KUEUE_PREFIX + "role-hash"  # On a pod of a group: the name of its pod set.
KUEUE_MANAGED_LABEL = KUEUE_PREFIX + "managed"  # Kueue makes a Workload only for a pod that has it.
GATED_BY_ANNOTATION = KUEUE_PREFIX + "admission-gated-by"
ELASTIC_ANNOTATION = KUEUE_PREFIX + "elastic-job"
EQUAL_COMPLETIONS_ANNOTATION = KUEUE_PREFIX + "job-completions-equal-parallelism"
FAST_ADMISSION_ANNOTATION = KUEUE_PREFIX + "pod-group-fast-admission"
SUSPENDING_PARENT_ANNOTATION = KUEUE_PREFIX + "pod-suspending-parent"
PREBUILT_LABEL = KUEUE_PREFIX + "prebuilt-workload-name"  # Likewise also an annotation.
MULTIKUEUE_ORIGIN_LABEL = KUEUE_PREFIX + "multikueue-origin"
MIN_PARALLELISM_ANNOTATION = KUEUE_PREFIX + "job-min-parallelism"
REQUIRED_TOPOLOGY_ANNOTATION = KUEUE_PREFIX + "podset-required-topology"
PREFERRED_TOPOLOGY_ANNOTATION = KUEUE_PREFIX + "podset-preferred-topology"
UNCONSTRAINED_TOPOLOGY_ANNOTATION = KUEUE_PREFIX + "podset-unconstrained-topology"
SLICE_TOPOLOGY_ANNOTATION = KUEUE_PREFIX + "podset-slice-required-topology"
SLICE_CONSTRAINTS_ANNOTATION = KUEUE_PREFIX + "podset-slice-required-topology-constraints"
PODSET_GROUP_ANNOTATION = KUEUE_PREFIX + "podset-group-name"
TOPOLOGY_ANNOTATIONS = (
    REQUIRED_TOPOLOGY_ANNOTATION,
    PREFERRED_TOPOLOGY_ANNOTATION,
    UNCONSTRAINED_TOPOLOGY_ANNOTATION,
    SLICE_TOPOLOGY_ANNOTATION,
    SLICE_CONSTRAINTS_ANNOTATION,
)
SLICE_SIZE_ANNOTATION = KUEUE_PREFIX + "podset-slice-size"
WORKLOAD_ANNOTATION = KUEUE_PREFIX + "workload"  # On the pod templates of an admitted object.
SLICE_ANNOTATION = KUEUE_PREFIX + "workload-slice-name"  # Alike on an elastic run's Workloads and pods.
JOB_UID_LABEL = KUEUE_PREFIX + "job-uid"  # On a Workload.
PODSET_LABEL = KUEUE_PREFIX + "podset"  # On the pod templates of an admitted object.
ADMISSION_GATE = KUEUE_PREFIX + "admission"
MULTIKUEUE_CONTROLLER = KUEUE_PREFIX + "multikueue"
DEFAULT_QUEUE = "default"  # Kueue gives this LocalQueue all unlabelled work in its namespace.

# Other projects'.
NAMESPACE_NAME_LABEL = "kubernetes.io/metadata.name"
HOSTNAME_LABEL = "kubernetes.io/hostname"
MANAGED_BY_LABEL = "app.kubernetes.io/managed-by"
APP_NAME_LABEL = "app.kubernetes.io/name"
RELEASE_LABEL = "app.kubernetes.io/instance"
HELM_RELEASE_ANNOTATION = "meta.helm.sh/release-name"
ARGO_CD_ANNOTATION = "argocd.argoproj.io/tracking-id"
JOBSET_PREFIX = "jobset.sigs.k8s.io/"
JOB_NAME_LABEL = "batch.kubernetes.io/job-name"
JOBSET_NAME_LABEL = JOBSET_PREFIX + "jobset-name"
LWS_NAME_LABEL = "leaderworkerset.sigs.k8s.io/name"
SKYPILOT_CLUSTER_LABEL = "skypilot-cluster-name"
SKYPILOT_OLD_CLUSTER_LABEL = "skypilot-cluster"
SKYPILOT_USER_KEY = "skypilot-user"
METAFLOW_USER_KEY = "metaflow/user"
METAFLOW_OWNER_KEY = "metaflow/owner"  # Who deployed the flow.
