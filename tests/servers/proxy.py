"""A TCP proxy on loopback that can fall silent, as a broken network does, with its sockets open."""

import socket
from contextlib import contextmanager, suppress
from threading import Event, Thread

from tests.servers.support import free_port

WAYS = ("to the server", "from the server")


class Proxy:
    """What it holds back arrives late, once the way is open again, as TCP would have it."""

    def __init__(self, target_port):
        self.port, self._target = free_port(), ("127.0.0.1", target_port)
        self.address = f"127.0.0.1:{self.port}"
        self._open = {way: Event() for way in WAYS}
        for gate in self._open.values():
            gate.set()
        self._listener = socket.create_server(("127.0.0.1", self.port))
        Thread(target=self._accept, daemon=True).start()

    @contextmanager
    def cut(self, ways=WAYS):
        for way in ways:
            self._open[way].clear()
        try:
            yield
        finally:
            for way in ways:
                self._open[way].set()

    def close(self):
        _hang_up(self._listener)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                Thread(target=self._serve, args=self._listener.accept()[:1], daemon=True).start()

    def _serve(self, client):
        with suppress(OSError), client, socket.create_connection(self._target) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            back = Thread(target=self._pass_on, args=(server, client, WAYS[1]), daemon=True)
            back.start()
            self._pass_on(client, server, WAYS[0])
            back.join()

    def _pass_on(self, source, target, way):
        with suppress(OSError):
            while (data := source.recv(1 << 16), self._open[way].wait())[0]:
                target.sendall(data)
        _hang_up(target)


def _hang_up(end):
    with suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)
