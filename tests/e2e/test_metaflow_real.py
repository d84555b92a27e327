"""An unmodified Metaflow against the real Kueue, with moto as its S3. No kubelet runs the step."""

import json
import os
from pathlib import Path

import pytest

from tests.e2e.isolation import run_isolated
from tests.harness import Release, loopback
from tests.harness.process import Process, read_tail

PYTHON = os.environ.get("USHER_TEST_METAFLOW")
SLOW = 300
VALUES = {
    "policy": {"defaults": {"queue": "main"}, "localQueues": [{"name": "main", "clusterQueue": "shared"}]},
    "kueue": {"clusterQueues": {"shared": {}}},
    "controller": {"failTimedOutJobs": True},
}
FLOW = """
from metaflow import FlowSpec, kubernetes, step

class SlowFlow(FlowSpec):
    @kubernetes(labels={"kueue-usher.io/max-run-time": "10s"})
    @step
    def start(self):
        self.next(self.end)

    @step
    def end(self):
        pass

SlowFlow()
"""

pytestmark = [
    pytest.mark.real_kueue,
    pytest.mark.skipif(not PYTHON, reason="opt-in: set USHER_TEST_METAFLOW"),
    pytest.mark.timeout(1800),
]


def test_a_flow_hears_of_its_time_limit(request, tools, tmp_path):
    run_isolated(drive_metaflow, "USHER_TEST_METAFLOW", request, tools, tmp_path)


def start_flow(cluster, namespace, home):
    port = loopback.pick_port()
    env = {
        "HOME": home,
        "USER": "dev",
        "PATH": os.pathsep.join([str(Path(PYTHON).parent), os.environ["PATH"]]),
        "KUBECONFIG": cluster.kubeconfig,
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "METAFLOW_DEFAULT_DATASTORE": "s3",
        "METAFLOW_DATASTORE_SYSROOT_S3": "s3://flows/data",
        "METAFLOW_S3_ENDPOINT_URL": f"http://{loopback.LOCALHOST}:{port}",
        "METAFLOW_KUBERNETES_NAMESPACE": namespace,
    }
    python = ["env", "-i", *(f"{name}={value}" for name, value in env.items()), PYTHON]
    s3 = Process([*python, "-m", "moto.server", "-H", loopback.LOCALHOST, "-p", port], home / "s3.log")
    s3.wait_until(lambda: loopback.fetch(loopback.LOCALHOST, port, "/")[0] == 200, SLOW)
    client = f"boto3.client('s3', endpoint_url={json.dumps(env['METAFLOW_S3_ENDPOINT_URL'])})"
    bucket = Process(
        [*python, "-c", f"import boto3; {client}.create_bucket(Bucket='flows')"], home / "s3.log"
    )
    assert bucket.wait(SLOW) == 0, read_tail(bucket.log)
    (home / "flow.py").write_text(FLOW)
    return Process([*python, "flow.py", "--no-pylint", "run"], home / "flow.log")


def drive_metaflow(cluster, home):
    cluster.kubelet.add_node("node")
    release, namespace = Release(cluster, VALUES), cluster.make_namespace()
    release.start_controller()
    flow = start_flow(cluster, namespace, home)
    with cluster.kubelet.running(namespace):
        assert flow.wait(SLOW) != 0
    (job,) = cluster.list("Job", namespace)
    assert "Task failed" in flow.log.read_text(), read_tail(flow.log)
    assert job.has_condition("Failed")
