"""Starting the workers."""

import os
import signal
import socket
import sys
from contextlib import suppress
from ipaddress import ip_address

import uvicorn
from uvicorn.config import STARTUP_FAILURE
from uvicorn.supervisors import Multiprocess

from clickprior.errors import InputError, Unavailable
from clickprior.files import locate
from clickprior.http import board, logs
from clickprior.http.protocol import Protocol
from clickprior.settings import Settings
from clickprior.store import with_store
from clickprior.store.metadata import read_metadata


def check(settings: Settings) -> None:
    """Find mistakes here, where they make one clear message, and not in each worker."""
    host, port = settings.host, settings.port
    try:
        family, *_, address = socket.getaddrinfo(host or None, port, flags=socket.AI_PASSIVE)[0]
        if not (ip_address(address[0]).is_loopback or settings.is_guarded):
            raise InputError(
                f"Listening on {host} lets others reach the service. Set CLICKPRIOR_API_KEY, "
                "or pass --no-api-key if something else guards the port."
            )
        socket.create_server(address, family=family).close()
    except OSError as error:
        raise InputError(f"Cannot listen on {host}:{port}: {error.strerror}. Check --host and --port.") from None
    for url in (settings.model_store, settings.event_log_url):
        locate(url)
    with suppress(Unavailable):  # scoring goes on without the store, but not with one of another format
        with_store(settings, read_metadata)


def serve(settings: Settings) -> None:
    settings.export()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # uvicorn raises it again once it has drained
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # a worker is one thread of arithmetic
    config = uvicorn.Config(
        "clickprior.http.app:create_app",
        factory=True,
        host=settings.host,
        port=settings.port,
        workers=settings.workers,
        log_config=logs.CONFIG,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        date_header=False,
        http=Protocol,
        ws="none",
        timeout_keep_alive=650,  # longer than proxies keep an idle connection, so that they close it first
        timeout_graceful_shutdown=20,
    )
    if not (_run_alone if settings.workers == 1 else _supervise)(config):
        raise Unavailable("A worker could not start, so the service has stopped. The log above says why.")


def _run_alone(config: uvicorn.Config) -> bool:
    """Returns whether it started."""
    server = uvicorn.Server(config)
    with suppress(KeyboardInterrupt):
        server.run()
    return server.started


def _supervise(config: uvicorn.Config) -> bool:
    """Returns whether every worker started, replacements too."""
    with board.offered(config.workers):
        supervisor = Multiprocess(config, [config.bind_socket()])
        supervisor.run()
    return all(worker.exitcode != STARTUP_FAILURE for worker in supervisor.processes)
