"""A recording stands only for the cases that it was made of."""

import pytest

from tests.harness.recording import Recording

CASES = {"small": {"gpus": 1}, "large": {"gpus": 99}}
VERDICTS = {"small": "admitted", "large": "never"}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.delenv("USHER_TEST_RECORD", raising=False)
    Recording("sizes", CASES, tmp_path).write(VERDICTS, "v0.19.2")
    return tmp_path


def test_the_same_cases_get_their_verdicts_back(folder):
    assert Recording("sizes", CASES, folder).replay() == VERDICTS


@pytest.mark.parametrize(
    ("cases", "named"),
    [
        (CASES | {"large": {"gpus": 98}}, "large"),
        (CASES | {"new": {}}, "new"),
        ({"small": {"gpus": 1}}, "large"),
    ],
    ids=["changed", "added", "removed"],
)
def test_other_cases_fail_and_are_named(folder, cases, named):
    with pytest.raises(AssertionError, match=rf"1 cases differ .*\['{named}'\].*USHER_TEST_RECORD"):
        Recording("sizes", cases, folder).replay()


def test_a_kueue_that_now_decides_otherwise_fails(folder):
    recording = Recording("sizes", CASES, folder)
    recording.confirm(VERDICTS)
    with pytest.raises(AssertionError, match=r"1 verdicts differ .*\['large'\]"):
        recording.confirm(VERDICTS | {"large": "admitted"})
