"""Workloads on either side of each of Kueue's rules, for the real Kueue and for its recorded verdicts."""

from kueue_usher import keys
from tests.harness.manifests import BUILDERS, job, jobset, lws, ours, pod, ray, template
from tests.harness.recording import Recording

RACK = "example.com/rack"
ELASTIC = {keys.ELASTIC_ANNOTATION: "true"}
REQUIRED, PREFERRED = {keys.REQUIRED_TOPOLOGY_ANNOTATION: RACK}, {keys.PREFERRED_TOPOLOGY_ANNOTATION: RACK}
PAIR = {keys.PODSET_GROUP_ANNOTATION: "pair"}
SYNCED = {keys.EQUAL_COMPLETIONS_ANNOTATION: "true"}


def with_spec(manifest, **fields):
    """A field that is None is left out."""
    return manifest | {"spec": {k: v for k, v in (manifest["spec"] | fields).items() if v is not None}}


def ray_job(annotations=None, **cluster):
    manifest = ray("RayJob", annotations=annotations)
    return with_spec(manifest, rayClusterSpec=manifest["spec"]["rayClusterSpec"] | cluster)


def ray_service(**cluster):
    manifest = BUILDERS["RayService"]()
    return with_spec(manifest, rayClusterConfig=manifest["spec"]["rayClusterConfig"] | cluster)


def list_groups(*names):
    return [{"groupName": name, "replicas": 1, "template": template()} for name in names]


def ray_groups(*names):
    return with_spec(ray("RayCluster"), workerGroupSpecs=list_groups(*names))


def at_least(count):
    return {keys.MIN_PARALLELISM_ANNOTATION: str(count)}


def slices(size):
    return {keys.SLICE_TOPOLOGY_ANNOTATION: RACK, keys.SLICE_SIZE_ANNOTATION: str(size)}


def roles(*sets):
    return jobset(roles={f"r{i}": (n, template(pod_annotations=each)) for i, (n, each) in enumerate(sets)})


def member(group, rank="0", shape="main"):
    labels = ours(group=group, group_size=1) | {keys.GROUP_INDEX_LABEL: rank}
    return pod(labels=labels, annotations={keys.ROLE_HASH_ANNOTATION: shape})


CASES = {
    "rayjob": ray_job(),
    "rayjob-no-shutdown": with_spec(ray_job(), shutdownAfterJobFinishes=None),
    "rayjob-two-clusters": with_spec(ray_job(), clusterSelector={"ray.io/cluster": "other"}),
    "rayjob-autoscaling": ray_job(enableInTreeAutoscaling=True),
    "rayjob-elastic": ray_job(ELASTIC, enableInTreeAutoscaling=True),
    "rayjob-group-submitter": with_spec(
        ray_job(workerGroupSpecs=list_groups("submitter")), submissionMode="K8sJobMode"
    ),
    "rayservice": ray_service(),
    "rayservice-autoscaling": ray_service(enableInTreeAutoscaling=True),
    "spark": BUILDERS["SparkApplication"](),
    "spark-client": with_spec(BUILDERS["SparkApplication"](), mode="client"),
    "spark-dynamic": with_spec(BUILDERS["SparkApplication"](), dynamicAllocation={"enabled": True}),
    "ray-autoscaling": with_spec(ray("RayCluster"), enableInTreeAutoscaling=True),
    "ray-elastic": with_spec(ray("RayCluster", annotations=ELASTIC), enableInTreeAutoscaling=True),
    "ray-group-in-capitals": ray_groups("GPU", "cpu"),
    "ray-group-head": ray_groups("head"),
    "ray-group-underscore": ray_groups("gpu_group"),
    "ray-groups-alike": ray_groups("gpu", "GPU"),
    "ray-asks-for-pods": ray("RayCluster", requests={"pods": "1"}),
    "elastic": job(annotations=ELASTIC),
    "elastic-jobset": jobset(annotations=ELASTIC),
    "elastic-required": job(annotations=ELASTIC, pod_annotations=REQUIRED),
    "elastic-preferred": job(annotations=ELASTIC, pod_annotations=PREFERRED),
    "elastic-partial": job(annotations=ELASTIC | at_least(1), count=2),
    "partial": job(annotations=at_least(1), count=2),
    "partial-all": job(annotations=at_least(2), count=2),
    "partial-none": job(annotations=at_least(0), count=2),
    "partial-words": job(annotations=at_least("one"), count=2),
    "synced": with_spec(job(annotations=SYNCED, count=2), completionMode="Indexed"),
    "synced-off": job(annotations={keys.EQUAL_COMPLETIONS_ANNOTATION: "False"}),
    "synced-not-indexed": job(annotations=SYNCED),
    "synced-unequal": with_spec(job(annotations=SYNCED), completionMode="Indexed", completions=2),
    "two-topologies": job(pod_annotations=REQUIRED | PREFERRED),
    "two-topologies-on-a-pod": pod(annotations=REQUIRED | PREFERRED),
    "unconstrained-yes": job(pod_annotations={keys.UNCONSTRAINED_TOPOLOGY_ANNOTATION: "yes"}),
    "slices": job(pod_annotations=slices(2), count=4),
    "slices-too-large": job(pod_annotations=slices(5), count=4),
    "slices-empty": job(pod_annotations=slices(0), count=4),
    "slices-no-size": job(pod_annotations={keys.SLICE_TOPOLOGY_ANNOTATION: RACK}),
    "slices-no-level": job(pod_annotations={keys.SLICE_SIZE_ANNOTATION: "1"}),
    "pair": roles((1, PAIR | REQUIRED), (2, PAIR | REQUIRED)),
    "pair-no-level": roles((1, PAIR), (2, PAIR)),
    "pair-two-modes": roles((1, PAIR | REQUIRED), (2, PAIR | PREFERRED)),
    "pair-no-leader": roles((2, PAIR | REQUIRED), (2, PAIR | REQUIRED)),
    "pair-of-one": lws(pod_annotations=PAIR | REQUIRED),
    "pair-numbered": roles(*[(1, REQUIRED | {keys.PODSET_GROUP_ANNOTATION: "7"})] * 2),
    "role-hash-alone": pod(annotations={keys.ROLE_HASH_ANNOTATION: "a_b"}),
    "member": member("a"),
    "member-role-hash": member("b", shape="a_b"),
    "member-rank-too-high": member("c", rank="1"),
}
CASES = {name: each | {"metadata": each["metadata"] | {"name": name}} for name, each in CASES.items()}
RECORDING = Recording("rejections", CASES)
