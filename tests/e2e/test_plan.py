"""`plan` on a real cluster: what it says beforehand is what Helm and the webhook then do."""

import json

import pytest

from kueue_usher import keys
from kueue_usher.documents import read_document
from kueue_usher.jobs.kinds import KINDS
from tests.docs.pages import find_block
from tests.e2e.manual import assert_image_is_named, follows, wait_for_queue
from tests.harness import ApiError, ProcessError, eventually, queues
from tests.harness.manifests import GKE, GPU, job, ours, pod, sky_pod, sky_services
from tests.unit.commands.plan.scenes import NODES, POOLS, VALUES, edit

NEW = edit(
    policy={
        "defaults": {"priority": "low"},
        "accelerators": {"H100": {"pools": [POOLS[0] | {"quota": 8}, POOLS[1]]}},
    }
)


def plan(cluster, values, *args):
    done = cluster.usher("plan", "-f", "-", "-o", "json", *args, input=json.dumps(values), check=False)
    assert done.returncode in (0, 1), done.stderr
    return done.returncode, json.loads(done.stdout)


@pytest.fixture
def nodes(cluster):
    for node in NODES:
        cluster.create(node)
    yield
    cluster.purge(["Node"])


@pytest.mark.parametrize("is_released", [False, True], ids=["this release", "the last release"])
def test_a_plan_foretells_each_answer(request, cluster, nodes, install, namespace, is_released):
    old = request.getfixturevalue("released") if is_released else None
    release = install(VALUES, **({"chart": old.chart, "command": old.command} if old else {}))
    manifests = {
        "plain": job("plain", gpus=1),
        "chosen": job("chosen", ours(priority="normal"), gpus=1),
        "large": job("large", count=2, gpus=7),
    }
    for each in (
        *manifests.values(),
        *sky_services("sky", 2),
        sky_pod("sky", gpus=1),
        sky_pod("sky", 1, gpus=1),
    ):
        cluster.create(each, namespace)
    if cluster.can_check("kueue"):  # Kueue then writes its flavor's selector into each.
        eventually(
            lambda: sum(it.has_condition("Admitted") for it in cluster.list("Workload", namespace)) >= 3, 60
        )
    assert plan(cluster, VALUES) == (0, {"workloads": [], "queues": [], "problems": []})

    status, found = plan(cluster, NEW)
    runs = {each["name"]: each for each in found["workloads"]}
    assert (status, {name: each["allowed"] for name, each in runs.items()}) == (
        1,
        {"large": False, "plain": True, "sky-head": True},
    )
    assert (
        runs["plain"]["changes"]
        == runs["sky-head"]["changes"]
        == {"priority": {"before": "normal", "after": "low"}}
    )
    (queue,) = found["queues"]
    assert [(it["name"], it["before"], it["after"]) for it in queue["quotas"]] == [
        ("H100/reserved", "12", "4")
    ]
    assert plan(cluster, NEW, "-n", "default")[1]["workloads"] == []

    def submit_again(name):
        return cluster.create(
            manifests[name] | {"metadata": manifests[name]["metadata"] | {"name": "again"}},
            namespace,
            dry_run=True,
        )

    release.upgrade(NEW)
    assert [submit_again(name).labels[keys.PRIORITY_LABEL] for name in ("plain", "chosen")] == [
        "low",
        "normal",
    ]
    with pytest.raises(ApiError) as refusal:
        submit_again("large")
    assert old or runs["large"]["message"] in refusal.value.message


def test_what_it_says_would_make_helm_fail_does(cluster, nodes, install):
    cluster.create(queues.priority_class("low"))
    status, found = plan(cluster, VALUES)
    assert status == 1
    assert [each["subject"] for each in found["problems"] if each["unsafe"]] == ["workloadpriorityclass/low"]
    with pytest.raises(ProcessError, match="WorkloadPriorityClass"):
        install(VALUES, replicas=0, wait=False)
    cluster.purge(["WorkloadPriorityClass"])
    assert plan(cluster, VALUES)[0] == 0


@pytest.mark.parametrize(
    ("values", "args", "message"),
    [
        ("polcy: {}", [], 'did you mean "policy"'),
        ("", [], "no values"),
        ("{}", ["-n", "defualt"], 'no namespace "defualt" (did you mean "default"?)'),
    ],
)
def test_bad_input_exits_with_2_and_one_line(cluster, values, args, message):
    done = cluster.usher("plan", "-f", "-", *args, input=values, check=False)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert message in done.stderr


def test_the_manuals_role_is_enough_and_less_exits_with_2(cluster, namespace):
    role = read_document(find_block("docs/commands.md", "yaml", "apiVersion:"), "role")
    others = {kind.group for kind in KINDS.values()} - {"", "apps", "batch"}
    rules = [*role["rules"], {"apiGroups": sorted(others), "resources": ["*"], "verbs": ["list"]}]
    role = cluster.create(role | {"rules": rules})
    cluster.kubectl("create", "serviceaccount", "reader", "-n", namespace)
    bound = [f"--clusterrole={role.name}", f"--serviceaccount={namespace}:reader"]
    cluster.kubectl("create", "clusterrolebinding", role.name, *bound)
    user = {"token": cluster.create_token("reader", namespace)}
    command = ["plan", "-f", "-", "--kubeconfig", cluster.control_plane.write_kubeconfig("reader", user)]

    def ask():
        return cluster.usher(*command, input="{}", check=False)

    eventually(lambda: ask().stdout == "These values change no live run's answer and no quota.\n", 60)
    cluster.patch(role, {"rules": [each for each in rules if each["apiGroups"] != ["batch"]]})
    refused = eventually(lambda: (done := ask()).returncode == 2 and done.stderr, 60)
    assert 'cannot list resource "jobs"' in refused
    cluster.delete("ClusterRoleBinding", role.name)
    cluster.delete(role)


@follows("docs/adopting.md")
def test_adopting_a_busy_cluster_and_going_back(cluster, shell):
    h100 = {GKE: "nvidia-h100-80gb"}
    for name in ("gpu-1", "gpu-2"):
        cluster.kubelet.add_node(name, capacity={GPU: 8}, labels=h100)
    cluster.create(queues.flavor("h100", nodeLabels=h100))
    own = cluster.create(queues.cluster_queue("shared", {"h100": {GPU: "16"}}))
    notebook = cluster.create(pod("notebook", gpus=2, schedulerName="by-hand"), "research")
    binding = {
        "apiVersion": "v1",
        "kind": "Binding",
        "metadata": {"name": "notebook"},
        "target": {"name": "gpu-1"},
    }
    cluster.create(binding, "research")
    sweep = job("sweep", count=4, gpus=8, schedulingGates=[{"name": "example.com/data"}])
    cluster.create(sweep, "research")

    shell.follow(through="discover")
    with pytest.raises(ProcessError) as failure:
        shell.follow(through="plan")
    # The page wraps it as a terminal would.
    assert (
        str(failure.value).partition("exited 1:")[2].split() == find_block("docs/adopting.md", "text").split()
    )
    cluster.delete("Job", "sweep", "research")
    shell.write("values.yaml", find_block("docs/adopting.md", "yaml"))
    assert "0 would be denied. 0 unsafe changes" in shell.follow(through="plan")

    shell.follow(through="label namespace")
    assert_image_is_named(shell.release)
    eventually(lambda: cluster.create(sweep, "research", dry_run=True).warnings)
    assert keys.QUEUE_LABEL not in cluster.create(sweep, "research").labels
    eventually(lambda: cluster.list("Event", "research", labels=f"{keys.PREFIX}mode=audit"))
    assert "would have denied 1 submission in namespace research" in shell.follow(through="doctor")
    cluster.delete("Job", "sweep", "research")

    assert "queue: none -> main" in shell.follow(through="plan")
    shell.follow(through="helm upgrade")
    wait_for_queue(cluster, "main")
    queued = cluster.create(job("train", gpus=8), "research")

    shell.follow(through="annotate")
    wait_for_queue(cluster, None)
    shell.follow()
    assert cluster.get(queued).labels[keys.QUEUE_LABEL] == "main"
    assert cluster.get(notebook)["metadata"].get("deletionTimestamp") is None
    assert cluster.get(own)["spec"] == own["spec"]
