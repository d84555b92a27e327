"""Loopback addresses and ports, chosen at random so that several clusters can share a machine."""

import http.client
import ipaddress
import itertools
import random
import socket

LOCALHOST = "127.0.0.1"

_random = random.SystemRandom()  # Tests seed the global generator.
# Below the ephemeral range, where an outgoing connection could take a port before its server binds it.
_ports = itertools.cycle(_random.sample(range(12000, 32000), 20000))


def pick_port():
    while True:
        port = next(_ports)
        with socket.socket() as probe:
            try:
                probe.bind((LOCALHOST, port))
            except OSError:
                continue
        return port


def pick_service_range():
    return f"127.{_random.randrange(1, 128)}.{_random.randrange(0, 256, 16)}.0/20"


def pick_pod_address():
    """Return an address outside every Service range."""
    return str(ipaddress.ip_address("127.128.0.0") + _random.randrange(1, 2**23 - 1))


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
