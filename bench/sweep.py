"""One namespace's sweep of SkyPilot launches over two replicas, and a neighbour's launches beside it."""

import time

from bench.report import judge, write_table
from bench.samples import SKYPILOT, fill, list_launch_pods
from bench.stage import set_stage
from kueue_usher import keys
from tests.harness import ApiError
from tests.harness.sweep import Sweep

REPLICAS = 2
NEIGHBOURS = 10
SUBMITTER = "system:serviceaccount:skypilot:api-server"


def run(sizes):
    columns = [_measure(sizes, user) for user in (SUBMITTER, None)]
    method = (
        f"{sizes.sweep_launches} launches of two nodes in one namespace, and {NEIGHBOURS} in another. "
        f"Each pod has a connection of its own, and all are sent at once to {REPLICAS} replicas with the "
        "default timeout. A create that the API server's flow control turns away is sent again; "
        "`system:masters` is exempt from that control."
    )
    header = ("Measure", "A service account", "`system:masters`")
    rows = [(title, *(each[title] for each in columns)) for title in columns[0]]
    return write_table(f"A sweep of {sizes.sweep_launches} launches", method, header, rows)


def _measure(sizes, user):
    with set_stage(replicas=REPLICAS) as stage:
        release, (noisy, quiet) = stage.release, stage.make_namespaces(2)
        pods = list_launch_pods(fill(SKYPILOT.load(), "0"), 2)

        def build_pod(launch, place):
            meta = pods[place]["metadata"]
            name = f"{launch}-{meta['name'].rpartition('-')[2]}"
            labels = meta["labels"] | {keys.SKYPILOT_CLUSTER_LABEL: launch}
            return pods[place] | {"metadata": meta | {"name": name, "labels": labels}}

        client = stage.cluster.as_user(user) if user else stage.cluster
        sweep = Sweep(client, {noisy: sizes.sweep_launches, quiet: NEIGHBOURS}, build_pod)
        earlier, started = len(release.read_requests()), time.monotonic()
        launches = sweep.launch()
        seconds = time.monotonic() - started
        requests = sum(
            each.verb != "watch" and bool(each.resource) for each in release.read_requests()[earlier:]
        )
        slowest = max(each["microseconds"] for each in release.read_logs() if each["message"] == "review")

    refused = [str(each) for pods in launches for each in pods if isinstance(each, ApiError)]
    return {
        "Pods created": 2 * len(launches) - len(refused),
        "Pods refused": f"{len(refused)} (0: {judge(not refused)}) {''.join(refused[:1])}",
        "Answers of 429 from flow control": sweep.postponed,
        "Time": f"{seconds:.1f} s",
        "Slowest review": f"{slowest / 1e6:.1f} s",
        "API requests": requests,
    }
