"""Sending prebuilt reviews over kept-alive TLS, and reading what that costs the server."""

import asyncio
import ctypes
import re
import ssl
import statistics
import time
from typing import NamedTuple

import msgspec
import psutil
import uvloop

CLIENTS = 8
BATCH_SECONDS = 120
_LENGTH = re.compile(rb"content-length: (\d+)", re.IGNORECASE)


class WrongAnswerError(Exception):
    """A figure would be worthless, since the server did not do the work that is to be measured."""


class Server(NamedTuple):
    pid: int
    host: str
    port: int
    name: str  # In its certificate.
    ca: str
    path: str = "/mutate"

    def read_cpu_seconds(self):
        return read_cpu_seconds(self.pid)

    def read_resident_mib(self):
        return psutil.Process(self.pid).memory_info().rss / 2**20


def read_cpu_seconds(pid):
    """User and system time of all threads. /proc would round it to 10 ms."""
    clock = ctypes.c_int()
    if ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)):
        raise ProcessLookupError(f"the server with process id {pid} has ended")
    return time.clock_gettime(clock.value)


def send(server, reviews):
    """Return the server's CPU seconds for one review."""
    responses, seconds = exchange(server, reviews)
    return seconds / len(responses)


def exchange(server, reviews):
    """Check that every review is allowed and patched with no warning. Return them and the CPU time."""
    head = (
        f"POST {server.path}?timeout=10s HTTP/1.1\r\nHost: {server.name}:{server.port}\r\n"
        "User-Agent: kube-apiserver-admission\r\nAccept: application/json, */*\r\nAccept-Encoding: gzip\r\n"
        "Content-Type: application/json\r\nContent-Length: %d\r\n\r\n"
    ).encode()
    answers, seconds = uvloop.run(_send(server, [head % len(review) + review for review in reviews]))
    responses = [msgspec.json.decode(answer)["response"] for answer in answers]
    for response in responses:
        if not response["allowed"] or not response.get("patch") or response.get("warnings"):
            raise WrongAnswerError(f"{server.name}{server.path} answered {response}")
    return responses, seconds


def compare(rounds, trials):
    """Return each trial's median. They take turns, so drift hits all alike, after a round to warm up."""
    names, results = list(trials), {name: [] for name in trials}
    for number in range(rounds + 1):
        for name in reversed(names) if number % 2 else names:
            results[name].append(trials[name]())
    return {name: statistics.median(values[1:]) for name, values in results.items()}


async def _send(server, requests):
    pending, answers = iter(requests), []
    tls = ssl.create_default_context(cadata=server.ca)

    async def ask(reader, writer):
        for request in pending:
            writer.write(request)
            answers.append(await _read_answer(reader))

    async with asyncio.timeout(BATCH_SECONDS):
        connections = [
            await asyncio.open_connection(server.host, server.port, ssl=tls, server_hostname=server.name)
            for _ in range(CLIENTS)
        ]
        try:
            await asyncio.sleep(0.02)  # The server's side of the last handshake is not a review's cost.
            before = server.read_cpu_seconds()
            await asyncio.gather(*(ask(*connection) for connection in connections))
            return answers, server.read_cpu_seconds() - before
        finally:
            for _, writer in connections:
                writer.close()
            await asyncio.gather(*(writer.wait_closed() for _, writer in connections), return_exceptions=True)


async def _read_answer(reader):
    head = await reader.readuntil(b"\r\n\r\n")
    if not head.startswith(b"HTTP/1.1 200"):
        raise WrongAnswerError(head.decode())
    if length := _LENGTH.search(head):
        return await reader.readexactly(int(length[1]))
    body = b""  # Go sends a long answer in chunks.
    while size := int(await reader.readline(), 16):
        body += (await reader.readexactly(size + 2))[:-2]
    await reader.readline()
    return body
