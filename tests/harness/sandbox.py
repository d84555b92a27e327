"""Namespaces and cgroups (v1) that keep a kubelet from seeing or changing the machine."""

import os
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.harness.process import run
from tests.harness.waiting import eventually

CGROUPS = Path("/sys/fs/cgroup")
CPUS = 32
# The kubelet sets these, and exits if it cannot.
_KUBELET_SYSCTLS = {
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1_000_000,
    "kernel/keys/root_maxbytes": 25_000_000,
}


def read_cgroups():
    """Return this process's cgroup in each v1 hierarchy."""
    rows = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    return {hierarchy: path for _, hierarchy, path in rows if hierarchy}


@contextmanager
def confining(name, *namespaces, weight=1):
    """Yield the words that run a program in new cgroups below ours, and in new namespaces, these too.

    When the program ends, so do its processes, mounts and links. The cgroups go at the end of the block.
    Together the processes get as much CPU as `weight` others.
    """
    made = [_locate(hierarchy) / path.lstrip("/") / name for hierarchy, path in read_cgroups().items()]
    try:
        for cgroup in made:
            cgroup.mkdir()
            for setting in cgroup.glob("cpuset.[cm][pe][um]s"):  # They start empty, which admits nobody.
                setting.write_text((cgroup.parent / setting.name).read_text())
            for setting in cgroup.glob("cpu.shares"):
                setting.write_text(str(weight * 1024))
        join = "".join(f"echo $$ >'{cgroup}/cgroup.procs' && " for cgroup in made)
        flags = [f"--{each}" for each in ("mount", "pid", "uts", "cgroup", *namespaces)]
        unshare = ["unshare", *flags, "--kill-child", "--mount-proc"]
        init = ["sh", "-c", '"$@" & wait $!', "init"]  # A shell that waits also reaps orphans.
        yield ["sh", "-c", join + 'exec "$@"', "join", *unshare, *init]
    finally:
        eventually(lambda: all(map(_remove, made)), 120, message=f"the cgroups {name} are still in use")


def hide_machine():
    """Make the kernel's settings read-only here, but for this network's, and show only our own cgroups."""
    hierarchies = read_cgroups()
    _mount("--bind", "/proc/sys/net", "/proc/sys/net")
    _mount("--rbind", "/proc/sys", "/proc/sys")
    _mount("-o", "remount,bind,ro", "/proc/sys")
    run(["umount", "--recursive", "--lazy", "/sys"])
    _mount("-t", "sysfs", "-o", "ro", "sysfs", "/sys")
    cover(CGROUPS)
    for hierarchy in hierarchies:
        _locate(hierarchy).mkdir()
        options = f"none,{hierarchy}" if hierarchy.startswith("name=") else hierarchy
        _mount("-t", "cgroup", "-o", options, "cgroup", _locate(hierarchy))


def pose_as_node():
    """Give a kubelet empty folders, its own copies of the settings it wants, and more CPUs to give out."""
    for folder in ("/var/lib", "/var/log", "/run", "/sys/devices/system"):
        cover(folder)
    for name, value in _KUBELET_SYSCTLS.items():
        replace_file(f"/proc/sys/{name}", f"{value}\n")
    cpus = Path("/sys/devices/system/cpu")
    real = os.sched_getaffinity(0)
    for number in real | set(range(CPUS)):
        (cpus / f"cpu{number}/topology").mkdir(parents=True)
    for number in real:  # The kubelet counts every folder, but runs pods only on CPUs that have a topology.
        (cpus / f"cpu{number}/topology/core_id").write_text(str(number))
        (cpus / f"cpu{number}/topology/physical_package_id").write_text("0")
    (cpus / "online").write_text(",".join(map(str, real)))
    _mount("--make-rshared", "/")
    for name in ("ipv4/ip_forward", "bridge/bridge-nf-call-iptables"):
        Path("/proc/sys/net", name).write_text("1")


def cover(folder):
    _mount("-t", "tmpfs", "tmpfs", folder)


def replace_file(path, text):
    """In this mount namespace only."""
    handle, copy = tempfile.mkstemp(dir="/run")
    os.write(handle, text.encode())
    os.close(handle)
    _mount("--bind", copy, path)


def _locate(hierarchy):
    return CGROUPS / hierarchy.removeprefix("name=")


def _mount(*args):
    run(["mount", *args])


def _remove(cgroup):
    return not cgroup.exists() or not run(["find", cgroup, "-type", "d", "-delete"], check=False).returncode
