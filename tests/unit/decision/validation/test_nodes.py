"""What is said of a run that Kueue would admit, and whose pods would then not run."""

import pytest

from kueue_usher import keys
from tests.harness.inventory import daemon_set, limit_range, node, resource_quota, runtime_class
from tests.harness.manifests import (
    GPU,
    app_wrapper,
    job,
    jobset,
    lws,
    ours,
    pod,
    runtime,
    sky_pod,
    sky_services,
    template,
    train_job,
)
from tests.harness.offline import Offline, configure_kueue
from tests.unit.scheduler import builders

H100 = {"gpu": "h100"}
TWO = [node("a", H100 | {"rack": "1"}), node("b", H100 | {"rack": "2"})]
A100 = {"A100": {"nodeLabels": {"gpu": "a100"}, "quota": 64}}
REMOTE = {"workers": [{"name": "east", "kubeconfigSecret": "east"}]}


def install(objects=TWO, *, fixed=True, entries=(), defaults=(), **kueue):
    policy = {
        "defaults": {"queue": "main", "fixedNodes": fixed, **dict(defaults)},
        "accelerators": {"H100": {"nodeLabels": H100, "quota": 64}} | dict(entries),
    }
    return Offline(policy, objects, kueue={"clusterQueues": {"shared": {}}, **kueue})


def judge(usher, manifest):
    """The reasons, each with "?" if the run is let through."""
    result = usher.create(manifest)
    return " ".join(reason + "?" * result.allowed for reason in result.reasons)


def list_excluded(result):
    assert result.reasons == []
    affinity = result.object["spec"]["template"]["spec"]["affinity"]["nodeAffinity"]
    (term,) = affinity["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"]
    return [value for each in term["matchExpressions"] for value in each["values"]]


def with_spec(manifest, **fields):
    return manifest | {"spec": manifest["spec"] | fields}


def in_stages():
    manifest = jobset(roles={"first": (2, template(gpus=8)), "second": (2, template(gpus=8))})
    manifest["spec"]["replicatedJobs"][1]["dependsOn"] = [{"name": "first", "status": "Complete"}]
    return manifest


RUNS = {
    "fits": (job(gpus=8, count=2), ""),
    "too large": (job(gpus=16), "PodTooLarge"),
    "no such node": (pod(gpus=1, nodeSelector={"rack": "3"}), "NoMatchingNode"),
    "a Job's pods can take turns": (job(gpus=8, count=3), "GangTooLarge?"),
    "an indexed Job": (with_spec(job(gpus=8, count=3), completionMode="Indexed"), "GangTooLarge"),
    "an indexed sweep": (
        with_spec(job(gpus=8, count=3), completionMode="Indexed", completions=9),
        "GangTooLarge?",
    ),
    "partial admission": (job(gpus=8, count=3, annotations={keys.MIN_PARALLELISM_ANNOTATION: "2"}), ""),
    "pod sets together": (
        jobset(roles={"a": (1, template(gpus=4)), "b": (2, template(gpus=5))}),
        "GangTooLarge",
    ),
    "pod sets in stages": (in_stages(), "GangTooLarge?"),
    "partial admission, with a sign": (
        job(gpus=8, count=3, annotations={keys.MIN_PARALLELISM_ANNOTATION: "+2"}),
        "",
    ),
    "a wrapped Job": (app_wrapper(wrapped=[job(gpus=8, count=3)]), "GangTooLarge?"),
    "each replica by itself": (lws(gpus=8, size=2, replicas=3), ""),
    "a replica": (lws(gpus=8, size=3), "GangTooLarge"),
    "a user's group, whose pods may differ": (pod(gpus=8, labels=ours(group="g", group_size=3)), ""),
}


@pytest.mark.parametrize(("manifest", "expected"), RUNS.values(), ids=RUNS)
def test_live_nodes_refuse_only_where_they_are_fixed(manifest, expected):
    assert judge(install(), manifest) == expected
    assert judge(install(fixed=False), manifest) == (expected and expected.rstrip("?") + "?")
    assert judge(install([node("cpu", gpus=0)]), manifest) == ""


@pytest.mark.parametrize(("status", "expected"), [("Complete", "GangTooLarge?"), ("Ready", "GangTooLarge")])
def test_a_train_job_takes_turns_if_its_runtime_does(status, expected):
    steps = runtime(jobs={"data": (None, template(gpus=8)), "node": ("trainer", template(gpus=8))})
    steps["spec"]["template"]["spec"]["replicatedJobs"][1]["dependsOn"] = [{"name": "data", "status": status}]
    assert judge(install([*TWO, steps]), train_job(on=steps, nodes=2)) == expected


@pytest.mark.parametrize(("is_on", "expected"), [(True, ""), (False, "ExceedsResourceQuota?")])
def test_a_job_shrinks_to_a_resource_quota_only_with_partial_admission(is_on, expected):
    usher = configure_kueue(
        install([*TWO, resource_quota({"pods": "2"})]), feature_gates={"PartialAdmission": is_on}
    )
    assert judge(usher, job(gpus=1, count=3, annotations={keys.MIN_PARALLELISM_ANNOTATION: "2"})) == expected


def test_a_launch_is_one_gang():
    assert judge(install([*TWO, *sky_services("sky", 3)]), sky_pod("sky", gpus=8)) == "GangTooLarge"


def test_the_message_names_the_largest_pod_that_would_fit():
    assert install([*TWO, daemon_set(cpu=2)], fixed=False).create(job(gpus=8, cpu=95)).warnings == [
        'kueue-usher: on "H100", no node has room for a pod of 95 cpu; the largest that would '
        f"fit has 8 {GPU}, 94 cpu, so use smaller pods (not certain: an autoscaler may add other nodes)"
    ]


def test_a_flavor_with_no_node_may_yet_hold_a_run():
    usher = install(entries={"B200": {"nodeLabels": {"gpu": "b200"}, "quota": 16}})
    assert judge(usher, job(gpus=16)) == ""
    assert judge(usher, job(gpus=16, labels=ours(accelerator="H100"))) == "PodTooLarge"


@pytest.mark.parametrize(("spot", "expected"), [({}, "PodTooLarge"), ({GPU: 16}, "")])
def test_a_declared_node_refuses_with_no_live_one(spot, expected):
    pools = [
        {"name": "kept", "nodeLabels": {"kept": "1"}},
        {"name": "spot", "nodeLabels": {"spot": "1"}, "node": spot},
    ]
    usher = install([], fixed=False, entries={"H100": {"nodeLabels": H100, "node": {GPU: 8}, "pools": pools}})
    assert judge(usher, job(gpus=16)) == expected


@pytest.mark.parametrize(
    ("settings", "count", "expected"),
    [
        (ours(topology="rack", topology_mode="required"), 2, "TopologyTooSmall"),
        (ours(topology="rack"), 2, ""),
        (ours(topology="rack"), 3, "GangTooLarge"),
    ],
)
def test_a_topology_is_judged_as_kueue_will(settings, count, expected):
    assert judge(install(topologyLevels=["rack"]), job(gpus=8, count=count, labels=settings)) == expected


@pytest.mark.parametrize(
    ("labels", "expected"),
    [({"gpu": "none"}, "FlavorsContradict?"), ({"pool": "cpu"}, "FlavorsContradict"), ({"rack": "1"}, "")],
)
def test_flavors_of_two_resource_groups_must_share_a_node(labels, expected):
    groups = builders.group(general={"cpu": 99}), builders.group(h100={"gpu": 8})
    flavors = builders.flavor("general", nodeLabels=labels), builders.flavor("h100", nodeLabels=H100)
    kueues = [
        {"apiVersion": "kueue.x-k8s.io/v1beta2", **each}
        for each in (*flavors, builders.queue(*groups, name="shared"))
    ]
    objects = [*kueues, *TWO, node("c", {"pool": "cpu"}, gpus=0)]
    assert (
        judge(Offline({"defaults": {"queue": "main", "fixedNodes": True}}, objects), job(gpus=1)) == expected
    )


def test_only_a_certain_finding_sends_a_run_to_the_remote_queue():
    queues = {fixed: install(fixed=fixed, remote=REMOTE).create(job(gpus=16)) for fixed in (False, True)}
    assert (queues[False].labels[keys.QUEUE_LABEL], queues[False].reasons) == ("main", ["PodTooLarge"])
    assert (queues[True].labels[keys.QUEUE_LABEL], queues[True].reasons) == ("remote", [])


def test_on_problem_warn_lets_it_through():
    assert judge(install(defaults={"onProblem": "warn"}), job(gpus=16)) == "PodTooLarge?"


HIGH = {"matchExpressions": [{"scopeName": "PriorityClass", "operator": "In", "values": ["high"]}]}
QUOTA, RANGE = "ExceedsResourceQuota?", "ViolatesLimitRange?"
KATA = {"runtimeClassName": "kata"}
NAMESPACES = {
    "within quota": ([resource_quota({"cpu": 2, "pods": 2})], job(count=2), ""),
    "beyond it": ([resource_quota({f"requests.{GPU}": 8})], job(gpus=8, count=2), QUOTA),
    "all replicas count": ([resource_quota({"pods": 3})], lws(size=2, replicas=2), QUOTA),
    "another priority": ([resource_quota({"pods": 0}, scopeSelector=HIGH)], job(priorityClassName="low"), ""),
    "that priority": (
        [resource_quota({"pods": 0}, scopeSelector=HIGH)],
        job(priorityClassName="high"),
        QUOTA,
    ),
    "no deadline": ([resource_quota({"pods": 0}, scopes=["Terminating"])], pod(), ""),
    "a deadline": (
        [resource_quota({"pods": 0}, scopes=["Terminating"])],
        pod(activeDeadlineSeconds=9),
        QUOTA,
    ),
    "best effort": ([resource_quota({"pods": 0}, scopes=["BestEffort"])], job(cpu=0), QUOTA),
    "a limit is compulsory": ([resource_quota({"limits.cpu": 9}), limit_range()], job(), QUOTA),
    "a default gives it": ([resource_quota({"limits.cpu": 9}), limit_range(default={"cpu": 2})], job(), ""),
    "a default counts": (
        [resource_quota({"limits.cpu": 3}), limit_range(default={"cpu": 2})],
        job(count=2),
        QUOTA,
    ),
    "above max": ([limit_range(max={"cpu": 2})], job(cpu=3), RANGE),
    "below min": ([limit_range(min={"cpu": 2})], job(cpu=1), RANGE),
    "above the default limit": ([limit_range(default={"cpu": 2})], job(cpu=3), RANGE),
    "a ratio": ([limit_range(default={"cpu": 3}, maxLimitRequestRatio={"cpu": 2})], job(cpu=1), RANGE),
    "a pod's max": ([limit_range("Pod", max={GPU: 4})], job(gpus=8), RANGE),
    "a default beyond the nodes": (
        [limit_range(defaultRequest={"cpu": 97})],
        job(cpu=0, gpus=1),
        "PodTooLarge",
    ),
    "overhead": (
        [runtime_class(overhead={"podFixed": {"cpu": 1}})],
        job(cpu=96, gpus=1, **KATA),
        "PodTooLarge",
    ),
    "overhead counts once": (
        [runtime_class(overhead={"podFixed": {"cpu": 1}})],
        pod(cpu=95, gpus=1, overhead={"cpu": 1}, **KATA),
        "",
    ),
    "a runtime's nodes": (
        [runtime_class(scheduling={"nodeSelector": {"kata": "1"}})],
        job(gpus=1, **KATA),
        "NoMatchingNode",
    ),
    "no such runtime": ([runtime_class("other")], job(**KATA), "RuntimeClassUnusable?"),
    "no runtime is known": ([], job(**KATA), ""),
}


@pytest.mark.parametrize(("objects", "manifest", "expected"), NAMESPACES.values(), ids=NAMESPACES)
def test_what_the_api_server_adds_and_forbids_is_foreseen(objects, manifest, expected):
    assert judge(install([*TWO, *objects]), manifest) == expected


def test_a_flavor_is_not_ruled_out_for_a_taint_that_the_runtime_class_tolerates():
    taint = {"key": "sandbox", "effect": "NoSchedule"}
    scheduling = {"nodeSelector": {"sandbox": "1"}, "tolerations": [taint]}
    nodes = [node("a", H100 | {"sandbox": "1"}, taints=[taint]), node("b", {"gpu": "a100"})]
    usher = install([*nodes, runtime_class(scheduling=scheduling)], entries=A100)
    assert list_excluded(usher.create(job(gpus=1, **KATA))) == ["a100"]


def test_a_flavor_is_ruled_out_for_domains_that_are_too_small():
    nodes = [*TWO, *(node(name, {"gpu": "a100", "rack": "3"}) for name in "cd")]
    usher = install(nodes, entries=A100, topologyLevels=["rack"])
    required = ours(topology="rack", topology_mode="required")
    assert list_excluded(usher.create(job(gpus=8, count=2, labels=required))) == ["h100"]


def test_an_accelerators_node_holds_for_a_flavor_that_spans_its_pools():
    pools = [
        {"name": "a", "nodeLabels": {"pool": "a"}},
        {"name": "b", "nodeLabels": {"pool": "b"}, "node": {GPU: 8}},
    ]
    usher = install(entries={"H100": {"nodeLabels": H100, "node": {GPU: 4}, "pools": pools}})
    find_node = usher.source.policy.catalog.find_node
    assert [find_node(labels, [GPU]) for labels in (H100, H100 | {"pool": "a"}, {})] == [
        {GPU: 8000},
        {GPU: 4000},
        {},
    ]


def test_an_accelerator_that_autoscales_is_not_taken_for_fixed():
    usher = install(entries={"H100": {"nodeLabels": H100, "quota": 64, "autoscales": True}})
    assert judge(usher, job(gpus=16)) == "PodTooLarge?"
