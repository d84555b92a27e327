"""`top`'s sums, and how it shows them."""

import io
import random

from rich.console import Console

from kueue_usher import keys
from kueue_usher.api.meta import Meta
from kueue_usher.api.pods import Pod
from kueue_usher.commands.top import (
    UsageReport,
    draw_bar,
    print_table,
    sum_by_owner,
    sum_by_queue,
    sum_by_user,
)
from kueue_usher.diagnosis.holders import Holder
from kueue_usher.diagnosis.pools import PoolUsage, list_shares, measure_pools
from tests.unit.controllers.scenes import POLICY, RESERVED, build_view, node, team, workload
from tests.unit.scheduler.builders import GPU

OWNERS = {"uid-a": Meta(annotations={keys.DECISION_ANNOTATION: '{"user":"bob\\u001b[31m"}'})}


def measure():
    view = build_view(team("guest", 0, 4))
    workloads = [
        workload("a", 12, on="reserved", held_in="guest", namespace="shop"),
        workload("b", 4, on="reserved", user="ann"),
        workload("c", 8, user="ann"),
        workload("d", 1, on="spot"),
    ]
    shares = list(list_shares(view, POLICY.catalog, workloads))
    pools = measure_pools(view, POLICY.catalog, shares, [node(name, RESERVED) for name in "xyz"], None)
    return UsageReport(
        pools, sum_by_queue(view, POLICY.catalog, pools, shares), sum_by_user(pools, shares, OWNERS)
    )


def show(report=None, **options):
    console = Console(file=io.StringIO(), color_system=None, **options)
    print_table(console, report or measure())
    return "".join(f"{line.rstrip()}\n" for line in console.file.getvalue().splitlines())


def test_the_table():
    assert show(width=200, force_terminal=False) == (
        "POOL           NODES  DEVICES  QUOTA  ADMITTED  UNQUEUED  WAITING\n"
        "H100/reserved      3       24     16        16         -        8\n"
        "H100/spot          0        0     12         1         -        0\n"
        "\n"
        "QUEUE  POOL           QUOTA  ADMITTED  WAITING\n"
        "guest  H100/reserved      0        12        0\n"
        "guest  H100/spot          4         0        0\n"
        "team   H100/reserved     16         4        8\n"
        "team   H100/spot          8         1        0\n"
        "\n"
        "USER                 NAMESPACE  POOL           RUNS  ADMITTED  WAITING\n"
        "bob\\x1b[31m          shop       H100/reserved     1        12        0\n"
        "ann (self-declared)  lab        H100/reserved     2         4        8\n"
        "(unknown)            lab        H100/spot         1         1        0\n"
    )


def test_a_terminal_gets_bars_if_they_fit():
    lines = show(width=80, height=24, force_terminal=True).splitlines()
    assert lines[1] == "H100/reserved      3       24     16        16         -        8  ██████···░░░"
    assert "█" not in show(width=70, height=24, force_terminal=True)


def test_a_bar_is_full_and_hides_no_part():
    choose = random.Random(1).choice
    for _ in range(500):
        devices, admitted, unqueued, waiting = (choose([0, 1, 7, 5000]) for _ in range(4))
        pool = PoolUsage("f", GPU, 1, devices, 1, admitted, unqueued, waiting, "p")
        bar = draw_bar(pool, 10, is_plain=True).plain
        assert len(bar) == 10
        assert [mark in bar for mark in "#x+"] == [bool(admitted), bool(unqueued), bool(waiting)]


def test_pods_outside_quota_are_shown_with_no_pool_too_and_a_claimed_name_is_marked():
    pod = Pod(Meta("stray", namespace="lab", labels={"skypilot-user": "ann"}))
    unqueued = sum_by_owner(build_view(), [], [], [Holder(pod, {GPU: 8}, "NotQueued")])
    assert show(UsageReport([], [], [], unqueued), width=200) == (
        "No ClusterQueue has quota for an accelerator.\n"
        "\n"
        "OWNER      NAMESPACE  USER                 POOL            REASON     UNQUEUED\n"
        "pod/stray  lab        ann (self-declared)  nvidia.com/gpu  NotQueued         8\n"
    )
