"""Objects with the structure and size of those that SkyPilot, Metaflow and Flyte submit."""

from kueue_usher import keys
from tests.harness import manifests
from tests.harness.manifests import GKE, GPU

FLYTE_ACCELERATOR = "k8s.amazonaws.com/accelerator"


def build_skypilot_pod():
    launch = "finetune-5e6f7a8b"
    labels = dict.fromkeys(("skypilot-cluster", "ray-cluster-name"), launch)
    labels |= {"skypilot-user": "dev", "skypilot-binpack": "gpu", "component": f"{launch}-head"}
    pod = manifests.sky_pod(
        launch,
        labels=labels,
        annotations={"skypilot-user": "dev", keys.SKYPILOT_CLUSTER_LABEL: "finetune"},
        cpu=32,
        gpus=8,
        requests={"memory": "128G"},
        serviceAccountName="skypilot",
        automountServiceAccountToken=True,
        affinity=manifests.require({GKE: "nvidia-h100-80gb"})
        | {
            "podAffinity": _prefer_host("skypilot-binpack", "gpu"),
            "podAntiAffinity": _prefer_host(keys.SKYPILOT_CLUSTER_LABEL, launch),
        },
        tolerations=[{"key": GPU, "operator": "Exists", "effect": "NoSchedule"}],
        volumes=[{"name": "shared", "emptyDir": {"medium": "Memory"}}],
    )
    pod["spec"]["containers"][0] |= {
        "command": ["/bin/bash", "-c", "--"],
        "args": [_write_script(57_700)],
        "env": _list_variables(launch, plain=2, from_fields=4),
        "ports": [{"containerPort": 7000 + i} for i in range(5)],
        "volumeMounts": [{"name": "shared", "mountPath": "/dev/shm"}],
    }
    return pod


def build_metaflow_job():
    meta = _describe_step(task_id="2", project_name="ranking", branch_name="user.dev")
    meta["annotations"]["metaflow/project_flow_name"] = "ranking.user.dev.RankingFlow"
    spec = _build_step(meta, _list_variables("1800000000000001", plain=24, from_fields=6), cpu=4, gpus=1)
    metadata = meta | {"generateName": "t-0a1b2c3d-"}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}


def build_metaflow_jobset():
    name, meta = "js-0a1b2c", _describe_step(**{"control-task-id": "2"})
    env = _list_variables("1800000000000001", plain=36, from_fields=9)
    job = _build_step(meta, env, cpu=32, gpus=8, subdomain=name, setHostnameAsFQDN=True) | {"parallelism": 1}
    roles = [
        {"name": role, "replicas": count, "template": {"spec": job}}
        for role, count in (("control", 1), ("worker", 3))
    ]
    return manifests.jobset(name, **meta) | {
        "spec": {
            "replicatedJobs": roles,
            "suspend": False,
            "startupPolicy": {"startupPolicyOrder": "InOrder"},
        }
    }


def build_flyte_pod():
    run, gpu = "f0a1b2c3d4e5f6a7b8c9", "nvidia-tesla-a100"
    name = f"{run}-n0-0"
    labels = {"project": "ranking", "domain": "production", "execution-id": run, "node-id": "n0"}
    labels |= {"workflow-name": "ranking-nightly-refresh", "task-name": "ranking-nightly-fit-model"}
    pod = manifests.pod(
        name,
        labels | {"interruptible": "false", "shard-key": "3"},
        {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false", "primary_container_name": name},
        manifests.owned_by("flyte.lyft.com/v1alpha1", "flyteworkflow", run),
        cpu=4,
        gpus=1,
        requests={"memory": "16Gi"},
        affinity=manifests.require({FLYTE_ACCELERATOR: gpu}),
        tolerations=[{"key": FLYTE_ACCELERATOR, "operator": "Equal", "value": gpu, "effect": "NoSchedule"}],
    )
    (container,) = pod["spec"]["containers"]
    container["resources"]["limits"] = container["resources"]["requests"]
    container |= {
        "name": name,
        "args": [word for i in range(9) for word in (f"--location-{i}", f"s3://example/runs/{name}/{i}")],
        "env": _list_variables(run, plain=9),
    }
    return pod


def _describe_step(**more):
    facts = {"flow_name": "RankingFlow", "run_id": "1800000000000001", "step_name": "fit", "user": "dev"}
    return {
        "labels": {"app.kubernetes.io/name": "metaflow-task", "app.kubernetes.io/part-of": "metaflow"},
        "annotations": {f"metaflow/{key}": value for key, value in (facts | {"attempt": "0"} | more).items()},
    }


def _build_step(meta, env, **pods):
    requests = {"memory": "16000M", "ephemeral-storage": "10240M"}
    template = manifests.template(requests=requests, activeDeadlineSeconds=432_000, **pods)
    (container,) = template["spec"]["containers"]
    del container["resources"]["requests"][GPU]  # Metaflow gives only the limit.
    container |= {"command": ["bash", "-c", _write_script(2050)], "env": env}
    spec = {"backoffLimit": 0, "completions": 1, "ttlSecondsAfterFinished": 604_800}
    return spec | {"template": template | {"metadata": meta}}


def _prefer_host(key, value):
    selector = {"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]}
    term = {"labelSelector": selector, "topologyKey": "kubernetes.io/hostname"}
    return {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 50, "podAffinityTerm": term}]}


def _list_variables(run, plain, from_fields=0):
    values = [{"value": f"s3://example/runs/{run}" if i % 3 == 0 else "enabled"} for i in range(plain)]
    values += [{"valueFrom": {"fieldRef": {"fieldPath": "metadata.namespace"}}}] * from_fields
    return [{"name": f"EXAMPLE_RUNTIME_SETTING_{i:02}", **value} for i, value in enumerate(values)]


def _write_script(size):
    """Quotes and line ends matter, since a JSON decoder has to unescape them."""
    line = 'test -e /opt/example/ready || printf "a step that prepares this node for its work"; true\n'
    return (line * (size // len(line) + 1))[:size]
