"""Start a peer on one core, check its answers, and stop it."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

import httpx
import numpy as np
from benchmarks.environments import python_for

from .network import random_ids
from .servers import scorer

HERE = Path(__file__).resolve().parent
START_SECONDS = 120
STOP_SECONDS = 5
SETTINGS = {
    "ORT_DISABLE_TELEMETRY": "1",
    "BENTOML_DO_NOT_TRACK": "True",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "PYTHONPATH": str(HERE / "servers"),
}


@dataclass(frozen=True)
class Peer:
    """A server that takes `body(ids)` as an `application/json` POST to `path`."""

    name: str
    package: str
    module: str
    """The module in `servers/` that runs it, given the `PEER_*` environment variables."""
    path: str
    body: Callable[[np.ndarray], bytes]
    scores: Callable[[bytes], list[float]]
    batching: bool = False
    runs_network: bool = True
    """False for the empty route, which runs in clickprior's own environment."""

    @property
    def version(self) -> str:
        if not self.runs_network:
            return metadata.version(self.package)
        pins = dict(line.split("==") for line in self._requirements.read_text().split())
        return pins[self.package]

    @property
    def _requirements(self) -> Path:
        return HERE / "requirements" / f"{self.package}.txt"

    @contextlib.contextmanager
    def serve(self, network: Path, port: int, core: int) -> Iterator[None]:
        """Serve on 127.0.0.1:`port`, with every process on `core`, for the length of the block."""
        python = python_for(self.package, self._requirements) if self.runs_network else Path(sys.executable)
        socket.create_server((scorer.HOST, port)).close()  # Fail now if another server has the port.
        with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile("w+") as log:
            process = subprocess.Popen(
                ["taskset", "--cpu-list", str(core), python, "-m", self.module],
                cwd=scratch,
                env={
                    **os.environ,
                    **SETTINGS,
                    "PATH": f"{python.parent}{os.pathsep}{os.environ['PATH']}",
                    "HOME": scratch,
                    "TMPDIR": scratch,
                    "PEER_NETWORK": str(network.resolve()),
                    "PEER_PORT": str(port),
                    "PEER_BATCHING": str(int(self.batching)),
                },
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
            try:
                ids = random_ids(np.random.default_rng(0), 100)
                reply = self._first_reply(process, port, ids)
                if reply is None:
                    log.seek(0)
                    raise RuntimeError(f"{self.name} did not answer on port {port}:\n{log.read()[-4000:]}")
                if self.runs_network:
                    expected = scorer.load(str(network))(ids)
                    np.testing.assert_allclose(self.scores(reply), expected, atol=1e-5, err_msg=self.name)
                yield
            finally:
                _stop(process)

    def _first_reply(self, process: subprocess.Popen[bytes], port: int, ids: np.ndarray) -> bytes | None:
        deadline = time.monotonic() + START_SECONDS
        with httpx.Client(headers={"content-type": "application/json"}, trust_env=False) as client:
            while process.poll() is None and time.monotonic() < deadline:
                with contextlib.suppress(httpx.TransportError):
                    reply = client.post(f"http://{scorer.HOST}:{port}{self.path}", content=self.body(ids))
                    if reply.is_success:
                        return reply.content
                time.sleep(0.2)
        return None


def _stop(process: subprocess.Popen[bytes]) -> None:
    """Interrupt the server, so that it can end workers outside its group, then kill what is left."""
    process.send_signal(signal.SIGINT)
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(STOP_SECONDS)
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
