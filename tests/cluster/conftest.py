"""Tests on real nodes. `make test-cluster` starts the cluster; they know it only by these variables:

USHER_TEST_KUBECONFIG   an administrator's kubeconfig, for a throwaway cluster with two nodes
USHER_TEST_LOAD_IMAGE   a command that puts the image archive named after it on every node
USHER_TEST_HOST         an address of this machine that the pods and the API server can reach

Fixtures
    cluster      A HandedCluster: the client of tests/harness, and `load`, `runnable`, `write_kubeconfig`.
    team         A Team with 8 H100 of its own, served by the shared release. It needs Kueue.
    spare_team   The same, served by a release of this process's own, which `team.outage()` takes down.
"""

import fcntl
import os
import secrets
import tempfile
from pathlib import Path

import pytest

from tests.cluster import teams
from tests.cluster.handed import HandedCluster, Installation
from tests.harness import crds, nodes


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed:
        for each in getattr(item, "funcargs", {}).values():
            if isinstance(each, teams.Team):
                report.sections.append((f"namespace {each.namespace}", each.cluster.describe(each.namespace)))
    return report


@pytest.fixture(scope="session")
def cluster(tools, tmp_path_factory):
    if not os.environ.get("USHER_TEST_KUBECONFIG"):
        pytest.skip(nodes.find_obstacle() or "run these tests with make test-cluster")
    cluster = HandedCluster(tools, tmp_path_factory.mktemp("cluster"))
    for name, value in {"low": 10, "normal": 100, "high": 1000}.items():
        kind = {"apiVersion": f"{crds.KUEUE_GROUP}/{crds.KUEUE_VERSION}", "kind": "WorkloadPriorityClass"}
        cluster.apply(kind | {"metadata": {"name": name}, "value": value})
    return cluster


@pytest.fixture(scope="session")
def release(cluster):
    """It is left installed, since other processes may share it."""
    if not cluster.has_kueue:
        pytest.skip("opt-in: set USHER_TEST_KUEUE and USHER_TEST_UPSTREAM")
    release = Installation(cluster, "teams")
    with Path(tempfile.gettempdir(), "release.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not release.exists():
            teams.offer_gpus(cluster)
            release.deploy(teams.VALUES)
    return release


@pytest.fixture(scope="session")
def spare_release(release):
    spare = Installation(release.cluster, f"spare-{secrets.token_hex(2)}")
    try:
        yield spare.deploy({"policy": teams.POLICY})
    finally:
        spare.uninstall()


def _name_after_module(request):
    return request.path.stem.removeprefix("test_").replace("_", "-")


@pytest.fixture
def team(request, release):
    with teams.hire(release, _name_after_module(request)) as team:
        yield team


@pytest.fixture
def spare_team(request, spare_release):
    with teams.hire(spare_release, _name_after_module(request)) as team:
        yield team
