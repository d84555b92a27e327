"""Reviews as the API server sends them, which differ in their UIDs, names, runs, users and namespaces."""

import itertools
import random
import re
import time
import uuid

import msgspec

from bench.samples import RUN, SKYPILOT, list_launch_pods, number_runs
from kueue_usher import keys

USERS = 100
SHARED_LAUNCHES = 2
_MEMORY = re.compile(rb'"memory":"\w+"')
_BLANKS = {"run": RUN, "uid": "0zuid0", "owner": "0zowner0", "namespace": "0znamespace0", "user": "0zuser0"}


class Traffic:
    def __init__(self, stage, sample, namespaces, *, new_shapes=False):
        """With `new_shapes`, no two runs ask for the same amount of memory, from 1 to 128 GB."""
        self._stage, self._is_launch = stage, sample is SKYPILOT
        self._random = random.Random(sample.title)
        self._namespaces = itertools.cycle(self._random.sample(namespaces, len(namespaces)))
        manifests = list_launch_pods(sample.load()) if self._is_launch else [sample.load()]
        reviews = [stage.record_review(each) for each in manifests]
        self._plain = [_build_template(each, {}) for each in reviews]
        self._labelled = [_build_template(each, {keys.QUEUE_LABEL: "main"}) for each in reviews]
        if new_shapes:
            self._plain = [_MEMORY.sub(rb'"memory":"%(memory)d"', each) for each in self._plain]
        self.size = len(self._plain[0])

    def build(self, count, *, launches=SHARED_LAUNCHES, labelled=False, with_services=True):
        """Each review is of a new run, but SkyPilot's go through the pods of `launches` new launches.

        With `labelled` the objects name a queue, without which Kueue's webhook has nothing to do.
        """
        runs = [self._describe_run(run) for run in number_runs(launches if self._is_launch else count)]
        if self._is_launch and with_services:
            for run in runs:
                self._stage.create_services(run[b"namespace"].decode(), run[b"run"].decode())
            time.sleep(0.1)  # About as long as SkyPilot takes to go on to its pods.
        pods = itertools.cycle(itertools.product(runs, self._labelled if labelled else self._plain))
        return [
            template % (run | {b"uid": self._make_uid()}) for run, template in itertools.islice(pods, count)
        ]

    def _describe_run(self, run):
        return {
            b"run": run.encode(),
            b"memory": self._random.randint(1, 128) * 10**9 + int(run, 16),
            b"owner": self._make_uid(),
            b"namespace": next(self._namespaces).encode(),
            b"user": b"user-%d@example.com" % self._random.randrange(USERS),
        }

    def _make_uid(self):
        return str(uuid.UUID(int=self._random.getrandbits(128), version=4)).encode()


def _build_template(review, labels):
    request = review["request"]
    meta = request["object"]["metadata"]
    meta = meta | {"namespace": _BLANKS["namespace"], "labels": meta["labels"] | labels}
    if owners := meta.get("ownerReferences"):
        meta["ownerReferences"] = [each | {"uid": _BLANKS["owner"]} for each in owners]
    request = request | {
        "uid": _BLANKS["uid"],
        "namespace": _BLANKS["namespace"],
        "userInfo": {"username": _BLANKS["user"], "groups": ["research", "system:authenticated"]},
        "object": request["object"] | {"metadata": meta},
        "dryRun": False,
        "options": {key: value for key, value in request["options"].items() if key != "dryRun"},
    }
    text = msgspec.json.encode(review | {"request": request}).decode().replace("%", "%%")
    for name, blank in _BLANKS.items():
        text = text.replace(blank, f"%({name})s")
    return text.encode()
