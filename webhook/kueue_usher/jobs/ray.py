"""What KubeRay runs beyond its templates, and Kueue therefore counts."""

from msgspec import Raw
from msgspec.structs import replace

from kueue_usher.api.meta import Json, Model, convert, decode
from kueue_usher.api.pods import Container, PodSpec, Resources
from kueue_usher.api.quantity import parse_quantity
from kueue_usher.jobs.layout import build_object_model
from kueue_usher.jobs.podsets import NO_META, JobPodSet

SUBMITTER = "submitter"
_SUBMITTER_RESOURCES = {
    "requests": {"cpu": "500m", "memory": "200Mi"},
    "limits": {"cpu": "1", "memory": "1Gi"},
}
_AUTOSCALER_RESOURCES = Resources({"cpu": "500m", "memory": "512Mi"})
_REDIS_CLEANUP_REQUESTS = {"cpu": "200m", "memory": "256Mi"}
_FAULT_TOLERANCE_ANNOTATION = "ray.io/ft-enabled"


class _Head(Model, frozen=True):
    template: Json = {}


class _Cluster(Model, frozen=True):
    head_group_spec: _Head = _Head()
    enable_in_tree_autoscaling: object = False  # A wrong type is for the API server to refuse.
    autoscaler_options: Container = Container()
    gcs_fault_tolerance_options: Json | None = None


class RaySpec(_Cluster, frozen=True):
    """Of a RayCluster, RayJob or RayService."""

    ray_cluster_spec: _Cluster | None = None
    ray_cluster_config: _Cluster | None = None
    submission_mode: str = ""
    shutdown_after_job_finishes: object = False
    cluster_selector: object = None

    @property
    def cluster(self) -> _Cluster:
        return self.ray_cluster_spec or self.ray_cluster_config or self


def adapt_ray(data: bytes | Raw, pod_sets: list[JobPodSet]) -> list[JobPodSet]:
    ray = decode(data, build_object_model(RaySpec))
    spec: RaySpec = ray.spec
    mode = spec.submission_mode or ("K8sJobMode" if spec.ray_cluster_spec else "")
    own_submitter = next((each for each in pod_sets if each.path[-1] == "submitterPodTemplate"), None)
    pod_sets = [each for each in pod_sets if each is not own_submitter]
    if not pod_sets or "headGroupSpec" not in pod_sets[0].path or not pod_sets[0].spec.containers:
        return pod_sets

    head, *workers = pod_sets
    main, *sidecars = head.spec.containers
    fault_tolerance = (ray.metadata or NO_META).annotations.get(_FAULT_TOLERANCE_ANNOTATION, "")
    if fault_tolerance.lower() == "true" or spec.cluster.gcs_fault_tolerance_options is not None:
        main = _leave_room_for_cleanup(main)
    if spec.cluster.enable_in_tree_autoscaling is True:
        sidecars.append(Container(spec.cluster.autoscaler_options.resources or _AUTOSCALER_RESOURCES))
    if mode == "SidecarMode":
        sidecars.append(Container(convert(_SUBMITTER_RESOURCES, Resources)))
    pod_sets = [replace(head, spec=replace(head.spec, containers=(main, *sidecars))), *workers]
    if mode == "K8sJobMode":
        pod_sets.append(replace(own_submitter or _build_submitter(spec.cluster), is_auxiliary=True))
    return pod_sets


def _leave_room_for_cleanup(main: Container) -> Container:
    """The Job that cleans up Redis runs on the head's quota."""
    resources = main.resources or Resources()
    raised = {
        name: max(resources.requests.get(name, least), least, key=parse_quantity)
        for name, least in _REDIS_CLEANUP_REQUESTS.items()
    }
    return replace(main, resources=replace(resources, requests=resources.requests | raised))


def _build_submitter(cluster: _Cluster) -> JobPodSet:
    """This is the template that Kueue writes into the RayJob as it starts it."""
    image = cluster.head_group_spec.template["spec"]["containers"][0].get("image", "")
    container = {"name": "ray-job-submitter", "image": image, "resources": _SUBMITTER_RESOURCES}
    spec = {"containers": [container], "restartPolicy": "Never"}
    path = ("spec", "submitterPodTemplate")
    return JobPodSet(SUBMITTER, path, NO_META, convert(spec, PodSpec), 1, default={"spec": spec})
