"""GPU hours in a real Prometheus, across a restart of the controller, against what ran."""

import json
import os
import shutil
import time
from contextlib import ExitStack
from urllib.parse import urlencode

import pytest

from tests.e2e.scheduling import wait_for_nodes, wait_for_queues
from tests.harness import CHART, eventually, loopback
from tests.harness.manifests import GPU, job, ours, pod
from tests.harness.process import Process

SECONDS = int(os.environ.get("USHER_TEST_HOURS_SECONDS") or 0)
H100 = {"example.com/gpu": "h100"}
VALUES = {
    "policy": {
        "defaults": {"queue": "main"},
        "accelerators": {"H100": {"nodeLabels": H100, "quota": 16}},
        "localQueues": [{"name": "main", "clusterQueue": "lab"}],
    },
    "kueue": {"clusterQueues": {"lab": {}}},
    "metrics": {"perUser": True},
}
pytestmark = [
    pytest.mark.real_kueue,
    pytest.mark.skipif(
        not (SECONDS and shutil.which("prometheus")),
        reason="opt-in: put prometheus on the PATH, and set USHER_TEST_HOURS_SECONDS=400",
    ),
]


@pytest.fixture
def ask(tmp_path, release):
    """Start Prometheus on the controller, and return a function that gives it a query."""
    controller, port = release.start_controller(), loopback.pick_port()
    targets = [{"targets": [f"{controller.host}:{controller.metrics_port}"]}]
    scrape = {"job_name": "usher-controller", "scrape_interval": "1s", "static_configs": targets}
    (tmp_path / "prometheus.yml").write_text(json.dumps({"scrape_configs": [scrape]}))
    flags = [f"--config.file={tmp_path}/prometheus.yml", f"--storage.tsdb.path={tmp_path}/data"]
    server = Process(
        ["prometheus", *flags, f"--web.listen-address=127.0.0.1:{port}"], tmp_path / "prometheus.log"
    )

    def ask(query):
        status, text = loopback.fetch("127.0.0.1", port, "/api/v1/query?" + urlencode({"query": query}))
        return json.loads(text)["data"]["result"] if status == 200 else []

    with ExitStack() as stack:
        stack.callback(server.kill)
        server.wait_until(lambda: ask("up == 1"))
        yield ask


@pytest.mark.timeout(SECONDS + 600)
def test_the_dashboards_hours_are_those_that_ran(cluster, release, namespace, ask):
    cluster.kubelet.add_node("gpu-1", capacity={GPU: 16}, labels=H100)
    wait_for_queues(cluster)
    eventually(lambda: cluster.find("LocalQueue", "main", namespace))
    alice, bob = (cluster.as_user(name, ["system:masters"]) for name in ("alice", "bob"))
    alice.create(job("long", count=2, gpus=4), namespace)
    wait_for_nodes(cluster, namespace, 2)
    started = time.monotonic()
    bob.create(pod("stray", ours(enabled="false", user="bob"), gpus=2, nodeName="gpu-1"), namespace)
    cluster.kubelet.sync(namespace)

    time.sleep(SECONDS / 2)
    stopped = time.monotonic()
    release.controller.kill()
    release.controller.start().wait_ready()
    down = time.monotonic() - stopped
    time.sleep(SECONDS / 2)
    for each in cluster.list("Pod", namespace):
        cluster.kubelet.set_phase(each, "Succeeded")
    hours = (time.monotonic() - started) / 3600
    eventually(lambda: ask("sum(usher_pool_admitted_devices + usher_pool_unqueued_devices) == 0"), 60)

    panels = json.loads((CHART / "files" / "dashboard.json").read_text())["panels"]
    (query,) = (each["targets"][0]["expr"] for each in panels if each["title"] == "GPU hours")
    rows = ask(query.replace("${job}", "usher").replace("$__range", "31d"))
    labels = ("cluster_queue", "namespace", "pool", "user")
    counted = {tuple(map(row["metric"].get, labels)): float(row["value"][1]) for row in rows}
    ran = {("lab", namespace, "H100", "alice"): 8 * hours, (None, namespace, "H100", "bob"): 2 * hours}
    print(f"down for {down:.1f} s; ran {ran}; counted {counted}")
    assert counted == pytest.approx(ran, rel=0.02)
