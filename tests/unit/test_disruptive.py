"""A test that fails with its fault unmended does not fail the next ones."""

pytest_plugins = ["pytester"]

TESTS = """
import pytest

pytestmark = pytest.mark.disruptive

@pytest.fixture(scope="session")
def faults():
    return []

@pytest.fixture
def unmendable():
    yield
    raise OSError

def test_fails(faults):
    faults.append("first")
    assert not faults

def test_fails_to_clean_up(faults, unmendable):
    assert not faults
    faults.append("second")

def test_passes(faults):
    assert not faults
    faults.append("harmless")

def test_shares_with_one_that_passed(faults):
    assert faults == ["harmless"]
"""


def test_fixtures_are_made_anew_only_after_a_failure(pytester):
    pytester.makeini("[pytest]\nmarkers = disruptive")
    pytester.makeconftest("from tests.e2e.conftest import pytest_runtest_makereport, pytest_runtest_teardown")
    pytester.makepyfile(TESTS)
    pytester.runpytest("--disable-plugin-autoload").assert_outcomes(failed=1, passed=3, errors=1)
