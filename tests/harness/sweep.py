"""Many SkyPilot launches of two nodes, whose pods all reach the API server at the same moment."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

from tests.harness.client import ApiError, Object
from tests.harness.manifests import sky_pod, sky_services

# The API server's flow control turns requests away before any webhook sees them, and clients try again.
MAX_RETRIES = 10


class Sweep:
    def __init__(self, cluster, counts, build_pod=sky_pod):
        """Make the Services of `counts[namespace]` launches in each namespace."""
        self._cluster, self._build_pod = cluster, build_pod
        self.postponed = 0  # Answers of 429.
        self._launches = [(where, f"sweep{i}") for where, count in counts.items() for i in range(count)]
        with ThreadPoolExecutor(8) as threads:
            list(threads.map(self._make_services, self._launches))

    def launch(self):
        """Return, for each launch, what became of its pods: the stored object, or an ApiError."""
        pods = [(where, self._build_pod(name, place)) for where, name in self._launches for place in (0, 1)]
        answers = asyncio.run(self._create_all([(where, json.dumps(pod).encode()) for where, pod in pods]))
        results = [_read_answer(*each) for each in answers]
        return list(zip(results[::2], results[1::2], strict=True))

    async def _create_all(self, pods):
        async def connect():
            async with session.get("/version") as response:
                await response.read()

        async def create(namespace, body):
            path, headers = f"/api/v1/namespaces/{namespace}/pods", {"Content-Type": "application/json"}
            for _ in range(MAX_RETRIES + 1):
                async with session.post(path, data=body, headers=headers) as response:
                    answer = await response.read()
                if response.status != 429:
                    break
                self.postponed += 1
                await asyncio.sleep(int(response.headers["Retry-After"]))
            return response.status, answer

        async with self._cluster.open_session() as session:
            await asyncio.gather(*(connect() for _ in pods))
            return await asyncio.gather(*(create(*each) for each in pods))

    def _make_services(self, launch):
        namespace, name = launch
        for each in sky_services(name, 2):
            # Headless, since the Service range is small.
            self._cluster.create(each | {"spec": each["spec"] | {"clusterIP": "None"}}, namespace)


def _read_answer(status, body):
    answer = Object({"message": body.decode()} if status == 429 else json.loads(body))
    return ApiError(status, answer, []) if status >= 400 else answer
