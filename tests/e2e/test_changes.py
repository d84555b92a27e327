"""No change of values gives a pool out twice, under Helm or as Argo CD applies the chart."""

import json
import re
from contextlib import contextmanager, nullcontext
from functools import partial

import pytest

from kueue_usher import keys
from kueue_usher.policy.parse import merge_values
from tests.e2e.changing import AppliedRelease, finish, read_admitted, submit, wait_for_admitted
from tests.e2e.scheduling import add_gpu_nodes, wait_for_nodes, wait_for_queues, wait_for_refusal
from tests.harness import CHART, ProcessError, Release, consistently, eventually, read_refusal
from tests.harness.kueue import IS_OLDEST
from tests.harness.manifests import GPU
from tests.unit.chart.changes import (
    CHANGES,
    HANDOVERS,
    KEPT,
    PLAIN,
    TOPOLOGY,
    Change,
    build,
    pool,
    report_held,
    share_out,
)

if IS_OLDEST:  # Its API calls the field `cohort`.
    renamed = json.loads(json.dumps(CHANGES).replace("cohortName", "cohort"))
    CHANGES = {name: Change(*fields) for name, fields in renamed.items()}

EITHER_WAY = pytest.mark.parametrize("make", [Release, AppliedRelease], ids=["helm", "applied"])
L4 = {"policy": {"accelerators": {"L4": {"nodeLabels": {"gpu": "l4"}, "quota": 4}}}}
# The guard refuses the others under Helm as under any tool.
SUMMED = {name: it for name, it in CHANGES.items() if it.held and it.reason in ("", "FlavorMoved")}
UNRELEASED = "has not yet given up its quota"


@pytest.fixture(autouse=True)
def _reset(cluster):
    yield
    cluster.reset()


def refuses(words):
    return pytest.raises(ProcessError, match=words) if words else nullcontext()


def route(values, target="shared"):
    """Send `vision-*` to this ClusterQueue, and the other namespaces to `shared`."""
    entries = [{"name": "main", "clusterQueue": target, "namespaces": ["vision-*"]}]
    entries.append({"name": "main", "clusterQueue": "shared"})
    defaults = {"queue": "main", "accelerator": "H100"}
    return merge_values(values, {"policy": {"defaults": defaults, "localQueues": entries}})


def start(cluster, make, values):
    """Install on four times the pool's nodes, so that only quota holds work back."""
    add_gpu_nodes(cluster, {"a": 8}, {"gpu": "h100", "pool": "r1"}, taint="example.com/x:PreferNoSchedule")
    release = make(cluster, values)
    release.start_controller()
    wait_for_queues(cluster)
    return release


def list_names(cluster, kind):
    return {each.name for each in cluster.list(kind)}


def hold(cluster, change):
    for queue in cluster.list("ClusterQueue"):
        flavors = [each["name"] for each in queue["spec"]["resourceGroups"][0]["flavors"]]
        amount = (change.held or {"shared": 8, "tas": 8}).get(queue.name, 0)
        cluster.set_status(queue, report_held(next(each for each in flavors if each != "usher-cpu"), amount))


def read_shares(cluster):
    """Return each ClusterQueue's quota of the first pool."""
    pools = {
        each.name: each["spec"]["resourceGroups"][0]["flavors"][1] for each in cluster.list("ClusterQueue")
    }
    return {
        name: it["nominalQuota"]
        for name, each in pools.items()
        for it in each["resources"]
        if it["name"] == GPU
    }


def wait_for_guard(cluster):
    """The API server takes a moment to load it."""
    layout = {"metadata": {"annotations": {f"{keys.PREFIX}queues": "nobody"}}}
    patch = partial(cluster.patch, "ClusterQueue", layout, "vision", dry_run=True)
    eventually(lambda: "denied request" in read_refusal(patch))


@contextmanager
def refusing(cluster, name):
    """Make the API server refuse each write of this ClusterQueue, as a typo or a policy engine would."""
    rule = {
        "apiGroups": ["*"],
        "apiVersions": ["*"],
        "operations": ["UPDATE"],
        "resources": ["clusterqueues"],
    }
    specs = {
        "ValidatingAdmissionPolicy": {
            "matchConstraints": {"resourceRules": [rule | {"resourceNames": [name]}]},
            "validations": [{"expression": "false"}],
        },
        "ValidatingAdmissionPolicyBinding": {"policyName": "refusing", "validationActions": ["Deny"]},
    }
    head = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": "refusing"}}
    made = [cluster.create(head | {"kind": kind, "spec": spec}) for kind, spec in specs.items()]
    touch = partial(cluster.patch, "ClusterQueue", {"metadata": {"labels": {"a": "b"}}}, name, dry_run=True)
    try:
        eventually(lambda: read_refusal(touch))
        yield
    finally:
        for each in made:
            cluster.delete(each)
        eventually(lambda: not read_refusal(touch))


def list_unsafe(cluster, values):
    done = cluster.usher("plan", "-f-", "-ojson", input=json.dumps(values), check=False)
    return [
        (each["reason"], each["subject"]) for each in json.loads(done.stdout)["problems"] if each["unsafe"]
    ]


def list_starts(changes):
    return list({json.dumps(each.before): each.before for each in changes}.values())


class TestTheGuard:
    """With no Kueue, so that a queue's status says what the test has written."""

    @pytest.fixture(scope="class")
    @staticmethod
    def cluster(make_cluster):
        cluster = make_cluster(controllers=False)
        yield cluster
        cluster.stop()

    @pytest.mark.parametrize("before", list_starts(CHANGES.values()))
    def test_it_refuses_what_plan_calls_unsafe(self, cluster, before):
        release = AppliedRelease(cluster, before, replicas=0)

        def check(objects, advice):
            # Each must be refused by itself, since an apply goes on after a refusal.
            judged = [each for each in objects if f"{keys.PREFIX}flavors" in str(each["metadata"])]
            refusals = release.list_refusals(judged or objects)
            said = "\n".join(refusals)
            # In a dry run no queue loses its quota, so a safe change may hold back one that gains.
            waiting = 0 if advice else said.count(UNRELEASED)
            assert len(refusals) == said.count("denied request") == len(judged) * bool(advice) + waiting, said
            assert bool(refusals) == bool(advice or waiting), said
            assert advice in said
            return True

        # An unsafe one comes first, to see that the API server has loaded the policy.
        changes = [
            each for each in CHANGES.values() if each.before == before and each.reason != "FlavorImmutable"
        ]
        for change in sorted(changes, key=lambda each: not each.reason):
            hold(cluster, change)
            eventually(partial(check, release.render(change.after), change.advice))
            if change.reason:
                check(release.render(merge_values(change.after, {"kueue": {"allowUnsafeChanges": True}})), "")

    @pytest.mark.parametrize("before", list_starts(HANDOVERS.values()))
    def test_a_queue_gains_only_what_the_others_have_lost(self, cluster, before):
        release = AppliedRelease(cluster, before, replicas=0)
        wait_for_guard(cluster)
        for name, handover in HANDOVERS.items():
            if handover.before == before:
                queues = [each for each in release.render(handover.after) if each["kind"] == "ClusterQueue"]
                refusals = "\n".join(release.list_refusals(queues))
                held_back = re.findall(rf'"(\w+)" is (?:invalid|forbidden).*{UNRELEASED}', refusals)
                assert (tuple(held_back), refusals.count("denied")) == (handover.held_back, len(held_back)), (
                    name
                )

    @pytest.mark.parametrize(
        "make", [Release, partial(Release, helm=3), AppliedRelease], ids=["helm4", "helm3", "applied"]
    )
    def test_a_failed_write_gives_nothing_out_twice(self, cluster, make):
        release, swapped = make(cluster, share_out([16], [0]), replicas=0), share_out([0], [16])
        wait_for_guard(cluster)
        with refusing(cluster, "vision"):
            assert list_unsafe(cluster, swapped) == [("WriteRejected", "clusterqueue/vision")]
            with refuses(UNRELEASED):
                release.upgrade(swapped)
        assert read_shares(cluster) == {"vision": "16", "speech": "0"}
        assert list_unsafe(cluster, swapped) == []
        release.upgrade(swapped)
        assert read_shares(cluster) == {"vision": "0", "speech": "16"}

    def test_a_conflict_gives_nothing_out_twice(self, cluster):
        release = Release(cluster, share_out([16], [0]), replicas=0)
        wait_for_guard(cluster)
        for policy in ("Hold", "None"):
            cluster.patch("ClusterQueue", {"spec": {"stopPolicy": policy}}, "vision")
        retired = HANDOVERS["retire a team"].after
        assert list_unsafe(cluster, retired) == [("WriteConflicts", "clusterqueue/vision")]
        with refuses("conflict"):
            release.upgrade(retired)
        assert read_shares(cluster) == {"vision": "16", "speech": "0"}
        release.upgrade(retired, "--force-conflicts")
        assert read_shares(cluster) == {"vision": "0", "speech": "16"}

    @pytest.mark.parametrize("helm", [3, 4], ids=["helm3", "helm4"])
    def test_a_rollback_that_writes_the_gainer_first_is_finished_as_the_manual_says(self, cluster, helm):
        first = share_out([4], [12])
        release = Release(cluster, first, replicas=0, helm=helm)
        release.upgrade(share_out([12], [4]))
        wait_for_guard(cluster)
        with refuses(UNRELEASED):
            release.rollback()
        assert read_shares(cluster) == {"vision": "4", "speech": "4"}
        if helm == 3:
            manifest = cluster.helm("get", "manifest", "usher", "-n", release.namespace, version=3).stdout
            cluster.kubectl("apply", "--validate=false", "-f-", input=manifest)
        else:
            release.upgrade(first)
        assert read_shares(cluster) == {"vision": "4", "speech": "12"}

    @pytest.mark.parametrize("before", list_starts(SUMMED.values()))
    def test_helm_adds_up_what_the_queues_hold(self, cluster, before):
        release = Release(cluster, before, replicas=0)
        command = ("upgrade", "usher", CHART, "-n", release.namespace, "-f-", "--dry-run=server")
        command += ("--disable-openapi-validation",)
        for name, change in SUMMED.items():
            if change.before == before:
                hold(cluster, change)
                with refuses("" if change.helm_allows else change.advice):
                    assert cluster.helm(*command, input=change.after).stdout, name

    @pytest.mark.parametrize("helm", [3, 4], ids=["helm3", "helm4"])
    def test_a_refused_upgrade_leaves_the_queues_and_the_policy(self, cluster, helm):
        def read():
            return release.find_policy()["data"], cluster.list("ClusterQueue"), cluster.list("ResourceFlavor")

        release = Release(cluster, build(**TOPOLOGY, **KEPT), replicas=0, helm=helm)
        wait_for_guard(cluster)
        cluster.set_status(cluster.get("ClusterQueue", "shared"), report_held("usher-h100", 8))
        before = read()
        with refuses("kueue.flavorNames: {POOL: usher-h100}"):
            release.upgrade(build(pool("a", "r1")))
        with refuses("kubectl delete resourceflavor usher-h100"):
            release.upgrade(build(**KEPT))
        assert read() == before

    @pytest.mark.parametrize("helm", [3, 4], ids=["helm3", "helm4"])
    def test_a_rollback_brings_back_an_accelerator_and_a_team(self, cluster, helm):
        def read_specs():
            return {each.name: each["spec"] for each in cluster.list("ClusterQueue")}

        first = merge_values(build(priorityClasses={"low": 1}), L4)
        release = Release(cluster, first, replicas=0, helm=helm)
        before = read_specs()
        release.upgrade(CHANGES["drop a team"].after)
        assert read_specs()["vision"]["stopPolicy"] == "Hold"
        release.rollback()
        assert read_specs() == before
        assert keys.RETIRED_ANNOTATION not in cluster.get("ClusterQueue", "vision").annotations

    def test_a_rollback_leaves_no_team_behind_that_lends(self, cluster):
        release = Release(cluster, PLAIN, replicas=0)
        release.upgrade(CHANGES["add a team"].after)
        old = cluster.helm(
            "template",
            "usher",
            CHART,
            "-n",
            release.namespace,
            "-f-",
            "-s",
            "templates/configmap.yaml",
            input=PLAIN,
        )
        eventually(
            lambda: (
                cluster.kubectl(
                    "replace", "--dry-run=server", "-f-", input=old.stdout, check=False
                ).returncode
            )
        )
        with refuses("drop ClusterQueue speech"):
            release.rollback()


def test_what_the_values_have_dropped_goes(cluster):
    release = Release(cluster, merge_values(build(**TOPOLOGY), L4), replicas=0)
    release.start_controller()
    release.upgrade(CHANGES["drop a team"].after)
    eventually(lambda: not cluster.list("Topology"), 120)
    assert list_names(cluster, "ClusterQueue") == {"shared"}
    assert list_names(cluster, "ResourceFlavor") == {"usher-cpu", "usher-h100"}


@pytest.mark.real_kueue
@EITHER_WAY
@pytest.mark.parametrize("heir", ["shared", "seeing"], ids=["drop", "rename"])
def test_a_teams_running_work_counts_until_it_ends(cluster, make, heir):
    share = {"quota": {"H100": 12}}
    release = start(cluster, make, route(build(clusterQueues={"shared": {}, "vision": share}), "vision"))
    vision, other = cluster.make_namespace("vision-{}"), cluster.make_namespace()
    submit(cluster, vision, "running", 12)
    wait_for_admitted(cluster, running=("vision", 12))
    submit(cluster, vision, "waiting", 8)
    wait_for_refusal(cluster, vision)

    after = route(build(clusterQueues={"shared": {}} | ({heir: share} if heir != "shared" else {})), heir)
    if make is AppliedRelease:
        with refuses("Retire it first"):
            release.upgrade(after)
        release.upgrade(merge_values(after, {"kueue": {"clusterQueues": {"vision": {"retired": True}}}}))
    release.upgrade(after)
    eventually(lambda: cluster.get("LocalQueue", "main", vision)["spec"]["clusterQueue"] == heir, 60)
    submit(cluster, other, "small", 4)
    held = {"running": ("vision", 12), "small": ("shared", 4)}
    wait_for_admitted(cluster, **held)
    consistently(lambda: read_admitted(cluster) == held, 3)

    finish(cluster, vision, "running")
    wait_for_admitted(cluster, waiting=(heir, 8), small=("shared", 4))
    eventually(lambda: not cluster.find("ClusterQueue", "vision"), 60)


@pytest.mark.real_kueue
@EITHER_WAY
def test_a_pool_keeps_count_through_new_names_and_a_topology(cluster, make):
    release, namespace = start(cluster, make, route(PLAIN)), cluster.make_namespace()
    submit(cluster, namespace, "running", 12)
    pods = wait_for_nodes(cluster, namespace, 3)
    eventually(lambda: cluster.get("ClusterQueue", "shared")["status"]["reservingWorkloads"])

    for name, more in (("a", {}), ("b", {}), ("b", TOPOLOGY)):
        with refuses("kueue.flavorNames"):
            release.upgrade(route(build(pool(name, "r1"), **more)))
        release.upgrade(route(build(pool(name, "r1"), **more, flavorNames={f"H100/{name}": "usher-h100"})))
        wait_for_queues(cluster)
        submit(cluster, namespace, "waiting", 8)
        wait_for_refusal(cluster, namespace)
        consistently(lambda: read_admitted(cluster) == {"running": ("shared", 12)}, 1)
        finish(cluster, namespace, "waiting")
        eventually(lambda: len(cluster.list("Workload", namespace)) == 1)

    submit(cluster, namespace, "small", 4)
    assert wait_for_nodes(cluster, namespace, 4).items() > pods.items()

    # Kueue lets nothing in a flavor with a topology change, so it is made again under its name.
    cluster.kubectl("delete", "resourceflavor", "usher-h100", "--wait=false")
    cluster.patch("ResourceFlavor", {"metadata": {"finalizers": None}}, "usher-h100")
    release.upgrade(route(build(pool("b", "r1"), flavorNames={"H100/b": "usher-h100"})))
    wait_for_queues(cluster)
    submit(cluster, namespace, "waiting", 8)
    wait_for_refusal(cluster, namespace)
    wait_for_admitted(cluster, running=("shared", 12), small=("shared", 4))
    finish(cluster, namespace, "running")
    wait_for_admitted(cluster, waiting=("shared", 8), small=("shared", 4))


@pytest.mark.real_kueue
def test_a_queue_preempts_its_own_work_only_when_told_to(cluster):
    values = route(build(clusterQueues={"shared": {}}, priorityClasses={"low": 1, "high": 2}))
    release, namespace = start(cluster, Release, values), cluster.make_namespace()
    submit(cluster, namespace, "low", 16, priority="low")
    wait_for_admitted(cluster, low=("shared", 16))
    submit(cluster, namespace, "high", 8, priority="high")
    wait_for_refusal(cluster, namespace)
    wait_for_admitted(cluster, low=("shared", 16))
    preempting = merge_values(
        values, {"kueue": {"clusterQueues": {"shared": {"preemptLowerPriority": True}}}}
    )
    foretold = cluster.usher("plan", "-f-", input=json.dumps(preempting)).stdout
    assert f"stop 1 run in ClusterQueue shared at once: Job {namespace}/low" in " ".join(foretold.split())
    release.upgrade(preempting)
    with cluster.kubelet.running(namespace):
        wait_for_nodes(cluster, namespace, 2, "job-name=high")
