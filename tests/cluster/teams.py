"""Teams of 8 GPUs each, so that tests which share a cluster never wait for each other's quota."""

import fcntl
import random
import secrets
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import yaml

from tests.cluster.handed import SLOW
from tests.harness import eventually
from tests.harness.manifests import GKE, GPU, ours, pod
from tests.harness.waiting import repeating

QUOTA = 8
QUEUES = [f"team-{number}" for number in range(16)]
POLICY = yaml.safe_load(Path(__file__).with_name("values.yaml").read_text())["policy"]
_QUEUE = {"quota": {"H100": QUOTA}, "preemptLowerPriority": True, "spec": {"cohortName": ""}}
VALUES = {"policy": POLICY, "kueue": {"clusterQueues": dict.fromkeys(QUEUES, _QUEUE)}}


def offer_gpus(cluster):
    """Give every node enough H100s for all the teams. No container can tell that there are none."""
    for node in cluster.list_real_nodes():
        cluster.patch(node, {"metadata": {"labels": {GKE: "nvidia-h100-80gb"}}})
        cluster.set_status(node, {"capacity": {GPU: str(QUOTA * len(QUEUES) // 2)}})


class Team:
    """A namespace, and the person who competes with the run under test for its quota."""

    def __init__(self, release, namespace):
        self.release, self.cluster, self.namespace = release, release.cluster, namespace
        self.most_gpus = 0

    def list_pods(self, labels=None):
        """Return the pods that are not the rival's."""
        return [
            each for each in self.cluster.list("Pod", self.namespace, labels=labels) if each.name != "rival"
        ]

    def wait_for_pods(self, phase, count=1, labels=None):
        """Return the pods in this phase, or "Gated", once there are that many."""

        def find():
            found = [each for each in self.list_pods(labels) if _read_phase(each) == phase]
            return found if len(found) >= count else None

        return eventually(find, SLOW, interval=0.5, message=f"fewer than {count} pods are {phase}")

    def wait_for_event(self, reason):
        """Return the message of the namespace's first Event with this reason."""
        found = eventually(
            lambda: self.cluster.list("Event", self.namespace, fields=f"reason={reason}"), SLOW, interval=1
        )
        return found[0]["message"]

    @contextmanager
    def rival(self, priority="normal"):
        """Another run holds all the GPUs during the block. With `high` it preempts the run that has them."""
        manifest = pod("rival", ours(priority=priority, max_run_time="1h"), cpu="10m", gpus=QUOTA)
        rival = self.cluster.create(self.cluster.runnable(manifest), self.namespace)
        eventually(lambda: _read_phase(self.cluster.get(rival)) == "Running", SLOW, interval=0.5)
        yield
        self.cluster.delete(rival)
        eventually(lambda: not self.cluster.find(rival), SLOW, interval=0.5)

    def spend_time_limit(self):
        """Have Kueue find that the running Workload has reached its limit, however long it took to start."""
        workloads = self.cluster.list("Workload", self.namespace)
        (running,) = (
            it for it in workloads if it.has_condition("Admitted") and not it.has_condition("Finished")
        )
        spent = {"accumulatedPastExecutionTimeSeconds": running["spec"]["maximumExecutionTimeSeconds"]}
        self.cluster.set_status(running, spent)

    def outage(self):
        """See `Installation.outage`. Only for a `spare_team`, whose release no other test uses."""
        return self.release.outage(self.namespace)

    def count_gpus(self):
        """Note how many GPUs the namespace's pods hold, but for those that have been told to stop."""
        with suppress(OSError):
            held = sum(
                int(container.get("resources", {}).get("limits", {}).get(GPU, 0))
                for each in self.cluster.list("Pod", self.namespace, fields="spec.nodeName!=")
                if _read_phase(each) in ("Pending", "Running")
                for container in each["spec"]["containers"]
            )
            self.most_gpus = max(self.most_gpus, held)


@contextmanager
def hire(release, name):
    """Yield a Team on a queue that no other process uses. Fails if its pods were ever past their quota."""
    cluster = release.cluster
    with _lock_queue() as queue:
        for earlier in cluster.list("Namespace", labels=f"example.com/team={queue}"):
            cluster.remove_namespace(earlier.name)
        labels = release.labels | {"example.com/team": queue}
        namespace = f"{name}-{secrets.token_hex(3)}"
        team = Team(
            release, cluster.make_namespace(namespace, labels=labels, annotations=ours(cluster_queue=queue))
        )
        try:
            with repeating(team.count_gpus, 1):
                yield team
        finally:
            cluster.remove_namespace(namespace)
    assert team.most_gpus <= QUOTA, f"pods held {team.most_gpus} GPUs on a quota of {QUOTA}"


@contextmanager
def _lock_queue():
    for queue in random.SystemRandom().sample(QUEUES, len(QUEUES)):
        with Path(tempfile.gettempdir(), f"{queue}.lock").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                continue
            yield queue
            return
    raise OSError(f"all {len(QUEUES)} teams are busy")


def _read_phase(pod):
    if "deletionTimestamp" in pod["metadata"]:
        return "Terminating"
    return "Gated" if pod["spec"].get("schedulingGates") else pod["status"]["phase"]
