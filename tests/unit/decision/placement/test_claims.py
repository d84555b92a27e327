"""Claims on devices: counted as Kueue counts them, steered like requests, and refused only when certain."""

import pytest

from kueue_usher import keys
from kueue_usher.decision.placement import queues as planning
from kueue_usher.scheduler.needs import list_needs
from tests.harness.manifests import GPU, job, ours, pod
from tests.harness.queues import flavor, kueue_object
from tests.unit.decision.claiming import (
    CONFIG,
    DIRECT,
    H100,
    MIG,
    RECORDING,
    WORKLOADS,
    ask,
    build_usher,
    claim_template,
    claiming,
)

CLAIMED = {"deviceClass": H100, "nodeLabels": {"pool": "h100"}, "quota": 8}
PLUGIN = {"nodeLabels": {"pool": "a100"}, "quota": 64}


def charted(accelerators=None, config=CONFIG, objects=(), **policy):
    policy = {
        "defaults": {"queue": "main"},
        "accelerators": accelerators or {"A100": PLUGIN, "H100": CLAIMED},
        "localQueues": [{"name": "main", "clusterQueue": "shared"}],
    } | policy
    return build_usher(policy, config, objects, kueue={"clusterQueues": {"shared": {}}})


def gated(**gates):
    return {"featureGates": gates}


@pytest.mark.parametrize("name", WORKLOADS)
def test_our_verdict_is_the_real_kueues(name, monkeypatch):
    usher, checked, check_queue = build_usher(), [], planning.check_queue
    monkeypatch.setattr(planning, "check_queue", lambda *given: checked.append(given) or check_queue(*given))
    result, verdict = usher.create(WORKLOADS[name]), RECORDING.replay()[name]
    if verdict == "inadmissible":
        assert (result.allowed, result.reasons) == (False, ["ClaimInadmissible"])
        return
    view, _, _, demands, *_ = checked[-1]
    needs = list_needs(view, view.cluster_queues["shared"], demands)
    assert [{key: amount // 1000 for key, amount in it.amounts.items()} for it in needs.parts] == verdict
    assert (result.allowed, result.warnings) == (True, [])


def test_a_direct_claim_is_refused_with_the_fix_and_the_opt_out():
    usher = build_usher(config=None)
    assert usher.create(pod(**DIRECT)).message == (
        'kueue-usher: Kueue would never admit this Pod: it names ResourceClaim "my-gpu"; use a '
        "ResourceClaimTemplate, with resourceClaimTemplateName, or run it unqueued with the label "
        'kueue-usher.io/enabled: "false"'
    )
    opted_out = usher.create(pod(labels=ours(enabled="false"), **DIRECT))
    assert (opted_out.allowed, opted_out.warnings, opted_out.patch) == (True, [], [])
    strict = build_usher({"defaults": {"queue": "main", "allowOptOut": False}})
    assert strict.create(pod(**DIRECT)).message.endswith("with resourceClaimTemplateName")


OFF = {"KueueDRAIntegration": False}
RELEASES = {  # Kueue's configuration, whether it is 0.18 or later, and what a direct claim gets.
    "recent": ({}, True, "refused"),
    "old": ({}, False, "passed"),
    "old, with its gate": (gated(DynamicResourceAllocation=True), False, "refused"),
    "old, perhaps with a flag": (CONFIG, False, "warned"),
    "unknown": ({}, None, "warned"),
    "unknown, but it names the gate": (gated(KueueDRAIntegration=True), None, "refused"),
    "off": (gated(**OFF), True, "refused"),
    "off and lenient": (gated(**OFF, KueueDRARejectWorkloadsWhenDRADisabled=False), True, "passed"),
}


@pytest.mark.parametrize(("config", "is_recent", "expected"), RELEASES.values(), ids=RELEASES)
def test_a_refusal_depends_on_kueues_release_and_gates(config, is_recent, expected):
    usher = build_usher(config=config)
    view = usher.source.view
    view.devices = view.devices._replace(is_kueue_recent=is_recent)
    result = usher.create(pod(**DIRECT))
    assert ("refused" if not result.allowed else "warned" if result.warnings else "passed") == expected


def test_where_kueue_ignores_claims_they_are_steered_and_said_to_be_outside_the_quota():
    result = charted(config=RELEASES["off and lenient"][0]).create(pod(**claiming("four", "four", "four")))
    assert (result.allowed, result.reasons) == (True, ["ClaimMiscounted"])
    assert result.object["spec"]["nodeSelector"] == {"pool": "h100"}


@pytest.mark.parametrize("config", [CONFIG, None], ids=["mapped", "taken as mapped"])
def test_a_claim_is_steered_to_its_class_and_checked_against_that_quota(config):
    usher = charted(config=config)
    result = usher.create(pod(**claiming("four")))
    assert (result.object["spec"]["nodeSelector"], result.warnings) == ({"pool": "h100"}, [])
    assert usher.create(result.object).patch == []
    assert usher.create(job(count=2, **claiming("four"))).allowed
    assert "12" in usher.create(job(count=3, **claiming("four"))).message


def test_a_template_of_an_earlier_api_version_is_read():
    old = claim_template("old", {"deviceClassName": H100, "count": 9}, version="v1beta1")
    assert charted(objects=[old]).create(pod(**claiming("old"))).reasons == ["ExceedsQuota"]


def test_rules_and_the_entrys_settings_apply_to_a_claim():
    rules = [{"match": {"accelerators": "H100"}, "enabled": True}]
    entries = {"H100": CLAIMED | {"maxRunTime": "1h"}}
    usher = charted(entries, defaults={"queue": "main", "enabled": False}, rules=rules)
    assert usher.create(pod(**claiming("one"))).labels[keys.MAX_TIME_LABEL] == "3600"
    assert usher.create(pod(**claiming("nics"))).patch == []


def test_an_accelerator_of_another_class_is_a_conflict_but_a_default_gives_way():
    named = charted().create(pod(labels=ours(accelerator="A100"), **claiming("one")))
    assert named.reasons == ["AcceleratorConflict"]
    default = charted(defaults={"queue": "main", "accelerator": "A100"}).create(pod(**claiming("one")))
    assert default.object["spec"]["nodeSelector"] == {"pool": "h100"}


def test_a_class_of_several_entries_has_no_type_until_one_is_named():
    selecting = claim_template("picky", ask(selectors=[{"cel": {"expression": "true"}}]))
    usher = charted({"A100": PLUGIN | {"deviceClass": H100}, "H100": CLAIMED}, objects=[selecting])
    untyped = usher.create(pod(**claiming("one")))
    assert ("nodeSelector" in untyped.object["spec"], untyped.warnings) == (False, [])
    assert usher.create(pod(**claiming("picky"))).reasons == ["AcceleratorAmbiguous"]
    named = usher.create(pod(labels=ours(accelerator="A100"), **claiming("picky")))
    assert (named.object["spec"]["nodeSelector"], named.warnings) == ({"pool": "a100"}, [])


def test_a_claim_keeps_to_its_pool():
    pools = [{"name": name, "nodeLabels": {"tier": name}} for name in ("reserved", "spot")]
    usher = charted({"H100": {"deviceClass": H100, "pools": pools}})
    result = usher.create(pod(labels=ours(pool="spot"), **claiming("one")))
    (term,) = result.object["spec"]["affinity"]["nodeAffinity"][
        "requiredDuringSchedulingIgnoredDuringExecution"
    ]["nodeSelectorTerms"]
    assert term["matchExpressions"] == [{"key": "tier", "operator": "NotIn", "values": ["reserved"]}]


def test_a_template_that_is_yet_to_come_rules_out_no_flavor():
    usher = charted()
    result = usher.create(pod(**claiming("later")))
    assert (result.allowed, result.object["spec"]) == (True, pod(**claiming("later"))["spec"])
    assert '"later": it was not given' in result.decision.report.unchecked[0]
    named = usher.create(pod(labels=ours(accelerator="H100"), **claiming("later")))
    assert (named.object["spec"]["nodeSelector"], named.warnings) == ({"pool": "h100"}, [])


def mapping(name=GPU, **fields):
    return {"resources": {"deviceClassMappings": [{"name": name, "deviceClassNames": [H100, MIG], **fields}]}}


def test_a_mapping_to_another_name_is_named_beside_the_refusal():
    result = charted(config=mapping("example.com/other")).create(pod(**claiming("one")))
    assert result.reasons == ["ClaimMiscounted", "ResourceNotCovered"]


def test_devices_that_are_charged_by_their_size_are_never_too_many():
    usher = charted(config=mapping(sources=[{"counter": {"name": "memory"}}]))
    assert usher.create(job(count=9, **claiming("four"))).allowed


def test_no_node_needs_to_list_claimed_devices():
    node = {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": "gpu-1", "labels": {"pool": "h100"}},
        "status": {"allocatable": {"cpu": "8", "pods": "110"}},
    }
    usher = charted({"H100": CLAIMED}, mapping(), [node], defaults={"queue": "main", "fixedNodes": True})
    assert usher.create(job(count=2, **claiming("four"))).reasons == []
    assert usher.create(job(gpus=4)).reasons == []  # A DeviceClass may also stand behind a plain request.
    assert usher.create(job(cpu=9, **claiming("four"))).reasons == ["PodTooLarge"]


def test_the_chart_gives_a_class_no_topology_and_an_admins_is_warned_of():
    policy = {"defaults": {"queue": "main"}, "accelerators": {"H100": CLAIMED}}
    kueue = {"clusterQueues": {"shared": {}}, "topologyLevels": ["example.com/rack"]}
    assert build_usher(policy, objects=(), kueue=kueue).create(job(**claiming("one"))).reasons == []
    racks = kueue_object("Topology", "racks", spec={"levels": [{"nodeLabel": "example.com/rack"}]})
    objects = [racks, flavor(nodeLabels={"pool": "h100"}, topologyName="racks")]
    result = build_usher(policy, objects=objects).create(job(**claiming("one")))
    assert result.reasons == ["ClaimMiscounted"]
