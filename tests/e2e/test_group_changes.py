"""Settings change while a group's first pod has been answered, but is not stored yet. Two replicas run."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from kueue_usher import keys
from tests.e2e.pod_groups import VALUES, Sky, add_node, is_alone, read_group
from tests.e2e.submitting import is_untouched
from tests.harness import ApiError, Release, eventually
from tests.harness.holdup import Holdup
from tests.harness.manifests import job, ours, pod, sky_pod

SHARED = (keys.QUEUE_LABEL, keys.PRIORITY_LABEL, keys.MAX_TIME_LABEL)
CHANGES = {
    "queue": {"queue": "other"},
    "priority": {"priority": "high"},
    "time limit": {"max_run_time": "1h"},
    "switched off": {"enabled": False},
    "audit": {"mode": "audit"},
}


@pytest.fixture(scope="module", autouse=True)
def release(cluster):
    add_node(cluster)
    return Release(cluster, VALUES, replicas=2)


@pytest.fixture(scope="module")
def holdup(cluster):
    with Holdup(cluster) as holdup:
        yield holdup


@pytest.fixture
def sky(cluster, namespace):
    return Sky(cluster, namespace)


def list_launch(sky):
    sky.make_services(4)
    return [sky_pod(sky.name, place) for place in range(4)]


def list_users_group(sky):
    return [pod(f"rank-{rank}", ours(group="run-1", group_size=4)) for rank in range(4)]


def read_shared(obj):
    return [obj.labels.get(key) for key in SHARED]


def change(sky, **settings):
    """Annotate the namespace, and wait until new work gets another answer."""

    def probe():
        return sky.create_together([job()] * 4, lambda each: read_shared(sky.create(each, dry_run=True)))

    (before, *_) = probe()
    sky.cluster.patch("Namespace", {"metadata": {"annotations": ours(**settings)}}, sky.namespace)
    eventually(lambda: before not in probe())


def create_across(release, holdup, sky, pods, **settings):
    """Hold the first pod up until the settings have changed, and the others have met its founding."""

    def count_writes():
        return sum(
            each.resource == "leases" and sky.namespace in each.uri for each in release.read_requests()
        )

    with ThreadPoolExecutor(1) as thread:
        with holdup.creating(pods[0], sky.namespace) as first:
            change(sky, **settings)
            writes = count_writes()
            others = thread.submit(sky.create_together, pods[1:])
            eventually(lambda: count_writes() > writes)
        return [first.result(), *others.result()]


@pytest.mark.parametrize("settings", CHANGES.values(), ids=CHANGES)
@pytest.mark.parametrize("list_pods", [list_launch, list_users_group], ids=["launch", "user's group"])
def test_a_group_starts_whole_on_the_terms_of_its_first_pod(release, holdup, sky, list_pods, settings):
    pods = create_across(release, holdup, sky, list_pods(sky), **settings)

    assert read_group(pods)[1] == 4
    assert [read_shared(each) for each in pods] == [["main", "normal", None]] * 4
    sky.assert_started(pods, workloads=[4])


def test_no_group_waits_for_a_head_that_an_audit_let_through(cluster, release, holdup, make_namespace):
    sky = Sky(cluster, make_namespace(annotations=ours(mode="audit")))

    head, *workers = create_across(release, holdup, sky, list_launch(sky), mode="enforce")

    assert is_untouched(head)
    assert all(is_alone(each) and "not in a group" in each.warnings[0] for each in workers)
    sky.assert_started([head, *workers], workloads=[1, 1, 1])


def test_a_pod_whose_sibling_stays_held_up_is_refused_and_can_follow_it_later(holdup, sky):
    head, *workers = list_launch(sky)
    with holdup.creating(head, sky.namespace) as stored:
        change(sky, queue="other")
        with pytest.raises(ApiError, match=r"was just given another queue.*try again"):
            sky.create(workers[0])

    sky.assert_started([stored.result(), *sky.create_together(workers)], workloads=[4])


def test_pods_that_come_together_and_ask_for_different_queues_still_get_one(sky):
    queues = ["main", "other"] * 4
    pods = sky.create_together(
        [pod(f"rank-{i}", ours(group="run-1", group_size=8, queue=queue)) for i, queue in enumerate(queues)]
    )

    assert len({each.labels[keys.QUEUE_LABEL] for each in pods}) == 1
    sky.assert_started(pods, workloads=[8])


def test_a_dry_run_binds_nobody_and_a_new_group_takes_a_change_at_once(release, sky):
    first, *_ = pods = list_users_group(sky)
    sky.create(first, dry_run=True)
    assert not [
        each for each in release.read_requests() if each.resource == "leases" and sky.namespace in each.uri
    ]

    change(sky, queue="other")

    assert {each.labels[keys.QUEUE_LABEL] for each in sky.create_together(pods)} == {"other"}


def test_a_namespaces_lease_goes_with_it(cluster, release, sky):
    sky.launch(2)
    lease = cluster.get("Lease", f"usher-kueue-usher.{sky.namespace}", release.namespace)

    cluster.remove_namespace(sky.namespace)

    eventually(lambda: not cluster.find(lease), 90)


def test_in_an_audit_a_replaced_worker_still_joins_its_group(sky):
    head, worker = sky.launch(2)
    sky.assert_started([head, worker], workloads=[2])
    change(sky, mode="audit")

    sky.fail(worker)
    sky.remove(worker)
    (replacement,) = sky.make_pods([1])

    assert replacement.labels == worker.labels
    sky.assert_started([head, replacement], workloads=[2])


def test_a_group_that_was_deleted_may_come_again_on_other_terms(cluster, holdup, sky):
    def list_group(size):
        return [pod(f"rank-{rank}", ours(group="run-1", group_size=size)) for rank in range(size)]

    def delete(pods):
        for each in pods:
            cluster.delete(each, grace=0)
        eventually(lambda: not cluster.list("Pod", sky.namespace))

    first, second, _ = list_group(3)
    with holdup.creating(first, sky.namespace) as stored:
        delete([sky.create(second)])
        with pytest.raises(ApiError, match="was just given another"):  # One of the three is still on its way.
            sky.create(list_group(2)[1])
    delete([stored.result()])

    sky.assert_started(sky.create_together(list_group(2)), workloads=[2])
