"""The programs that tests run, installed from conda-forge into the user's cache on first use."""

import asyncio
import fcntl
import hashlib
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path

import pytest
import rattler

KUBERNETES_VERSION = os.environ.get("USHER_TEST_KUBERNETES", "1.34.3")
SERVER = f"kubernetes-server =={KUBERNETES_VERSION}"
NODE = f"kubernetes-node =={KUBERNETES_VERSION}"
INSTALL_TIMEOUT = 480


class ToolUnavailableError(Exception):
    """A program could not be installed, as happens offline or on a platform that has no build of it."""


def cache_dir():
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "kueue-usher"


def install(spec):
    """Return the `bin` folder of an environment that holds `spec`. Safe to call from several processes."""
    prefix = cache_dir() / f"{spec.split()[0]}-{hashlib.sha256(spec.encode()).hexdigest()[:8]}"
    complete = prefix / ".complete"
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with prefix.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not complete.exists():
            shutil.rmtree(prefix, ignore_errors=True)
            # A thread of its own, since an async test already has an event loop in this one.
            with ThreadPoolExecutor(1) as thread:
                thread.submit(asyncio.run, _download(spec, prefix)).result()
            complete.touch()
    return prefix / "bin"


async def _download(spec, prefix):
    async with asyncio.timeout(INSTALL_TIMEOUT):
        records = await rattler.solve(
            ["conda-forge"], [spec], virtual_packages=rattler.VirtualPackage.detect()
        )
        await rattler.install(records, prefix, show_progress=False)


def _raise_unavailable(reason):
    raise ToolUnavailableError(reason)


def _tool(program, spec):
    return cached_property(lambda tools: tools.find(program, spec))


class Tools:
    """Paths of the programs. Each is installed when first asked for, so a test fetches only what it runs."""

    etcd = _tool("etcd", "etcd >=3.4")
    kube_apiserver = _tool("kube-apiserver", SERVER)
    kube_controller_manager = _tool("kube-controller-manager", SERVER)
    kube_scheduler = _tool("kube-scheduler", SERVER)
    kubelet = _tool("kubelet", NODE)
    kube_proxy = _tool("kube-proxy", NODE)
    coredns = _tool("coredns", "coredns")
    kubectl = _tool("kubectl", f"kubernetes-client =={KUBERNETES_VERSION}")
    helm = _tool("helm", "kubernetes-helm 4.*")
    helm3 = _tool("helm", "kubernetes-helm 3.*")

    def __init__(self, on_unavailable=_raise_unavailable):
        self._on_unavailable = on_unavailable
        self._failures = {}

    @property
    def promtool(self):
        """From the PATH, since conda-forge has no build of it. Without it a test skips, even in CI."""
        return Path(shutil.which("promtool") or pytest.skip("opt-in: put promtool on the PATH"))

    def find(self, program, spec):
        if spec not in self._failures:
            try:
                return install(spec) / program
            except Exception as error:  # rattler's errors share no base class.
                self._failures[spec] = f"cannot install {spec} from conda-forge: {error!r}"
        return self._on_unavailable(self._failures[spec])
