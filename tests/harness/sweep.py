"""Many SkyPilot launches of two nodes, whose pods all reach the API server at the same moment."""

import threading
from concurrent.futures import ThreadPoolExecutor

from tests.harness.client import ApiError
from tests.harness.manifests import sky_pod, sky_services


class Sweep:
    def __init__(self, cluster, counts, build_pod=sky_pod):
        """Make the Services of `counts[namespace]` launches in each namespace."""
        self._cluster, self._build_pod = cluster, build_pod
        self._launches = [(where, f"sweep{i}") for where, count in counts.items() for i in range(count)]
        with ThreadPoolExecutor(8) as threads:
            list(threads.map(self._make_services, self._launches))

    def launch(self):
        """Return, for each launch, what became of its pods: the stored object, or an ApiError."""
        pods = [(where, self._build_pod(name, place)) for where, name in self._launches for place in (0, 1)]
        connected = threading.Barrier(len(pods), timeout=300)

        def create(namespace, manifest):
            self._cluster.request("GET", "/version")
            connected.wait()
            try:
                return self._cluster.create(manifest, namespace)
            except ApiError as error:
                return error

        with ThreadPoolExecutor(len(pods)) as threads:
            results = list(threads.map(create, *zip(*pods, strict=True)))
        self._cluster.close()  # A connection for each thread.
        return list(zip(results[::2], results[1::2], strict=True))

    def _make_services(self, launch):
        namespace, name = launch
        for each in sky_services(name, 2):
            # Headless, since the Service range is small.
            self._cluster.create(each | {"spec": each["spec"] | {"clusterIP": "None"}}, namespace)
