"""A release as Argo CD makes it, and work that runs through a change of values."""

from functools import partial

from kueue_usher.documents import read_documents
from tests.harness import Release, crds, eventually, read_refusal
from tests.harness.manifests import GPU, job, ours


class AppliedRelease(Release):
    """`helm template`, where `lookup` sees nothing, and then an apply, wave by wave."""

    _objects = ()
    uninstall = Release.discard  # Helm has no record of it.

    def render(self, values):
        command = ("template", self.name, self._chart, "--values=-", "-n", self.namespace)
        command += (f"--api-versions=kueue.x-k8s.io/{crds.KUEUE_VERSION}",)
        documents = read_documents(self.cluster.helm(*command, input=values).stdout, "chart")
        return sorted((each.value for each in documents), key=read_wave)

    def list_refusals(self, objects):
        """Apply each object as a dry run. Return the API server's message for each that it refuses."""
        apply = partial(self.cluster.apply, dry_run=True, manager="kubectl", force=False)
        return [refusal for each in objects if (refusal := read_refusal(apply, each))]

    def _helm(self, verb, *_, input=None):
        self.cluster.ensure_namespace(self.namespace)
        self._objects = self.render(input)
        listed = {"apiVersion": "v1", "kind": "List", "items": self._objects}
        return self.cluster.kubectl("apply", "--server-side", "--validate=false", "-f-", input=listed)

    def _list_objects(self):
        return self._objects


def read_wave(manifest):
    return int(manifest["metadata"].get("annotations", {}).get("argocd.argoproj.io/sync-wave", 0))


def submit(cluster, namespace, name, gpus, **settings):
    """Create a Job whose pods have 4 GPUs each."""
    manifest = job(name, ours(**settings), count=gpus // 4, gpus=4)
    return eventually(lambda: cluster.create(manifest, namespace))


def finish(cluster, namespace, name):
    cluster.kubectl("delete", "job", name, "-n", namespace, "--wait=false")
    with cluster.kubelet.running(namespace):
        eventually(lambda: name not in read_admitted(cluster), 60)
        eventually(lambda: not cluster.list("Pod", namespace, labels=f"job-name={name}"), 60)


def read_admitted(cluster):
    """Return the ClusterQueue and the GPUs of each Job that has quota. None may ever have been evicted."""
    admitted = {}
    for each in cluster.list("Workload"):
        status = each.get("status", {})
        assert not status.get("schedulingStats", {}).get("evictions"), status
        if admission := status.get("admission"):
            gpus = sum(int(it["resourceUsage"].get(GPU, 0)) for it in admission["podSetAssignments"])
            admitted[each["metadata"]["ownerReferences"][0]["name"]] = (admission["clusterQueue"], gpus)
    return admitted


def wait_for_admitted(cluster, **expected):
    def check():
        assert read_admitted(cluster) == expected, [each.get("status") for each in cluster.list("Workload")]
        return True

    eventually(check, 60)
