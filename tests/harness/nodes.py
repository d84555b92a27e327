"""Two nodes with real kubelets: `python -m tests.harness.nodes COMMAND...` runs the command beside them.

The command gets the variables that `tests/cluster` reads. It shares the first node's network, which has no
route out, and so do the control plane, and Kueue, JobSet and LWS if they are named. Nothing outlives it.
"""

import json
import os
import resource
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from tests.harness import images, sandbox
from tests.harness.cluster import Cluster
from tests.harness.control_plane import ControlPlane
from tests.harness.process import Process, die_with_parent, read_tail, run
from tests.harness.tools import Tools

NODES = {"n1": 1, "n2": 2}  # Each has the address 10.200.0.<number>, and its pods 10.244.<number>.0/24.
HOST, SERVICES = "10.200.0.1", "10.96.0.0/16"
PLUGINS = Path("/usr/lib/cni")
PROGRAMS = ("buildah", "busybox", "conntrack", "containerd", "ctr", "debootstrap", "ip", "iptables", "runc")
_SELF = (sys.executable, "-m", "tests.harness.nodes")


class RoutedControlPlane(ControlPlane):
    """One that pods can reach, with all of Kubernetes' controllers and admission plugins."""

    names = (HOST, "10.96.0.1", "kubernetes.default.svc")

    def build_network_flags(self):
        return [
            f"--advertise-address={HOST}",
            f"--service-cluster-ip-range={SERVICES}",
            "--kubelet-preferred-address-types=InternalIP",
        ]

    def build_manager_flags(self):
        return [
            f"--root-ca-file={self.pki.ca}",
            f"--service-account-private-key-file={self.pki.key}",
            f"--flex-volume-plugin-dir={self._folder / 'flex'}",
        ]


class RoutedCluster(Cluster):
    plane_type = RoutedControlPlane


def find_obstacle():
    """Return why this machine cannot run the nodes, or None."""
    if sys.platform != "linux" or os.geteuid():
        return "real nodes need root, on Linux"
    if missing := [each for each in (*PROGRAMS, PLUGINS / "bridge") if not shutil.which(each)]:
        return f"real nodes need {', '.join(map(str, missing))}: see docs/testing.md"
    if "memory" not in sandbox.read_cgroups():
        return "the harness's nodes need cgroup v1: hand the tests another cluster, as docs/testing.md shows"
    if not os.access(sandbox.CGROUPS / "memory", os.W_OK):
        return "real nodes need cgroups that can be written"
    if refusal := run(["unshare", "--net", "--mount", "--cgroup", "true"], check=False).stderr:
        return f"real nodes need namespaces: {refusal}"
    return None


def prepare(*command):
    """Fetch and build while there is a network, and go on in the sandbox."""
    if os.environ.get("USHER_TEST_KUBECONFIG") or find_obstacle():
        return subprocess.call(command)  # The tests have a cluster, or say why they skip.
    print("Building the images ...", file=sys.stderr)
    tools = Tools()
    for program in ("etcd", "kube_apiserver", "kubelet", "coredns", "kubectl", "helm"):
        getattr(tools, program)
    product = images.build_product()
    images.build_busybox()
    for name, variable in images.DOWNLOADING.items():
        if os.environ.get(variable):
            images.build(name)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with (
        tempfile.TemporaryDirectory(prefix="usher-") as folder,
        sandbox.confining(Path(folder).name, "net", "ipc") as confined,
    ):
        inside = [*confined, *_SELF, "--cluster", *command]
        env = os.environ | {"TMPDIR": folder, "USHER_TEST_IMAGE": product}
        return subprocess.call(inside, env=env, preexec_fn=die_with_parent)


def run_cluster(*command):
    print("Starting the cluster ...", file=sys.stderr)
    sandbox.hide_machine()
    sandbox.cover("/run")
    sandbox.replace_file("/etc/resolv.conf", f"nameserver {HOST}\n")
    _connect_nodes()
    cluster = RoutedCluster()
    _start_dns(cluster)
    # The sandbox's end takes the nodes and their cgroups, so this is never closed.
    cgroups = ExitStack()
    nodes = {name: _start_node(cluster, name, cgroups) for name in NODES}
    for name, process in nodes.items():
        process.wait_until(lambda name=name: cluster.get("Node", name).has_condition("Ready"))
    load = cluster.folder / "load-image"
    # The layers are in memory, and are not needed once they have been unpacked.
    imports = (
        f"ctr -a {_locate_socket(cluster.folder / name)} -n k8s.io {step}"
        for name in NODES
        for step in ('images import "$1"', "content prune references")
    )
    load.write_text("\n".join(["#!/bin/sh -e", *imports]))
    load.chmod(0o700)
    handed = {"KUBECONFIG": str(cluster.kubeconfig), "LOAD_IMAGE": str(load), "HOST": HOST}
    # A return would have `cgroups` collected, which waits for minutes on nodes that still run.
    os._exit(subprocess.call(command, env=os.environ | {f"USHER_TEST_{k}": v for k, v in handed.items()}))


def run_node(name, kubeconfig):
    """Runs in the node's folder until the sandbox ends."""
    folder, tools, pause = Path.cwd(), Tools(), images.build_busybox()
    address, runtime = f"10.200.0.{NODES[name]}", _locate_socket(folder)
    socket.sethostname(name)
    sandbox.hide_machine()
    sandbox.pose_as_node()
    bridge = {"type": "bridge", "bridge": "pods", "isDefaultGateway": True, "hairpinMode": True}
    bridge["ipam"] = {"type": "host-local", "subnet": f"10.244.{NODES[name]}.0/24"}
    Path("cni").mkdir()
    Path("cni/pods.conf").write_text(json.dumps({"cniVersion": "1.0.0", "name": "pods"} | bridge))
    Path("containerd.toml").write_text(f"""
        version = 2
        disabled_plugins = ["io.containerd.internal.v1.opt"]  # It would make /opt/containerd.
        grpc.address = "{runtime}"
        [plugins."io.containerd.grpc.v1.cri"]
        sandbox_image = "{pause}"
        restrict_oom_score_adj = true  # Root in a container may not lower a score.
        disable_apparmor = true
        cni = {{bin_dir = "{PLUGINS}", conf_dir = "{folder}/cni"}}
    """)
    kubelet = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": f"unix://{runtime}",
        "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
        "authorization": {"mode": "AlwaysAllow"},
        "clusterDNS": [HOST],
        "clusterDomain": "cluster.local",
        "resolvConf": "",
        "failCgroupV1": False,
        "failSwapOn": False,
        # The rest keeps it from acting on the machine's limits, memory and disk.
        "oomScoreAdj": 0,
        "maxOpenFiles": resource.getrlimit(resource.RLIMIT_NOFILE)[0],
        "evictionHard": {"memory.available": "0%"},
        "imageGCHighThresholdPercent": 100,
        "volumePluginDir": str(folder / "flex"),
    }
    Path("kubelet.json").write_text(json.dumps(kubelet))

    def start(program, *flags):
        return Process([program, *flags], folder.parent / f"{Path(program).name}-{name}.log")

    start("containerd", f"--config={folder}/containerd.toml").wait_until(runtime.exists)
    run(["ctr", "-a", runtime, "-n", "k8s.io", "images", "import", images.find_archive(pause)])
    untuned = ("max-per-core", "tcp-timeout-established", "tcp-timeout-close-wait")
    start(
        tools.kube_proxy,
        *(f"--kubeconfig={kubeconfig}", "--cluster-cidr=10.244.0.0/16", "--oom-score-adj=0"),
        *(f"--conntrack-{setting}=0" for setting in untuned),
    )
    flags = (f"--config={folder}/kubelet.json", f"--kubeconfig={kubeconfig}", f"--node-ip={address}")
    process = start(tools.kubelet, *flags)
    process.wait(None)
    print(read_tail(process.log), flush=True)
    return 1


def _connect_nodes():
    run(["ip", "netns", "attach", "n1", os.getpid()])
    run(["ip", "netns", "add", "n2"])
    run(["ip", "link", "add", "eth0", "type", "veth", "peer", "name", "eth0", "netns", "n2"])
    for name, number in NODES.items():
        other = 3 - number
        steps = f"""
            link set lo up
            address add 10.200.0.{number}/24 dev eth0
            link set eth0 up
            route add 10.244.{other}.0/24 via 10.200.0.{other}
            route add {SERVICES} dev eth0
        """  # With no default route, a Service's address needs one before kube-proxy's rules see it.
        run(["ip", "-netns", name, "-batch", "-"], input=steps)


def _start_dns(cluster):
    zone = f"kubernetes cluster.local {{\n kubeconfig {cluster.kubeconfig}\n pods insecure\n ttl 1\n}}"
    # Any other name does not exist. Without this answer, resolvers would try again and again.
    others = "template ANY ANY {\n rcode NXDOMAIN\n}"
    (cluster.folder / "Corefile").write_text(f"cluster.local {{\n{zone}\n}}\n. {{\n{others}\n}}\n")
    Process([cluster.tools.coredns], cluster.folder / "coredns.log")


def _start_node(cluster, name, cgroups):
    plane, folder = cluster.control_plane, cluster.folder / name
    folder.mkdir()
    user = {
        "token": plane.token,
        "as": f"system:node:{name}",
        "as-groups": ["system:nodes", "system:masters"],
    }
    kubeconfig = plane.write_kubeconfig(name, user, f"https://{HOST}:{plane.port}")
    confined = cgroups.enter_context(sandbox.confining(name, weight=8))
    command = ["nsenter", f"--net=/run/netns/{name}", *confined, *_SELF, "--node", name, kubeconfig]
    env = {"PYTHONPATH": images.ROOT} | {k: v for k, v in os.environ.items() if k.startswith("USHER_TEST")}
    return Process(command, folder / "node.log", env)


def _locate_socket(node_folder):
    return node_folder / "containerd.sock"


if __name__ == "__main__":
    stage = {"--cluster": run_cluster, "--node": run_node}.get(sys.argv[1])
    os._exit(stage(*sys.argv[2:])) if stage else sys.exit(prepare(*sys.argv[1:]))
