"""A cluster of manifests, on which earlier values are installed and have admitted some work."""

import asyncio
import itertools
import json
from dataclasses import replace

import msgspec

from kueue_usher import keys
from kueue_usher.api.meta import Object, convert
from kueue_usher.api.nodes import Node
from kueue_usher.api.pods import Pod
from kueue_usher.chart.checks import build_installable_values
from kueue_usher.chart.objects import list_charted
from kueue_usher.cluster.files import FileSource
from kueue_usher.cluster.manifests import list_manifests
from kueue_usher.cluster.release import Release
from kueue_usher.cluster.snapshot import NotInstalledError
from kueue_usher.commands.plan.outlook import Outlook
from kueue_usher.commands.plan.report import make_plan
from kueue_usher.documents import read_documents
from kueue_usher.policy.compiled import CompiledPolicy
from kueue_usher.policy.model import Values
from kueue_usher.policy.parse import merge_values
from tests.harness import queues
from tests.harness.offline import Offline, namespace, take_as_whole
from tests.unit.commands.discover.nodes import build_nodes

RELEASE = Release("usher", "usher-system")
POOLS = [
    {"name": "reserved", "nodeLabels": {"pool": "reserved"}, "quota": 16},
    {"name": "spot", "nodeLabels": {"pool": "spot"}, "quota": 8},
]
VALUES = {
    "policy": {
        "defaults": {"queue": "main", "priority": "normal"},
        "accelerators": {"H100": {"nodeLabels": {"gpu": "h100"}, "pools": POOLS}},
        "localQueues": [{"name": "main", "clusterQueue": "shared"}],
    },
    "kueue": {
        "priorityClasses": {"low": 10, "normal": 100},
        "clusterQueues": {"shared": {}, "vision": {"quota": {"H100/reserved": 4}}},
    },
}
NODES = [
    *build_nodes("reserved", {"gpu": "h100", "pool": "reserved"}, count=2),
    *build_nodes("spot", {"gpu": "h100", "pool": "spot"}),
]
_uids = itertools.count()


def edit(values=VALUES, **changes):
    """`edit(kueue={...})` merges as a second values file does."""
    return merge_values(values, changes)


def defaults(**settings):
    return edit(policy={"defaults": settings})


def parse(values):
    return build_installable_values(read_documents(json.dumps(values), "values"))


class Scene:
    def __init__(self, installed=VALUES, objects=(), status=None):
        """`status` holds that of the chart's ClusterQueues, by name."""
        self.installed, self.stored = installed, []
        made = [*list_charted(parse(installed))] if installed else []
        for each in made:
            each["metadata"]["labels"] = {keys.APP_NAME_LABEL: "kueue-usher", keys.RELEASE_LABEL: "usher"}
            each["metadata"].setdefault("annotations", {}).update(
                {"meta.helm.sh/release-name": "usher", "meta.helm.sh/release-namespace": "usher-system"}
            )
            each["status"] = (status or {}).get(each["metadata"]["name"])
        if installed:
            made.append(queues.local_queue())
            made[-1]["metadata"]["labels"] = {keys.OWNER_LABEL: "1"}
        self.objects = [namespace(), *NODES, *made, *objects]

    def submit(self, *manifests, user="dev", **fields):
        """Store each with what the installed values add."""
        for manifest in manifests:
            if self.installed and manifest["kind"] != "CronJob":
                usher = Offline(self.installed["policy"], self.objects, kueue=self.installed["kueue"])
                result = usher.create(manifest, user=user)
                assert result.allowed, result.message
                manifest = result.object
            meta = {"namespace": "team", "uid": str(next(_uids))} | manifest["metadata"]
            self.stored.append(merge_values(manifest | {"metadata": meta}, fields))
        return self

    def plan(self, values=VALUES, *opt_in, **fields):
        manifests = list_manifests(read_documents(json.dumps(self.objects), "objects"))
        cluster = FileSource(CompiledPolicy(Values()), manifests, "team")
        take_as_whole(cluster.view)
        known = {
            "objects": self.stored,
            "workloads": [],
            "services": [convert(each, Object).metadata for each in self._list("Service", self.objects)],
            "device_pods": convert(self._list("Pod", self.stored), list[Pod]),
            "nodes": convert(self._list("Node", self.objects), list[Node]),
        }
        installed = self.installed and CompiledPolicy(parse(self.installed), RELEASE.namespace)
        present = replace(
            cluster.take_snapshot(**known | fields), policy=installed or NotInstalledError("here")
        )
        return asyncio.run(make_plan(Outlook(present, RELEASE, parse(values), opt_in)))

    @staticmethod
    def _list(kind, objects):
        return [each for each in objects if each["kind"] == kind]


def list_changes(plan):
    """Return each run's changes as (before, after), or its message if it has none."""
    return {
        f"{run.kind} {run.name}": {name: msgspec.structs.astuple(it) for name, it in run.changes.items()}
        or run.message
        for run in plan.workloads
    }


def list_problems(plan):
    return [(each.reason, each.subject, each.unsafe) for each in plan.problems]
