"""The four objects that are measured, and how one run of each differs from the next."""

import itertools
import json
import os
from pathlib import Path

from bench import lookalikes
from kueue_usher import keys

LAUNCH_NODES = 4
# In place of the end of each name that tells runs apart. `number_runs` gives values of its length.
RUN = "0zrun0"
_runs = itertools.count(1)


def number_runs(count):
    """Return values for RUN that have not been used before."""
    return [f"{next(_runs):06x}" for _ in range(count)]


def find_recordings():
    return os.environ.get("USHER_TEST_SAMPLES")


class Sample:
    def __init__(self, title, recording, build):
        self.title, self._recording, self._build = title, recording, build

    def load(self):
        """Return the manifest, with RUN in its names and no namespace. Of a launch it is the head."""
        manifest = self._read_recording() if find_recordings() else self._build()
        manifest["metadata"].pop("namespace", None)
        text = json.dumps(manifest)
        for name in _list_run_names(manifest["metadata"]):
            text = text.replace(name, name[: -len(RUN)] + RUN)
        return json.loads(text)

    def _read_recording(self):
        items = json.loads(Path(find_recordings(), f"{self._recording}.json").read_bytes())["items"]
        workloads = (each for each in items if each["kind"] != "Service")
        return next(each for each in workloads if each["metadata"]["labels"].get("ray-node-type") != "worker")


SKYPILOT = Sample("SkyPilot pod", "skypilot-4-nodes-h100", lookalikes.build_skypilot_pod)
JOBSET = Sample("Metaflow JobSet", "metaflow-jobset", lookalikes.build_metaflow_jobset)
JOB = Sample("Metaflow Job", "metaflow-job", lookalikes.build_metaflow_job)
FLYTE = Sample("Flyte pod", "flyte-task-pod-a100", lookalikes.build_flyte_pod)
SAMPLES = (SKYPILOT, JOBSET, JOB, FLYTE)


def name_launch(head, run=RUN):
    return head["metadata"]["labels"][keys.SKYPILOT_CLUSTER_LABEL].replace(RUN, run)


def list_launch_pods(head, nodes=LAUNCH_NODES):
    meta, pods = head["metadata"], [head]
    for place in range(1, nodes):
        name = f"{name_launch(head)}-worker{place}"
        labels = meta["labels"] | {"ray-node-type": "worker", "skypilot-head-node": "0", "component": name}
        pods.append(head | {"metadata": meta | {"name": name, "labels": labels}})
    return pods


def fill(manifest, run):
    return json.loads(json.dumps(manifest).replace(RUN, run))


def _list_run_names(meta):
    names = [meta["labels"].get(key) for key in (keys.SKYPILOT_CLUSTER_LABEL, "execution-id")]
    if run_id := meta["annotations"].get("metaflow/run_id"):
        names += [run_id, meta.get("name") or meta["generateName"].rstrip("-")]
    return filter(None, names)
