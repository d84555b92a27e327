"""Claims on devices, through a real API server. The real Kueue's verdicts are recorded for a unit test."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from kueue_usher import keys
from kueue_usher.api.quantity import parse_quantity
from tests.e2e.test_kinds import serving
from tests.harness import ApiError, eventually, queues
from tests.harness.manifests import GPU, job, ours, owned_by, pod
from tests.unit.decision.claiming import (
    CONFIG,
    DIRECT,
    H100,
    QUEUES,
    RECORDING,
    TEMPLATES,
    WORKLOADS,
    ask,
    claim_template,
    claiming,
)

VALUES = {
    "policy": {
        "defaults": {"queue": "main"},
        "rules": [{"match": {"kinds": "Deployment", "accelerators": "H100"}, "enabled": True}],
        "accelerators": {
            "A100": {"nodeLabels": {"pool": "a100"}, "quota": 64},
            "H100": {"deviceClass": H100, "nodeLabels": {"pool": "h100"}, "quota": 8},
        },
        "localQueues": [{"name": "main", "clusterQueue": "charted"}],
    },
    "kueue": {"clusterQueues": {"charted": {}}, "extraResources": ["example.com/credits"]},
}


@pytest.fixture(scope="module")
def cluster(cluster):
    cluster.kueue.configure(CONFIG)
    return cluster


@pytest.fixture
def team(release, cluster, make_namespace):
    name = make_namespace(labels={"resource.kubernetes.io/admin-access": "true"})
    for each in TEMPLATES:
        cluster.create(each, name)
    eventually(lambda: cluster.find("LocalQueue", "main", name))
    return name


def list_admitted(cluster, namespace):
    return [each for each in cluster.list("Workload", namespace) if each.has_condition("Admitted")]


def read_verdict(workload):
    if admission := workload.get("status", {}).get("admission"):
        usage = (each["resourceUsage"] for each in admission["podSetAssignments"])
        return [{name: parse_quantity(amount) // 1000 for name, amount in each.items()} for each in usage]
    conditions = workload.get("status", {}).get("conditions", [])
    return "inadmissible" if any(each["reason"] == "Inadmissible" for each in conditions) else None


@pytest.mark.real_kueue
@pytest.mark.real_jobset
def test_kueue_charges_what_was_recorded_and_never_admits_what_we_refuse(cluster, team):
    for each in QUEUES:
        cluster.create(each)
    cluster.create(queues.local_queue("ample"), team)
    warned = set()
    for name, each in WORKLOADS.items():
        meta = each["metadata"] | {"labels": ours(queue="ample"), "annotations": ours(on_problem="warn")}
        if "Kueue would never admit" in str(cluster.create(each | {"metadata": meta}, team).warnings):
            warned.add(name)

    def read_verdicts():
        workloads = cluster.list("Workload", team)
        found = {each["metadata"]["ownerReferences"][0]["name"]: read_verdict(each) for each in workloads}
        return len(found) == len(WORKLOADS) and all(found.values()) and found

    verdicts = eventually(read_verdicts, 120)
    RECORDING.confirm(verdicts)
    assert warned == {name for name, verdict in verdicts.items() if verdict == "inadmissible"}


def test_a_claim_is_steered_checked_and_admitted_on_its_accelerators_flavor(cluster, team):
    with pytest.raises(ApiError, match='names ResourceClaim "my-gpu"; use a ResourceClaimTemplate'):
        cluster.create(pod(**DIRECT), team)
    with pytest.raises(ApiError, match="can never give more than 8"):
        cluster.create(job(count=3, **claiming("four")), team)
    assert cluster.create(job(count=2, **claiming("four")), team).warnings == []
    if cluster.can_check("kueue"):
        (workload,) = eventually(lambda: list_admitted(cluster, team))
        (assigned,) = workload["status"]["admission"]["podSetAssignments"]
        assert (assigned["flavors"][GPU], assigned["resourceUsage"][GPU]) == ("usher-h100", "8")


def test_a_template_may_come_after_its_job(cluster, team):
    (warning,) = cluster.create(job(labels=ours(accelerator="H100"), **claiming("later")), team).warnings
    assert 'ResourceClaimTemplate "later" does not exist yet' in warning
    cluster.create(claim_template("later", ask()), team)
    assert cluster.create(job("next", **claiming("later")), team, dry_run=True).warnings == []
    if cluster.can_check("kueue"):
        (workload,) = eventually(lambda: list_admitted(cluster, team), 90)
        assert workload["status"]["admission"]["podSetAssignments"][0]["flavors"][GPU] == "usher-h100"


def test_a_servers_claim_reaches_a_rule_about_its_accelerator(cluster, team):
    idle = serving("ReplicaSet", {})
    owner = cluster.create(idle | {"spec": idle["spec"] | {"replicas": 0}}, team)
    owners = owned_by("apps/v1", "ReplicaSet", owner.name, owner["metadata"]["uid"])

    def submit(**pods):
        manifest = pod(owners=owners, **pods)
        return eventually(lambda: cluster.create(manifest, team, dry_run=True))  # Kueue's cache may lag.

    assert submit(**claiming("one")).labels[keys.QUEUE_LABEL] == "main"
    assert keys.QUEUE_LABEL not in submit(**claiming("nics")).labels


def test_only_claims_cost_a_read_and_no_pod_of_a_burst_goes_without(release, cluster, team):
    def submit(manifest):
        return cluster.create(manifest, team, dry_run=True)

    before = release.read_metric("usher_lookups_total", outcome="ok")
    submit(job(gpus=1))
    assert release.read_metric("usher_lookups_total", outcome="ok") == before
    with ThreadPoolExecutor(16) as pool:
        created = list(pool.map(submit, [pod(**claiming("one"))] * 100))
    assert {each["spec"]["nodeSelector"]["pool"] for each in created} == {"h100"}


def test_doctor_and_explain_read_the_cluster(release, cluster, team):
    assert "no accelerator lacks a flavor with quota" in cluster.usher("doctor", check=False).stdout
    explained = cluster.usher("explain", "-n", team, "-", input=job(count=3, **claiming("four")), check=False)
    assert "can never give more than 8" in " ".join(explained.stdout.split()), explained.stderr


def test_without_the_permissions_a_claim_is_only_warned_of(release, cluster, team):
    role = release.find("ClusterRole")
    kept = [each for each in role["rules"] if each["apiGroups"] != ["resource.k8s.io"]]
    cluster.patch(role, {"rules": kept})
    try:
        (warning,) = eventually(lambda: cluster.create(job(**claiming("one")), team, dry_run=True).warnings)
        assert 'ResourceClaimTemplate "one" cannot be read' in warning
    finally:
        cluster.patch(role, {"rules": role["rules"]})
