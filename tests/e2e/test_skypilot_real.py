"""An unmodified SkyPilot against the webhook and the real Kueue, so that a change in SkyPilot is noticed."""

import itertools
import json
import os
from pathlib import Path

import pytest

from kueue_usher import keys
from tests.e2e.isolation import run_isolated
from tests.e2e.pod_groups import H100, VALUES, Runs, read_group
from tests.harness import Release, eventually
from tests.harness.manifests import GKE, GPU
from tests.harness.process import Process, read_tail

SKY = os.environ.get("USHER_TEST_SKY")
SLOW = 420
# What SkyPilot would otherwise download.
CATALOGS = {
    "common/accelerators.csv": "AcceleratorName,Clouds\nH100,\"['Kubernetes']\"\n",
    "common/metadata.csv": "GPU,MemoryGB,Manufacturer\nH100,80,NVIDIA\n",
    "kubernetes/images.csv": "Tag,Region,OS,OSVersion,ImageId,CreationDate\n"
    "skypilot:custom-cpu-ubuntu-2204-v1,,ubuntu,22.04,example.com/sky:cpu,\n"
    "skypilot:custom-gpu-ubuntu-2204-v1,,ubuntu,22.04,example.com/sky:gpu,\n",
}

pytestmark = [
    pytest.mark.real_kueue,
    pytest.mark.skipif(not SKY, reason="opt-in: set USHER_TEST_SKY"),
    pytest.mark.timeout(1800),
]


class SkyPilot:
    """The `sky` command, with a new home and nothing of our environment but the PATH."""

    def __init__(self, cluster, namespace, home):
        self._home, self._numbers = home, itertools.count(1)
        kubeconfig = json.loads(cluster.kubeconfig.read_text())
        kubeconfig["contexts"][0]["context"]["namespace"] = namespace
        # No kubelet runs a pod here, so a launch gets as far as pods on nodes, and waits.
        config = {"allowed_clouds": ["kubernetes"], "kubernetes": {"provision_timeout": SLOW}}
        files = {".kube/config": json.dumps(kubeconfig), ".sky/config.yaml": json.dumps(config)}
        for name, text in (files | {f".sky/catalogs/v8/{k}": v for k, v in CATALOGS.items()}).items():
            (home / name).parent.mkdir(parents=True, exist_ok=True)
            (home / name).write_text(text)
        env = {
            "HOME": home,
            "TMPDIR": home,
            "USER": "dev",
            "PATH": os.pathsep.join(
                map(str, [Path(SKY).parent, cluster.tools.kubectl.parent, os.environ["PATH"]])
            ),
            "SKYPILOT_DISABLE_USAGE_COLLECTION": 1,
            "AWS_EC2_METADATA_DISABLED": "true",
            # It builds a wheel of itself, which its own setuptools can do. Pip reads this 0 as yes.
            "PIP_NO_BUILD_ISOLATION": 0,
            "PIP_NO_INDEX": 1,
        }
        self._command = ["env", "-i", *(f"{name}={value}" for name, value in env.items()), SKY]

    def start(self, *args):
        return Process([*self._command, *args], self._home / f"sky-{args[0]}-{next(self._numbers)}.log")

    def launch(self, nodes, labels=None):
        task = self._home / "task.yaml"
        resources = {"accelerators": "H100:8"} | ({"labels": labels} if labels else {})
        task.write_text(json.dumps({"num_nodes": nodes, "resources": resources, "run": "true"}))
        return self.start("launch", "-y", "-c", "train", task)


def test_sky_launch_makes_one_workload_and_sky_down_removes_it(request, tools, tmp_path):
    run_isolated(drive_skypilot, "USHER_TEST_SKY", request, tools, tmp_path)


def drive_skypilot(cluster, home):
    for index in range(4):
        cluster.kubelet.add_node(f"gpu-{index}", capacity={GPU: 8}, labels={GKE: H100})
    Release(cluster, VALUES, replicas=2)
    runs = Runs(cluster, cluster.make_namespace())
    sky = SkyPilot(cluster, runs.namespace, home)
    check = sky.start("check", "kubernetes")
    assert check.wait(SLOW) == 0, read_tail(check.log)

    refused = sky.launch(3, {f"{keys.PREFIX}queue": "mian"})
    assert refused.wait(SLOW) != 0
    assert "kueue-usher: queue" in refused.log.read_text(), read_tail(refused.log)
    assert 'did you mean "main"' in runs.wait_for_event("QueueMissing")

    def is_clean():
        cluster.kubelet.finish_terminating(runs.namespace)
        return not any(cluster.list(kind, runs.namespace) for kind in ("Pod", "Workload"))

    # Under the same name, at another size, and with nothing in the task for Kueue or for us.
    launch = sky.launch(4)
    launch.wait_until(lambda: len(cluster.list("Pod", runs.namespace)) == 4, SLOW)
    pods = cluster.list("Pod", runs.namespace)
    assert read_group(pods)[1] == 4
    runs.assert_started(pods, workloads=[4])

    down = sky.start("down", "-y", "train")
    eventually(is_clean, SLOW, interval=0.5, message="pods or a Workload outlive sky down")
    assert down.wait(SLOW) == 0, read_tail(down.log)
