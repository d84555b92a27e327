"""People take turns, with the real Kueue and the lab of docs/sharing.md."""

import json
import os
from collections import Counter
from statistics import median

import pytest
import yaml

from kueue_usher import keys
from kueue_usher.keys import QUEUE_LABEL
from kueue_usher.policy.parse import merge_values
from kueue_usher.policy.personal import name_personal
from tests.docs.pages import find_block
from tests.e2e.scheduling import wait_for_queues
from tests.harness import ApiError, eventually
from tests.harness.kueue import IS_OLDEST
from tests.harness.manifests import job, jobset, lws, ours, pod, server, sky_pod, sky_services

pytestmark = pytest.mark.real_kueue
LAB = yaml.safe_load(find_block("docs/sharing.md", "yaml"))
FIRST_COME = merge_values(LAB, {"policy": {"localQueues": [{"name": "main", "clusterQueue": "lab"}]}})
OTHERS = ("bob", "carol", "dan", "eve")


@pytest.fixture(scope="module", autouse=True)
def _record_use(cluster):
    cluster.kueue.configure(yaml.safe_load(find_block("docs/sharing.md", "text")))


class Lab:
    """Runs are pods of one GPU that end when they are told to, so starts are counted and not timed."""

    def __init__(self, cluster, namespace):
        self.cluster, self.namespace, self.started, self._ended = cluster, namespace, [], 0
        wait_for_queues(cluster)
        eventually(lambda: cluster.find("LocalQueue", "main", namespace))

    def login(self, user):
        return self.cluster.as_user(user, ["system:masters"])

    def submit(self, user, name, labels=None, gpus=1):
        return self.login(user).create(pod(f"{user}-{name}", labels, gpus=gpus), self.namespace)

    def list_queues(self):
        return {each.name: each for each in self.cluster.list("LocalQueue", self.namespace)}

    def wait_for_line(self, count):
        eventually(
            lambda: self.cluster.get("ClusterQueue", "lab")["status"]["pendingWorkloads"] == count, 300
        )

    def wait_for_starts(self, count):
        def look():
            pods = self.cluster.list(
                "Pod", self.namespace, labels=keys.PODSET_LABEL, fields="status.phase=Pending"
            )
            self.started += [each.name for each in pods if each.name not in self.started]
            return len(self.started) >= count

        eventually(look, 120, interval=0.1)

    def free_slot(self):
        """End the oldest run, and return the one that takes its place."""
        oldest = self.cluster.get("Pod", self.started[self._ended], self.namespace)
        self.cluster.kubelet.set_phase(oldest, "Succeeded")
        self._ended += 1
        self.wait_for_starts(len(self.started) + 1)
        return self.started[-1]


@pytest.mark.skipif(IS_OLDEST, reason="Kueue 0.14 rounds recent use down, so turns need a later one")
def test_turns_outlast_a_hold_a_change_of_values_and_the_webhook(cluster, install, namespace):
    release, lab = install(LAB), Lab(cluster, namespace)
    assert "admissionFairSharing" not in cluster.usher("doctor", check=False).stdout

    # A dry run makes no queue. A first run starts, and its manifest can be applied again.
    lab.login("nobody").create(job(), namespace, dry_run=True)
    manifest, alices = job(labels={QUEUE_LABEL: "main"}), name_personal(namespace, "main", "alice", "normal")
    made = lab.login("alice").apply(manifest, namespace)
    eventually(lambda: not cluster.get(made)["spec"]["suspend"], 60)
    assert lab.login("bob").apply(manifest, namespace).labels[QUEUE_LABEL] == alices
    assert lab.list_queues().keys() == {"main", "debug", alices}
    cluster.delete(made)
    cluster.purge(["Pod", "Workload"], namespace)

    # A lane holds.
    with pytest.raises(ApiError, match=r"debug.*\b2\b"):
        lab.submit("alice", "large", ours(queue="debug"), gpus=3)

    # Each run takes all 16 GPUs. The group is one Workload, though two people make it.
    for name in "abc":
        lab.submit("alice", name, gpus=16)
        lab.wait_for_starts(1)
    for user in ("bob", "carol"):
        lab.submit(user, "half", ours(group="both", group_size=2), gpus=8)
    lab.wait_for_line(3)
    bumped = cluster.patch("Pod", {"metadata": {"labels": ours(priority="high")}}, "alice-c", namespace)
    high = eventually(lambda: lab.list_queues()[bumped.labels[QUEUE_LABEL]]["status"] and bumped, 60)
    assert lab.list_queues()[high.labels[QUEUE_LABEL]]["spec"]["fairSharing"] == {"weight": "1e6"}

    for policy, line in (("Hold", 0), ("None", 3)):
        cluster.patch("LocalQueue", {"spec": {"stopPolicy": policy}}, "main", namespace)
        eventually(lambda it=policy: lab.list_queues()[alices]["spec"]["stopPolicy"] == it, 60)
        lab.wait_for_line(line)
    assert lab.free_slot() == "alice-c"
    assert lab.free_slot() in ("bob-half", "carol-half")
    lab.wait_for_starts(4)

    # With the value off, the queue that is empty goes. Without the webhook, the last run still starts.
    release.upgrade(FIRST_COME)
    eventually(lambda: high.labels[QUEUE_LABEL] not in lab.list_queues(), 90)
    release.replica.kill()
    cluster.kubelet.set_phase(cluster.get("Pod", "bob-half", namespace), "Succeeded")
    cluster.kubelet.set_phase(cluster.get("Pod", "carol-half", namespace), "Succeeded")
    lab.wait_for_starts(5)
    assert lab.started[-1] == "alice-b"


@pytest.mark.skipif(IS_OLDEST, reason="Kueue 0.14 rounds recent use down, so turns need a later one")
def test_the_lender_takes_back_the_run_that_is_called_borrowed(cluster, install, make_namespace):
    install(LAB)
    lab, other = Lab(cluster, make_namespace()), Lab(cluster, make_namespace())
    ended = lab.submit("alice", "ended", gpus=16)
    lab.wait_for_starts(1)
    cluster.kubelet.set_phase(ended, "Succeeded")

    # Her first queue has used the most, though its run is the smallest and the oldest.
    lab.submit("alice", "small", gpus=4)
    lab.wait_for_starts(2)
    lab.submit("bob", "urgent", ours(priority="high"), gpus=6)
    lab.wait_for_starts(3)
    other.submit("alice", "elsewhere", gpus=6)
    other.wait_for_starts(1)
    listed = json.loads(cluster.usher("runs", "-A", "-o", "json").stdout)
    assert [each["name"] for each in listed if each["borrowed"]] == ["alice-small"]

    lab.submit("carol", "try", ours(queue="debug"), gpus=2)
    lab.wait_for_starts(4)
    pods = cluster.list("Pod", labels=QUEUE_LABEL)
    left = {each.name for each in pods if "deletionTimestamp" not in each["metadata"]}
    assert left == {"alice-ended", "bob-urgent", "alice-elsewhere", "carol-try"}


def test_a_first_run_starts_though_the_webhook_ends_with_its_review(cluster, install, namespace):
    release, lab = install(LAB), Lab(cluster, namespace)
    lab.submit("alice", "first")
    release.replica.kill()
    lab.wait_for_starts(1)
    assert name_personal(namespace, "main", "alice", "normal") in lab.list_queues()


@pytest.mark.real_jobset
@pytest.mark.real_lws
def test_other_kinds_start_from_their_own_queues(cluster, install, namespace):
    install(LAB, replicas=2)
    lab, named = Lab(cluster, namespace), {QUEUE_LABEL: "main"}
    manifests = [jobset("set", named), lws("lws", named), server("Deployment", "web", named, replicas=1)]
    for each in manifests:
        lab.login("alice").apply(each, namespace)
    shared = lab.login(f"system:serviceaccount:{namespace}:sky")
    for each in (*sky_services("sky", 2), *(sky_pod("sky", n, {"skypilot-user": "bob"}) for n in (0, 1))):
        shared.create(each, namespace)

    def list_admitted():
        found = (each for each in cluster.list("Workload", namespace) if each.has_condition("Admitted"))
        return sorted(each["spec"]["queueName"] for each in found)

    wanted = sorted(name_personal(namespace, "main", each, "normal") for each in ("alice", "bob", "", ""))
    eventually(lambda: list_admitted() == wanted, 120)
    for each in manifests:
        before = cluster.get(each["kind"], each["metadata"]["name"], namespace)
        assert lab.login("carol").apply(each, namespace).labels == before.labels
    assert list_admitted() == wanted


@pytest.mark.skipif(not os.environ.get("USHER_TEST_SWEEP"), reason="opt-in: set USHER_TEST_SWEEP=1")
@pytest.mark.timeout(1200)
@pytest.mark.parametrize("values", [LAB, FIRST_COME], ids=["perUser", "without"])
def test_four_people_behind_a_sweep(cluster, install, namespace, values):
    install(values)
    lab = Lab(cluster, namespace)
    for index in range(200):
        lab.submit("alice", index)
    lab.wait_for_starts(16)
    lab.wait_for_line(184)
    theirs = [lab.submit(user, index).name for index in range(10) for user in OTHERS]
    lab.wait_for_line(224)
    listed = json.loads(cluster.usher("runs", "-n", namespace, "-o", "json").stdout)
    foreseen = {each["name"]: each for each in listed if each["position"]}
    while not set(theirs) <= set(lab.started):
        lab.free_slot()
    shares = Counter(each.partition("-")[0] for each in lab.started[:50])
    wait = median(lab.started.index(each) - 15 for each in theirs)
    print(f"\nfirst 50 starts: {dict(shares)}; the others' median wait: {wait} runs' ends")
    off = max(abs(lab.started.index(each) - 15 - foreseen[each]["position"]) for each in theirs)
    print(f"their places in `runs` were off by at most {off}")
    assert ("recent use" in foreseen["alice-199"]["message"]) == (values is LAB)
    assert off < 8  # Four people have used almost the same, so they may swap places.
    if values is FIRST_COME:
        assert (shares, wait > 184) == ({"alice": 50}, True)
        return
    assert (shares["alice"], wait < 25) == (16, True)
    assert all(shares[each] in range(7, 11) for each in OTHERS)

    late = {lab.submit("frank", "first").name, lab.submit("alice", "urgent", ours(priority="high")).name}
    lab.wait_for_line(242 - len(lab.started))
    assert {lab.free_slot(), lab.free_slot()} == late
    # Now that alice has used `high`, it still goes before someone who has used far less than she has.
    lab.submit("frank", "second")
    lab.submit("alice", "again", ours(priority="high"))
    lab.wait_for_line(244 - len(lab.started))
    assert [lab.free_slot(), lab.free_slot()] == ["alice-again", "frank-second"]
