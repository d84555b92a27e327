"""Kyverno's admission controller beside kueue-usher, with a policy that sets the same labels."""

import base64
import json
import os
import statistics
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from bench import create
from bench.load import CLIENTS, Server, WrongAnswerError, compare, exchange, send
from bench.nodes import build_nodes
from bench.report import in_ms, write_table
from bench.samples import FLYTE, LAUNCH_NODES, SAMPLES, SKYPILOT
from bench.stage import HERE, select_namespace, set_stage
from bench.traffic import Traffic
from kueue_usher import keys
from kueue_usher.admission.patch import apply_patch
from tests.harness import crds, eventually, loopback
from tests.harness.process import Process

BINARY, CRDS = "USHER_TEST_KYVERNO", "USHER_TEST_KYVERNO_CRDS"
HOME = "kyverno"
KYVERNO = "Kyverno"
# It will not start without these.
NAMES = [f"KYVERNO_{each}" for each in ("NAMESPACE", "SERVICEACCOUNT_NAME", "DEPLOYMENT", "POD_NAME")]
NAMES += ["INIT_CONFIG", "METRICS_CONFIG"]


def run(sizes):
    if not (os.environ.get(BINARY) and os.environ.get(CRDS)):
        return f"## Beside Kyverno\n\nNot measured: set {BINARY} and {CRDS}.\n"
    with set_stage() as stage, _start(stage) as (kyverno, its_namespace):
        stage.create_all(build_nodes())
        namespaces, servers = stage.make_namespaces(4), (stage.ours, kyverno)
        rows = [_compare_cpu(Traffic(stage, each, namespaces), each, servers, sizes) for each in SAMPLES]
        ways = {create.OURS: namespaces[0], KYVERNO: its_namespace}
        for sample, runs in ((SKYPILOT, sizes.created_pods // LAUNCH_NODES), (FLYTE, sizes.created_pods)):
            times = create.time_runs(stage, ways, sample, runs, counting=ways).values()
            medians = map(statistics.median, times)
            rows.append(_judge(f"Creating a {sample.title}", *medians, partial(in_ms, digits=1)))
        memory = (each.read_resident_mib() for each in servers)
        rows.append(_judge("Resident memory", *memory, "{:.0f} MiB".format))

    method = (
        "Kyverno's admission controller has one ClusterPolicy, which was checked to set the same labels and "
        f"group size. Its reports, Events and metrics are off. CPU is per review, with {CLIENTS} clients: "
        f"the median of {sizes.rounds} rounds in which the two take turns. Creating a pod is the median time "
        f"through the API server, for one client. SkyPilot's pods come in launches of {LAUNCH_NODES}. Memory "
        "is read at the end."
    )
    return write_table("Beside Kyverno", method, ("Measure", "kueue-usher", KYVERNO, "Times ours"), rows)


def _judge(title, ours, theirs, write):
    return title, write(ours), write(theirs), f"{theirs / ours:.1f}"


def _compare_cpu(traffic, sample, servers, sizes):
    def try_on(server):
        return lambda: send(server, traffic.build(count, launches=sizes.new_launches))

    count, (review,) = sizes.new_launches * LAUNCH_NODES, traffic.build(1)
    ours, theirs = (_read_terms(each, review) for each in servers)
    if ours != theirs:
        raise WrongAnswerError(f"we gave a {sample.title} {ours}, and Kyverno {theirs}")
    costs = compare(sizes.rounds, {each: try_on(each) for each in servers})
    return _judge(f"CPU: {sample.title}", *costs.values(), in_ms)


def _read_terms(server, review):
    (response,), _ = exchange(server, [review])
    meta = apply_patch(json.loads(review)["request"]["object"], base64.b64decode(response["patch"]))[
        "metadata"
    ]
    return meta["labels"], meta["annotations"].get(keys.GROUP_COUNT_ANNOTATION)


@contextmanager
def _start(stage):
    """Yield its server, and the one namespace whose objects the API server sends to it."""
    cluster, host, port = stage.cluster, loopback.LOCALHOST, loopback.pick_port()
    files = sorted(Path(os.environ[CRDS]).rglob("*.yaml"))
    cluster.install_crds([crd for path in files for crd in crds.read_documents(path)])
    token = cluster.create_admin_token(HOME, HOME)
    namespace = cluster.make_namespace("vision-{}-production", managed=False)
    config = {"webhooks": json.dumps({"namespaceSelector": select_namespace(namespace)})}
    cluster.create(
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": HOME}, "data": config}, HOME
    )
    cluster.create(*crds.read_documents(HERE / "kyverno.yaml"))
    flags = {
        "kubeconfig": cluster.control_plane.write_kubeconfig(HOME, {"token": token}),
        "serverIP": f"{host}:{port}",
        "webhookServerHost": host,
        "webhookServerPort": port,
        "caSecretName": "ca",
        "tlsSecretName": "tls",
        # It listens only on loopback, and calls nothing but the API server.
        "metricsHost": host,  # This port is open even with no metrics.
        "metricsPort": loopback.pick_port(),
        "disableMetrics": "true",
        "controllerRuntimeMetricsAddress": 0,
        "enableTracing": "false",
        "enableTuf": "false",
        "registryCredentialHelpers": "",
        # The least work that it can do for a review, and no waiting for its own limit on API calls.
        "admissionReports": "false",
        "omitEvents": "PolicyApplied,PolicySkipped",
        "v": 0,
        "clientRateLimitQPS": 1000,
    }
    command = [os.environ[BINARY], *(f"--{name}={value}" for name, value in flags.items())]
    process = Process(command, cluster.folder / "kyverno.log", dict.fromkeys(NAMES, HOME))
    try:
        process.wait_until(lambda: cluster.find("Secret", "tls", HOME))
        eventually(lambda: stage.is_admitting(namespace), 180)
        ca = base64.b64decode(cluster.find("Secret", "ca", HOME)["data"]["tls.crt"]).decode()
        yield Server(process.pid, host, port, host, ca, "/mutate/fail"), namespace
    finally:
        process.kill()
