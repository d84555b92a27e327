"""kubernetes-asyncio's client and credential loaders, without its generated API classes and models.

Importing the package loads all of those, which we never use and which are a third of a replica's memory.
So their packages are registered empty, and fill themselves if anything asks for a name that they lack.
"""

import importlib.util
import sys
from typing import Any

__all__ = ["ApiClient", "Configuration", "config"]


def _defer(name: str) -> None:
    if name in sys.modules or not (spec := importlib.util.find_spec(name)):
        return
    package = sys.modules[name] = importlib.util.module_from_spec(spec)

    def fill(attribute: str) -> Any:
        if attribute.startswith("__") or not spec.loader:
            raise AttributeError(attribute)
        del vars(package)["__getattr__"]
        spec.loader.exec_module(package)
        return getattr(package, attribute)

    vars(package)["__getattr__"] = fill
    parent, _, child = name.rpartition(".")
    if parent:
        setattr(sys.modules[parent], child, package)


for _name in ("kubernetes_asyncio", "kubernetes_asyncio.client", "kubernetes_asyncio.client.models"):
    _defer(_name)

# isort: off
import kubernetes_asyncio.client.rest  # noqa: E402
from kubernetes_asyncio.client.api_client import ApiClient  # noqa: E402
from kubernetes_asyncio.client.configuration import Configuration  # noqa: E402

# The loaders take these two from the package.
vars(kubernetes_asyncio.client).update(ApiClient=ApiClient, Configuration=Configuration)
import kubernetes_asyncio.config as config  # noqa: E402
