"""The objects that run the webhook."""

import json
import re
from typing import get_args

import pytest

from kueue_usher.jobs.kinds import KINDS, PARENT_KINDS
from kueue_usher.policy.model import KindName
from tests.chart.rendering import EXAMPLES, MONITORING

NOT_THE_SYSTEM = {
    "key": "kubernetes.io/metadata.name",
    "operator": "NotIn",
    "values": ["kube-system", "kueue-system", "usher-system"],
}
PEM = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"


def list_verbs(rendered, resource):
    rules = [*rendered.find("Role")["rules"], *rendered.find("ClusterRole")["rules"]]
    rules = [rule for rule in rules if resource in rule["resources"]]
    (rule,) = [rule for rule in rules if "resourceNames" in rule or rule["verbs"] != ["list", "watch"]]
    assert resource != "secrets" or rules == [rule]
    return rule["resourceNames"], set(rule["verbs"]) - {"get", "list", "watch"}


@pytest.mark.slow
@pytest.mark.parametrize("example", EXAMPLES)
def test_rendering_is_the_same_every_time_and_with_either_helm(render, render_with_each, example):
    values = EXAMPLES[example] | MONITORING
    assert render_with_each(values).objects == render(values).objects


def test_every_object_has_the_releases_labels(render):
    wanted = {"app.kubernetes.io/name": "kueue-usher", "app.kubernetes.io/instance": "usher"}
    rendered = render(EXAMPLES["multikueue"] | MONITORING | {"certificates": {"source": "cert-manager"}})
    assert all(wanted.items() <= each["metadata"]["labels"].items() for each in rendered.objects)


@pytest.mark.parametrize("example", EXAMPLES)
def test_a_change_of_policy_does_not_roll_the_pods(render, example):
    assert render(EXAMPLES[example]).find("Deployment") == render().find("Deployment")


def test_nothing_is_rendered_that_the_server_writes(render):
    rendered = render()
    assert "data" not in rendered.find("Secret")
    assert [set(webhook["clientConfig"]) for webhook in rendered.webhooks] == [{"service"}, {"service"}]


def test_the_webhook_runs_before_kueues_and_fails_closed(render):
    rendered = render({"fullnameOverride": "z"})
    assert rendered.find("MutatingWebhookConfiguration")["metadata"]["name"] < "kueue"
    assert [(each["name"], each["failurePolicy"]) for each in rendered.webhooks] == [
        ("create.kueue-usher.io", "Fail"),
        ("update.kueue-usher.io", "Fail"),
    ]


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        pytest.param(None, {"matchLabels": {"kueue-usher.io/managed": "true"}}, id="the-label"),
        pytest.param({}, {}, id="all"),
        pytest.param({"matchLabels": {"team": "a"}}, {"matchLabels": {"team": "a"}}, id="own-label"),
    ],
)
def test_system_namespaces_are_never_covered(render_with_each, given, expected):
    for webhook in render_with_each({"policy": {"namespaceSelector": given}}).webhooks:
        assert webhook["namespaceSelector"] == expected | {"matchExpressions": [NOT_THE_SYSTEM]}


def test_a_selectors_expressions_are_kept(render):
    own = {"key": "team", "operator": "Exists"}
    webhook, _ = render({"policy": {"namespaceSelector": {"matchExpressions": [own]}}}).webhooks
    assert webhook["namespaceSelector"] == {"matchExpressions": [own, NOT_THE_SYSTEM]}


@pytest.mark.parametrize(
    ("values", "kinds"),
    [
        pytest.param({}, get_args(KindName), id="all"),
        pytest.param({"webhook": {"kinds": ["Pod", "Job"]}}, ["Pod", "Job"], id="chosen"),
        pytest.param(EXAMPLES["tas"], ["LeaderWorkerSet"], id="tas"),
    ],
)
def test_the_webhook_is_sent_the_kinds_that_the_server_knows(render, values, kinds):
    expected = {(each.api_version, f"{each.name.lower()}s") for each in KINDS.values() if each.name in kinds}
    for webhook in render(values).webhooks:
        sent = {
            ("/".join(filter(None, [*rule["apiGroups"], *rule["apiVersions"]])), *rule["resources"])
            for rule in webhook["rules"]
        }
        assert sent == expected


def test_the_chart_and_the_server_skip_the_children_of_the_same_kinds(render):
    condition, _ = render().webhooks[0]["matchConditions"]
    listed = json.loads(re.search(r"owner\.kind in (\[.*?\])", condition["expression"])[1])
    assert {tuple(each.split("/")) for each in listed} == PARENT_KINDS


@pytest.mark.parametrize(
    ("certificates", "secret", "writes_secret", "objects"),
    [
        ({"source": "self"}, "usher-kueue-usher-tls", {"create", "patch"}, {"Secret"}),
        ({"source": "secret", "secretName": "mine"}, "mine", set(), set()),
        ({"source": "cert-manager"}, "usher-kueue-usher-issued", set(), {"Certificate", "Issuer"}),
        (
            {"source": "cert-manager", "issuerRef": {"name": "mine"}},
            "usher-kueue-usher-issued",
            set(),
            {"Certificate"},
        ),
    ],
    ids=["self", "secret", "cert-manager", "own-issuer"],
)
def test_the_server_may_write_only_what_its_certificate_source_needs(
    render, certificates, secret, writes_secret, objects
):
    rendered = render({"certificates": certificates})
    assert list_verbs(rendered, "secrets") == ([secret], writes_secret)
    assert list_verbs(rendered, "mutatingwebhookconfigurations") == (["00-usher-kueue-usher"], {"patch"})
    assert f"--cert-secret={secret}" in rendered.pod["containers"][0]["args"]
    assert {each["kind"] for each in rendered.objects} & {"Secret", "Certificate", "Issuer"} == objects


def test_cert_manager_issues_for_the_service_and_injects_its_ca(render):
    rendered = render({"certificates": {"source": "cert-manager"}})
    annotations = rendered.find("MutatingWebhookConfiguration")["metadata"]["annotations"]
    name = annotations["cert-manager.io/inject-ca-from"].removeprefix("usher-system/")
    certificates = rendered.list("Certificate")
    serving = certificates.pop(name)["spec"]
    (ca,) = certificates.values()
    assert serving["dnsNames"] == [f"{rendered.find('Service')['metadata']['name']}.usher-system.svc"]
    issuer = rendered.list("Issuer")[serving["issuerRef"]["name"]]
    assert issuer["spec"] == {"ca": {"secretName": ca["spec"]["secretName"]}}


def test_client_checks_become_flags(render):
    (container,) = render({"webhook": {"clientCA": PEM, "clientNames": ["a b", "c"]}}).pod["containers"]
    assert {f"--client-ca={PEM}", "--client-names=a b,c"} <= set(container["args"])


def test_the_pods_settings_are_passed_on(render):
    digest = "sha256:" + "0" * 64
    passed = {
        "nodeSelector": {"pool": "system"},
        "priorityClassName": "a",
        "topologySpreadConstraints": [{"topologyKey": "rack"}],
        "affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": []}},
    }
    rendered = render(
        passed
        | {"image": {"repository": "example.com/usher", "digest": digest}, "drainSeconds": 60}
        | {"podLabels": {"team": "a", "app.kubernetes.io/name": "other"}}
    )
    assert {key: rendered.pod[key] for key in passed} == passed
    assert rendered.pod["containers"][0]["image"] == f"example.com/usher:0.3.0@{digest}"
    assert rendered.list("ResourceQuota") == {}
    assert rendered.pod["terminationGracePeriodSeconds"] > 60
    spec = rendered.find("Deployment")["spec"]
    assert spec["template"]["metadata"]["labels"] == spec["selector"]["matchLabels"] | {"team": "a"}


def test_a_replica_is_available_only_once_kube_proxy_can_have_heard_of_it(render):
    assert render().find("Deployment")["spec"]["minReadySeconds"] == 5


def list_pods(rendered):
    return [rendered.find("Deployment", each)["spec"]["template"]["spec"] for each in (None, "controller")]


def test_a_lost_nodes_pods_are_soon_replaced_unless_the_admin_says_otherwise(render):
    own = {"key": "node.kubernetes.io/unreachable", "operator": "Exists"}
    for pod in list_pods(render({"tolerations": [own]})):
        assert pod["tolerations"][0] == own
        assert [(each["key"], each["tolerationSeconds"]) for each in pod["tolerations"][1:]] == [
            ("node.kubernetes.io/not-ready", 20),
            ("node.kubernetes.io/unreachable", 20),
        ]


def test_the_admins_affinity_joins_the_preference_for_other_zones(render):
    required = {"requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": "rack"}]}
    given = render({"affinity": {"podAntiAffinity": required}}).pod["affinity"]
    assert given["podAntiAffinity"] == render().pod["affinity"]["podAntiAffinity"] | required


def test_only_the_webhook_joins_the_hosts_network(render_with_each):
    pods = list_pods(render_with_each({"hostNetwork": True}))
    assert [(pod.get("hostNetwork"), pod.get("dnsPolicy")) for pod in pods] == [
        (True, "ClusterFirstWithHostNet"),
        (None, None),
    ]


def test_quantities_are_rendered_as_they_are_stored(render_with_each):
    resources = {"requests": {"cpu": "2000m"}, "limits": {"memory": None}}
    for pod in list_pods(render_with_each({"resources": resources, "controller": {"resources": resources}})):
        stored = pod["containers"][0]["resources"]
        assert (stored["requests"]["cpu"], stored["limits"]) == ("2", {})


def test_the_network_policy_opens_the_two_ports(render):
    peers = [{"namespaceSelector": {"matchLabels": {"role": "monitoring"}}}]
    policy = render({"networkPolicy": {"enabled": True, "metricsFrom": peers}}).find("NetworkPolicy")
    assert policy["spec"]["ingress"] == [
        {"ports": [{"protocol": "TCP", "port": 9443}]},
        {"ports": [{"protocol": "TCP", "port": 8080}], "from": peers},
    ]
