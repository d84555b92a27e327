"""Seeded cohorts, in each of which the run `mine` waits for a planted cause.

A scenario is drawn until it has its cause beyond doubt, by arithmetic that shares nothing with the product.
Nothing is arranged beyond that moment: who starts, borrows or preempts later is up to Kueue.
"""

import random
from dataclasses import dataclass, field, replace
from functools import cache

from tests.harness import queues
from tests.harness.manifests import GPU, job, ours
from tests.harness.offline import NAMESPACE

MINE = "mine"
FLAVORS = {
    "reserved": {"gpu": "h100", "bought": "reserved"},
    "spot": {"gpu": "h100", "bought": "spot"},
    "a100": {"gpu": "a100"},
}
H100 = ("reserved", "spot")
POOLS = [{"name": name, "nodeLabels": {"bought": name}} for name in H100]
POLICY = {
    "accelerators": {
        "H100": {"nodeLabels": {"gpu": "h100"}, "pools": POOLS},
        "A100": {"nodeLabels": {"gpu": "a100"}},
    }
}
PRIORITIES = {"low": 10, "normal": 20, "high": 30}
LIMITS = range(10, 61)
CHECK = "approval"
# For want of quota, so that there is a start to foresee.
TIMED = {"BehindBlockedHead": 30, "WaitingForQuota": 90, "QuotaBorrowed": 45, "Preempted": 35}
UNTIMED = dict.fromkeys(
    ["ExceedsQuota", "QueueStopped", "QueueMissing", "WaitingForCheck", "TimeLimitExceeded"], 4
)


@dataclass
class Queue:
    nominal: dict  # By flavor.
    borrowing_limit: int | None
    lending_limit: int | None
    within: str
    reclaim: str
    borrows_by_preempting: bool
    is_strict: bool
    is_near: bool  # Whether it is in the cohort's child.


@dataclass
class Run:
    name: str
    queue: int  # Mine is in queue 0.
    pods: int
    gpus_each: int
    priority: str
    limit: int | None
    flavor: str | None  # None: any H100.

    gpus = property(lambda self: self.pods * self.gpus_each)
    flavors = property(lambda self: [self.flavor] if self.flavor else H100)


@dataclass
class Scenario:
    name: str
    cause: str
    queues: list
    holders: list = field(default_factory=list)  # Admitted first.
    arrivals: list = field(default_factory=list)  # In this order.

    @property
    def runs(self):
        return {run.name: run for run in self.holders + self.arrivals}

    def measure_used(self, queue, flavor):
        return sum(run.gpus for run in self.holders if (run.queue, run.flavor) == (queue, flavor))

    def measure_own(self, queue, flavor):
        return self.queues[queue].nominal[flavor] - self.measure_used(queue, flavor)

    def measure_room(self, queue, flavor):
        def count_spare(index):
            unused, limit = self.measure_own(index, flavor), self.queues[index].lending_limit
            return unused if limit is None else min(unused, limit)

        own, limit = self.measure_own(queue, flavor), self.queues[queue].borrowing_limit
        lent = sum(count_spare(each) for each in range(len(self.queues)) if each != queue)
        return own + (lent if limit is None else min(lent, limit))

    def list_prey(self, run, flavor):
        """Every holder that it might be allowed to preempt."""
        policy = self.queues[run.queue]

        def is_prey(holder):
            if holder.queue != run.queue and self.measure_own(holder.queue, flavor) >= 0:
                return False
            rule = policy.within if holder.queue == run.queue else policy.reclaim
            is_lower = PRIORITIES[holder.priority] < PRIORITIES[run.priority]
            return rule == "Any" or (rule == "LowerPriority" and is_lower)

        return [each for each in self.holders if each.flavor == flavor and is_prey(each)]

    def fits(self, run):
        return any(run.gpus <= self.measure_room(run.queue, flavor) for flavor in run.flavors)

    def without(self, runs):
        return replace(self, holders=[each for each in self.holders if each not in runs])

    def must_wait(self, run):
        """It fits in the empty cohort, but not now, even if it preempted all that it might."""
        prey = [each for flavor in run.flavors for each in self.list_prey(run, flavor)]
        return self.without(self.holders).fits(run) and not self.without(prey).fits(run)

    def build_queues(self):
        if any(queue.is_near for queue in self.queues):
            yield queues.kueue_object("Cohort", f"{self.name}-near", spec={"parentName": self.name})
        for index, queue in enumerate(self.queues):
            name = f"{self.name}-{index}"
            yield queues.kueue_object("ClusterQueue", name, spec=self._build_spec(queue))
            if self.cause != "QueueMissing":
                yield queues.local_queue(name, name, NAMESPACE)

    def _build_spec(self, queue):
        def build_quota(nominal):
            quota = {"name": GPU, "nominalQuota": nominal}
            if queue.borrowing_limit is not None:
                quota["borrowingLimit"] = queue.borrowing_limit
            if queue.lending_limit is not None:
                quota["lendingLimit"] = min(nominal, queue.lending_limit)
            return quota

        flavors = [{"name": name, "resources": [build_quota(n)]} for name, n in queue.nominal.items()]
        preemption = {"withinClusterQueue": queue.within, "reclaimWithinCohort": queue.reclaim}
        if queue.borrows_by_preempting:
            preemption["borrowWithinCohort"] = {"policy": "LowerPriority"}
        return {
            "cohortName": self.name + "-near" * queue.is_near,
            "namespaceSelector": {},
            "resourceGroups": [{"coveredResources": [GPU], "flavors": flavors}],
            "queueingStrategy": "StrictFIFO" if queue.is_strict else "BestEffortFIFO",
            "preemption": preemption,
        } | {
            "QueueStopped": {"stopPolicy": "Hold"},
            "WaitingForCheck": {"admissionChecksStrategy": {"admissionChecks": [{"name": CHECK}]}},
        }.get(self.cause, {})

    def build_job(self, run):
        settings = {
            "queue": f"{self.name}-{run.queue}",
            "priority": run.priority,
            "accelerator": "H100",
            "pool": run.flavor,
            "max_run_time": run.limit and f"{run.limit}s",
            "on_problem": self.cause in UNTIMED and "warn",  # Or it would be refused.
        }
        labels = ours(**{name: value for name, value in settings.items() if value})
        return job(f"{self.name}-{run.name}", labels, count=run.pods, cpu=None, gpus=run.gpus_each)

    def build_all(self):
        return [*self.build_queues(), *map(self.build_job, self.runs.values())]


def build_shared():
    yield from (queues.flavor(name, nodeLabels=labels) for name, labels in FLAVORS.items())
    yield from (queues.priority_class(name, value) for name, value in PRIORITIES.items())
    yield queues.kueue_object("AdmissionCheck", CHECK, spec={"controllerName": "example.com/approval"})


@cache
def list_scenarios(seed="0"):
    causes = [cause for cause, count in (TIMED | UNTIMED).items() for _ in range(count)]
    return [plant(f"s{n}", cause, random.Random(f"{seed} {n}")) for n, cause in enumerate(causes)]


def plant(name, cause, rng):
    while True:
        scenario = draw_cohort(name, cause, rng)
        if _PLANTERS.get(cause, plant_alone)(scenario, rng):
            return scenario


def draw_cohort(name, cause, rng):
    has_spot, has_a100, is_tree = rng.random() < 0.4, rng.random() < 0.4, rng.random() < 0.25

    def draw_queue(is_strict):
        reclaim = rng.choice(["Never", "LowerPriority", "Any"])
        return Queue(
            {"reserved": rng.choice([4, 8, 8, 12]), "spot": 4 * has_spot, "a100": 8 * has_a100},
            borrowing_limit=rng.choice([None, None, None, 4]),
            lending_limit=rng.choice([None, None, None, 4]),
            within=rng.choice(["Never", "LowerPriority"]),
            reclaim=reclaim,
            borrows_by_preempting=reclaim != "Never" and rng.random() < 0.25,
            is_strict=is_strict,
            is_near=is_tree and rng.random() < 0.6,
        )

    count = rng.choice([2, 2, 3])
    return Scenario(name, cause, [draw_queue(n == 0 and cause == "BehindBlockedHead") for n in range(count)])


def draw_run(scenario, rng, name, queue=None, flavors=(None, None, "reserved")):
    return Run(
        name,
        rng.randrange(len(scenario.queues)) if queue is None else queue,
        *rng.choice([(1, 2), (1, 4), (2, 2), (2, 4), (1, 8), (3, 2), (3, 4)]),
        rng.choice(list(PRIORITIES)),
        None if rng.random() < 0.04 else rng.choice(LIMITS),
        rng.choice(flavors),
    )


def add_holders(scenario, rng):
    for _ in range(10):
        run = draw_run(scenario, rng, f"holder{len(scenario.holders)}", flavors=H100)
        if len(scenario.holders) < 4 and scenario.fits(run):
            scenario.holders.append(run)


def add_rivals(scenario, rng):
    for number in range(rng.choice([0, 1, 2, 3])):
        drawn = (draw_run(scenario, rng, f"rival{number}") for _ in range(8))
        if run := next(filter(scenario.must_wait, drawn), None):
            # More often before mine than after it.
            scenario.arrivals.insert(rng.choice([0, 0, len(scenario.arrivals)]), run)


def plant_lack(scenario, rng):
    """Either its queue has used its own quota, or that is unused and a neighbour has it."""
    add_holders(scenario, rng)
    mine = draw_run(scenario, rng, MINE, 0)
    is_borrowed = any(mine.gpus <= scenario.measure_own(0, flavor) for flavor in mine.flavors)
    if not scenario.must_wait(mine) or is_borrowed != (scenario.cause == "QuotaBorrowed"):
        return False
    scenario.arrivals.append(mine)
    add_rivals(scenario, rng)
    return True


def plant_blocked_head(scenario, rng):
    add_holders(scenario, rng)
    head, mine = draw_run(scenario, rng, "head", 0), draw_run(scenario, rng, MINE, 0)
    is_behind = PRIORITIES[mine.priority] <= PRIORITIES[head.priority]
    if not (is_behind and scenario.must_wait(head) and scenario.fits(mine)):
        return False
    scenario.arrivals += [head, mine]
    add_rivals(scenario, rng)
    return True


def plant_preemption(scenario, rng):
    """Mine runs, and is the only one that an urgent run can preempt: in its queue, or as a borrower."""
    mine = draw_run(scenario, rng, MINE, 0, ["reserved"])
    if not scenario.fits(mine):
        return False
    scenario.holders.append(mine)
    add_holders(scenario, rng)
    for _ in range(8):
        urgent = draw_run(scenario, rng, "urgent", flavors=["reserved"])
        after = scenario.without([mine])
        has_right = urgent.gpus <= after.measure_own(urgent.queue, "reserved")
        is_only_prey = scenario.list_prey(urgent, "reserved") == [mine]
        if has_right and is_only_prey and after.fits(urgent) and not scenario.fits(urgent):
            scenario.arrivals.append(urgent)
            after.holders.append(urgent)
            return after.must_wait(mine)
    return False


def plant_alone(scenario, rng):
    """The cause lies in the run or in its queue, and the cohort is empty."""
    mine = draw_run(scenario, rng, MINE, 0)
    if scenario.cause == "TimeLimitExceeded":
        mine.limit = LIMITS[0]
    scenario.arrivals.append(mine)
    return scenario.fits(mine) != (scenario.cause == "ExceedsQuota")


_PLANTERS = {
    "WaitingForQuota": plant_lack,
    "QuotaBorrowed": plant_lack,
    "BehindBlockedHead": plant_blocked_head,
    "Preempted": plant_preemption,
}
