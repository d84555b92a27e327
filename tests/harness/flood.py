"""One namespace that sends the webhook all the costly reviews that it can."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

from tests.harness.client import ApiError
from tests.harness.manifests import job, ours, pod, sky_pod

FLOODERS, MAX_FLOOD = 24, 20_000


@contextmanager
def flooding(cluster, namespace):
    """Dry runs of new launches, new groups and mistyped queues, each of which calls for a live read."""
    numbers, done = itertools.count(), threading.Event()

    def flood():
        while not done.is_set() and (number := next(numbers)) < MAX_FLOOD:
            name = f"flood{number}"
            kinds = (sky_pod(name), pod(name, ours(group=name, group_size=2)), job(name, ours(queue=name)))
            with suppress(ApiError):
                cluster.create(kinds[number % 3], namespace, dry_run=True)

    with ThreadPoolExecutor(FLOODERS) as threads:
        floods = [threads.submit(flood) for _ in range(FLOODERS)]
        try:
            yield
        finally:
            done.set()
    for each in floods:
        each.result()
