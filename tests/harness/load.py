"""Steady creates through the API server, and an audit of what it stored.

with Load(cluster, namespace, {QUEUE_LABEL: "main"}) as load:
    ...
load.failures, load.audit()
"""

import http.client
import itertools
import threading
import time
from collections import defaultdict
from typing import NamedTuple

from kueue_usher import keys
from tests.harness import manifests
from tests.harness.client import ApiError
from tests.harness.waiting import eventually

KINDS = ("pod", "job", "launch")
PAUSES = {"pod": 0.1, "job": 0.2, "launch": 0.5}
NODES = 3
MAX_ROUNDS = 2000


class Failure(NamedTuple):
    kind: str
    at: float
    message: str


class Load:
    """One client for each of `kinds`. None tries again, so each failure counts."""

    def __init__(self, cluster, namespace, labels, kinds=KINDS):
        self.failures = []
        self._cluster, self.namespace, self._labels = cluster, namespace, labels
        self._succeeded = dict.fromkeys(kinds, 0.0)  # When the last good round began.
        self._stopped = threading.Event()
        self._threads = [threading.Thread(target=self._submit, args=[kind], daemon=True) for kind in kinds]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self._stopped.set()
        for thread in self._threads:
            thread.join()

    def wait_for_success(self, kinds=None, timeout=60):
        """Wait until each client has begun and ended a round without a failure."""
        since = time.monotonic()
        try:
            eventually(
                lambda: all(self._succeeded[each] > since for each in kinds or self._succeeded), timeout
            )
        except AssertionError:
            raise AssertionError(f"creates do not succeed: {self.failures[-3:]}") from None

    def audit(self):
        """Return the names of all that was stored, answered or not, and of what is mislabelled."""
        stored = [each for kind in ("Pod", "Job") for each in self._cluster.list(kind, self.namespace)]
        wrong = {each.name for each in stored if not self._labels.items() <= each.labels.items()}
        launches = defaultdict(list)
        for each in stored:
            launches[each.labels.get(keys.SKYPILOT_CLUSTER_LABEL)].append(each)
        wrong |= {each.name for each in launches.pop(None, []) if keys.GROUP_LABEL in each.labels}
        for launch, pods in launches.items():
            group = pods[0].labels.get(keys.GROUP_LABEL, "")
            for pod in pods:
                given = (pod.labels.get(keys.GROUP_LABEL), pod.annotations.get(keys.GROUP_COUNT_ANNOTATION))
                if given != (group, str(NODES)) or not group.startswith(f"{launch}-"):
                    wrong.add(pod.name)
        return [each.name for each in stored], sorted(wrong)

    def _submit(self, kind):
        for number in itertools.takewhile(lambda _: not self._stopped.wait(PAUSES[kind]), range(MAX_ROUNDS)):
            began = time.monotonic()
            try:
                for manifest in _build_round(kind, f"{kind}{number}"):
                    self._cluster.create(manifest, self.namespace)
            except (ApiError, OSError, http.client.HTTPException) as error:
                self.failures.append(Failure(kind, time.monotonic(), str(error)))
            else:
                self._succeeded[kind] = began


def _build_round(kind, name):
    if kind == "launch":
        services = [each for each in manifests.sky_services(name, NODES) if "clusterIP" in each["spec"]]
        return services + [manifests.sky_pod(name, place) for place in range(NODES)]
    return [manifests.pod(name) if kind == "pod" else manifests.job(name)]
