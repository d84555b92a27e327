"""Our refusals against the real Kueue's admissions, on seeded cases. Run with -s for the counts.

tests/unit/scheduler/test_replay.py makes the same comparison with the verdicts that this test records.
"""

import itertools
import time

import pytest

from tests.harness import ApiError, Release, eventually
from tests.unit.scheduler.seeded import (
    GPU,
    IGNORED,
    LIMIT_RANGE,
    NAMESPACE_LABELS,
    NODE_LABELS,
    SEEDS,
    SLICE,
    TOPOLOGY,
    Comparison,
)

pytestmark = [pytest.mark.real_kueue, pytest.mark.timeout(1800)]

SETTLE_SECONDS = 15
VERDICTS = {"True": "admitted", "False": "never"}  # By the status of QuotaReserved.


def create(cluster, kind, name, spec, namespace=None):
    api_version = "v1" if kind == "LimitRange" else cluster.kueue.api_version
    cluster.create(
        {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec}, namespace
    )


def set_up(cluster, cases):
    """Create the nodes and the queues, and return each case's namespace."""
    capacity = dict.fromkeys(["cpu", "pods", GPU, SLICE, IGNORED, "example.com/uncovered"], 10**5)
    for values in itertools.product(*NODE_LABELS.values()):
        labels = dict(zip(NODE_LABELS, values, strict=True))
        cluster.kubelet.add_node("-".join(values), capacity=capacity | {"memory": "1Pi"}, labels=labels)
    create(cluster, *TOPOLOGY)
    plain, limited = (cluster.make_namespace(labels=NAMESPACE_LABELS) for _ in range(2))
    create(cluster, *LIMIT_RANGE, limited)
    namespaces = {case.name: limited if case.has_limit_range else plain for case in cases}
    for case in cases:
        for each in case.objects:
            create(cluster, *each)
        create(cluster, *case.local_queue, namespaces[case.name])
    eventually(
        lambda: all(each.has_condition("Active") for each in cluster.list("ClusterQueue")), 300, interval=2
    )
    return namespaces


def ask_usher(cluster, case, namespace):
    """Return our answer to a dry run, and its message."""
    try:
        answer = cluster.create(case.build_workload(), namespace, dry_run=True)
    except ApiError as error:
        if "kueue-usher:" not in error.message:
            raise
        return "refused", error.message
    warnings = [each for each in answer.warnings if each.startswith("kueue-usher:")]
    return ("warned", warnings[0]) if warnings else ("passed", "")


def ask_kueue(cluster, count):
    """Once Kueue has judged every Workload and gone quiet, map each queue to (verdict, message)."""
    verdicts, since = {}, time.monotonic()

    def has_settled():
        nonlocal verdicts, since
        seen = {
            workload["spec"]["queueName"]: (VERDICTS[condition["status"]], condition["message"])
            for workload in cluster.list("Workload")
            for condition in workload.get("status", {}).get("conditions", [])
            if condition["type"] == "QuotaReserved" and condition["reason"] != "PendingEvaluation"
        }
        if seen != verdicts:
            verdicts, since = seen, time.monotonic()
        return len(verdicts) == count and time.monotonic() - since > SETTLE_SECONDS

    eventually(has_settled, 600, interval=3)
    return verdicts


@pytest.mark.parametrize("strategy", SEEDS)
def test_nothing_that_kueue_admits_is_refused_and_nearly_all_else_is(make_cluster, strategy):
    comparison = Comparison(strategy)
    cases = comparison.cases
    config = comparison.config | {"clientConnection": {"qps": 500, "burst": 1000}}
    with make_cluster(kueue_config=config) as cluster:
        namespaces = set_up(cluster, cases)
        Release(cluster)
        ours = {case.name: ask_usher(cluster, case, namespaces[case.name]) for case in cases}
        for case in cases:
            cluster.create(case.build_workload(**{"on-problem": "warn"}), namespaces[case.name])
        theirs = ask_kueue(cluster, len(cases))

    comparison.recording.confirm({name: verdict for name, (verdict, _) in theirs.items()})
    comparison.judge(ours, theirs)
