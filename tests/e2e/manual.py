"""A shell that is given the manual's `sh` blocks as they are written. A command is run, or is in NOT_RUN.

A page that needs files, or has results to check, gets a test with `@follows("docs/PAGE.md")` and the `shell`
fixture, in any module of this folder. test_manual.py runs every other page on a plain installation.
"""

import json
import re
import shlex
from collections import defaultdict, deque
from contextlib import suppress
from pathlib import Path

import pytest

from kueue_usher import keys
from tests.chart.rendering import EXAMPLES
from tests.docs.pages import ROOT, list_blocks
from tests.harness import Release, eventually, queues
from tests.harness.admin import USHER
from tests.harness.manifests import job
from tests.harness.process import run

NOT_RUN = {
    r"docker ": "needs a container engine and a registry",
    r"pipx? install ": "would change the developer's own programs",
    r"make |.*\.venv/bin/": "is this suite, or the benchmark",
    r".*python flow\.py": "needs Metaflow, and a kubelet to run the flow",
    r"kubectl wait clusterqueue/remote": "needs a second cluster, which test_multikueue.py has",
}


def split_commands(block):
    command = ""
    for line in block.splitlines(keepends=True):
        command += line
        with suppress(ValueError):  # A quote is still open.
            if not line.endswith("\\\n") and shlex.split(command, comments=True):
                yield command.strip()
                command = ""


def list_commands():
    """Return the commands to run, by page."""
    pages = defaultdict(list)
    for place, block in list_blocks("sh").items():
        for command in split_commands(block):
            if not any(re.match(pattern, command) for pattern in NOT_RUN):
                pages[place.partition(":")[0]].append(command)
    return dict(pages)


COMMANDS = list_commands()


def follows(page):
    """Give a test a `shell` that holds this page's commands."""
    return pytest.mark.parametrize("page", [page])


def list_unfollowed_pages():
    """Return the pages that no test follows. It reads the source, as not every module is collected."""
    sources = "".join(module.read_text() for module in Path(__file__).parent.glob("test_*.py"))
    return sorted(COMMANDS.keys() - set(re.findall(r'^@follows\("(.+)"\)$', sources, re.MULTILINE)))


class TypedRelease(Release):
    """Runs the replica of a release that the page itself has installed."""

    def _helm(self, verb, *args, **options):
        return (
            super()._helm("status", self.name) if verb == "install" else super()._helm(verb, *args, **options)
        )


class Shell:
    """A terminal in a copy of the checkout. Its PATH has our programs alone, so nothing else can be run."""

    def __init__(self, cluster, folder, commands):
        self.cluster, self.folder, self.left = cluster, folder, deque(commands)
        for name in ("charts", "examples"):
            (folder / name).symlink_to(ROOT / name)
        (folder / "bin").mkdir()
        for program in (cluster.tools.kubectl, cluster.tools.helm, USHER, USHER.with_name("kubectl-usher")):
            (folder / "bin" / program.name).symlink_to(program)
        kubeconfig = json.loads(cluster.kubeconfig.read_text())
        kubeconfig["contexts"].append(kubeconfig["contexts"][0] | {"name": "east"})
        self.write("kubeconfig", json.dumps(kubeconfig))

    def write(self, name, text):
        (self.folder / name).write_text(text)

    def type(self, command):
        env = {"HOME": self.folder, "PATH": self.folder / "bin", "KUBECONFIG": self.folder / "kubeconfig"}
        # For `--wait`, the Deployment's pods have to look ready.
        with self.cluster.kubelet.running("usher-system"):
            output = run(["/bin/bash", "-euo", "pipefail", "-c", f"cd; {command}"], env=env).stdout
        if command.startswith("helm install"):
            self.release = TypedRelease(self.cluster)
        return output

    def follow(self, through=None):
        """Type the page's next commands, to its end or through one with these words. Return its output."""
        while self.left:
            output = self.type(command := self.left.popleft())
            if through and through in command:
                return output
        assert not through, f"the page has no further command with {through!r}"
        return None


@pytest.fixture
def shell(cluster, tmp_path, page):
    cluster.kubelet.add_node("cpu")
    for name in ("research", "serving"):
        cluster.ensure_namespace(name)
        cluster.namespaces.append(name)
    yield (shell := Shell(cluster, tmp_path, COMMANDS[page]))
    cluster.reset()
    assert not shell.left, "the test stopped before the page's end"


@pytest.fixture
def own_queues(shell, cluster):
    """What an admin has who ran Kueue before."""
    for each in (queues.flavor(), queues.cluster_queue(), queues.priority_class("low")):
        cluster.create(each)
    cluster.create(queues.local_queue(), "research")


@pytest.fixture
def installed(shell, cluster):
    opt_in(cluster, "research")
    return Release(cluster, EXAMPLES["teams"])


def opt_in(cluster, namespace):
    cluster.patch("Namespace", {"metadata": {"labels": {keys.MANAGED_LABEL: "true"}}}, namespace)


def wait_for_queue(cluster, queue):
    """Wait until a new Job in `research` gets this queue, and return it."""

    def submit():
        created = cluster.create(job(), "research", dry_run=True)
        assert created.labels.get(keys.QUEUE_LABEL) == queue
        return created

    return eventually(submit)


def assert_image_is_named(release):
    """The chart's default is on no registry, and with no replica the namespace could create nothing."""
    (container,) = release.find("Deployment")["spec"]["template"]["spec"]["containers"]
    assert container["image"].startswith("registry.example.com/")
