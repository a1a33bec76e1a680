"""Start a peer on the server's core, check its answers, and stop it."""

import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import httpx
import numpy as np
from benchmarks.environments import python_for
from benchmarks.serving.load import SERVER_CORE
from tests.support.processes import Process, free_port, wait_until

from .network import random_ids
from .routes import Ports, Route
from .servers import scorer

HERE = Path(__file__).resolve().parent
START_SECONDS, STOP_SECONDS = 120, 5
SETTINGS = {
    "ORT_DISABLE_TELEMETRY": "1",
    "BENTOML_DO_NOT_TRACK": "True",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "PYTHONPATH": str(HERE / "servers"),
}


class Running(NamedTuple):
    ports: Ports
    pid: int


@contextmanager
def started(python: Path, module: str, answers: Callable[[Ports], object], **variables: object) -> Iterator[Running]:
    """Run a module of `servers/`, and wait until `answers` raises no HTTP error."""
    ports = Ports(free_port(), free_port())
    with TemporaryDirectory() as scratch:
        own = {"HOME": scratch, "TMPDIR": scratch, "PATH": f"{python.parent}{os.pathsep}{os.environ['PATH']}"}
        own |= {"PEER_PORT": ports.http, "PEER_GRPC_PORT": ports.grpc, **variables}
        environment = SETTINGS | {name: str(value) for name, value in own.items()}
        with Process([python, "-m", module], Path(scratch, "log"), scratch, SERVER_CORE, environment) as server:

            def is_ready() -> bool:
                if server.process.poll() is not None:
                    raise RuntimeError(f"{module} ended")
                return answers(ports) is not None

            try:
                wait_until(is_ready, START_SECONDS, errors=(httpx.HTTPError,))
                yield Running(ports, server.process.pid)
            except Exception as error:
                error.add_note(f"The log of {module}:\n{server.log.read_text()[-2000:]}")
                raise
            finally:
                server.process.send_signal(signal.SIGINT)  # so that it ends any workers outside its group
                with suppress(subprocess.TimeoutExpired):
                    server.process.wait(STOP_SECONDS)


@dataclass(frozen=True)
class Peer:
    name: str
    module: str
    package: str | None
    """Names its requirements. Without one it runs in clickprior's environment."""
    routes: list[Route]
    batching: bool = False

    def with_batching(self) -> Peer:
        return replace(self, name=f"{self.name} with batching", batching=True)

    def python(self) -> Path:
        if not self.package:
            return Path(sys.executable)
        return python_for(self.package, HERE / "requirements" / f"{self.package}.txt")

    @contextmanager
    def serve(self, network: Path) -> Iterator[Running]:
        """Every route must give the network's own scores."""
        ids = random_ids(np.random.default_rng(0))
        variables = {"PEER_NETWORK": network, "PEER_BATCHING": int(self.batching)}
        with started(self.python(), self.module, lambda ports: self.routes[0].ask(ports, ids), **variables) as running:
            expected = scorer.load(str(network))(ids)
            for route in self.routes:
                np.testing.assert_allclose(route.ask(running.ports, ids), expected, atol=1e-5, err_msg=route.name)
            yield running
