"""Keeps kubernetes-asyncio's generated API classes and models out of our processes.

Importing the package loads all of them. We use none, and they would be a third of a replica's memory
and half of a command's time to start.
"""

import sys
from importlib.util import find_spec, module_from_spec


def skip_generated_code() -> None:
    """Call before `connect`. It leaves the packages empty, so it is only for a process of our own."""
    for name in ("kubernetes_asyncio", "kubernetes_asyncio.client", "kubernetes_asyncio.client.models"):
        if name not in sys.modules and (spec := find_spec(name)):
            sys.modules[name] = module_from_spec(spec)
    from kubernetes_asyncio.client.api_client import ApiClient
    from kubernetes_asyncio.client.configuration import Configuration

    # The credential loaders take these two from the package.
    vars(sys.modules["kubernetes_asyncio.client"]).update(ApiClient=ApiClient, Configuration=Configuration)
