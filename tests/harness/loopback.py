"""Loopback addresses and ports. Each process takes them from a block of its own, so that none collide."""

import functools
import http.client
import itertools
import random
import socket

LOCALHOST = "127.0.0.1"

# Block n has 127.4n.0.0/14 and 300 ports. They are below the ephemeral range, where an outgoing connection
# could take a port before its server binds it.
_BLOCKS, _FIRST_PORT, _PORTS = range(1, 64), 12000, 300
_random = random.SystemRandom()  # Tests seed the global generator.
_ports, _ranges, _pods = itertools.count(), itertools.count(), itertools.count()


def _bind(port):
    """Return a socket that holds the port, or None if it is taken."""
    holder = socket.socket()
    try:
        holder.bind((LOCALHOST, port))
    except OSError:
        holder.close()
        return None
    return holder


@functools.cache
def _claim_block():
    """Return a block's number and the socket on its first port, which keeps it ours until we exit."""
    for block in _random.sample(_BLOCKS, len(_BLOCKS)):
        if holder := _bind(_FIRST_PORT + block * _PORTS):
            return block, holder
    raise OSError(f"all {len(_BLOCKS)} blocks of loopback ports are in use")


def pick_port():
    block, _ = _claim_block()
    for turn in itertools.islice(_ports, _PORTS):
        port = _FIRST_PORT + block * _PORTS + turn % _PORTS
        if holder := _bind(port):
            holder.close()
            return port
    raise OSError(f"every loopback port of block {block} is in use")


def pick_service_range():
    block, _ = _claim_block()
    second, third = divmod(next(_ranges) % 48, 16)
    return f"127.{4 * block + second}.{16 * third}.0/20"


def pick_pod_address():
    """Return an address outside every Service range."""
    block, _ = _claim_block()
    third, fourth = divmod(next(_pods), 254)
    return f"127.{4 * block + 3}.{third}.{fourth + 1}"


def fetch(host, port, path, timeout=5):
    """Return the status and text of a plain HTTP GET, or (None, "") if nothing answers."""
    connection = http.client.HTTPConnection(host, port, timeout=timeout)
    try:
        connection.request("GET", path)
        response = connection.getresponse()
        return response.status, response.read().decode()
    except (OSError, http.client.HTTPException):
        return None, ""
    finally:
        connection.close()
