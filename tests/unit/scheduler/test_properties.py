"""What must hold for any tree of cohorts."""

from hypothesis import given
from hypothesis import strategies as st

from kueue_usher.scheduler.ledger import Ledger
from tests.unit.scheduler.builders import cohort, gpus, group, judge, make_view, pods, queue, reserve

NAMES = ("team", "second", "third")
amounts = st.integers(0, 8)
quotas = st.builds(gpus, amounts, st.none() | amounts, st.none() | amounts)
runs = st.lists(st.tuples(st.sampled_from(NAMES), st.integers(1, 6)), max_size=12)


@st.composite
def trees(draw):
    parents = st.sampled_from(["", "top", "left", "right"])
    return [
        cohort("top", gpus(draw(amounts))),
        cohort("left", draw(quotas), parentName="top"),
        cohort("right", draw(quotas), parentName=draw(st.sampled_from(["top", "left"]))),
        *(queue(draw(quotas), name=name, cohortName=draw(parents)) for name in NAMES),
    ]


def find(ledger, view, name, size):
    return ledger.find_room(view, view.cluster_queues[name], (pods(size, gpu=1),), 0)


@given(trees(), st.integers(1, 40))
def test_one_pod_set_can_start_exactly_if_it_fits_an_empty_cluster(tree, size):
    view = make_view(*tree)
    assert (judge(view, pods(size, gpu=1)) == "starts") == bool(find(Ledger(), view, "team", size))


@given(st.lists(amounts, min_size=3, max_size=3), st.lists(st.integers(1, 8), max_size=5), st.randoms())
def test_what_fits_in_some_order_is_never_refused(sizes, counts, random):
    view = make_view(queue(group(**{f"f{index}": {"gpu": size} for index, size in enumerate(sizes)})))
    demands = [pods(count, gpu=1) for count in counts]
    verdict = judge(view, *demands)
    random.shuffle(demands)
    fits = Ledger().find_room(view, view.cluster_queues["team"], tuple(demands), 0)
    assert verdict == "starts" or not fits


@given(trees(), runs, st.randoms())
def test_a_late_status_gives_the_answers_that_a_prompt_one_would(tree, runs, random):
    late, prompt, ledger = make_view(*tree), make_view(*tree), Ledger()
    used = dict.fromkeys(NAMES, 0)
    for name, size in runs:
        claim = find(ledger, late, name, size)
        assert bool(claim) == bool(find(Ledger(), prompt, name, size))
        if claim:
            ledger.hold(claim, 0)
            used[name] += size
            reserve(prompt, name, used[name])
        reported = random.choice(NAMES)
        reserve(late, reported, used[reported])


@given(trees(), runs)
def test_no_more_is_given_out_than_exists(tree, runs):
    view, ledger, given_out = make_view(*tree), Ledger(), 0
    for name, size in runs * 5:
        if claim := find(ledger, view, name, size):
            ledger.hold(claim, 0)
            given_out += size
    nominal = [
        each["spec"]["resourceGroups"][0]["flavors"][0]["resources"][0]["nominalQuota"] for each in tree
    ]
    assert given_out <= sum(nominal)


@given(st.lists(st.tuples(st.integers(0, 1), st.integers(1, 4), st.booleans()), max_size=30))
def test_each_of_two_replicas_gives_out_at_most_the_free_quota(burst):
    view, ledgers, given_out = make_view(queue(gpus(8))), [Ledger(), Ledger()], [0, 0]
    for replica, size, is_reported in burst:
        if claim := find(ledgers[replica], view, "team", size):
            ledgers[replica].hold(claim, 0)
            given_out[replica] += size
        if is_reported:
            reserve(view, "team", min(8, sum(given_out)))
    assert max(given_out) <= 8
