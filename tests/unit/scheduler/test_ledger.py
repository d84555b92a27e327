"""Whether a workload fits now."""

import pickle

import pytest

from kueue_usher.scheduler.ledger import CLAIM_SECONDS, Ledger
from tests.unit.scheduler.builders import GPU, gpus, group, make_view, pods, queue, reserve, set_status


@pytest.fixture
def ledger():
    return Ledger()


@pytest.fixture
def view():
    return make_view(queue(gpus(8)))


def find(ledger, view, *demands, now=0, name="team"):
    return ledger.find_room(view, view.cluster_queues[name], demands, now)


def submit(ledger, view, count, *, now=0, name="team"):
    """Submit so many one-GPU runs, and return how many found room."""
    for held in range(count):
        claim = find(ledger, view, pods(gpu=1), now=now, name=name)
        if claim is None:
            return held
        ledger.hold(claim, now)
    return count


def test_a_burst_gets_only_the_free_quota(ledger, view):
    reserve(view, "team", 3)
    assert submit(ledger, view, 20) == 5


def test_a_queue_whose_flavor_has_just_come_has_room(ledger, view):
    lagging = {"type": "Active", "status": "False", "reason": "FlavorNotFound"}
    set_status(view, "team", conditions=[lagging])
    assert find(ledger, view, pods(gpu=8))


def test_looking_takes_nothing(ledger, view):
    assert all(find(ledger, view, pods(gpu=8)) for _ in range(3))


@pytest.mark.parametrize("reported", [0, 2, 5])
def test_a_claim_counts_once_however_far_the_status_has_come(ledger, view, reported):
    submit(ledger, view, 5)
    reserve(view, "team", reported)
    assert submit(ledger, view, 20, now=1) == 3


def test_finished_work_frees_its_quota_at_once(ledger, view):
    submit(ledger, view, 8)
    reserve(view, "team", 8)
    assert submit(ledger, view, 20, now=1) == 0
    reserve(view, "team", 2)
    assert submit(ledger, view, 20, now=2) == 6


def test_a_claim_that_is_never_reported_lapses(ledger, view):
    submit(ledger, view, 6, now=0.9)
    submit(ledger, view, 2, now=5)
    assert submit(ledger, view, 20, now=0.9 + CLAIM_SECONDS) == 0
    assert submit(ledger, view, 20, now=1 + CLAIM_SECONDS) == 6


def test_a_new_claim_still_counts_when_an_older_one_has_been_reported_and_lapsed(ledger, view):
    submit(ledger, view, 4)
    submit(ledger, view, 1, now=1)
    reserve(view, "team", 5)
    submit(ledger, view, 2, now=CLAIM_SECONDS)
    assert submit(ledger, view, 20, now=CLAIM_SECONDS + 1) == 1


def test_claims_outlive_a_change_of_quota(ledger, view):
    submit(ledger, view, 8)
    assert submit(ledger, make_view(queue(gpus(10))), 20) == 2


def test_a_cohort_shares_reservations_and_claims(ledger):
    view = make_view(queue(gpus(4), cohortName="all"), queue(gpus(8, lend=5), name="other", cohortName="all"))
    reserve(view, "other", 4)
    assert submit(ledger, view, 1, name="other") == 1
    assert submit(ledger, view, 20) == 7
    assert submit(ledger, view, 20, name="other") == 0


def test_quota_that_is_lent_out_is_not_room(ledger):
    view = make_view(queue(gpus(4), cohortName="all"), queue(gpus(0), name="other", cohortName="all"))
    assert find(ledger, view, pods(gpu=4))
    reserve(view, "other", 3)
    assert submit(ledger, view, 20) == 1


def test_pod_sets_take_the_first_flavor_with_room(ledger):
    view = make_view(queue(group(reserved={"gpu": 8}, spot={"gpu": 8})))
    reserve(view, "team", 4, "reserved")
    claim = find(ledger, view, pods(gpu=3), pods(gpu=3), pods(gpu=1))
    assert claim.taken == {("reserved", GPU): 4000, ("spot", GPU): 3000}


def test_a_partial_admission_takes_as_much_as_fits(ledger, view):
    assert find(ledger, view, pods(100, gpu=3, min_count=1)).taken == {("H100", GPU): 6000}
    assert find(ledger, view, pods(100, gpu=3, min_count=3)) is None


def test_an_uncovered_resource_has_no_room(ledger, view):
    assert find(ledger, view, pods(gpu=1, rdma=1)) is None


@pytest.mark.parametrize(
    ("spec", "status", "has_room"),
    [
        ({}, {"pendingWorkloads": 1}, True),
        ({"queueingStrategy": "StrictFIFO"}, {}, True),
        ({"queueingStrategy": "StrictFIFO"}, {"pendingWorkloads": 1}, False),
        ({"stopPolicy": "Hold"}, {}, False),
        ({}, {"conditions": [{"type": "Active", "status": "False"}]}, False),
    ],
)
def test_a_queue_that_admits_nothing_new_has_no_room(ledger, spec, status, has_room):
    view = make_view(queue(gpus(8), **spec))
    set_status(view, "team", **status)
    assert bool(find(ledger, view, pods(gpu=1))) == has_room


def test_memory_does_not_grow_with_the_rate_or_the_time(ledger):
    view = make_view(queue(gpus(10**9)))
    sizes = []
    for second in range(60):
        submit(ledger, view, 1 if second < 20 else 200, now=second)
        sizes.append(len(pickle.dumps(ledger)))
    assert sizes[-1] < 1.1 * sizes[19]
