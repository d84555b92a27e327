"""An API server on loopback that answers from a script."""

import asyncio
import json
from contextlib import asynccontextmanager

from aiohttp import web
from aiohttp.test_utils import RawTestServer

from kueue_usher.kube.api import connect


class FakeApi:
    """`answer(request)` returns a response, a dict to send as JSON, or a list of a watch's events."""

    def __init__(self, folder):
        self.requests = []
        self.answer = lambda request: refuse(404)
        self.token_file = folder / "token"
        self.token_file.write_text("first\n")
        self.kubeconfig = folder / "kubeconfig"

    def play(self, *answers):
        """Give these in turn, and then fall silent."""
        script = iter(answers)
        self.answer = lambda request: next(script, [HANG])

    def write_kubeconfig(self, server):
        config = {
            "clusters": [{"name": "fake", "cluster": {"server": server}}],
            "users": [{"name": "fake", "user": {"tokenFile": str(self.token_file)}}],
            "contexts": [{"name": "fake", "context": {"cluster": "fake", "user": "fake"}}],
            "current-context": "fake",
        }
        self.kubeconfig.write_text(json.dumps(config))

    @asynccontextmanager
    async def connect(self):
        async with RawTestServer(self.handle) as server:
            self.write_kubeconfig(f"http://{server.host}:{server.port}")
            async with connect(str(self.kubeconfig)) as self.api:
                yield self

    async def handle(self, request):
        self.requests.append(request)
        answer = self.answer(request)
        if not isinstance(answer, list):
            return web.json_response(answer) if type(answer) is dict else answer
        response = web.StreamResponse()
        await response.prepare(request)
        for event in answer:
            if event is HANG:
                await asyncio.Event().wait()
            await response.write((event if isinstance(event, bytes) else json.dumps(event).encode()) + b"\n")
        return response


HANG = object()


def refuse(status, retry_after=None):
    headers = {"Retry-After": str(retry_after)} if retry_after else {}
    return web.json_response({"message": f"refused with {status}"}, status=status, headers=headers)


def named(name, version="1", **fields):
    return {"metadata": {"name": name, "resourceVersion": version}, **fields}


def listing(*items, version="1", next_page=""):
    return {"metadata": {"resourceVersion": version, "continue": next_page}, "items": list(items)}


async def until(check):
    async with asyncio.timeout(60):
        while not check():  # noqa: ASYNC110
            await asyncio.sleep(0.01)


@asynccontextmanager
async def running(coroutine):
    """Run it for the length of the block, and raise what it raised."""
    async with asyncio.TaskGroup() as tasks:
        task = tasks.create_task(coroutine)
        yield task
        task.cancel()
