"""Argo Workflows' own controller, for one team's namespace."""

import shutil
from contextlib import contextmanager

from tests.cluster.operators import Operator, find_program
from tests.harness import images


@contextmanager
def run_argo(team, env=None):
    """Workflows in the namespace run during the block. Their pods' account may do anything there."""
    cluster, namespace = team.cluster, team.namespace
    controller, executor = find_program("ARGO"), find_program("ARGOEXEC")
    image = cluster.load(images.build("argoexec", argoexec=executor, busybox=shutil.which("busybox")))
    settings = ("configmap", "workflow-controller-configmap", "--from-literal=metricsConfig={enabled: false}")
    rights = ("rolebinding", "steps", "--clusterrole=cluster-admin", f"--serviceaccount={namespace}:default")
    if not cluster.find("RoleBinding", "steps", namespace):
        for each in (settings, rights):
            cluster.kubectl("create", *each, "--namespace", namespace)
    with Operator(cluster, "argo-workflows", "argo/argo") as argo:
        argo.install()
        flags = ["--namespaced", f"--namespace={namespace}", f"--executor-image={image}"]
        argo.start(controller, *flags, env={"LEADER_ELECTION_DISABLE": "true"} | (env or {}))
        yield argo
