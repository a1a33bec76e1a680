"""A TCP proxy on loopback that can delay replies, or drop them with their connection."""

import random
import socket
import threading
import time
from contextlib import suppress


class Proxy:
    def __init__(self, port):
        self.delay_seconds, self.drop_share, self.dropped = 0.0, 0.0, 0
        self.target, self._random = port, random.Random(0)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"redis://127.0.0.1:{self._listener.getsockname()[1]}"

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                try:
                    client, _ = self._listener.accept()
                except ConnectionAbortedError:
                    continue
                try:
                    server = socket.create_connection(("127.0.0.1", self.target))
                except OSError:
                    client.close()
                    continue
                for end in (client, server):  # before either pump can close one
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                for source, sink in ((client, server), (server, client)):
                    threading.Thread(target=self._pump, args=(source, sink, source is server), daemon=True).start()

    def _pump(self, source, sink, replies):
        with suppress(OSError):
            while data := source.recv(1 << 22):
                if replies and self._random.random() < self.drop_share:
                    self.dropped += 1
                    break
                if replies and self.delay_seconds:
                    time.sleep(self.delay_seconds)
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
        source.close()
