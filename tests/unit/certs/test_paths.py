"""Which paths a replica admits, and when it replaces the one in force."""

from datetime import timedelta

import pytest

from kueue_usher_certs.paths import MAX_AGE, Paths
from tests.unit.certs.builders import NOW

GRACE = timedelta(seconds=10)


def follow(signed, now=NOW, paths=None):
    paths = paths or Paths(GRACE)
    paths.observe(signed.key, [signed.path] * 2, now)
    return paths


@pytest.fixture
def first():
    return Paths(GRACE).plan(NOW)


def test_only_the_published_path_is_admitted(first):
    paths, elsewhere = follow(first), Paths(GRACE).plan(NOW + GRACE).path
    assert paths.admits(first.path)
    assert not any(
        map(paths.admits, ["", "/", "/mutate", first.path[:-1], f"{first.path}/", elsewhere, "/é"])
    )


def test_a_path_is_replaced_once_suspected_or_old_and_never_in_haste(first):
    paths = follow(first)
    assert paths.plan(NOW + MAX_AGE - GRACE) is None
    assert paths.plan(NOW + MAX_AGE)
    paths.suspect()
    assert paths.plan(NOW + GRACE / 2) is None
    second = paths.plan(NOW + GRACE)
    assert follow(second, NOW + GRACE, paths).plan(NOW + 3 * GRACE) is None


def test_a_replaced_path_lasts_only_while_an_api_server_may_lag(first):
    second = follow(first).plan(NOW + MAX_AGE)
    paths = follow(second, NOW + GRACE / 2, follow(first))
    assert paths.admits(first.path)
    assert not follow(second, NOW + GRACE, paths).admits(first.path)


def test_a_replica_whose_watch_is_behind_admits_later_paths(first):
    second = follow(first).plan(NOW + MAX_AGE)
    third = follow(second, NOW - MAX_AGE).plan(NOW)  # Even from a replica whose clock is slow.
    assert follow(first).admits(third.path)
    assert follow(second).admits(third.path)


@pytest.mark.parametrize("lost", ["key", "one path", "both paths"])
def test_a_damaged_configuration_gets_a_new_key_and_opens_nothing(first, lost):
    paths = follow(first)
    entries = {"key": [first.path] * 2, "one path": [first.path, ""], "both paths": ["", ""]}[lost]
    paths.observe("" if lost == "key" else first.key, entries, NOW)
    assert paths.plan(NOW).key != first.key
    assert not any(map(paths.admits, ["", "/", "/mutate"]))


def test_a_path_that_someone_else_set_is_served_until_they_remove_it(first):
    paths = follow(first._replace(path="/mutate"))
    paths.suspect()
    assert (paths.is_open, paths.admits("/mutate"), paths.plan(NOW + MAX_AGE)) == (True, True, None)
    follow(first._replace(path=""), NOW + MAX_AGE, paths)  # Our write may be refused for long.
    assert (paths.is_open, paths.admits("/")) == (True, True)
    follow(paths.plan(NOW), NOW + MAX_AGE + GRACE, paths)
    assert not paths.is_open
    assert not any(map(paths.admits, ["/", "/mutate"]))
