"""Kueue's objects, made from the accelerator map."""

import copy

import pytest

from kueue_usher import keys
from kueue_usher.chart.flavors import list_node_flavors, spell_flavor_name
from kueue_usher.policy import accelerators
from kueue_usher.policy.model import REMOTE_QUEUE, TAS_QUEUE
from kueue_usher.policy.parse import parse_config_map
from tests.chart.rendering import EXAMPLES
from tests.unit.chart.changes import TAS, TOPOLOGY, build
from tests.unit.commands.plan.scenes import parse

GPU = "nvidia.com/gpu"
WORKERS = [{"name": "east", "kubeconfigSecret": "east-kubeconfig"}]


def read_quota(queue, resource, field="nominalQuota"):
    (group,) = queue["spec"]["resourceGroups"]
    return [
        (flavor["name"], each.get(field))
        for flavor in group["flavors"]
        for each in flavor["resources"]
        if each["name"] == resource
    ]


def list_kueue_objects(rendered):
    return [each for each in rendered.objects if each["apiVersion"].startswith(keys.KUEUE_GROUP)]


@pytest.fixture(scope="module")
def teams(render):
    return render(EXAMPLES["teams"])


def test_none_is_made_by_default(render):
    assert list_kueue_objects(render({"policy": EXAMPLES["teams"]["policy"]})) == []


def test_the_queue_without_a_quota_gets_what_is_left_of_each_pool(teams):
    flavors = ["usher-cpu", "usher-a100", "usher-h100-reserved", "usher-h100-spot"]
    queues = teams.list("ClusterQueue")
    assert read_quota(queues["vision"], GPU) == list(zip(flavors, ["0", "0", "48", "0"], strict=True))
    assert read_quota(queues["shared"], GPU) == list(zip(flavors, ["0", "8", "16", "32"], strict=True))


def test_cpu_quota_limits_cpu_work_alone_and_what_is_unlimited_is_not_lent(teams):
    vision = teams.list("ClusterQueue")["vision"]
    assert [amount for _, amount in read_quota(vision, "cpu")] == ["500", "1G", "1G", "1G"]
    assert [amount for _, amount in read_quota(vision, "cpu", "lendingLimit")] == [None, "0", "0", "0"]


def test_a_pools_flavor_has_its_labels_and_tolerations_and_no_taint(teams):
    assert teams.list("ResourceFlavor")["usher-h100-spot"]["spec"] == {
        "nodeLabels": {"cloud.google.com/gke-accelerator": "nvidia-h100-80gb", "pool": "h100-spot"},
        "tolerations": [{"key": GPU, "operator": "Exists", "effect": "NoSchedule"}],
    }


def test_a_flavor_gives_no_other_accelerator(render):
    accelerators = {"H100": {}, "v5e": {"resource": "google.com/tpu", "quota": 4}}
    values = {"policy": {"accelerators": accelerators}, "kueue": {"clusterQueues": {"all": {}}}}
    queue = render(values).find("ClusterQueue")
    assert dict(read_quota(queue, GPU)) == {"usher-cpu": "0", "usher-h100": "1G", "usher-v5e": "0"}
    assert dict(read_quota(queue, "google.com/tpu")) == {
        "usher-cpu": "0",
        "usher-h100": "0",
        "usher-v5e": "4",
    }


def test_large_numbers_get_no_exponent(render_with_each):
    rendered = render_with_each(
        {
            "policy": {"accelerators": {"H100": {"quota": 3000000}}},
            "kueue": {
                "priorityClasses": {"top": 1000000},
                "clusterQueues": {"a": {"quota": {"H100": 1000000, "memory": 10**12, "cpu": 0.5}}, "b": {}},
            },
        }
    )
    queues = rendered.list("ClusterQueue")
    assert "e+" not in rendered.text
    assert rendered.find("WorkloadPriorityClass")["value"] == 1000000
    assert [read_quota(queue, GPU)[1][1] for queue in queues.values()] == ["1M", "2M"]
    assert [read_quota(queues["a"], each)[0][1] for each in ("memory", "cpu")] == ["1T", "500m"]


def test_a_queues_selector_spec_and_extra_resources_are_passed_on(render):
    selector = {"matchLabels": {"team": "a"}}
    given = {
        "namespaceSelector": selector,
        "quota": {"example.com/licence": 3},
        "spec": {"queueingStrategy": "StrictFIFO", "preemption": {"withinClusterQueue": "LowerPriority"}},
    }
    values = {"kueue": {"clusterQueues": {"a": given}, "extraResources": ["example.com/licence"]}}
    queue = render(values).find("ClusterQueue")
    assert read_quota(queue, "example.com/licence") == [("usher-cpu", "3")]
    assert {key: value for key, value in queue["spec"].items() if key != "resourceGroups"} == {
        "cohortName": "usher-kueue-usher",
        "namespaceSelector": selector,
        "queueingStrategy": "StrictFIFO",
        "preemption": {"reclaimWithinCohort": "Any", "withinClusterQueue": "LowerPriority"},
    }


def test_a_queue_preempts_its_own_work_only_when_told_to(render):
    queues = render(
        {"kueue": {"clusterQueues": {"a": {"quota": {"cpu": 1}}, "b": {"preemptLowerPriority": True}}}}
    )
    assert {name: each["spec"]["preemption"] for name, each in queues.list("ClusterQueue").items()} == {
        "a": {"reclaimWithinCohort": "Any"},
        "b": {"reclaimWithinCohort": "Any", "withinClusterQueue": "LowerPriority"},
    }


def test_a_retired_queue_gives_its_share_up_before_another_gains_it(render_with_each):
    values = copy.deepcopy(EXAMPLES["teams"])
    values["kueue"]["clusterQueues"]["vision"] |= {"retired": True, "spec": {"stopPolicy": "None"}}
    del values["policy"]["localQueues"][0]
    queues = render_with_each(values).list("ClusterQueue")
    assert list(queues) == ["vision", "shared"]
    assert [amount for _, amount in read_quota(queues["vision"], GPU)] == ["0"] * 4
    assert [amount for _, amount in read_quota(queues["shared"], GPU)] == ["0", "8", "64", "32"]
    assert queues["vision"]["spec"]["stopPolicy"] == "Hold"


def test_a_queue_in_no_cohort_has_no_lending_limit_since_kueue_would_refuse_it(render):
    queues = render({"kueue": {"clusterQueues": {"a": {"spec": {"cohortName": ""}}}}}).list("ClusterQueue")
    assert read_quota(queues["a"], "cpu", "lendingLimit") == [("usher-cpu", None)]


def test_a_retired_queue_stays_in_the_cohort_that_gets_its_share(render):
    values = {"kueue": {"clusterQueues": {"a": {"spec": {"cohortName": "org"}}, "b": {"retired": True}}}}
    assert render(values).list("ClusterQueue")["b"]["spec"]["cohortName"] == "org"


def test_what_is_immutable_gets_a_new_name_with_new_content(render):
    def list_names(*, levels=None, **entry):
        values = copy.deepcopy(EXAMPLES["topology"])
        values["policy"]["accelerators"]["H100"] |= entry
        values["kueue"]["topologyLevels"] = levels or values["kueue"]["topologyLevels"]
        rendered = render(values)
        return {*rendered.list("ResourceFlavor"), *rendered.list("Topology")}

    before = list_names()
    assert list_names(quota=128) == before
    assert len(list_names(nodeLabels={"gpu": "h100"}) - before) == 1
    assert list_names(levels=["example.com/rack"]) & before == {"usher-cpu"}


@pytest.mark.parametrize(
    ("served", "chosen", "version"),
    [
        ([], "", "v1beta2"),
        (["v1beta1"], "", "v1beta1"),
        (["v1beta1", "v1beta2"], "", "v1beta2"),
        ([], "v1beta1", "v1beta1"),
    ],
)
def test_objects_are_in_the_version_that_is_served(render, served, chosen, version):
    flags = [f"--api-versions={keys.KUEUE_GROUP}/{each}" for each in served]
    rendered = render(EXAMPLES["multikueue"], *flags, f"--set=kueue.apiVersion={chosen}")
    assert {each["apiVersion"] for each in list_kueue_objects(rendered)} == {f"{keys.KUEUE_GROUP}/{version}"}
    cohort, source = {"v1beta1": ("cohort", "kubeConfig"), "v1beta2": ("cohortName", "clusterSource")}[
        version
    ]
    assert cohort in rendered.list("ClusterQueue")["shared"]["spec"]
    assert list(rendered.find("MultiKueueCluster")["spec"]) == [source]


def test_the_remote_queue_dispatches_to_the_workers_and_is_in_no_cohort(render):
    rendered = render({"kueue": {"remote": {"workers": WORKERS, "quota": {GPU: 64}}}})
    queue, check = rendered.list("ClusterQueue")[REMOTE_QUEUE], rendered.find("AdmissionCheck")
    assert read_quota(queue, GPU) == [("usher-remote", "64")]
    assert "cohortName" not in queue["spec"]
    assert queue["spec"]["admissionChecksStrategy"] == {
        "admissionChecks": [{"name": check["metadata"]["name"]}]
    }
    assert check["spec"]["controllerName"] == keys.MULTIKUEUE_CONTROLLER
    assert rendered.list("MultiKueueConfig")[check["spec"]["parameters"]["name"]]["spec"] == {
        "clusters": ["east"]
    }


def test_remote_quota_can_be_by_accelerator(render):
    queue = render(EXAMPLES["multikueue"]).list("ClusterQueue")[REMOTE_QUEUE]
    assert read_quota(queue, GPU) == [("usher-remote", "0"), ("usher-remote-h100", "256")]


def test_tas_covers_and_tolerates_every_known_accelerator(render):
    own = {"key": "dedicated", "operator": "Exists"}
    rendered = render({"tas": EXAMPLES["tas"]["tas"] | {"tolerations": [own]}})
    flavor = rendered.find("ResourceFlavor")
    assert flavor["spec"]["nodeLabels"] == {"nvidia.com/gpu.present": "true"}
    assert flavor["spec"]["topologyName"] == rendered.find("Topology")["metadata"]["name"]
    assert own in flavor["spec"]["tolerations"]
    for resource in accelerators.RESOURCES:
        assert {"key": resource, "operator": "Exists"} in flavor["spec"]["tolerations"]
        assert read_quota(rendered.list("ClusterQueue")[TAS_QUEUE], resource) == [
            (flavor["metadata"]["name"], "1G")
        ]


@pytest.mark.parametrize(
    "toleration",
    [
        {"key": "a", "operator": "Exists", "effect": ""},
        {"key": "", "operator": "Exists", "value": ""},
        {"key": "a", "operator": None, "tolerationSeconds": None},
        {"key": "a", "effect": "NoExecute", "tolerationSeconds": 0},
    ],
    ids=str,
)
def test_plan_and_the_controller_hash_a_toleration_as_the_chart_does(render, toleration):
    entry = {"tolerations": [toleration]}
    for given in (build(entry=entry, **TOPOLOGY), {"tas": TAS | entry}):
        rendered = render(given)
        for values in (parse(given), parse_config_map(rendered.find("ConfigMap")["data"])):
            names = {spell_flavor_name(values, each) for each in list_node_flavors(values)}
            assert names == rendered.list("ResourceFlavor").keys()


def test_amounts_are_written_as_the_api_server_stores_them(render):
    stored = {2000: "2k", 1e6: "1M", 1500: "1500", 0.5: "500m", "1000m": "1", "0Gi": "0"}
    stored |= {"2048Gi": "2Ti", "1.5Gi": "1536Mi", "1000Gi": "1000Gi", "0.1Gi": "107374182400m", "1.0k": "1k"}
    queues = {f"q{i}": {"quota": {"memory": each}} for i, each in enumerate(stored)}
    rendered = render({"kueue": {"clusterQueues": queues}}).list("ClusterQueue")
    assert [read_quota(rendered[name], "memory")[0][1] for name in queues] == [*stored.values()]
