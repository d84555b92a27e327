"""Valid manifests, so that a test shows only what differs.

Each builder takes `labels` and `annotations` for the object. Its other keywords go to `template`.
"""

from kueue_usher import keys

GPU = "nvidia.com/gpu"
GKE = "cloud.google.com/gke-accelerator"


def ours(**settings):
    """`ours(max_run_time="2h")` is our key for that setting, to use as labels or annotations."""
    return {keys.PREFIX + name.replace("_", "-"): str(value) for name, value in settings.items()}


def metadata(name=None, labels=None, annotations=None, **more):
    fields = {"name": name, "labels": labels, "annotations": annotations, **more}
    return {key: value for key, value in fields.items() if value}


def owned_by(api_version, kind, name="parent", uid="6f1c2d3e-0000-4000-8000-000000000001"):
    return [{"apiVersion": api_version, "kind": kind, "name": name, "uid": uid, "controller": True}]


def require(*terms):
    """Required node affinity. A term is a dict from a label to its value or values."""
    expressions = [
        [
            {"key": key, "operator": "In", "values": [values] if isinstance(values, str) else values}
            for key, values in term.items()
        ]
        for term in terms
    ]
    selector = {"nodeSelectorTerms": [{"matchExpressions": each} for each in expressions]}
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": selector}}


def template(cpu="1", gpus=0, requests=None, pod_labels=None, pod_annotations=None, restart="Never", **spec):
    """A pod template. `spec` holds more of its fields, such as `nodeSelector=`."""
    wanted = ({"cpu": str(cpu)} if cpu else {}) | ({GPU: str(gpus)} if gpus else {}) | (requests or {})
    limits = {name: amount for name, amount in wanted.items() if "/" in name}
    resources = {"requests": wanted} | ({"limits": limits} if limits else {})
    container = {"name": "main", "image": "example.com/train:1", "resources": resources}
    meta = metadata(None, pod_labels, pod_annotations)
    return ({"metadata": meta} if meta else {}) | {
        "spec": {"restartPolicy": restart, "containers": [container], **spec}
    }


def _build(api_version, kind, name, labels, annotations, owners, spec):
    meta = metadata(name, labels, annotations, ownerReferences=owners)
    return {"apiVersion": api_version, "kind": kind, "metadata": meta, "spec": spec}


def pod(name="run", labels=None, annotations=None, owners=None, **pods):
    return _build("v1", "Pod", name, labels, annotations, owners, template(**pods)["spec"])


def job(name="run", labels=None, annotations=None, owners=None, count=1, **pods):
    spec = {"parallelism": count, "completions": count, "template": template(**pods)}
    return _build("batch/v1", "Job", name, labels, annotations, owners, spec)


def jobset(name="run", labels=None, annotations=None, owners=None, roles=None, **pods):
    """`roles` maps each replicated job's name to (replicas, template)."""
    roles = roles or {"control": (1, template(**pods)), "worker": (3, template(**pods))}
    jobs = [
        {
            "name": role,
            "replicas": count,
            "template": {"spec": {"parallelism": 1, "completions": 1, "template": each}},
        }
        for role, (count, each) in roles.items()
    ]
    return _build(
        "jobset.x-k8s.io/v1alpha2", "JobSet", name, labels, annotations, owners, {"replicatedJobs": jobs}
    )


def lws(name="run", labels=None, annotations=None, owners=None, size=2, replicas=1, leader=None, **pods):
    """`leader` holds `template`'s keywords for the leader. Without it there is no leader template."""
    group = {"size": size, "workerTemplate": template(restart="Always", **pods)}
    if leader is not None:
        group["leaderTemplate"] = template(restart="Always", **leader)
    spec = {"replicas": replicas, "leaderWorkerTemplate": group}
    return _build("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", name, labels, annotations, owners, spec)


KUBEFLOW = {
    "PyTorchJob": ("v1", "pytorchReplicaSpecs", "Master"),
    "TFJob": ("v1", "tfReplicaSpecs", "Chief"),
    "MPIJob": ("v2beta1", "mpiReplicaSpecs", "Launcher"),
    "JAXJob": ("v1", "jaxReplicaSpecs", "Worker"),
    "XGBoostJob": ("v1", "xgbReplicaSpecs", "Master"),
    "PaddleJob": ("v1", "paddleReplicaSpecs", "Master"),
}


def kubeflow_job(kind, name="run", labels=None, annotations=None, owners=None, workers=2, **pods):
    version, field, first = KUBEFLOW[kind]
    roles = {
        role: {"replicas": count, "template": template(**pods)}
        for role, count in ((first, 1), ("Worker", workers))
    }
    return _build(f"kubeflow.org/{version}", kind, name, labels, annotations, owners, {field: roles})


def ray(kind, name="run", labels=None, annotations=None, owners=None, workers=2, **pods):
    """A RayCluster, RayJob or RayService whose head has no accelerator."""
    group = {"groupName": "gpu", "replicas": workers, "numOfHosts": 1, "template": template(**pods)}
    spec = {"headGroupSpec": {"template": template()}, "workerGroupSpecs": [group]}
    if kind == "RayJob":
        spec = {"shutdownAfterJobFinishes": True, "entrypoint": "python train.py", "rayClusterSpec": spec}
    if kind == "RayService":
        spec = {"rayClusterConfig": spec}
    return _build("ray.io/v1", kind, name, labels, annotations, owners, spec)


def server(kind, name="run", labels=None, annotations=None, owners=None, replicas=2, **pods):
    """A Deployment or StatefulSet. It has a key of ours, without which it would not be reviewed."""
    pods["pod_labels"] = {"app": name} | (pods.get("pod_labels") or {})
    spec = {"replicas": replicas, "selector": {"matchLabels": {"app": name}}}
    spec["template"] = template(restart="Always", **pods)
    return _build("apps/v1", kind, name, labels, ours(enabled="true") | (annotations or {}), owners, spec)


def app_wrapper(name="run", labels=None, annotations=None, owners=None, wrapped=None, **pods):
    components = [{"template": each} for each in wrapped or [job(name, count=2, **pods)]]
    spec = {"components": components}
    return _build("workload.codeflare.dev/v1beta2", "AppWrapper", name, labels, annotations, owners, spec)


def spark(name="run", labels=None, annotations=None, owners=None, executors=2, **pods):
    """A SparkApplication whose executors have what `template` would give them."""
    made = template(**pods)
    requests = made["spec"].pop("containers")[0]["resources"]["requests"]
    placement = {key: made["spec"][key] for key in ("nodeSelector", "affinity", "tolerations") if key in pods}
    executor = {"instances": executors, **made.get("metadata", {}), **placement}
    executor |= {"coreRequest": requests["cpu"]} if "cpu" in requests else {}
    for resource in (each for each in requests if "/" in each):
        executor["gpu"] = {"name": resource, "quantity": int(requests[resource])}
    spec = {"mode": "cluster", "driver": {"coreRequest": "1", "memory": "512m"}, "executor": executor}
    return _build("sparkoperator.k8s.io/v1beta2", "SparkApplication", name, labels, annotations, owners, spec)


def runtime(name="torch", kind="ClusterTrainingRuntime", policy=None, jobs=None, **pods):
    """`jobs` maps each replicated job's name to (Trainer's step or None, template)."""
    replicated = []
    for job_name, (step, each) in (jobs or {"node": ("trainer", template(**pods))}).items():
        each["spec"]["containers"][0]["name"] = "node"
        meta = metadata(labels=step and {"trainer.kubeflow.org/trainjob-ancestor-step": step})
        replicated.append({"name": job_name, "template": {"metadata": meta, "spec": {"template": each}}})
        replicated[-1]["replicas"] = 1  # The real CRD's default.
    spec = {"mlPolicy": policy or {"numNodes": 1, "torch": {}}}
    spec["template"] = {"spec": {"replicatedJobs": replicated}}
    return _build("trainer.kubeflow.org/v1alpha1", kind, name, None, None, None, spec)


def train_job(name="run", labels=None, annotations=None, on=None, nodes=None, gpus=0):
    """`on` is its runtime."""
    on = on or runtime()
    ref = {"apiGroup": "trainer.kubeflow.org", "kind": on["kind"], "name": on["metadata"]["name"]}
    trainer = {"numNodes": nodes} if nodes else {}
    trainer |= {"resourcesPerNode": {"limits": {GPU: str(gpus)}}} if gpus else {}
    spec = {"runtimeRef": ref, "trainer": trainer}
    return _build("trainer.kubeflow.org/v1alpha1", "TrainJob", name, labels, annotations, None, spec)


# The kinds that hold their own pods, which is all but TrainJob.
BUILDERS = {
    "Pod": pod,
    "Job": job,
    "JobSet": jobset,
    "LeaderWorkerSet": lws,
    **{kind: lambda kind=kind, **given: kubeflow_job(kind, **given) for kind in KUBEFLOW},
    **{
        kind: lambda kind=kind, **given: ray(kind, **given) for kind in ("RayJob", "RayCluster", "RayService")
    },
    **{kind: lambda kind=kind, **given: server(kind, **given) for kind in ("Deployment", "StatefulSet")},
    "AppWrapper": app_wrapper,
    "SparkApplication": spark,
}


def sky_name(cluster, place):
    return f"{cluster}-worker{place}" if place else f"{cluster}-head"


def sky_services(cluster, nodes):
    """The Services that `sky launch` makes before its pods."""
    labels = {"parent": "skypilot", keys.SKYPILOT_CLUSTER_LABEL: cluster}
    specs = {f"{cluster}-head-ssh": {"ports": [{"port": 22}]}}
    specs |= {sky_name(cluster, place): {"clusterIP": "None"} for place in range(nodes)}
    return [_build("v1", "Service", name, labels, None, None, spec) for name, spec in specs.items()]


def sky_pod(cluster, place=0, labels=None, **more):
    """The head of a SkyPilot cluster, or its worker number `place`."""
    role = {"ray-node-type": "worker" if place else "head", "skypilot-head-node": "0" if place else "1"}
    labels = {"parent": "skypilot", keys.SKYPILOT_CLUSTER_LABEL: cluster, **role, **(labels or {})}
    return pod(sky_name(cluster, place), labels, **more)
