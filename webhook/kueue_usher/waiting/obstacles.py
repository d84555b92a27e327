"""Who must be out of the way for a waiting Workload to get its quota now."""

from bisect import bisect_left

from kueue_usher.waiting.books import Hold, Run
from kueue_usher.waiting.runs import Runs
from kueue_usher.waiting.scheduler import Scheduler


def find_obstacles(runs: Runs, target: Run, max_steps: int) -> tuple[list[Hold], list[Run]]:
    """Return holders, and waiting runs that would take their place, such that without them it is admitted.

    Holders that end soon are preferred, and any holder to a waiting run. None that is named could be left
    out, unless the work runs out first.
    """
    holds, rivals = _list_suspects(runs, target)
    suspects = [hold.run for hold in holds] + rivals
    steps_left = max_steps

    def is_admitted(without: list[Run]) -> bool:
        nonlocal steps_left
        if steps_left <= 0:
            return False
        scheduler = Scheduler(runs, target, set(without))
        scheduler.run(steps_left, until=runs.now)
        steps_left -= scheduler.books.steps
        return scheduler.admitted is not None

    if runs.find_return(target.workload) > runs.now:  # Nobody's end would shorten its backoff.
        return [], []
    # Few are needed as a rule, so try few first.
    low, high = 0, 0
    while high < len(suspects) and not is_admitted(suspects[:high]):
        low, high = high + 1, min(len(suspects), 4 * high + 1)
    needed = suspects[: bisect_left(range(high), True, low, key=lambda count: is_admitted(suspects[:count]))]
    for index in reversed(range(len(needed))):
        if steps_left > 0 and is_admitted(fewer := needed[:index] + needed[index + 1 :]):
            needed = fewer
    chosen = set(needed)
    return [hold for hold in holds if hold.run in chosen], [run for run in rivals if run in chosen]


def _list_suspects(runs: Runs, target: Run) -> tuple[list[Hold], list[Run]]:
    """Without all of these it has its quota to itself."""
    queue, pairs = target.shape.queue, target.shape.pairs
    shapes = {run.shape for run in runs.waiting}
    competing = {shape for shape in shapes if not pairs.isdisjoint(shape.pairs)}
    is_strict = target.shape.spec.queueing_strategy == "StrictFIFO"
    ahead = [
        run
        for run in runs.waiting
        if run.shape.queue is queue and run < target and (is_strict or run.shape in competing)
    ]
    neighbours = [run for run in runs.waiting if run.shape.queue is not queue and run.shape in competing]
    if is_strict:  # Those ahead must start first, whatever they need.
        pairs = pairs.union(*(shape.pairs for shape in {run.shape for run in ahead}))
    holds = [hold for hold in runs.holds if not pairs.isdisjoint(hold.taken)]
    return sorted(holds, key=lambda hold: (hold.until, hold.run.rank)), ahead + neighbours
