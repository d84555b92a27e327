"""A queue's state, Kueue's configuration, and when a finding is certain."""

import pytest

from kueue_usher.api.meta import convert
from kueue_usher.api.pods import PodSpec
from kueue_usher.scheduler.checks import is_multikueue
from kueue_usher.scheduler.demand import list_limit_only
from tests.unit.scheduler.builders import (
    GPU,
    check,
    gpus,
    group,
    judge,
    make_view,
    pods,
    queue,
    set_status,
    thing,
)

QUOTA = group(H100={"gpu": 8, "cpu": 8, "credits": 10})
INACTIVE = [{"type": "Active", "status": "False", "message": "its check\nis missing"}]


def test_a_missing_cluster_queue_is_certain_only_if_we_have_the_facts():
    assert judge(make_view(config=None), pods()) == "ClusterQueueMissing"
    assert judge(make_view(unknown=frozenset({"ClusterQueue"})), pods()) == "starts"


@pytest.mark.parametrize(
    ("selector", "expected"),
    [
        ({}, "starts"),
        (None, "NamespaceNotAdmitted"),
        ({"matchLabels": {"team": "vision"}}, "starts"),
        ({"matchLabels": {"team": "speech"}}, "NamespaceNotAdmitted"),
        ({"matchExpressions": [{"key": "team", "operator": "DoesNotExist"}]}, "NamespaceNotAdmitted"),
    ],
)
def test_the_queue_must_admit_the_namespace(selector, expected):
    view = make_view(queue(QUOTA, namespaceSelector=selector), config=None)
    assert judge(view, pods(gpu=1), labels={"team": "vision"}) == expected


@pytest.mark.parametrize(
    ("version", "count", "expected"),
    [
        ("v1beta1", 8, "starts"),
        ("v1beta1", 9, "TooManyPodSets"),
        ("v1beta2", 8, "starts"),
        ("v1beta2", 9, "TooManyPodSets?"),
        ("v1beta2", 18, "TooManyPodSets?"),
        ("v1beta2", 19, "TooManyPodSets"),
    ],
)
def test_pod_sets_are_too_many_for_certain_only_if_no_release_allows_them(version, count, expected):
    assert judge(make_view(queue(QUOTA), kueue_versions=(version,)), *[pods(cpu="1m")] * count) == expected


def test_a_stopped_queue_is_a_warning():
    assert judge(make_view(queue(QUOTA, stopPolicy="HoldAndDrain")), pods(gpu=1)) == "QueueStopped?"
    assert 'LocalQueue "main"' in check(make_view(queue(QUOTA)), pods(gpu=1), stopPolicy="Hold").message


def test_a_warning_does_not_hide_a_refusal():
    assert judge(make_view(queue(QUOTA, stopPolicy="Hold")), *[pods(gpu=1)] * 9) == "ExceedsQuota"


def test_a_change_of_status_shows_although_the_answer_was_cached():
    view = make_view(queue(QUOTA))
    assert judge(view, pods(gpu=1)) == "starts"
    set_status(view, "team", conditions=INACTIVE)
    assert judge(view, pods(gpu=1)) == "QueueInactive?"
    assert check(view, pods(gpu=1)).message.endswith(r"its check\nis missing")


@pytest.mark.parametrize("reason", ["FlavorNotFound", "TopologyNotFound"])
def test_kueues_report_of_something_missing_is_outdated_once_that_exists(reason):
    view = make_view(queue(QUOTA))
    set_status(view, "team", conditions=[INACTIVE[0] | {"reason": reason}])
    assert judge(view, pods(gpu=1)) == "starts"


@pytest.mark.parametrize(("unknown", "expected"), [((), "QueueInactive?"), (["ResourceFlavor"], "starts")])
def test_a_missing_flavor_could_suit_any_pod(unknown, expected):
    view = make_view(queue(QUOTA), unknown=frozenset(unknown))
    view.flavors.clear()
    assert judge(view, pods(gpu=1, topology="rack", selector={"a": "b"})) == expected
    assert judge(view, pods(gpu=9)) == "ExceedsQuota"


@pytest.mark.parametrize(
    ("spec", "borrow", "expected"),
    [
        ({}, None, "ExceedsQuota"),
        ({"cohort": "all"}, None, "ExceedsQuota?"),
        ({"cohort": "all"}, 1, "ExceedsQuota"),
    ],
)
def test_a_cohort_of_which_we_have_no_facts_could_lend_anything(spec, borrow, expected):
    view = make_view(queue(gpus(8, borrow), **spec), unknown=frozenset({"Cohort"}))
    assert judge(view, pods(gpu=10)) == expected


def resources(**config):
    return {"resources": config}


def transform(*rules, **rule):
    return resources(transformations=rules or [rule])


IGNORE = resources(quotaCheckStrategy="IgnoreUndeclared")
MIG = {"input": "mig", "strategy": "Replace"}
ALLOWANCE = transform(MIG | {"outputs": {"credits": 1}}, {"input": "cpu", "outputs": {"credits": -1}})
CONFIGS = {
    "uncovered": ({}, pods(rdma=1), "ResourceNotCovered"),
    "excluded": (resources(excludeResourcePrefixes=["rd"]), pods(rdma=1), "starts"),
    "excluded though covered": (resources(excludeResourcePrefixes=["nvidia.com"]), pods(gpu=9), "starts"),
    "undeclared ignored": (IGNORE, pods(rdma=1), "starts"),
    "declared still counted": (IGNORE, pods(rdma=1, gpu=9), "ExceedsQuota"),
    "ignoring gated off": (
        IGNORE | {"featureGates": {"QuotaCheckStrategy": False}},
        pods(rdma=1),
        "ResourceNotCovered",
    ),
    "replaced": (transform(**MIG, outputs={"credits": 5}), pods(2, mig=1), "starts"),
    "replaced by too much": (transform(**MIG, outputs={"credits": 5}), pods(3, mig=1), "ExceedsQuota"),
    "retained": (transform(input="mig", outputs={"credits": 5}), pods(mig=1), "ResourceNotCovered"),
    "added to a request": (transform(**MIG, outputs={GPU: 1}), pods(mig=1, gpu=8), "ExceedsQuota"),
    "rounded up for each pod": (transform(**MIG, outputs={GPU: "0.1"}), pods(9, mig=1), "ExceedsQuota"),
    "a tiny factor": (transform(**MIG, outputs={"credits": "1n"}), pods(mig="10G"), "starts"),
    "multiplied": (
        transform(**MIG, multiplyBy=GPU, outputs={"credits": 1}),
        pods(mig=3, gpu=4),
        "ExceedsQuota",
    ),
    "multiplied by what may be zero": (
        transform(**MIG, multiplyBy=GPU, outputs={"credits": 1}),
        pods(mig=11),
        "ExceedsQuota?",
    ),
    "an allowance": (ALLOWANCE, pods(mig=12, cpu=2), "starts"),
    "an allowance lowers no request": (ALLOWANCE, pods(credits=11, cpu=2), "ExceedsQuota"),
    "partial admission off": (
        {"featureGates": {"PartialAdmission": False}},
        pods(9, gpu=1, min_count=1),
        "ExceedsQuota",
    ),
    "unreadable, fits": (None, pods(gpu=8), "starts"),
    "unreadable, too large": (None, pods(gpu=9), "ExceedsQuota?"),
    "unreadable, uncovered": (None, pods(rdma=1), "ResourceNotCovered?"),
    "inexact, fits": ({}, pods(gpu=8, exact=False), "starts"),
    "inexact, too large": ({}, pods(gpu=9, exact=False), "ExceedsQuota?"),
    "a limit that a default may lower": ({}, pods(cpu=9, limit_only=("cpu",)), "ExceedsQuota?"),
    "too large whatever the default": ({}, pods(cpu=99, gpu=9, limit_only=("cpu",)), "ExceedsQuota"),
    "perhaps a mapped device": (
        resources(deviceClassMappings=[{"name": "gpus"}]),
        pods(gpu=9),
        "ExceedsQuota?",
    ),
    "never a mapped device": (resources(deviceClassMappings=[{"name": "gpus"}]), pods(cpu=9), "ExceedsQuota"),
}


@pytest.mark.parametrize(("config", "demand", "expected"), CONFIGS.values(), ids=CONFIGS)
def test_requests_are_charged_as_kueue_is_configured(config, demand, expected):
    assert judge(make_view(queue(QUOTA), config=config), demand) == expected


def test_a_users_resource_name_stays_on_one_line():
    assert r'requests "a\nb", which' in check(make_view(queue(QUOTA)), pods(1, {"a\nb": 1})).message


def test_a_default_can_lower_only_what_may_differ_from_its_limit():
    spec = {
        "containers": [
            {"resources": {"limits": {"cpu": 1, "memory": 1, GPU: 1}, "requests": {"memory": 1}}},
            {},
        ],
        "initContainers": [{"resources": {"limits": {"ephemeral-storage": 1}}}],
    }
    assert list_limit_only(convert(spec, PodSpec)) == ("cpu", "ephemeral-storage")


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ({}, False),
        ({"admissionChecks": ["provision", "absent"]}, False),
        ({"admissionChecks": ["dispatch"]}, True),
        ({"admissionChecksStrategy": {"admissionChecks": [{"name": "dispatch"}]}}, True),
    ],
)
def test_a_multikueue_is_known_by_its_checks_controller(spec, expected):
    view = make_view(
        queue(QUOTA, **spec),
        thing("AdmissionCheck", "dispatch", controllerName="kueue.x-k8s.io/multikueue"),
        thing("AdmissionCheck", "provision", controllerName="kueue.x-k8s.io/provisioning-request"),
    )
    assert is_multikueue(view, view.cluster_queues["team"]) == expected
