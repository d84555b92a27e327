"""`helm template`, and the example values."""

import json

import yaml

from kueue_usher.api.webhooks import SIDE_ENTRIES
from tests.harness import CHART
from tests.harness.crds import parse_documents
from tests.harness.process import run

EXAMPLES = {
    path.stem: yaml.safe_load(path.read_text())
    for path in sorted((CHART.parents[1] / "examples" / "values").glob("*.yaml"))
}
MONITORING = {
    "metrics": {part: {"enabled": True} for part in ("serviceMonitor", "prometheusRule", "dashboard")},
    "networkPolicy": {"enabled": True},
}


class RenderError(Exception):
    pass


class Rendered:
    def __init__(self, helm, values=None, *flags):
        command = [helm, "template", "usher", CHART, "-n", "usher-system", "--values=-", *flags]
        # Helm ends too soon for its garbage to be worth collecting.
        result = run(command, env={"GOGC": "off"}, input=json.dumps(values or {}), check=False)
        if result.returncode:
            raise RenderError(result.stderr)
        self.text = result.stdout
        self.objects = sorted(parse_documents(self.text), key=lambda each: each["kind"])

    def list(self, kind):
        """Return the objects of a kind by name."""
        return {each["metadata"]["name"]: each for each in self.objects if each["kind"] == kind}

    def find(self, kind, component=None):
        """Return the one object of this kind: the webhook's, unless `component` is "controller"."""
        (only,) = (
            each
            for each in self.list(kind).values()
            if each["metadata"]["labels"].get("app.kubernetes.io/component") == component
        )
        return only

    @property
    def pod(self):
        return self.find("Deployment")["spec"]["template"]["spec"]

    @property
    def webhooks(self):
        """Those that are sent users' work."""
        entries = self.find("MutatingWebhookConfiguration")["webhooks"]
        return [each for each in entries if each["name"] not in SIDE_ENTRIES]
