from importlib import import_module

import pytest

import kueue_usher_certs
from kueue_usher import certs


def test_the_webhooks_package_offers_all_that_the_library_does():
    assert certs.__all__ == kueue_usher_certs.__all__


@pytest.mark.parametrize("name", ["issue", "keeper", "secret", "store", "trust"])
def test_a_released_path_gives_the_librarys_module(name):
    assert import_module(f"kueue_usher.certs.{name}") is import_module(f"kueue_usher_certs.{name}")
