"""The most that a queue can ever give."""

import pytest

from tests.unit.scheduler.builders import check, cohort, flavor, gpus, group, judge, make_view, pods, queue


def member(name, *limits, of="all", **named):
    return queue(gpus(*limits, **named), name=name, cohortName=of)


CEILINGS = {
    "alone": (8, [queue(gpus(8))]),
    "another cohort's quota": (8, [member("team", 8), member("other", 4, of="rest")]),
    "borrowed": (12, [member("team", 8), member("other", 4)]),
    "borrowed, in v1beta1": (12, [queue(gpus(8), cohort="all"), queue(gpus(4), name="other", cohort="all")]),
    "only borrowed": (4, [member("team", 0), member("other", 4)]),
    "borrowing limit": (9, [member("team", 8, borrow=1), member("other", 4)]),
    "borrowing limit above what is lent": (12, [member("team", 8, borrow=100), member("other", 4)]),
    "lending limit": (10, [member("team", 8), member("other", 4, lend=2)]),
    "own lending limit": (12, [member("team", 8, lend=0), member("other", 4)]),
    "another flavor": (8, [member("team", 8), queue(group(L4={"gpu": 4}), name="other", cohortName="all")]),
    "the cohort's own quota": (13, [member("team", 8), cohort("all", gpus(5))]),
    "a cousin's quota": (
        12,
        [member("team", 8), cohort("all", parentName="top"), member("other", 4, of="top")],
    ),
    "the cohort's borrowing limit": (
        11,
        [member("team", 8), cohort("all", gpus(1, borrow=2), parentName="top"), member("other", 9, of="top")],
    ),
    "the cousins' lending limit": (
        11,
        [
            member("team", 8),
            cohort("all", parentName="top"),
            cohort("rest", gpus(0, lend=3), parentName="top"),
            member("other", 9, of="rest"),
        ],
    ),
    "a cycle of cohorts": (
        8,
        [member("team", 8), cohort("all", parentName="top"), cohort("top", parentName="all")],
    ),
    "the largest flavor, not their sum": (8, [queue(group(a={"gpu": 4}, b={"gpu": 8}, c={"gpu": 6}))]),
}


@pytest.mark.parametrize(("most", "objects"), CEILINGS.values(), ids=CEILINGS)
def test_a_run_may_ask_for_the_ceiling_and_no_more(most, objects):
    view = make_view(*objects)
    assert judge(view, pods(most, gpu=1)) == "starts"
    assert judge(view, pods(most + 1, gpu=1)) == "ExceedsQuota"
    assert f"never give more than {most} on" in check(view, pods(most + 1, gpu=1)).message


TWO = group(a={"gpu": 8, "cpu": 10}, b={"gpu": 4, "cpu": 100})
SHAPES = {
    "pod sets spread over flavors": ([TWO], [pods(8, gpu=1), pods(4, gpu=1)], "starts"),
    "in an order that needs a second try": ([TWO], [pods(4, gpu=1), pods(8, gpu=1)], "starts"),
    "more than all flavors have": ([TWO], [pods(8, gpu=1), pods(5, gpu=1)], "ExceedsQuota"),
    "no way to pack them": ([TWO], [pods(6, gpu=1), pods(6, gpu=1)], "ExceedsQuota"),
    "a group shares one flavor": ([TWO], [pods(8, gpu=1, group="g"), pods(gpu=1, group="g")], "ExceedsQuota"),
    "resources of one group share a flavor": ([TWO], [pods(gpu=8, cpu=50)], "ExceedsQuota"),
    "resources of two groups do not": ([gpus(8), group(c={"cpu": 50})], [pods(gpu=8, cpu=50)], "starts"),
    "an empty pod set": ([TWO], [pods(0, gpu=99, fpga=1), pods(gpu=1)], "starts"),
    "pods are counted if covered": ([group(a={"cpu": 9, "pods": 2})], [pods(3, cpu=1)], "ExceedsQuota"),
    "even those that request nothing": ([group(a={"pods": 2})], [pods(3)], "ExceedsQuota"),
    "the least of a partial admission": ([TWO], [pods(20, gpu=1, min_count=8)], "starts"),
    "too much even in part": ([TWO], [pods(20, gpu=1, min_count=9)], "ExceedsQuota"),
    "thousandths of a cpu": ([group(a={"cpu": 1})], [pods(10, cpu="100m")], "starts"),
    "a fraction of a quota is a whole unit": ([gpus("1500m")], [pods(2, gpu=1)], "starts"),
}


@pytest.mark.parametrize(("groups", "demands", "expected"), SHAPES.values(), ids=SHAPES)
def test_pod_sets_are_set_against_flavors_as_kueue_does(groups, demands, expected):
    assert judge(make_view(queue(*groups)), *demands) == expected


def test_a_search_that_is_cut_short_refuses_nothing():
    view = make_view(queue(group(**{f"f{index}": {"gpu": 3} for index in range(17)})))
    assert judge(view, *[pods(gpu=2)] * 18) == "TooManyPodSets?"


MESSAGES = {
    "one pod set": (
        group(cpu={"gpu": 0}, H100={"gpu": 16}),
        [pods(4, gpu=8)],
        'this run needs 32 nvidia.com/gpu (4 pods x 8), but queue "main" can never give more than 16 on '
        "H100; ask for less, or ask an admin to raise the quota",
    ),
    "the scarce resource": (
        group(a={"cpu": 9, "memory": "1Gi"}),
        [pods(cpu=1, memory="1536Mi")],
        'needs 1536Mi memory (1 pod x 1536Mi), but queue "main" can never give more than 1Gi on a;',
    ),
    "several pod sets": (
        TWO,
        [pods(8, gpu=1), pods(5, gpu=1)],
        'needs 13 nvidia.com/gpu (8 pods x 1 + 5 pods x 1), but queue "main" '
        "can never give more than 12 on a, b;",
    ),
    "no packing": (TWO, [pods(6, gpu=1)] * 2, "needs 12 nvidia.com/gpu in 2 pod sets, each in one pool"),
}


@pytest.mark.parametrize(("resources", "demands", "expected"), MESSAGES.values(), ids=MESSAGES)
def test_a_refusal_has_the_numbers(resources, demands, expected):
    assert expected in check(make_view(queue(resources)), *demands).message


def orchestrate(obj, *groups):
    return obj | {"status": {"effectiveQuotas": {"orchestratorRef": {"name": "x"}, "resourceGroups": groups}}}


EFFECTIVE = {
    "above the spec": (12, [orchestrate(queue(gpus(8)), gpus(12))]),
    "below the spec": (4, [orchestrate(queue(gpus(8)), gpus(4))]),
    "with none in the spec": (4, [orchestrate(queue(), gpus(4)), flavor("H100")]),
    "of a lender": (10, [member("team", 8), orchestrate(member("other", 0), gpus(2))]),
    "of the cohort": (13, [member("team", 8), orchestrate(cohort("all", gpus(1)), gpus(5))]),
    "empty": (8, [member("team", 8), orchestrate(cohort("all", gpus(5)))]),
}


@pytest.mark.parametrize(("most", "objects"), EFFECTIVE.values(), ids=EFFECTIVE)
def test_effective_quotas_take_the_place_of_the_specs(most, objects):
    view = make_view(*objects)
    assert [judge(view, pods(count, gpu=1)) for count in (most, most + 1)] == ["starts", "ExceedsQuota"]
