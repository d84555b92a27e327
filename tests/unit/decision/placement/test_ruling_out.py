"""Which flavors are left to a run."""

import copy

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kueue_usher import keys
from kueue_usher.api.meta import Meta, convert
from tests.harness import queues
from tests.harness.manifests import BUILDERS, GKE, GPU, job, jobset, lws, ours, pod, require, template
from tests.harness.offline import Offline, namespace
from tests.unit.decision.pools import (
    A100,
    CPU_NODE,
    H100,
    KUEUE,
    NODES,
    POLICY,
    RESERVED,
    SPOT,
    TAINT,
    TYPE,
    list_nodes,
    list_open,
    make_usher,
)

BOTH, ALL = "h100-reserved h100-spot", "a100 h100-reserved h100-spot"
ON_H100 = ours(accelerator="H100")
LIMITED = {"clusterQueues": {"shared": {"quota": {"cpu": 100}}, "rest": {}}}
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
SEEING, BLIND = make_usher(), make_usher([])


def place(usher, manifest, reasons=(), queue="shared"):
    result = usher.create(manifest)
    assert (result.allowed, result.reasons) == (True, [*reasons]), (result.message, result.warnings)
    assert usher.create(result.object).patch == []
    assert usher.update(result.object, manifest).object == result.object
    return list_open(usher, result.object, queue)


def read_terms(result):
    return result.object["spec"]["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"]


def not_in(labels):
    return [{"key": key, "operator": "NotIn", "values": [value]} for key, value in labels.items()]


@pytest.mark.parametrize(
    ("manifest", "with_nodes", "without"),
    [
        pytest.param(job(labels=ON_H100, gpus=8, nodeSelector=SPOT), "h100-spot", "h100-spot", id="spot"),
        pytest.param(job(gpus=1, nodeSelector=SPOT), "h100-spot", "h100-spot", id="spot-of-any-type"),
        pytest.param(job(gpus=1, nodeSelector=RESERVED), "h100-reserved", "h100-reserved", id="reservation"),
        pytest.param(job(gpus=1, nodeSelector={TYPE: "a3-highgpu-8g"}), BOTH, ALL, id="instance-type"),
        pytest.param(
            job(gpus=1, affinity=require(SPOT, A100)), "a100 h100-spot", "a100 h100-spot", id="either"
        ),
        pytest.param(job(gpus=8), BOTH, ALL, id="too-large-for-one-flavor"),
        pytest.param(job(gpus=1), ALL, ALL, id="anything"),
        pytest.param(job(), "cpu", "cpu", id="cpu"),
        pytest.param(job(labels=ON_H100 | ours(pool="spot"), gpus=1), "h100-spot", "h100-spot", id="pool"),
        pytest.param(
            job(labels=ours(pool="reserved"), gpus=1), "h100-reserved", "h100-reserved", id="any-type"
        ),
        pytest.param(job(annotations=ours(pool="spot, reserved"), gpus=1), BOTH, BOTH, id="pools"),
    ],
)
def test_a_run_keeps_only_the_flavors_that_suit_it(manifest, with_nodes, without):
    assert (place(SEEING, manifest), place(BLIND, manifest)) == ([with_nodes], [without])


@pytest.mark.parametrize("given", [{}, {"labels": ON_H100}, {"gpus": 16}])
def test_nothing_is_added_where_nothing_must_be_ruled_out_or_no_node_will_do(given):
    assert "affinity" not in SEEING.create(pod(**{"gpus": 1} | given)).object["spec"]


def test_a_pool_at_zero_is_no_evidence():
    assert place(make_usher(list_nodes("a100", "spot")), job(gpus=8)) == [BOTH]
    assert place(make_usher(list_nodes("a100")), job(gpus=1)) == [ALL]


def test_nodes_that_leave_too_little_quota_bring_a_warning_and_no_refusal():
    accelerators = copy.deepcopy(POLICY["accelerators"])
    accelerators["A100"]["quota"], accelerators["H100"]["pools"] = 64, [{"name": "all", "quota": 8}]
    result = make_usher(accelerators=accelerators).create(job(count=2, gpus=8))
    assert result.allowed
    assert "FlavorNotRuledOut" in result.reasons


def test_an_admins_own_flavors_are_told_apart():
    flavors = {"plain": {"pool": "cpu"}, "small": {TYPE: "a2-highgpu-4g"}, "large": {TYPE: "a3-highgpu-8g"}}
    objects = [
        queues.flavor(name, nodeLabels=labels, tolerations=[TAINT]) for name, labels in flavors.items()
    ]
    objects += [queues.cluster_queue(flavors={"plain": {GPU: "0"}, "small": {}, "large": {}}), *NODES]
    usher = make_usher(objects, {})
    assert place(usher, job(labels=ON_H100, gpus=1)) == ["large"]
    assert place(usher, job()) == ["plain"]
    assert place(usher, jobset(gpus=1)) == ["small", "small"]


def test_a_queue_with_only_another_types_flavor_refuses_and_names_the_accelerator():
    policy = POLICY | {"accelerators": POLICY["accelerators"] | {"L4": {"nodeLabels": {"pool": "l4"}}}}
    objects = [queues.flavor("small", nodeLabels={"pool": "l4"}), queues.cluster_queue(flavors={"small": {}})]
    result = Offline(policy, objects).create(job(labels=ON_H100, gpus=1))
    assert "can never give more than 0 H100" in result.message


def test_a_flavor_with_no_label_of_its_own_gets_a_warning_where_it_matters():
    pools = [{"name": "standard"}, {"name": "spot", "nodeLabels": SPOT}]
    usher = make_usher([], accelerators={"H100": {"nodeLabels": H100, "pools": pools}})
    assert place(usher, job(labels=ON_H100 | ours(pool="standard"), gpus=1)) == ["h100-standard"]
    result = usher.create(pod(labels=ON_H100 | ours(pool="spot"), gpus=1))
    assert (result.object["spec"]["nodeSelector"], result.reasons) == (H100 | SPOT, ["FlavorNotRuledOut"])
    assert 'pool "H100 standard"' in result.warnings[0]
    for kueue, reasons in ((KUEUE, []), (LIMITED, ["FlavorNotRuledOut"])):
        assert make_usher([], kueue, accelerators={"GPU": {}}).create(job()).reasons == reasons


def test_cpu_work_keeps_the_nodes_that_it_selects_or_needs():
    assert read_terms(BLIND.create(pod(nodeSelector=SPOT))) == [
        {"matchExpressions": [{"key": GKE, "operator": "NotIn", "values": [H100[GKE], A100[GKE]]}]}
    ]
    assert place(BLIND, pod(nodeSelector=H100)) == [f"cpu {BOTH}"]
    assert place(SEEING, pod(nodeSelector={TYPE: "a2-highgpu-4g"}, tolerations=[TAINT])) == ["cpu a100"]
    untainted = list_nodes(tainted=False)
    assert place(make_usher(untainted, LIMITED), pod()) == [f"cpu {ALL}"]
    assert place(make_usher([*untainted, CPU_NODE], LIMITED), pod()) == ["cpu"]
    assert place(make_usher([*untainted, CPU_NODE]), pod()) == [f"cpu {ALL}"]


def test_cpu_pod_sets_that_choose_alike_keep_the_nodes_that_one_would():
    usher = make_usher([*list_nodes(tainted=False), CPU_NODE])
    assert place(usher, lws(size=3, leader={"cpu": 4}, cpu=6)) == [f"cpu {ALL}"] * 2
    assert place(usher, lws(leader={"tolerations": [TAINT]})) == ["cpu"] * 2
    assert place(usher, lws(leader={}, gpus=8))[0] == "cpu"


def test_cpu_work_keeps_off_a_gpu_flavor_of_which_its_queue_has_no_share():
    assert place(make_usher([], {"clusterQueues": {"shared": {"quota": {"cpu": 100}}}}), job()) == ["cpu"]


@pytest.mark.parametrize(
    ("spec", "reasons"),
    [
        ({}, ["NoMatchingFlavor"]),
        ({"nodeSelector": A100, "tolerations": [TAINT]}, []),
        ({"tolerations": [{"key": keys.ACCELERATOR_TAINT, "operator": "Exists"}]}, []),
    ],
    ids=["plain", "selects the nodes", "tolerates our taint"],
)
def test_cpu_work_gets_no_gpu_flavor_for_its_topology_alone(spec, reasons):
    usher = make_usher(kueue=KUEUE | {"topologyLevels": [keys.HOSTNAME_LABEL]})
    manifest = job(**spec)
    asked = {keys.PREFERRED_TOPOLOGY_ANNOTATION: keys.HOSTNAME_LABEL}
    manifest["spec"]["template"]["metadata"] = {"annotations": asked}
    assert usher.create(manifest).reasons == reasons


def test_a_run_that_only_a_topology_flavor_can_hold_gets_it():
    accelerators = copy.deepcopy(POLICY["accelerators"])
    accelerators["A100"]["autoscales"] = True
    usher = make_usher([], KUEUE | {"topologyLevels": [keys.HOSTNAME_LABEL]}, accelerators=accelerators)
    result = usher.create(job(count=4, gpus=4))
    assert result.reasons == []
    assert keys.UNCONSTRAINED_TOPOLOGY_ANNOTATION in result.record["pods"]["main"]["annotations"]


def test_every_term_is_narrowed_and_an_empty_one_still_matches_no_node():
    named = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["spot-0"]}]}
    affinity = {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [named, {}]}}}
    manifest = pod(labels=ON_H100, gpus=1, affinity=affinity)
    assert place(SEEING, manifest) == ["h100-spot"]
    assert read_terms(SEEING.create(manifest)) == [
        named | {"matchExpressions": not_in(RESERVED)},
        {"matchExpressions": [{"key": keys.NO_NODE_LABEL, "operator": "Exists"}, *not_in(RESERVED)]},
    ]


@pytest.mark.parametrize(
    "affinity", [{"podAffinity": {}}, {"nodeAffinity": {}}, {"nodeAffinity": {REQUIRED: {}}}]
)
def test_a_partial_affinity_is_completed(affinity):
    result = SEEING.create(pod(affinity=affinity))
    assert result.object["spec"]["affinity"].keys() >= affinity.keys()
    assert list_open(SEEING, result.object) == ["cpu"]


def roles(*templates):
    return jobset(roles={f"r{index}": (1, each) for index, each in enumerate(templates)})


@pytest.mark.parametrize(
    ("manifest", "flavors"),
    [
        pytest.param(lws(size=3, leader={"gpus": 4}, gpus=4), [BOTH, BOTH], id="the-type-that-holds-it"),
        pytest.param(lws(size=2, leader={"gpus": 4}, gpus=4), ["a100", "a100"], id="the-first-type"),
        pytest.param(lws(size=2, leader={}, gpus=4), ["cpu", ALL], id="one-pod-set-stays-open"),
        pytest.param(
            roles(template(gpus=1), template(gpus=1, nodeSelector=H100)), [BOTH, BOTH], id="follows"
        ),
        pytest.param(
            roles(template(gpus=1, nodeSelector=A100), template(gpus=1, nodeSelector=H100)),
            ["a100", BOTH],
            id="different-on-purpose",
        ),
    ],
)
def test_the_gpu_pods_of_a_run_get_one_type(manifest, flavors):
    assert place(SEEING, manifest) == flavors


def test_the_type_with_room_now_is_preferred():
    flavors = {"a100": A100, "h100": H100}
    queue = queues.cluster_queue(flavors={name: {GPU: "8"} for name in flavors})
    queue["status"] = {"flavorsReservation": [{"name": "a100", "resources": [{"name": GPU, "total": "6"}]}]}
    objects = [queue, *(queues.flavor(name, nodeLabels=labels) for name, labels in flavors.items())]
    assert place(Offline(POLICY, objects), jobset(gpus=1)) == ["h100", "h100"]


def test_a_run_that_needs_two_types_is_warned_and_left_open():
    manifest = jobset(
        roles={"a": (2, template(gpus=4)), "b": (4, template(gpus=4)), "c": (4, template(gpus=4))}
    )
    assert place(BLIND, manifest, ["AcceleratorsMixed"]) == [ALL] * 3


def test_a_podset_group_shares_its_flavors_and_stays_open():
    usher = make_usher([], KUEUE | {"topologyLevels": [keys.HOSTNAME_LABEL]})
    for leader in ({}, {"gpus": 1}):
        result = usher.create(lws(labels=ours(topology="hostname"), leader=leader, gpus=1))
        assert [set(each) & {"excluded"} for each in result.record["pods"].values()] == [set(), set()]


@pytest.mark.parametrize(
    ("given", "reason", "words"),
    [
        ({"labels": ON_H100 | ours(pool="spott")}, "PoolUnknown", 'did you mean "spot"'),
        ({"labels": ours(accelerator="A100", pool="spot")}, "PoolUnknown", "not a pool of A100; remove it"),
        ({"labels": ON_H100 | ours(pool="reserved"), "nodeSelector": SPOT}, "PoolConflict", "contradicts"),
    ],
)
def test_a_mistaken_pool_is_refused(given, reason, words):
    result = SEEING.create(job(gpus=1, **given))
    assert (result.allowed, result.reasons) == (False, [reason])
    assert words in result.message


def test_a_default_pool_gives_way():
    usher = make_usher([namespace(annotations=ours(pool="reserved"))])
    assert place(usher, job(labels=ON_H100, gpus=1)) == ["h100-reserved"]
    assert place(usher, job(gpus=1)) == ["a100 h100-reserved"]
    assert place(usher, job(labels=ON_H100, gpus=1, nodeSelector=SPOT)) == ["h100-spot"]
    assert place(usher, job(labels=ours(accelerator="A100"), gpus=1), ["KeyIgnored"]) == ["a100"]
    assert place(usher, job()) == ["cpu"]


def test_remote_quota_stays_with_its_accelerator_whatever_the_managers_nodes():
    remote = {"workers": [{"name": "east", "kubeconfigSecret": "east"}], "quota": {"H100": 64, "L4": 8}}
    usher = make_usher(
        [*NODES, queues.local_queue("main", "remote")],
        KUEUE | {"remote": remote},
        accelerators=POLICY["accelerators"] | {"L4": {}},
    )
    for name in ("H100", "L4"):
        assert place(usher, job(labels=ours(accelerator=name), gpus=1), queue="remote") == [
            f"remote-{name.lower()}"
        ]
    assert list_open(usher, job(gpus=1), "remote") == ["remote-a100 remote-h100 remote-l4"]


def test_a_later_pod_copies_its_siblings_exclusions_although_the_nodes_have_changed():
    def member(name):
        return pod(name, labels=ours(group="g", group_size=2), gpus=8)

    first = SEEING.create(member("first")).object
    usher = make_usher([])
    usher.source.add_pod(convert(first["metadata"] | {"namespace": "team"}, Meta))
    assert usher.create(member("second")).object["spec"]["affinity"] == first["spec"]["affinity"]


def test_an_update_that_selects_what_was_ruled_out_is_refused():
    created = SEEING.create(job(gpus=1, nodeSelector=SPOT)).object
    result = SEEING.update(created, job(gpus=1, nodeSelector=RESERVED))
    assert (result.allowed, result.reasons) == (False, ["AcceleratorConflict"])


def test_no_type_is_chosen_for_pods_whose_own_is_ambiguous():
    flyte = "k8s.amazonaws.com/accelerator"
    entries = {name: {"nodeLabels": {"size": name}} for name in ("A100", "A100-80GB")}
    policy = {
        "defaults": {"queue": "main", "onProblem": "warn"},
        "accelerators": entries,
        "replaceLabels": [flyte],
    }
    usher = Offline(policy, kueue={"clusterQueues": {"shared": {}}})
    first = usher.create(roles(template(gpus=1, affinity=require({flyte: "a100"})), template(gpus=1)))
    assert first.reasons == ["AcceleratorAmbiguous"]
    assert usher.create(first.object).patch == []


def test_a_time_limit_on_a_deployment_gets_a_warning():
    result = Offline().create(BUILDERS["Deployment"](labels=ours(queue="main", max_run_time="1h")))
    assert (result.allowed, result.reasons) == (True, ["KeyIgnored"])


SELECTORS = st.sampled_from([H100, A100, SPOT, RESERVED, {TYPE: "a3-highgpu-8g"}, {TYPE: "a2-highgpu-4g"}])
TEMPLATES = st.fixed_dictionaries(
    {"gpus": st.sampled_from([0, 1, 4, 8])},
    optional={
        "nodeSelector": SELECTORS,
        "affinity": st.lists(SELECTORS, min_size=1, max_size=2).map(lambda terms: require(*terms)),
        "tolerations": st.builds(lambda: [TAINT]),
    },
)
LENIENT = {"defaults": {"queue": "main", "onProblem": "warn"}}
USHERS = [make_usher(nodes, LIMITED if nodes else KUEUE, **LENIENT) for nodes in (NODES, NODES[2:], [])]


def list_hosts(spec):
    terms = spec.get("affinity", require({}))["nodeAffinity"][REQUIRED]["nodeSelectorTerms"]

    def suits(labels):
        return spec.get("nodeSelector", {}).items() <= labels.items() and any(
            all(
                (labels.get(it["key"]) in it["values"]) == (it["operator"] == "In")
                for it in term["matchExpressions"]
            )
            for term in terms
        )

    gpus = int(spec["containers"][0]["resources"]["requests"].get(GPU, 0))
    return [
        each["metadata"]["name"]
        for each in NODES
        if suits(each["metadata"]["labels"]) and int(each["status"]["allocatable"].get(GPU, 0)) >= gpus
        if gpus or spec.get("tolerations") or each is CPU_NODE
    ]


@settings(max_examples=3 * settings.default.max_examples)
@given(TEMPLATES)
def test_a_pod_loses_no_node_that_it_could_use_and_cpu_work_never_its_last(pods):
    before, after = (list_hosts(each["spec"]) for each in (pod(**pods), USHERS[0].create(pod(**pods)).object))
    assert after == before if pods["gpus"] else bool(after) == bool(before)


@settings(max_examples=4 * settings.default.max_examples)
@given(
    st.lists(TEMPLATES, min_size=1, max_size=3),
    st.sampled_from([{}, ON_H100, ours(pool="spot"), ON_H100 | ours(pool="reserved")]),
    st.sampled_from(USHERS),
)
def test_a_second_pass_is_empty_and_applying_again_restores_all(templates, labels, usher):
    manifest = roles(*(template(**each) for each in templates))
    manifest["metadata"]["labels"] = labels
    created = usher.create(manifest).object
    assert usher.create(created).patch == []
    assert usher.update(created, manifest).object == created
