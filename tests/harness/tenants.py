"""A user who has one of the built-in roles in one namespace, and nothing else."""

from kueue_usher import keys
from kueue_usher.jobs.kinds import KINDS
from tests.harness.waiting import eventually

_READ = ["get", "list", "watch"]
# As Kueue's own roles: its namespaced objects and the kinds that it queues, and no ClusterQueue.
_ADDED = {
    "apiVersion": "rbac.authorization.k8s.io/v1",
    "kind": "ClusterRole",
    "metadata": {
        "name": "kueue-viewer",
        "labels": {f"rbac.authorization.k8s.io/aggregate-to-{each}": "true" for each in ("view", "edit")},
    },
    "rules": [
        {"apiGroups": [keys.KUEUE_GROUP], "resources": ["workloads", "localqueues"], "verbs": _READ},
        *({"apiGroups": [it.group], "resources": [it.resource], "verbs": _READ} for it in KINDS.values()),
    ],
}


def sign_in(cluster, namespace, role="view"):
    """Return the environment in which `cluster.usher` and `cluster.kubectl` act as that user."""
    cluster.apply(_ADDED)
    for name in ("view", "edit"):  # As the controller manager would, which not every cluster here runs.
        parts = cluster.list("ClusterRole", labels=f"rbac.authorization.k8s.io/aggregate-to-{name}=true")
        cluster.patch("ClusterRole", {"rules": [rule for each in parts for rule in each["rules"]]}, name)
    cluster.create({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": role}}, namespace)
    binding = {
        "apiVersion": _ADDED["apiVersion"],
        "kind": "RoleBinding",
        "metadata": {"name": role},
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role},
        "subjects": [{"kind": "ServiceAccount", "name": role, "namespace": namespace}],
    }
    cluster.create(binding, namespace)
    user = f"--as=system:serviceaccount:{namespace}:{role}"
    ask = "auth", "can-i", "list", f"workloads.{keys.KUEUE_GROUP}", "-n", namespace, user
    eventually(lambda: cluster.kubectl(*ask, check=False).returncode == 0, 60)
    token = cluster.create_token(role, namespace)
    return {"KUBECONFIG": cluster.control_plane.write_kubeconfig(f"{namespace}-{role}", {"token": token})}
