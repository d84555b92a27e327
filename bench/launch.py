"""One large SkyPilot launch over two replicas."""

import math
import time

from bench.report import at_most, judge, write_table
from bench.samples import SKYPILOT, fill, list_launch_pods, number_runs
from bench.stage import set_stage
from kueue_usher import keys

REPLICAS = 2
THREADS = 16  # As in SkyPilot.
READS_PER_LOOK_UP = 3  # The Services, the pods and the Workload.


def run(sizes):
    nodes = sizes.launch_nodes
    with set_stage(replicas=REPLICAS) as stage:
        release, (namespace,), (number,) = stage.release, stage.make_namespaces(1), number_runs(1)
        manifests = list_launch_pods(fill(SKYPILOT.load(), number), nodes)
        stage.create_services(namespace, number, nodes)
        earlier, started = len(release.read_requests()), time.monotonic()
        pods = stage.create_all(manifests, namespace, THREADS)
        seconds = time.monotonic() - started
        reads = sum(
            each.verb in ("get", "list") and bool(each.resource) for each in release.read_requests()[earlier:]
        )
        shares = [int(each.read_metric("usher_reviews_total")) for each in release.replicas]

    groups = {pod.labels.get(keys.GROUP_LABEL) for pod in pods} - {None}
    members = sum(pod.annotations.get(keys.GROUP_COUNT_ANNOTATION) == str(nodes) for pod in pods)
    rows = [
        ("Pods created", len(pods)),
        ("Groups", f"{len(groups)} (1: {judge(len(groups) == 1)})"),
        ("Pods with the right group size", f"{members} (all: {judge(members == nodes)})"),
        ("Reviews by each replica", " + ".join(map(str, shares))),
        ("Time", f"{seconds:.1f} s"),
        ("API reads", at_most(reads, READS_PER_LOOK_UP * REPLICAS * math.ceil(seconds), digits=0)),
    ]
    method = (
        f"{THREADS} threads create the pods through the API server, whose audit log gives the reads. They "
        f"should grow with the time and not with the pods: {READS_PER_LOOK_UP} a second for each of "
        f"{REPLICAS} replicas."
    )
    return write_table(f"A launch of {nodes} nodes", method, ("Measure", "Result"), rows)
