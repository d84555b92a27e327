import pytest

from tests.unit.server.serving import Served


@pytest.fixture
def served():
    with Served() as served:
        yield served
