"""A large cluster with a long policy, against a small one."""

import statistics
import time

from bench.load import compare, send
from bench.nodes import FEW, FEW_SHAPES, STATUS_SECONDS, build_nodes, report_status
from bench.report import at_most, in_ms, write_table
from bench.samples import SAMPLES
from bench.stage import read_values, set_stage
from bench.traffic import Traffic
from kueue_usher import keys
from tests.harness import queues

MAX_OVER_SMALL = 1.5
MAX_START_SECONDS = 15
MAX_SMALL_MIB = 110
MAX_LARGE_MIB = 200
SMALL_NAMESPACES = 4
SHAPES = 40
TEAMS = 100
QUEUES = ("main", "batch")


def run(sizes):
    values = read_values()
    rules = values["policy"]["rules"]
    few = len(rules)
    rules[:0] = map(_build_rule, range(sizes.rules - few))
    with set_stage() as small, set_stage(values) as large:
        namespaces = {
            small: small.make_namespaces(SMALL_NAMESPACES),
            large: _populate(large, sizes.namespaces),
        }
        small.create_all(build_nodes())
        nodes = large.create_all(build_nodes(sizes.nodes, SHAPES))
        local_queues = [len(stage.cluster.list("LocalQueue")) for stage in namespaces]
        starts = [statistics.median(_time_start(stage) for _ in range(sizes.starts)) for stage in namespaces]
        with report_status(large.cluster, nodes):
            costs = [_compare_cpu(sizes, sample, namespaces) for sample in SAMPLES]
        rows = [
            ("Namespaces", *(f"{len(names):,}" for names in namespaces.values()), ""),
            ("LocalQueues", *(f"{count:,}" for count in local_queues), ""),
            ("Rules", few, len(rules), ""),
            ("Nodes", FEW, f"{len(nodes):,}", ""),
            ("Node shapes", FEW_SHAPES, SHAPES, ""),
            *costs,
            ("Start to ready", f"{starts[0]:.1f} s", at_most(starts[1], MAX_START_SECONDS, " s", 1), ""),
            (
                "Resident memory",
                at_most(small.ours.read_resident_mib(), MAX_SMALL_MIB, " MiB", 0),
                at_most(large.ours.read_resident_mib(), MAX_LARGE_MIB, " MiB", 0),
                "",
            ),
        ]
    method = (
        f"Two clusters take turns for {sizes.rounds} rounds of {sizes.reviews:,} reviews, which go through "
        f"the namespaces in a random order. Each large node's status is updated every {STATUS_SECONDS} s. "
        "Times are medians, and memory is read after the reviews."
    )
    return write_table("A large cluster", method, ("Measure", "Small", "Large", "Times the small"), rows)


def _compare_cpu(sizes, sample, namespaces):
    def try_on(stage):
        traffic = Traffic(stage, sample, namespaces[stage])
        return lambda: send(stage.ours, traffic.build(sizes.reviews))

    small, large = compare(sizes.rounds, {stage: try_on(stage) for stage in namespaces}).values()
    return (f"CPU: {sample.title}", in_ms(small), in_ms(large), at_most(large / small, MAX_OVER_SMALL))


def _time_start(stage):
    replica = stage.release.replica
    replica.kill()
    replica.start()
    started = time.monotonic()
    replica.wait_ready()
    return time.monotonic() - started


def _populate(stage, count):
    """With the replica down, which would otherwise race us to make the LocalQueues."""
    stage.release.replica.kill()
    names = [each.name for each in stage.create_all(map(_build_namespace, range(count)))]
    stage.create_all(queues.local_queue(queue, namespace=name) for name in names for queue in QUEUES)
    return names


def _build_namespace(number):
    team = f"team{number % TEAMS}"
    metadata = {
        "name": f"{team}-{number}-{'development' if number % 3 else 'production'}",
        "labels": {keys.MANAGED_LABEL: "true", "team": team, "tier": f"tier{number % 7}"},
        "annotations": {} if number % 5 else {f"{keys.PREFIX}priority": "low"},
    }
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}


def _build_rule(number):
    """Between them, the rules ask about everything that a rule can, and many of them match."""
    team = f"team{number % TEAMS}"
    matches = (
        {"namespaces": [f"{team}-*"]},
        {"namespaces": [f"{team}-*-production"], "submitters": ["flyte", "metaflow"]},
        {"namespaceLabels": {"team": team}, "kinds": ["Job", "JobSet"]},
        {"users": [f"user-{number % TEAMS}@*"]},
        {"groups": [team, "research"], "namespaceLabels": {"tier": f"tier{number % 7}"}, "kinds": ["Pod"]},
        {"labels": {"project": f"project{number}-*", "domain": "production"}},
        {"annotations": {"metaflow/flow_name": f"Nightly{number}*"}},
        {"accelerators": ["H100"], "namespaces": [f"{team}-*"]},
    )
    settings = (
        {"priority": "high"},
        {"maxRunTime": f"{number + 1}h"},
        {"queue": "batch", "allowedQueues": list(QUEUES)},
    )
    return {"name": f"rule-{number}", "match": matches[number % 8], **settings[number % 3]}
