"""CRDs: minimal ones of our own, or the real ones where USHER_TEST_UPSTREAM has them."""

import os
from pathlib import Path

import yaml

from kueue_usher.jobs.kinds import KINDS

KUEUE_GROUP = "kueue.x-k8s.io"
_APPROVAL = "api-approved.kubernetes.io"  # A CRD in a group under k8s.io needs it.
# Kind -> plural.
KUEUE_NAMESPACED_KINDS = {"Workload": "workloads", "LocalQueue": "localqueues"}
KUEUE_CLUSTER_KINDS = {
    "ClusterQueue": "clusterqueues",
    "Cohort": "cohorts",
    "AdmissionCheck": "admissionchecks",
    "MultiKueueConfig": "multikueueconfigs",
    "MultiKueueCluster": "multikueueclusters",
    "ResourceFlavor": "resourceflavors",
    "Topology": "topologies",
    "WorkloadPriorityClass": "workloadpriorityclasses",
}
KUEUE_KINDS = KUEUE_NAMESPACED_KINDS | KUEUE_CLUSTER_KINDS
# Kind -> apiVersion.
WORKLOAD_KINDS = {kind.name: kind.api_version for kind in KINDS.values() if "." in kind.group}
# What tests leave in a namespace, with owners before what they own.
CONTENT_KINDS = (
    *WORKLOAD_KINDS,
    *("CronJob", "Deployment", "ReplicaSet", "StatefulSet", "DaemonSet", "Job", "Pod"),
    *KUEUE_NAMESPACED_KINDS,
    *("Service", "Event", "LimitRange"),
)


def build_crd(api_version, kind, plural=None, *, namespaced=True):
    """A CRD that accepts any content."""
    group, version = api_version.split("/")
    plural = plural or f"{kind.lower()}s"
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}", "annotations": {_APPROVAL: "unapproved, for tests"}},
        "spec": {
            "group": group,
            "names": {"kind": kind, "plural": plural},
            "scope": "Namespaced" if namespaced else "Cluster",
            "versions": [
                {
                    "name": version,
                    "served": True,
                    "storage": True,
                    "subresources": {"status": {}},
                    "schema": {
                        "openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
                    },
                }
            ],
        },
    }


def build_kueue_crds(version):
    minimal = [
        build_crd(f"{KUEUE_GROUP}/{version}", kind, plural, namespaced=kind in KUEUE_NAMESPACED_KINDS)
        for kind, plural in KUEUE_KINDS.items()
    ]
    return _prefer_real(minimal, find_upstream("kueue", oldest=version == "v1beta1"))


def build_workload_crds():
    minimal = [build_crd(api_version, kind) for kind, api_version in WORKLOAD_KINDS.items()]
    minimal.append(build_crd(WORKLOAD_KINDS["TrainJob"], "TrainingRuntime"))
    minimal.append(build_crd(WORKLOAD_KINDS["TrainJob"], "ClusterTrainingRuntime", namespaced=False))
    return _prefer_real(minimal, find_upstream("jobset"), find_upstream("lws"))


def find_upstream(project, *, oldest=False):
    """Return the folder of the project's newest or oldest release in USHER_TEST_UPSTREAM, if that is set."""
    if not (root := os.environ.get("USHER_TEST_UPSTREAM")):
        return None
    releases = sorted(
        Path(root).glob(f"{project}-v*"),
        key=lambda folder: [int(part) for part in folder.name.rpartition("-v")[2].split(".")],
    )
    if not releases:
        raise FileNotFoundError(f"USHER_TEST_UPSTREAM ({root}) has no folder {project}-v*")
    return releases[0 if oldest else -1]


def read_documents(path):
    return parse_documents(path.read_bytes())


def parse_documents(text):
    return list(filter(None, yaml.load_all(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))))


def _read_kueue_version():
    folder = find_upstream("kueue")
    if not folder:
        return "v1beta2"
    (crd,) = read_documents(folder / f"{KUEUE_GROUP}_localqueues.yaml")
    return max(each["name"] for each in crd["spec"]["versions"])


# The newest that the Kueue under test serves.
KUEUE_VERSION = _read_kueue_version()


def _prefer_real(minimal, *folders):
    real = [
        read_documents(path)[0] for folder in folders if folder for path in sorted(folder.glob("*_*.yaml"))
    ]
    return list({crd["metadata"]["name"]: crd for crd in (*minimal, *real)}.values())
