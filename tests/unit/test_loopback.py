"""Test processes that run side by side never pick the same port or address."""

import ipaddress
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

from tests.harness import loopback


def pick_plenty():
    """More than a block holds, so that its last port and range are among them."""
    ports = {loopback.pick_port() for _ in range(400)}
    networks = {loopback.pick_service_range() for _ in range(60)}
    return ports, networks | {loopback.pick_pod_address() for _ in range(10)}


def test_two_processes_share_no_port_and_no_address():
    ports, networks = pick_plenty()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as other:
        their_ports, their_networks = other.submit(pick_plenty).result()

    assert ports.isdisjoint(their_ports)
    every = [ipaddress.ip_network(each) for each in (*networks, *their_networks)]
    assert all(each.is_loopback for each in every)
    assert all(sum(map(each.overlaps, every)) == 1 for each in every)
