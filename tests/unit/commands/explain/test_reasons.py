"""What offline `explain` concludes, and from which facts."""

import jsonpatch
import pytest

from tests.unit.commands.explain.commands import (
    QUEUE,
    VALUES,
    build,
    build_job,
    build_launch,
    build_pod_spec,
    explain,
    read_labels,
)

BARE = "policy: {defaults: {queue: main, priority: normal}}"
OPTED_IN = {"kueue-usher.io/managed": "true"}
COUNT = "kueue.x-k8s.io/pod-group-total-count"
GROUP = "kueue.x-k8s.io/pod-group-name"


def build_kueue(kind, name, spec=None):
    return build(kind, name, spec, "kueue.x-k8s.io/v1beta2")


def test_a_setting_has_its_value_its_source_and_what_it_overrode(tmp_path):
    namespace = build(
        "Namespace", "a-production", labels=OPTED_IN, annotations={"kueue-usher.io/priority": "low"}
    )
    job = build_job(namespace="a-production")
    (entry,) = explain(tmp_path, [job, namespace])
    assert entry["settings"]["priority"] == {
        "value": "high",
        "source": "rule production",
        "overrode": [
            {"value": "low", "source": "namespace annotation kueue-usher.io/priority"},
            {"value": "normal", "source": "defaults"},
        ],
    }
    assert entry["settings"]["remoteQueue"] == {"value": None, "source": "", "overrode": []}
    assert (entry["kind"], entry["name"], entry["message"], entry["notes"]) == ("Job", "train", "", [])
    assert read_labels(entry)[QUEUE] == "main"
    assert jsonpatch.apply_patch(job, entry["patch"]) == entry["object"]


def test_a_patched_object_is_left_alone_and_tells_where_its_labels_came_from(tmp_path):
    (first,) = explain(tmp_path, [build_job(gpus=8)])
    (second,) = explain(tmp_path, [first["object"]])
    assert (second["patch"], second["object"]) == ([], first["object"])
    assert any("queue from defaults" in note for note in second["notes"])


@pytest.mark.parametrize(
    ("job", "reason"),
    [
        (build_job(labels={QUEUE: "mian"}), "QueueMissing"),
        (build_job(labels={"kueue-usher.io/priority": "urgent"}), "PriorityMissing"),
        (build_job(gpus=64), "ExceedsQuota"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_check_is_made_from_the_values_or_reported_as_not_made(tmp_path, job, reason):
    (known,) = explain(tmp_path, [job])
    assert not known["allowed"]
    assert [each["reason"] for each in known["problems"]] == [reason]
    assert known["message"].startswith("kueue-usher: ")
    assert known["object"] == job
    (unknown,) = explain(tmp_path, [job], values=BARE)
    assert unknown["allowed"]
    for fact in ("no LocalQueues", "no classes", "its ClusterQueue"):
        assert any(fact in line for line in unknown["unchecked"])


def test_kueues_objects_in_the_files_are_facts(tmp_path):
    flavor = {"name": "any", "resources": [{"name": "cpu", "nominalQuota": "500m"}]}
    group = {"coveredResources": ["cpu"], "flavors": [flavor]}
    queues = [
        build_kueue("LocalQueue", "main", {"clusterQueue": "small"}),
        build_kueue("ClusterQueue", "small", {"namespaceSelector": {}, "resourceGroups": [group]}),
        build_kueue("ResourceFlavor", "any"),
    ]
    job = build_job()
    job["spec"]["template"]["spec"]["containers"][0]["resources"] = {"requests": {"cpu": 1}}
    (entry,) = explain(tmp_path, [job, *queues], values=BARE)
    assert "500m" in entry["message"]


def test_kueues_configuration_in_the_files_is_a_fact(tmp_path):
    config = build("ConfigMap", "kueue-manager-config")
    config["data"] = {"controller_manager_config.yaml": "integrations: {frameworks: [pod]}"}
    (entry,) = explain(tmp_path, [build_job(), config])
    assert ([each["reason"] for each in entry["problems"]], entry["unchecked"]) == (["IntegrationOff"], [])


@pytest.mark.parametrize(
    ("selector", "is_queued"),
    [
        ("null", True),
        ("{matchLabels: {a: b}, matchExpressions: [{key: c, operator: In, values: [d]}]}", True),
        ("{matchLabels: {kubernetes.io/metadata.name: another}}", False),
    ],
)
def test_a_namespace_that_the_files_lack_opts_in_unless_its_name_rules_it_out(tmp_path, selector, is_queued):
    values = VALUES.replace("policy:", f"policy:\n  namespaceSelector: {selector}")
    values = values.replace("{main: {}}", "{main: {namespaceSelector: {matchLabels: {team: unknown}}}}")
    (entry,) = explain(tmp_path, [build_job()], "-n", "research", values=values)
    assert (entry["allowed"], entry["namespace"], QUEUE in read_labels(entry)) == (
        True,
        "research",
        is_queued,
    )
    assert any("taken as opted in" in note for note in entry["notes"]) == is_queued


def test_a_namespace_in_the_files_is_taken_as_it_is(tmp_path):
    (entry,) = explain(tmp_path, [build("Namespace", "default"), build_job()])
    assert (entry["untouched"], entry["patch"]) == ("its namespace has not opted in", [])


def test_a_launchs_services_give_its_size(tmp_path):
    roles = ["head", "worker1", "worker2"]
    entries = explain(tmp_path, build_launch(roles, reversed(roles)))
    assert {
        (read_labels(each)[GROUP], each["object"]["metadata"]["annotations"][COUNT]) for each in entries
    } == {("sky-00000000", "3")}


def test_a_pod_that_copies_a_sibling_shows_the_size_too(tmp_path):
    _, second = explain(tmp_path, build_launch(["head", "worker1"], ["head", "worker1"]))
    assert second["settings"]["groupSize"] == {"value": 2, "source": "sibling sky-head", "overrode": []}


def test_without_its_services_a_launchs_size_is_not_guessed(tmp_path):
    for entry in explain(tmp_path, [*build_launch([], ["head", "worker1"]), build("Service", "unrelated")]):
        assert entry["allowed"]
        assert GROUP not in read_labels(entry)
        assert any("no Services were given" in line for line in entry["unchecked"])


def test_a_gap_in_the_services_is_denied(tmp_path):
    (entry,) = explain(tmp_path, build_launch(["head", "worker2"], ["head"]))
    assert "sky-worker1 does not exist" in entry["message"]


def test_earlier_pods_take_the_places_in_a_group(tmp_path):
    labels = {"kueue-usher.io/group": "pair", "kueue-usher.io/group-size": "2"}
    pod = build("Pod", None, build_pod_spec(), labels=labels, generateName="pair-")
    assert [each["allowed"] for each in explain(tmp_path, [pod] * 3)] == [True, True, False]


@pytest.mark.parametrize(("phase", "priority"), [("Running", "low"), ("Failed", "normal")])
def test_a_new_pod_copies_a_live_one_that_was_saved_from_a_cluster(tmp_path, phase, priority):
    *services, head, worker = build_launch(["head", "worker1"], ["head", "worker1"])
    (earlier,) = explain(
        tmp_path, [*services, head], values=VALUES.replace("priority: normal", "priority: low")
    )
    saved = earlier["object"] | {"status": {"phase": phase}}
    saved["metadata"]["uid"] = "1"
    entry, _ = explain(tmp_path, [*services, worker, saved])
    assert entry["settings"]["priority"]["value"] == priority


def test_a_group_whose_workload_is_in_the_files_but_not_its_pods_has_ended(tmp_path):
    manifests = [*build_launch(["head", "worker1"], ["head"]), build_kueue("Workload", "sky-00000000")]
    (entry,) = explain(tmp_path, manifests)
    assert [each["reason"] for each in entry["problems"]] == ["GroupEnded"]


def test_a_cluster_queue_without_its_flavors_denies_no_topology(tmp_path):
    quotas = [{"name": resource, "nominalQuota": 8} for resource in ("cpu", "nvidia.com/gpu")]
    group = {"coveredResources": ["cpu", "nvidia.com/gpu"], "flavors": [{"name": "any", "resources": quotas}]}
    queues = [
        build_kueue("LocalQueue", "main", {"clusterQueue": "main"}),
        build_kueue("ClusterQueue", "main", {"namespaceSelector": {}, "resourceGroups": [group]}),
    ]
    job = build_job(gpus=8, labels={"kueue-usher.io/topology": "rack"})
    (entry,) = explain(tmp_path, [job, *queues], values=BARE)
    assert (entry["message"], entry["warnings"]) == ("", [])
    assert any("no ResourceFlavors" in line for line in entry["unchecked"])


def test_earlier_jobs_take_the_quota_and_the_rest_overflow(tmp_path):
    values = VALUES + "  remote: {workers: [{name: east, kubeconfigSecret: east}]}"
    jobs = [build_job(name, 8, labels={"kueue-usher.io/accelerator": "A100"}) for name in "ab"]
    entries = explain(tmp_path, jobs, values=values)
    assert [read_labels(each)[QUEUE] for each in entries] == ["main", "remote"]
    assert "it does not fit in queue main now" in entries[1]["notes"]


def test_rules_about_users_need_to_be_told_who_submits(tmp_path):
    values = VALUES.replace('{namespaces: "*-production"}', "{users: ana, groups: oncall}")
    (anonymous,) = explain(tmp_path, [build_job()], values=values)
    assert any("--as" in line for line in anonymous["unchecked"])
    (named,) = explain(tmp_path, [build_job()], "--as", "ana", "--as-group", "oncall", values=values)
    assert [each["settings"]["priority"]["value"] for each in (anonymous, named)] == ["normal", "high"]


def test_a_cron_job_is_explained_by_its_job(tmp_path):
    template = {"metadata": {"labels": {"kueue-usher.io/priority": "low"}}, "spec": build_job()["spec"]}
    misplaced = {"kueue-usher.io/queue": "other"}
    (entry,) = explain(
        tmp_path, [build("CronJob", "nightly", {"jobTemplate": template}, "batch/v1", labels=misplaced)]
    )
    assert (entry["kind"], entry["name"], entry["object"]["kind"]) == ("CronJob", "nightly", "Job")
    assert read_labels(entry).items() >= {QUEUE: "main", "kueue.x-k8s.io/priority-class": "low"}.items()
    assert "move it to spec.jobTemplate.metadata" in entry["notes"][0]


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet"])
@pytest.mark.parametrize(
    ("own", "on_template", "untouched"),
    [
        ({}, {}, "not enabled"),
        ({}, {"kueue-usher.io/enabled": "true"}, ""),
        ({QUEUE: "main", "kueue-usher.io/max-run-time": "1h"}, {}, ""),
    ],
    ids=["by default", "enabled", "as a whole"],
)
def test_a_serving_kind_is_explained_by_its_pod_unless_it_has_keys_itself(
    tmp_path, kind, own, on_template, untouched
):
    template = {"metadata": {"labels": on_template}, "spec": build_pod_spec()}
    values = VALUES.replace("queue: main,", "queue: main, allowOptOut: false,")
    (entry,) = explain(
        tmp_path, [build(kind, "web", {"template": template}, "apps/v1", labels=own)], values=values
    )
    assert entry["allowed"]
    assert untouched in entry["untouched"]
    assert bool(entry["patch"]) == (not untouched)


@pytest.mark.parametrize(
    ("sample", "queues", "size", "accelerator"),
    [
        ("argo-metaflow-step-pod", ["main"], None, None),
        ("flyte-task-pod-a100", ["main"], None, "A100"),
        ("metaflow-job", ["main"], None, None),
        ("metaflow-jobset", ["main"], None, None),
        ("skypilot-1-node", ["main"], None, None),
        ("skypilot-2-nodes-queue-label", ["user-queue"] * 2, "2", None),
        ("skypilot-4-nodes-h100", ["main"] * 4, "4", "H100"),
        ("skypilot-jobs-controller", [None], None, None),
        ("skypilot-native-kueue", ["user-queue"] * 2, "2", None),
    ],
)
def test_recorded_submissions(tmp_path, samples, sample, queues, size, accelerator):
    values = VALUES.replace("low: 1", "low-priority: 1").replace(
        "localQueues: [", "replaceLabels: [k8s.amazonaws.com/accelerator]\n  localQueues: ["
    )
    values = values.replace("main}]", "main}, {name: user-queue, clusterQueue: main}]")
    entries = explain(tmp_path, samples(sample), values=values)
    assert [read_labels(each).get(QUEUE) for each in entries] == queues
    for entry in entries:
        assert (entry["message"], entry["warnings"]) == ("", [])
        assert entry["object"]["metadata"].get("annotations", {}).get(COUNT) == size
        assert entry["settings"]["accelerator"]["value"] == accelerator


def test_fixed_nodes_that_were_not_given_are_not_checked(tmp_path):
    values = "policy: {defaults: {queue: main, fixedNodes: true}}"
    (entry,) = explain(tmp_path, build_job(), values=values)
    assert "whether the nodes could hold it: no Nodes were given" in entry["unchecked"]
