"""From a scenario's Jobs, through the webhook's decision, to the Workloads that Kueue would make of them."""

from dataclasses import replace

from kueue_usher import keys
from tests.harness import queues
from tests.harness.offline import NAMESPACE, Offline, take_as_whole
from tests.unit.diagnosis.forecast.scenarios import POLICY, PRIORITIES, build_shared


class Desk:
    def __init__(self, scenario):
        self.scenario = scenario
        self._usher = Offline(POLICY, [*build_shared(), *scenario.build_queues()])
        self.policy, self.view = self._usher.source.policy, self._usher.source.view
        take_as_whole(self.view)
        for name in ("main", "other"):  # Those that `Offline` brings.
            del self.view.local_queues[f"{NAMESPACE}/{name}"]

    def submit(self, run, change=None):
        """Return the Job as it would be stored. `change` is a suggestion to take."""
        if change:
            run = replace(run, pods=change.pods or run.pods, gpus_each=change.devices or run.gpus_each)
        job = self.scenario.build_job(run)
        job["metadata"]["labels"] |= change.labels if change else {}
        result = self._usher.create(job)
        assert result.allowed, result.message
        return result.object | {"metadata": result.object["metadata"] | {"namespace": NAMESPACE}}

    def build_workload(self, run, change=None):
        job = self.submit(run, change)
        labels = job["metadata"]["labels"]
        priority = labels[keys.PRIORITY_LABEL]
        spec = {
            "queueName": labels[keys.QUEUE_LABEL],
            "podSets": [
                {"name": "main", "count": job["spec"]["parallelism"], "template": job["spec"]["template"]}
            ],
            "priority": PRIORITIES[priority],
            "priorityClassRef": {
                "group": keys.KUEUE_GROUP,
                "kind": "WorkloadPriorityClass",
                "name": priority,
            },
        }
        if limit := labels.get(keys.MAX_TIME_LABEL):
            spec["maximumExecutionTimeSeconds"] = int(limit)
        return queues.kueue_object("Workload", job["metadata"]["name"], namespace=NAMESPACE, spec=spec)
