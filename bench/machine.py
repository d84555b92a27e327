"""What the figures were measured on."""

import os
import platform
import re
from importlib.metadata import version
from pathlib import Path

import psutil

from bench.report import write_table
from bench.samples import find_recordings
from tests.harness import crds
from tests.harness.controllers import find_binary
from tests.harness.tools import KUBERNETES_VERSION


def describe(is_quick):
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    packages = ("kueue-usher", "aiohttp", "uvloop", "msgspec")
    kueue = crds.find_upstream("kueue").name.removeprefix("kueue-") if find_binary("kueue") else "not given"
    rows = [
        ("Processor", f"{model[1] if model else platform.machine()}, {len(os.sched_getaffinity(0))} cores"),
        ("Memory", f"{psutil.virtual_memory().total / 2**30:.0f} GiB"),
        ("Load average at the start", f"{os.getloadavg()[0]:.1f}"),
        ("System", f"{platform.system()} {platform.release()}"),
        ("Python", platform.python_version()),
        ("Packages", ", ".join(f"{name} {version(name)}" for name in packages)),
        ("Kubernetes", KUBERNETES_VERSION),
        ("Kueue's controller", kueue),
        ("Objects", "recorded" if find_recordings() else "generated"),
    ]
    method = "The control plane, the servers and the clients share one machine."
    caution = " **This is a quick run: its figures mean little.**" if is_quick else ""
    return write_table("Setup", method + caution, ("Part", "Used"), rows)
