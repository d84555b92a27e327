"""Fixtures over the harness. tests/harness/__init__.py describes them."""

import sys
from contextlib import ExitStack

import pytest

from tests.e2e.manual import installed, own_queues, shell  # noqa: F401 (fixtures)
from tests.harness import Cluster, Release
from tests.harness.cluster import missed, running
from tests.harness.forks import FORKED

_FAILED = pytest.StashKey[bool]()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed:
        item.stash[_FAILED] = True
        for cluster in running:
            tails = cluster.read_log_tails()
            report.sections += [(f"{name} log ({cluster.url})", tail) for name, tail in tails.items()]
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(item):
    try:
        return (yield)
    except Exception:
        item.stash[_FAILED] = True
        raise
    finally:
        if _FAILED in item.stash and item.get_closest_marker("disruptive"):
            # As at the session's end. The next test then sets up its cluster and all else anew.
            item.session._setupstate.teardown_exact(None)


@pytest.fixture(scope="session", autouse=True)
def _require_linux():
    if sys.platform != "linux":
        pytest.skip("needs Linux, where all of 127.0.0.0/8 is loopback")


@pytest.fixture(autouse=True)
def _report_unchecked():
    """A skip at teardown is counted beside the test's own result, so that both halves show."""
    missed.clear()
    yield
    if missed:
        pytest.skip(f"opt-in: the rest of a test that ran needs the real {' and '.join(sorted(missed))}")


@pytest.fixture(scope="session")
def _shared_cluster(tools):
    with Cluster(tools, program=FORKED) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def cluster(_shared_cluster):
    yield _shared_cluster
    _shared_cluster.reset()


@pytest.fixture(scope="module")
def make_cluster(tools):
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(Cluster(tools, program=FORKED, **options))


@pytest.fixture(scope="module")
def release(request, cluster):
    return Release(cluster, getattr(request.module, "VALUES", None))


@pytest.fixture
def install(cluster):
    with ExitStack() as stack:

        def install(values=None, **options):
            release = Release(cluster, values, **options)
            stack.callback(release.discard)
            return release

        yield install


@pytest.fixture
def make_namespace(cluster):
    earlier = set(cluster.namespaces)
    yield cluster.make_namespace
    for name in set(cluster.namespaces) - earlier:
        cluster.remove_namespace(name)


@pytest.fixture
def namespace(make_namespace):
    return make_namespace()
