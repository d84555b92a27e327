"""The seeded cases on which our answers are compared with what Kueue and kube-scheduler do, and the judge."""

import itertools
import json
import random
import re
from collections import Counter
from typing import NamedTuple

from kueue_usher.chart.objects import list_charted
from kueue_usher.policy.parse import parse_values
from tests.harness import queues
from tests.harness.offline import Offline
from tests.harness.recording import Recording
from tests.unit.decision.placement.seeded_clusters import SeededCluster
from tests.unit.decision.placement.seeded_runs import SeededRun

SEEDS = range(400)
# What becomes of a run in an empty cluster. A stranded one holds quota while some of its pods have no node.
PLACED, STRANDED, WAITING, REFUSED = "placed", "stranded", "waiting", "refused"
ALONE = "Kueue alone"  # The trial in which Kueue chooses the flavors, with no webhook.
OTHER_WARNINGS = "is ignored|Kueue may give these pods pool"


class Answer(NamedTuple):
    """Ours, to a whole run. It has no objects if any was refused."""

    objects: list
    messages: list

    @property
    def is_report(self):
        """Whether it says that the run cannot be placed."""
        return any(not re.search(OTHER_WARNINGS, each) for each in self.messages)


class Case:
    def __init__(self, seed):
        draws = random.Random(seed)
        self.name = f"case{seed}"
        self.cluster = SeededCluster(draws)
        self.run = SeededRun(draws, self.cluster)
        self.assignments = {
            name_trial(flavors): flavors for flavors in self.combine() if self.is_wanted(flavors)
        }

    def combine(self):
        """Return each way to give the pod sets flavors of their own sort, in Kueue's order."""
        flavors = self.cluster.flavors
        return itertools.product(
            *([f for f in flavors if bool(f.pool) == bool(each.gpus)] for each in self.run.pod_sets)
        )

    def is_wanted(self, flavors):
        """The GPUs of a JobSet or replica are of one type, where types are known, and `pool` is kept."""
        pools = [flavor.pool for flavor in flavors if flavor.pool]
        is_one_type = len({pool.type for pool in pools}) <= 1
        is_mixable = not self.cluster.has_map or self.run.kind == "Pod"
        is_kept = all(self.run.settings.get("pool", pool.name) == pool.name for pool in pools)
        return (is_one_type or is_mixable) and is_kept

    def can_be_placed(self, trials):
        return any(trials[name] == PLACED for name in self.assignments)

    def list_objects(self):
        """Return the cluster as the webhook finds it, which has nothing of any other case."""
        cluster = self.cluster
        if cluster.is_charted:
            kueue = list_charted(parse_values(json.dumps(cluster.build_values()), "values"))
        else:
            kueue = [queues.flavor(each.name, **each.spec) for each in cluster.flavors]
            kueue += [cluster.build_topology("racks")] * bool(cluster.levels)
            kueue += [cluster.build_cluster_queue("shared")]
        objects = [*cluster.build_nodes(without=cluster.absent_nodes), *cluster.build_daemon_sets(), *kueue]
        return json.loads(json.dumps(objects), object_hook=drop_unset)

    def build_offline(self):
        # Given the chart's queue as a file, it could not know that there is no Cohort to borrow from.
        objects = [
            each
            for each in self.list_objects()
            if not (self.cluster.is_charted and "kueue" in each["apiVersion"])
        ]
        return Offline(objects=objects, **self.cluster.build_values())

    def ask_offline(self, keep=True):
        """Without `keep` it is as with dry runs: no pod of a group sees those before it."""
        usher = self.build_offline()
        results = [usher.create(each, keep=keep) for each in self.run.build_manifests()]
        if refusals := [each.message for each in results if not each.allowed]:
            return Answer([], refusals[:1])
        return Answer([each.object for each in results], [text for each in results for text in each.warnings])

    def describe(self):
        """All that Kueue and the scheduler are given."""
        cluster = self.cluster
        return [
            *cluster.build_nodes(),
            *cluster.build_daemon_sets(),
            *(each.spec for each in cluster.flavors),
            cluster.levels,
            cluster.build_cluster_queue("shared"),
            *([*self.run.build_pod_sets(each)] for each in (None, *self.assignments.values())),
        ]


def name_trial(flavors):
    return "+".join(each.name for each in flavors)


def drop_unset(fields):
    return {key: value for key, value in fields.items() if value not in (None, "")}


class Comparison:
    def __init__(self, seeds=SEEDS):
        self.cases = [Case(seed) for seed in seeds]
        self.recording = Recording("placement", {case.name: case.describe() for case in self.cases})

    def judge(self, trials, answers, fates):
        """By case: what became of each trial, our Answer, and what became of the run as we answered it."""
        placeable = [case for case in self.cases if case.can_be_placed(trials[case.name])]
        # Of a pool at zero nobody can know what it will hold, so there it only counts that we do no harm.
        known = [case for case in placeable if not case.cluster.absent_nodes]
        hopeless = [case for case in self.cases if case not in placeable and not case.cluster.absent_nodes]
        misses = {
            "shut out": [case for case in placeable if fates[case.name] in (REFUSED, WAITING)],
            "unreported": [case for case in hopeless if not answers[case.name].is_report],
            "stranded": [case for case in known if fates[case.name] == STRANDED],
            "warned needlessly": [
                case for case in placeable if fates[case.name] == PLACED and answers[case.name].is_report
            ],
        }
        for what, cases in misses.items():
            for case in cases:
                print(f"{case.name} {what}: {trials[case.name]}\n  ours: {answers[case.name].messages[:1]}")
        counts = {what: len(cases) for what, cases in misses.items()}
        print(
            f"{len(self.cases)} cases: {counts}\n"
            f"{len(placeable)} can be placed, {len(known)} of them with no pool at zero. Of those,\n"
            f"  with the webhook: {dict(Counter(fates[case.name] for case in known))}\n"
            f"  without it: {dict(Counter(trials[case.name][ALONE] for case in known))}\n"
            f"{len(hopeless)} with no pool at zero can never be placed: "
            f"{dict(Counter(fates[case.name] for case in hopeless))}"
        )
        assert 0.25 < len(hopeless) / len(self.cases) < 0.75, "the cases must exercise both verdicts"
        assert counts["shut out"] == 0, "we refuse or hold back a run that can be placed"
        assert counts["unreported"] <= 0.05 * len(hopeless), "we let too much hang in silence"
        assert counts["stranded"] < 0.01 * len(known), "too much is admitted on a flavor that cannot hold it"
