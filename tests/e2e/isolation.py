"""Runs a test module again in namespaces of its own, for the real submitters, which look for clouds.

The network there has only loopback, and every process ends with the test.
"""

import os
import sys
from pathlib import Path

from tests.harness import Cluster
from tests.harness.process import Process, read_tail

INSIDE = "USHER_TEST_ISOLATED"
ISOLATE = [
    *("unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"),
    *("sh", "-c", 'ip link set lo up && "$@"', "sh"),
]


def run_isolated(drive, variable, request, tools, folder):
    """Call `drive(cluster, folder)` in there, as the module's one test. `variable` names the submitter."""
    if os.environ.get(INSIDE):
        assert Path("/proc/net/route").read_text().splitlines()[1:] == [], "the network is not isolated"
        with Cluster(tools) as cluster:
            drive(cluster, folder)
        return
    for program in ("etcd", "kube_apiserver", "kubectl", "helm"):
        getattr(tools, program)  # Installed now, while there is a network.
    # The child starts in another folder.
    needed = (variable, "USHER_TEST_KUEUE", "USHER_TEST_UPSTREAM")
    variables = {name: Path(os.environ[name]).absolute() for name in needed}
    pytest_again = [sys.executable, "-m", "pytest", "--tb=short", f"--basetemp={folder / 'inside'}"]
    inside = Process([*ISOLATE, *pytest_again, request.path], folder / "inside.log", variables | {INSIDE: 1})
    try:
        assert inside.wait(1700) == 0, read_tail(inside.log, 200)
    finally:
        inside.kill()
    assert "1 passed" in inside.log.read_text()
