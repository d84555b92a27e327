import pytest

from kueue_usher import keys
from tests.harness.inventory import node
from tests.harness.manifests import BUILDERS, GKE, job, lws, ours, require, sky_pod, sky_services
from tests.harness.offline import Offline

BLOCK, RACK = "example.com/block", "example.com/rack"
PREFERRED = {keys.PREFERRED_TOPOLOGY_ANNOTATION: RACK}
UNCONSTRAINED = {keys.UNCONSTRAINED_TOPOLOGY_ANNOTATION: "true"}
PAIRED = PREFERRED | {keys.PODSET_GROUP_ANNOTATION: "kueue-usher"}
H100, L4 = {GKE: "nvidia-h100-80gb"}, {GKE: "nvidia-l4"}


def install(objects=(), **defaults):
    accelerators = {
        "H100": {"nodeLabels": H100, "pools": [{"name": "spot", "nodeLabels": {"pool": "spot"}}]},
        "L4": {"nodeLabels": L4},
    }
    kueue = {"topologyLevels": [BLOCK, RACK, keys.HOSTNAME_LABEL], "clusterQueues": {"shared": {}}}
    policy = {"defaults": {"queue": "main", **defaults}, "accelerators": accelerators}
    return Offline(policy, objects, kueue=kueue)


def annotate(usher, manifest):
    """Return the annotations that each pod set gets. A second pass must add nothing."""
    result = usher.create(manifest)
    assert (result.message, result.warnings) == (None, [])
    assert usher.create(result.object).patch == []
    return {name: each.annotations for name, each in result.decision.edit.pods.items() if each.annotations}


@pytest.mark.parametrize(
    ("kind", "expected"),
    {
        "Pod": {"pod": PREFERRED},
        "Job": {"main": PREFERRED},
        "JobSet": {"control": PAIRED, "worker": PAIRED},
        "LeaderWorkerSet": {"worker": PREFERRED},
        "PyTorchJob": {"Master": PAIRED, "Worker": PAIRED},
        "TFJob": {"Chief": PAIRED, "Worker": PAIRED},
        "MPIJob": {"Launcher": PAIRED, "Worker": PAIRED},
        "RayJob": {"gpu": PREFERRED},
        "RayCluster": {"gpu": PREFERRED},
    }.items(),
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_kind_is_annotated(kind, expected):
    assert annotate(install(topology="rack"), BUILDERS[kind](gpus=8)) == expected


def test_a_jobs_annotation_goes_on_its_pod_template():
    result = install(topology="rack").create(job(gpus=8))
    assert result.object["spec"]["template"]["metadata"]["annotations"] == PREFERRED
    assert result.annotations.keys() == {keys.DECISION_ANNOTATION}


def test_each_pod_of_a_group_is_annotated():
    usher = install(sky_services("train", 3), topology="rack")
    for place in range(3):
        result = usher.create(sky_pod("train", place, gpus=8), keep=True)
        assert PREFERRED.items() <= result.annotations.items()


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        pytest.param(
            {"annotations": ours(topology=BLOCK)}, {keys.PREFERRED_TOPOLOGY_ANNOTATION: BLOCK}, id="label"
        ),
        pytest.param(
            {"labels": ours(topology="block", topology_mode="Required")},
            {keys.REQUIRED_TOPOLOGY_ANNOTATION: BLOCK},
            id="required",
        ),
        pytest.param(
            {"annotations": {keys.REQUIRED_TOPOLOGY_ANNOTATION: BLOCK}},
            {keys.REQUIRED_TOPOLOGY_ANNOTATION: BLOCK},
            id="kueues-on-the-object",
        ),
        pytest.param({"pod_annotations": {keys.REQUIRED_TOPOLOGY_ANNOTATION: BLOCK}}, None, id="kueues"),
        pytest.param({"pod_annotations": UNCONSTRAINED}, None, id="unconstrained"),
        pytest.param({"labels": ours(topology="none")}, UNCONSTRAINED, id="none"),
    ],
)
def test_the_workloads_choice_beats_the_default(given, expected):
    assert annotate(install(topology="rack"), job(gpus=8, **given)).get("main") == expected


@pytest.mark.parametrize(
    ("defaults", "gpus", "expected"),
    [
        pytest.param({"topology": "rack"}, 0, {}, id="cpu-flavor"),
        pytest.param({"topology": "row"}, 8, {"main": UNCONSTRAINED}, id="no-such-level"),
        pytest.param({}, 8, {"main": UNCONSTRAINED}, id="no-default"),
    ],
)
def test_a_default_that_no_flavor_can_honour_is_skipped(defaults, gpus, expected):
    assert annotate(install(**defaults), job(gpus=gpus)) == expected


@pytest.mark.parametrize(
    ("level", "gpus", "hint"), [("rakc", 8, 'did you mean "rack"'), ("rack", 0, "remove it")]
)
def test_a_workloads_own_level_that_no_flavor_has_is_refused(level, gpus, hint):
    result = install().create(job(labels=ours(topology=level), gpus=gpus))
    assert result.reasons == ["TopologyUnavailable"]
    assert hint in result.message


@pytest.mark.parametrize(
    "leader",
    [
        pytest.param({"gpus": 8, "nodeSelector": H100}, id="alike"),
        pytest.param({"gpus": 4, "nodeSelector": H100, "tolerations": [{"key": "x"}]}, id="own-toleration"),
        pytest.param({"gpus": 8}, id="no-type"),
        pytest.param({}, id="cpu-only"),
        pytest.param({"cpu": None}, id="requests-nothing"),
        pytest.param({"nodeSelector": {"kubernetes.io/os": "linux"}}, id="linux"),
        pytest.param({"nodeSelector": {"pool": "spot"}}, id="the-workers-pool"),
    ],
)
def test_a_leader_shares_its_workers_domain(leader):
    manifest = lws(size=4, gpus=8, nodeSelector=H100, leader=leader)
    assert annotate(install(topology="rack"), manifest) == {"leader": PAIRED, "worker": PAIRED}


@pytest.mark.parametrize(
    ("leader", "expected"),
    [
        pytest.param({"nodeSelector": {"pool": "cpu"}}, {}, id="a-label-that-the-flavor-has"),
        pytest.param({"nodeSelector": {"team": "web"}}, {}, id="a-label-that-it-lacks"),
        pytest.param({"affinity": require({"team": "web"})}, {}, id="affinity"),
        pytest.param({"gpus": 1, "nodeSelector": L4}, {"leader": PREFERRED}, id="another-accelerator"),
    ],
)
def test_a_leader_that_selects_other_nodes_is_placed_apart(leader, expected):
    manifest = lws(size=4, gpus=8, nodeSelector=H100, leader=leader)
    assert annotate(install(topology="rack"), manifest) == expected | {"worker": PREFERRED}


def test_a_leader_with_no_accelerator_tolerates_its_workers_flavor():
    added = install(topology="rack").create(lws(gpus=8, nodeSelector=H100, leader={})).decision.edit.pods
    assert added["leader"].tolerations == added["worker"].tolerations != ()


def test_a_leader_with_no_workers_is_in_no_podset_group():
    annotations = annotate(install(topology="rack"), lws(size=1, gpus=8, leader={"gpus": 8}))
    assert annotations["leader"] == PREFERRED


def mix_pools(objects=()):
    """Fixed H100s, which have a topology, and two autoscaled L4s, which have none."""
    accelerators = {
        "H100": {"nodeLabels": H100, "quota": 64},
        "L4": {"nodeLabels": L4, "quota": 2, "autoscales": True},
    }
    kueue = {"topologyLevels": [keys.HOSTNAME_LABEL], "clusterQueues": {"shared": {}}}
    return Offline({"defaults": {"queue": "main"}, "accelerators": accelerators}, objects, kueue=kueue)


def test_untyped_work_takes_fixed_gpus_once_the_autoscaled_ones_are_taken():
    usher = mix_pools()
    first, second, third = (usher.create(job(gpus=1)) for _ in range(3))
    placed = [each.record["pods"]["main"].get("annotations") for each in (first, second, third)]
    assert placed == [None, None, UNCONSTRAINED]
    assert [usher.create(each.object).patch for each in (first, third)] == [[], []]


def test_the_pods_of_a_launch_get_one_type_whatever_is_taken_meanwhile():
    usher = mix_pools(sky_services("train", 2))
    head = usher.create(sky_pod("train", 0, gpus=1))  # Not stored yet.
    assert usher.create(job(gpus=2)).allowed
    assert usher.create(sky_pod("train", 1, gpus=1)).record["pods"] == head.record["pods"]


def test_a_flavor_with_a_topology_and_no_node_is_warned_of():
    usher, fixed = mix_pools([node("cpu", {keys.HOSTNAME_LABEL: "cpu"})]), ours(accelerator="H100")
    result = usher.create(job(gpus=1, labels=fixed))
    assert (result.allowed, result.reasons) == (True, ["NoMatchingNode"])
    assert "autoscales: true" in result.warnings[0]
    assert usher.create(job(gpus=1, labels=ours(accelerator="L4"))).reasons == []
    assert mix_pools().create(job(gpus=1, labels=fixed)).reasons == []  # The nodes are not known.
    with_node = mix_pools([node("gpu", H100 | {keys.HOSTNAME_LABEL: "gpu"})])
    assert with_node.create(job(gpus=1, labels=fixed)).reasons == []
