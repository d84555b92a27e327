"""A real Kubernetes control plane on loopback, with the chart installed on it, for tests and benchmarks.

    from tests.harness import ApiError, eventually

    VALUES = {"policy": {"defaults": {"queue": "main"}}}       # what `release` installs for this module

    def test_a_job_is_queued(release, cluster, namespace):
        job = cluster.create(manifest, namespace)
        assert job.labels["kueue.x-k8s.io/queue-name"] == "main"
        assert job.warnings == []

Fixtures
    cluster          The shared Cluster. `reset()` after each module: releases, nodes and queues go.
    release          The chart with the module's VALUES, on one replica, for the whole module.
    install          `install(values, replicas=2, helm=3, ...)`: a Release for one test, in a module that does
                     not use `release`. A module-scoped fixture can simply return `Release(cluster, values)`.
On these clusters `kueue-usher` is forked, with its imports done: `command=[USHER]` runs the executable.
    namespace        The name of a new opted-in namespace.
    make_namespace   `make_namespace("vision-{}", managed=False, labels=, annotations=)`. Namespaces made
                     during a test go when it ends, and with them the quota that they held.
    released         The last release, from git history. Give `install` its `.chart` and its `.command`.
    first_release    Likewise, the first one.
    make_cluster     `make_cluster(kueue="v1beta1", ...)`: a private Cluster, to the module's end or `stop()`.
    tools, samples   In tests/conftest.py, with the markers real_kueue, real_jobset, real_lws, real_crds.
A module that breaks what its tests share has the marker `disruptive`: after a failure, all is set up anew.
Without pytest: `with Cluster() as cluster: release = Release(cluster, values)`.

Cluster(kueue="v1beta2" | "v1beta1" | None, kueue_config={}, real=True, controllers=True, apiserver_flags=())
    create / apply / replace(manifest, namespace=None, dry_run=False)
    get / find / delete(obj) or (kind, name, namespace)        `find` gives None where `get` raises
    patch(obj, patch) or (kind, patch, name, namespace)        a dict merges; a list is a JSON patch
    set_status(obj, status)       list(kind, namespace=None, labels="a=b", fields=...)       request(...)
        Results are dicts with .name, .namespace, .labels, .annotations, .warnings and .has_condition(type).
        A refusal raises ApiError, with .status, .reason, .message and .warnings.
    as_user(name, groups=())      the same client, impersonating
    kubectl / helm / usher(*args, input=None, check=True)      a CompletedProcess, or ProcessError
    can_check("kueue", "lws")     whether those real controllers run; if not, the test also reports a skip.
        An assertion that needs one goes under `if cluster.can_check(...)`, and under no other condition.
    kubelet.add_node(name, capacity=, labels=, taints=["nvidia.com/gpu:NoSchedule"])
    kubelet.set_phase(pod, "Failed"), .finish_terminating(ns), .sync(ns); `with kubelet.running(ns):`
    kueue.wait_for_namespace(name)   after a plain `create` of one; `make_namespace` does it itself
    kueue.api_version, .controller (None unless real), .configure({key: value}), .remove(), .install(version)
    control_plane.stop_apiserver(), .start_apiserver(), .restart_apiserver(), .port, .write_kubeconfig(...)
    connect_worker(other_cluster, secret)                      the Secret that MultiKueue's manager needs
    install_crds([build_crd(api_version, kind)]), remove_crds(...), purge(kinds, namespace)
    url, kubeconfig, folder, pki.ca / .cert / .key (valid for 127.0.0.1, so a proxy can serve them)
  Without the real controllers nothing admits work or fills in a queue's status: use `set_status`.
  Remove Kueue on a private cluster: the garbage collector takes up to a minute to follow a change of CRDs.

Release(cluster, values, replicas=1, helm=4, wait=True, env=, command=, server=)
    upgrade(values, *helm_flags)  returns once the new policy is in force
    rollback()                    likewise. With `roll=False`, either leaves the replicas as they are
    wait_for_policy()             does the same after a direct edit of the ConfigMap
    uninstall(purge=True)         runs Helm. `discard()` has the same effect for less, and the fixtures use it
    roll(), add_replica(...), replicas, replica (the only one), address, notes
    path, post(review, path=, replica=)   the secret path, and a call that bypasses the API server
    patch_entries(field, value=None)      sets or removes a field of every entry's clientConfig
    start_controller(server=)     runs the controller, which otherwise does not, as the Replica `.controller`
    find(kind), find_policy()     the chart's objects; `find(kind, "controller")` for the controller's
    read_metric(name, **labels), read_logs(), read_requests()  the last is from the API server's audit log
    wait_for_reviews(count, **fields)  returns the log lines of reviews, which come after their answers
Replica
    terminate(), stop(), kill(), start(), wait_ready(), probe(), fetch(path), pid, host, port, token_file
    read_metrics(), read_metric(name, **labels), read_logs(), log_file

recording.py keeps the real Kueue's verdicts on generated cases, for a unit test to replay.
eventually(check, timeout=30) returns the first truthy `check()`; consistently(check, duration=2).
"""

from tests.harness.client import ApiError, NotFoundError, read_refusal
from tests.harness.cluster import Cluster
from tests.harness.control_plane import MUTATING_ADMISSION_POLICY
from tests.harness.crds import build_crd
from tests.harness.process import ProcessError
from tests.harness.release import CHART, Release
from tests.harness.tools import Tools
from tests.harness.waiting import consistently, eventually

__all__ = [
    "CHART",
    "MUTATING_ADMISSION_POLICY",
    "ApiError",
    "Cluster",
    "NotFoundError",
    "ProcessError",
    "Release",
    "Tools",
    "build_crd",
    "consistently",
    "eventually",
    "read_refusal",
]
