from functools import partial

import pytest

from tests.chart.rendering import Rendered


@pytest.fixture(scope="session")
def render(tools):
    """`render(values, *flags)` with Helm 4."""
    return partial(Rendered, tools.helm)


@pytest.fixture(
    scope="session", params=[pytest.param("helm3", marks=pytest.mark.slow), "helm"], ids=["helm3", "helm4"]
)
def render_with_each(request, tools):
    return partial(Rendered, getattr(tools, request.param))
