"""One pod of the webhook's or the controller's Deployment, as a local process."""

import itertools
import json
import signal

from prometheus_client.parser import text_string_to_metric_families

from tests.harness import loopback
from tests.harness.process import Process

_numbers = itertools.count(1)


class Replica:
    """Runs the container's `args` and `env` as they are, with a token of the chart's service account.

    `env` adds variables, `command` replaces the program (the container's `args` still follow it), and
    `server` is another URL for the API server, such as a proxy's.
    """

    def __init__(self, release, host, *, component=None, env=None, command=None, server=None):
        self._release, self.host, self._component = release, host, component
        self.options = {"env": env, "command": command or [release.cluster.program], "server": server}
        self.name = f"replica-{next(_numbers)}"
        self.log_file = release.cluster.folder / f"{self.name}.log"
        self.token_file = self.log_file.with_suffix(".token")
        self.start()

    def start(self):
        """Start, or start again after `stop` or `kill`, from the Deployment as it is now."""
        release, cluster = self._release, self._release.cluster
        pod = release.find("Deployment", self._component)["spec"]["template"]["spec"]
        (container,) = pod["containers"]
        self._readiness = container["readinessProbe"]["httpGet"]
        named_ports = {port.get("name"): port["containerPort"] for port in container["ports"]}
        self.metrics_port = named_ports.get(self._readiness["port"], self._readiness["port"])
        self.port = release.address[1]
        self.token_file.write_text(cluster.create_token(pod["serviceAccountName"], release.namespace))
        kubeconfig = cluster.control_plane.write_kubeconfig(
            self.name, {"tokenFile": str(self.token_file)}, self.options["server"]
        )
        env = {variable["name"]: variable.get("value", "") for variable in container.get("env", [])}
        env |= {"KUBECONFIG": kubeconfig, "USHER_HOST": self.host} | (self.options["env"] or {})
        self._ready = self._terminating = False
        self.process = Process([*self.options["command"], *container["args"]], self.log_file, env)
        return self

    @property
    def pid(self):
        return self.process.pid

    @property
    def is_running(self):
        return self.process.alive and not self._terminating

    @property
    def is_endpoint(self):
        return self._ready and self.is_running

    def fetch(self, path):
        """Return the status and text of a page on the metrics port."""
        return loopback.fetch(self.host, self.metrics_port, path)

    def probe(self):
        """Ask the readiness probe, and return its answer."""
        self._ready = self.process.alive and self.fetch(self._readiness["path"])[0] == 200
        return self._ready

    def wait_ready(self, timeout=90):
        self.process.wait_until(self.probe, timeout)
        return self

    def terminate(self):
        """Send SIGTERM and return at once."""
        self._terminating = True
        self.process.send(signal.SIGTERM)

    def stop(self, timeout=60):
        """Send SIGTERM, wait out the drain, and return the exit status."""
        self.terminate()
        return self.process.wait(timeout)

    def kill(self):
        self.process.kill()

    def read_metrics(self, prefix=""):
        """Return every sample whose name starts so, each with `name`, `labels` and `value`."""
        status, text = self.fetch("/metrics")
        assert status == 200, f"{self.name} answered /metrics with {status}"
        wanted = "\n".join(line for line in text.splitlines() if line.startswith(prefix))
        return [sample for family in text_string_to_metric_families(wanted) for sample in family.samples]

    def read_metric(self, name, /, **labels):
        """Return the sum of the samples of this name that have these labels: 0 if there are none."""
        return sum(
            sample.value
            for sample in self.read_metrics(name)
            if sample.name == name and labels.items() <= sample.labels.items()
        )

    def read_logs(self):
        """Return the complete log lines so far, parsed. One that is not JSON is an error."""
        return [json.loads(line) for line in self.log_file.read_text().split("\n")[:-1]]
