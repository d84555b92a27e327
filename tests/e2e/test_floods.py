"""One tenant's sweep or flood, on two replicas. `make bench` has the times; these tests wait patiently."""

import pytest

from kueue_usher import keys
from tests.e2e.pod_groups import VALUES, Sky, read_group
from tests.harness import ApiError, Release, eventually, queues
from tests.harness.flood import flooding
from tests.harness.manifests import job, ours
from tests.harness.sweep import Sweep

LAUNCHES = 500

pytestmark = pytest.mark.disruptive


@pytest.fixture(scope="module")
def cluster(make_cluster):
    return make_cluster(controllers=False)


@pytest.fixture(scope="module", autouse=True)
def release(cluster):
    """Under `Ignore`, a review that we give up on lets its pod run past quota."""
    webhook = {"failurePolicy": "Ignore", "timeoutSeconds": 30}
    return Release(cluster, VALUES | {"webhook": webhook}, replicas=2)


# The API server gives a TLS handshake 10 s whatever the timeout, and a thousand come at once.
@pytest.mark.alone
def test_a_sweep_is_queued_whole_and_so_is_a_neighbours(cluster, release):
    sweep = Sweep(cluster, {cluster.make_namespace(): LAUNCHES, cluster.make_namespace(): 10})
    earlier = len(release.read_requests())

    launches = sweep.launch()

    assert [each for pods in launches for each in pods if isinstance(each, ApiError)] == []
    assert [read_group(pods)[1] for pods in launches] == [2] * (LAUNCHES + 10)
    assert len({read_group(pods) for pods in launches}) == LAUNCHES + 10
    asked = [each for each in release.read_requests()[earlier:] if each.resource == "services"]
    assert len(asked) < LAUNCHES


def test_a_flood_costs_a_neighbour_nothing_and_lets_nothing_escape(cluster, release):
    noisy, quiet = cluster.make_namespace(), cluster.make_namespace()
    with flooding(cluster, noisy):
        eventually(lambda: release.read_metric("usher_problems_total", reason="GroupSizeUnknown") > 300, 120)
        for number in range(5):
            for namespace in (quiet, noisy):
                sky = Sky(cluster, namespace)
                sky.name = f"real{number}"
                assert read_group(sky.launch(2, gpus=1))[1] == 2
            cluster.create(queues.local_queue(f"new{number}"), quiet)
            queued = cluster.create(job(f"new{number}", ours(queue=f"new{number}")), quiet)
            assert queued.labels[keys.QUEUE_LABEL] == f"new{number}"
    assert release.read_metric("usher_reviews_total", outcome="error") == 0


def test_a_sweep_that_takes_all_of_its_seats_on_the_api_server_leaves_us_ours(make_cluster):
    """A create keeps its seat while we review it, so our reads must not wait for the same seats."""
    seats = ["--max-requests-inflight=20", "--max-mutating-requests-inflight=10"]
    cluster = make_cluster(controllers=False, real=False, apiserver_flags=seats)
    Release(cluster, VALUES | {"webhook": {"timeoutSeconds": 30}})
    namespace = cluster.make_namespace()
    sweep = Sweep(cluster.as_user(f"system:serviceaccount:{namespace}:skypilot"), {namespace: 40})

    assert [str(each) for pods in sweep.launch() for each in pods if isinstance(each, ApiError)] == []
