"""Markers, the Hypothesis profile, and the fixtures that every layer of tests may use."""

import fcntl
import gc
import json
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture.providers import HypothesisProvider
from hypothesis.internal.constants_ast import Constants

from tests.harness import history
from tests.harness.tools import Tools

settings.register_profile(
    "repeatable", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.register_profile("quick", settings.get_profile("repeatable"), max_examples=10)
settings.load_profile("repeatable")
# Hypothesis also draws from the literals of whichever modules are loaded, which depends on what ran before.
HypothesisProvider._local_constants = Constants()

# Helm and the control plane are Go programs, which do less work if they may use more memory.
os.environ.setdefault("GOGC", "300")
# So does Python, which would otherwise spend a tenth of its time walking the thousands of collected tests.
gc.set_threshold(50_000)

E2E = Path(__file__).parent / "e2e"
# Modules are handed to the processes in order, so the slow ones go first and none is left running alone.
# Those with a test that is `alone` lead, so that it has no long test to wait for.
FIRST = (
    "test_forecast_differential.py",
    "test_floods.py",
    "test_placement_differential.py",
    "test_faults.py",
    "test_capacity_differential.py",
    "test_changes.py",
    "test_certificates.py",
    "test_manual.py",
    "test_chart.py",
    "test_doctor.py",
    "test_upgrade.py",
    "test_local_queues.py",
    "test_day_two.py",
)

# Marker -> the variables without which its tests are skipped.
OPT_IN = {
    "real_kueue": ("USHER_TEST_KUEUE", "USHER_TEST_UPSTREAM"),
    "real_jobset": ("USHER_TEST_JOBSET", "USHER_TEST_UPSTREAM"),
    "real_lws": ("USHER_TEST_LWS", "USHER_TEST_UPSTREAM"),
    "real_crds": ("USHER_TEST_UPSTREAM",),
    "bench": ("USHER_TEST_BENCH",),
}


def pytest_configure(config):
    config.addinivalue_line("markers", "e2e: runs on a real control plane (all of tests/e2e)")
    config.addinivalue_line("markers", "slow: takes seconds, so `make test-fast` leaves it out")
    config.addinivalue_line("markers", "alone: no other test runs meanwhile, in any process")
    config.addinivalue_line("markers", "disruptive: if it fails, the next test gets a new cluster")
    for marker, variables in OPT_IN.items():
        config.addinivalue_line("markers", f"{marker}: skipped without {' and '.join(variables)}")


@pytest.hookimpl(tryfirst=True)  # Before `-m` selects by marker.
def pytest_collection_modifyitems(config, items):
    if hasattr(config, "workerinput"):  # A process of pytest-xdist.
        ranks = {E2E / name: rank for rank, name in enumerate(FIRST)}
        items.sort(key=lambda item: (not item.path.is_relative_to(E2E), ranks.get(item.path, len(FIRST))))
    for item in items:
        if item.path.is_relative_to(E2E):
            item.add_marker(pytest.mark.e2e)
        needed = {name for marker in item.iter_markers() for name in OPT_IN.get(marker.name, ())}
        if unset := sorted(name for name in needed if not os.environ.get(name)):
            item.add_marker(pytest.mark.skip(reason=f"opt-in: set {' and '.join(unset)}"))


@pytest.hookimpl(wrapper=True, tryfirst=True)  # Outside the test's timeout.
def pytest_runtest_protocol(item):
    if not hasattr(item.config, "workerinput"):
        return (yield)
    shared = Path(item.config.option.basetemp).parent
    is_alone = item.get_closest_marker("alone") and not item.get_closest_marker("skip")
    with (shared / "running.lock").open("w") as running:
        # Whoever waits holds up the next ones here, or a test that must be alone would never get its turn.
        with (shared / "next.lock").open("w") as turn:
            fcntl.flock(turn, fcntl.LOCK_EX)
            fcntl.flock(running, fcntl.LOCK_EX if is_alone else fcntl.LOCK_SH)
        return (yield)


@pytest.fixture(scope="session")
def tools():
    """Paths of helm, helm3, kubectl, promtool and the rest. One that cannot be had skips, or fails in CI."""
    return Tools(on_unavailable=pytest.fail if os.environ.get("CI") else pytest.skip)


def check_out(commit, tmp_path_factory):
    if not history.is_in_history(commit):
        pytest.skip(f"needs git, and commit {commit} in its history: run git fetch --unshallow")
    return history.Checkout(commit, tmp_path_factory.mktemp(commit))


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    """The last release: `released.chart`, and `released.command` for its server."""
    return check_out(history.LAST, tmp_path_factory)


@pytest.fixture(scope="session")
def first_release(tmp_path_factory):
    return check_out(history.FIRST, tmp_path_factory)


@pytest.fixture(scope="session")
def samples():
    """`samples("metaflow-job")` is a fresh copy of that recorded JSON file; `samples.folder` holds them."""
    if not (folder := os.environ.get("USHER_TEST_SAMPLES")):
        pytest.skip("opt-in: set USHER_TEST_SAMPLES")

    def load(name):
        return json.loads((load.folder / f"{name}.json").read_bytes())

    load.folder = Path(folder)
    return load
