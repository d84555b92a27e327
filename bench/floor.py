"""The floor: the least that a Python webhook can do. It decodes a review and answers with a fixed patch.

Run as `python floor.py HOST PORT`, in a folder with tls.crt and tls.key.
"""

import asyncio
import ssl
import sys
from functools import cache
from pathlib import Path

import msgspec
import uvloop
from aiohttp import web

PATCH = b'[{"op":"add","path":"/metadata/labels/kueue.x-k8s.io~1queue-name","value":"main"}]'


async def mutate(request, patch=PATCH):
    review = msgspec.json.decode(await request.read())
    response = {"uid": review["request"]["uid"], "allowed": True, "patchType": "JSONPatch", "patch": patch}
    answer = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
    return web.Response(body=msgspec.json.encode(answer), content_type="application/json")


async def replay(request):
    """Answer with a patch that kueue-usher gave, which shows what the API server spends on applying it."""
    return await mutate(request, read_patch(request.match_info["name"]))


@cache
def read_patch(name):
    return Path(f"{name}.patch").read_bytes()


async def record(request):
    """Keep the review too, which shows what the API server really sends."""
    await asyncio.to_thread(Path("review.json").write_bytes, await request.read())
    return await mutate(request)


def main(host, port):
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain("tls.crt", "tls.key")
    app = web.Application()
    app.add_routes(
        [web.post("/mutate", mutate), web.post("/record", record), web.post("/replay/{name}", replay)]
    )
    web.run_app(
        app, host=host, port=int(port), ssl_context=tls, access_log=None, loop=uvloop.new_event_loop()
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
