"""The objects that run the controller."""

import pytest

from kueue_usher.controllers.timeouts import FAILABLE
from tests.chart.rendering import MONITORING, RenderError

FAILING, SPARING = ({"controller": {"failTimedOutJobs": each}} for each in (True, False))


def list_own(rendered):
    return {
        each["kind"]
        for each in rendered.objects
        if each["metadata"]["labels"].get("app.kubernetes.io/component") == "controller"
    }


def read_template(rendered, component="controller"):
    return rendered.find("Deployment", component)["spec"]["template"]


def list_writes(rendered):
    rules = [rule for kind in ("Role", "ClusterRole") for rule in rendered.find(kind, "controller")["rules"]]
    granted = {(resource, verb) for rule in rules for resource in rule["resources"] for verb in rule["verbs"]}
    assert not any(resource == "secrets" for resource, _ in granted)
    return {(resource, verb) for resource, verb in granted if verb not in ("get", "list", "watch")}


@pytest.mark.parametrize("component", [None, "controller"])
def test_each_selector_takes_only_its_own_pods(render, component):
    rendered = render(MONITORING | {"podLabels": {"app.kubernetes.io/name": "kueue-usher"}})
    selectors = [
        rendered.find("Deployment", component)["spec"]["selector"]["matchLabels"],
        rendered.find("Service", component)["spec"]["selector"],
        rendered.find("NetworkPolicy", component)["spec"]["podSelector"]["matchLabels"],
    ]
    if not component:
        selectors.append(rendered.find("PodDisruptionBudget")["spec"]["selector"]["matchLabels"])
    for pods in (None, "controller"):
        labels = read_template(rendered, pods)["metadata"]["labels"]
        assert {each.items() <= labels.items() for each in selectors} == {pods == component}


def test_it_is_scraped_and_takes_no_other_traffic(render):
    peers = [{"namespaceSelector": {"matchLabels": {"role": "monitoring"}}}]
    rendered = render(MONITORING | {"networkPolicy": {"enabled": True, "metricsFrom": peers}})
    service, monitor = rendered.find("Service", "controller"), rendered.find("ServiceMonitor")["spec"]
    assert monitor["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    assert [port["name"] for port in service["spec"]["ports"]] == [
        each["port"] for each in monitor["endpoints"]
    ]
    assert rendered.find("NetworkPolicy", "controller")["spec"]["ingress"] == [
        {"ports": [{"protocol": "TCP", "port": 8080}], "from": peers}
    ]


def test_it_can_be_left_out(render):
    assert (
        list_own(render(MONITORING | {"controller": {"enabled": False, "failTimedOutJobs": True}})) == set()
    )


def test_it_comes_with_the_values_of_a_release_that_had_none(render):
    rendered = render({"controller": None})
    assert list_own(rendered) == list_own(render(FAILING))
    assert read_template(rendered)["spec"]["containers"][0]["resources"]["limits"]["memory"]


def test_it_may_write_to_jobs_only_when_it_is_to_fail_them(render):
    assert list_writes(render(FAILING)) - list_writes(render(SPARING)) == {
        (f"{each.plural}/status", "patch") for each in FAILABLE.values()
    }
    assert list_own(render(FAILING)) - list_own(render(SPARING)) == {"ConfigMap"}
    assert {each for each in list_writes(render()) if each[0] in ("pods", "jobs", "workloads")} == set()
    assert "--fail-timed-out-jobs" in read_template(render(FAILING))["spec"]["containers"][0]["args"]


def test_it_may_delete_kueues_objects_only_where_the_chart_makes_queues(render):
    more = list_writes(render({"kueue": {"clusterQueues": {"main": {}}}})) - list_writes(render())
    assert more == {(each, "delete") for each in ("clusterqueues", "resourceflavors", "topologies")}


def test_it_runs_where_the_webhook_does_but_need_not_keep_away_from_it(render):
    near = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": []}}
    apart = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": []}}
    rendered = render({"nodeSelector": {"pool": "system"}, "affinity": near | apart})
    pod = read_template(rendered)["spec"]
    assert (pod["nodeSelector"], pod["affinity"]) == ({"pool": "system"}, near)
    assert pod["securityContext"] == rendered.pod["securityContext"]
    assert pod["containers"][0]["securityContext"] == rendered.pod["containers"][0]["securityContext"]


def test_no_role_is_bound_to_a_group(render):
    """GKE refuses a binding to `system:authenticated`."""
    bindings = [
        each for kind in ("RoleBinding", "ClusterRoleBinding") for each in render({}).list(kind).values()
    ]
    assert {it["kind"] for each in bindings for it in each["subjects"]} == {"ServiceAccount"}


def test_a_mistake_is_named(render):
    with pytest.raises(RenderError, match="stuckAfter"):
        render({"controller": {"stuckAfter": "0s"}})
