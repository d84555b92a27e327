"""The controller's survey and boards without a cluster, and what a tenant can then read."""

import asyncio
import dataclasses
from datetime import timedelta

from kueue_usher.api.meta import ConfigMap, Meta, Object, convert
from kueue_usher.api.view import View, elsewhere
from kueue_usher.cluster.snapshot import BOARD_NAME, ForbiddenError, Snapshot
from kueue_usher.controllers.publisher import Publisher, _reduce
from kueue_usher.controllers.suggester import Suggester
from kueue_usher.controllers.survey import Survey

NO = ForbiddenError("you may not")


class Controller:
    """It is its own API server, which holds `stored` and the boards."""

    def __init__(self, stored=()):
        self.stored, self.boards, self.writes, self.refusal = stored, {}, [], None
        self.survey, self.suggester = Survey(timedelta(minutes=10)), Suggester(self)
        self.publisher = Publisher(self, "usher")

    def run(self, facts):
        """Return the namespaces in which it wrote."""
        facts = dataclasses.replace(facts, queued_pods=[], device_pods=[])
        self.suggester.post(facts, self.survey.take(facts), self.survey.found)
        self.notices, self.writes = [*self.survey.list_notices(facts.now)], []

        async def run(now):
            await self.suggester.try_some(now)
            self.publisher.post(self.suggester.complete(self.survey.found), now)
            self.publisher.watch.items = {it.key: _reduce(it) for it in self.boards.values()}
            await self.publisher.publish(now)

        asyncio.run(run(facts.now.timestamp()))
        return sorted(self.writes)

    async def get(self, path, model):
        return Object(Meta("usher", uid="role"))

    async def find_listed(self, path, name, model):
        return next((each for each in self.stored if each["metadata"]["name"] == name), None)

    async def request(self, method, path, body=None, **options):
        *_, namespace, _, name = path.split("/")
        assert name == BOARD_NAME
        self.writes.append(namespace)
        if not body:
            del self.boards[namespace]
        elif self.refusal:
            raise self.refusal
        else:
            body["metadata"]["namespace"] = namespace
            self.boards[namespace] = convert(body, ConfigMap)

    def show(self, facts, namespace):
        """Return what the role `view` in that namespace reads of these facts."""
        queues = {
            key: it for key, it in facts.view.local_queues.items() if it.metadata.namespace == namespace
        }
        view = View(local_queues=queues)
        hidden = ("ClusterQueue", "Cohort", "ResourceFlavor", "AdmissionCheck", "WorkloadPriorityClass")
        view.unknown |= dict.fromkeys((*hidden, elsewhere("LocalQueue"), elsewhere("Workload")), NO)
        return Snapshot(
            now=facts.now,
            view=view,
            policy=NO,
            workloads=[each for each in facts.workloads if each.metadata.namespace == namespace],
            boards=[each for name, each in self.boards.items() if name == namespace],
        )
