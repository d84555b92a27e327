"""kube-proxy's part: each new connection to a Service goes to a replica that is ready and not terminating."""

import itertools
import socket
import threading
from contextlib import suppress

PROBE_SECONDS = 0.25


def _start_thread(target, *args):
    thread = threading.Thread(target=target, args=args, daemon=True)
    thread.start()
    return thread


class Balancer:
    def __init__(self, address, replicas):
        """`replicas` is the release's own list, so replicas come and go with it."""
        self._replicas = replicas
        self._turns = itertools.count()
        self._stopped = threading.Event()
        self._listener = socket.create_server(address, backlog=1024)
        self._threads = [_start_thread(self._accept), _start_thread(self._probe)]

    def stop(self):
        self._stopped.set()
        self._listener.shutdown(socket.SHUT_RDWR)  # Closing alone would not wake `accept`.
        for thread in self._threads:
            thread.join()
        self._listener.close()

    def _probe(self):
        while not self._stopped.wait(PROBE_SECONDS):
            for replica in list(self._replicas):
                replica.probe()

    def _accept(self):
        with suppress(OSError):
            while True:
                _start_thread(self._forward, self._listener.accept()[0])

    def _forward(self, client):
        with client, suppress(OSError):
            if not (endpoints := [replica for replica in self._replicas if replica.is_endpoint]):
                return
            replica = endpoints[next(self._turns) % len(endpoints)]
            with socket.create_connection((replica.host, replica.port)) as server:
                replies = _start_thread(_copy, server, client)
                _copy(client, server)
                replies.join()


def _copy(source, sink):
    with suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(262144):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
