"""Redis and clickprior as processes on loopback."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx
import redis

ROOT = Path(__file__).parents[2]
CLICKPRIOR = [sys.executable, "-m", "clickprior"]
_taken = set()


def program(name):
    """From those that `make test` installs, or else from the PATH."""
    return shutil.which(name, path=f"{ROOT / '.tools' / 'bin'}{os.pathsep}{os.environ['PATH']}")


def free_port():
    """Below the range that the kernel hands to outgoing connections, with room for a Cluster's bus port."""
    for port in range(10_000 + os.getpid() % 90 * 100, 20_000):
        if port not in _taken:
            _taken.add(port)
            with suppress(OSError), socket.create_server(("127.0.0.1", port)):
                return port
    raise RuntimeError("no free port")


def wait_until(condition, seconds=30, errors=(httpx.TransportError, redis.RedisError)):
    give_up = time.monotonic() + seconds
    while time.monotonic() < give_up:
        with suppress(*errors):
            if result := condition():
                return result
        time.sleep(0.02)
    raise TimeoutError(f"not true within {seconds} s")


def run(*arguments, cwd=None, expect=0, **environment):
    done = subprocess.run(
        [*CLICKPRIOR, *map(str, arguments)], cwd=cwd, env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == expect, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return done


class Process:
    """A process group that ends with its `with` block."""

    def __init__(self, command, log, cwd=None, core=None, environment=None):
        self.command = [*(["taskset", "-c", str(core)] if core is not None else []), *map(str, command)]
        self.log, self.cwd, self.environment = Path(log), cwd, os.environ | (environment or {})

    def start(self):
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                self.command, cwd=self.cwd, env=self.environment, stdout=log, stderr=log, start_new_session=True
            )
        try:
            wait_until(lambda: self.process.poll() is not None or self.ready(), 180)
            assert self.process.poll() is None, self.log.read_text()
        except BaseException:
            self.kill()
            raise
        return self

    def ready(self):
        return True

    def signal(self, number):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def kill(self):
        self.signal(signal.SIGKILL)
        self.process.wait()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.signal(signal.SIGCONT)
        self.process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(3)
        self.kill()


class Redis(Process):
    def __init__(self, folder, *options, core=None, binary="redis-server", config=()):
        assert program(binary), f"{binary} is missing; `make test` installs it"
        self.port = free_port()
        self.url, self.client = f"redis://127.0.0.1:{self.port}", redis.Redis("127.0.0.1", self.port, retry=None)
        (folder := Path(folder, f"redis-{self.port}")).mkdir(parents=True)
        command = [program(binary), *config, *options, "--port", self.port, "--bind", "127.0.0.1", "--save", ""]
        super().__init__(command, folder / "log", cwd=folder, core=core)

    def ready(self):
        try:
            return self.client.ping()
        except redis.AuthenticationError:
            return True


@contextmanager
def cluster(folder, replicas=0):
    """Three primaries first, then their replicas."""
    options = "--cluster-enabled yes --cluster-node-timeout 1000 --repl-diskless-sync-delay 0".split()
    with ExitStack() as stack:
        nodes = [stack.enter_context(Redis(folder, *options)) for _ in range(3 + 3 * replicas)]
        addresses = [f"127.0.0.1:{node.port}" for node in nodes]
        create = ["--cluster", "create", *addresses, "--cluster-replicas", str(replicas), "--cluster-yes"]
        subprocess.run([program("redis-cli"), *create], check=True, capture_output=True)
        wait_until(lambda: all(node.client.cluster("info")["cluster_state"] == "ok" for node in nodes))
        wait_until(lambda: all(node.client.info().get("master_link_status", "up") == "up" for node in nodes))
        yield nodes


class Server(Process):
    def __init__(self, folder, *options, core=None, probe="/readyz", command="serve", **environment):
        self.port, self._probe = free_port(), probe
        self.url = f"http://127.0.0.1:{self.port}"
        self.http = httpx.Client(base_url=self.url, timeout=30, trust_env=False)
        arguments = [*CLICKPRIOR, command, "--port", self.port, *options]
        super().__init__(arguments, Path(folder, f"server-{self.port}.log"), folder, core, environment)

    def ready(self):
        return self.http.get(self._probe).is_success

    def post(self, path, body):
        response = self.http.post(path, json=body)
        assert response.status_code == 200, response.text
        return response.json()

    def score(self, user, ads, **more):
        return self.post("/score", {"user": user, "ads": ads, **more})

    def send(self, events):
        return self.post("/events", {"events": events})

    def workers(self):
        """The ids of the processes that answer requests."""
        children = Path(f"/proc/{self.process.pid}/task/{self.process.pid}/children").read_text().split()
        spawned = [int(pid) for pid in children if b"spawn_main" in Path(f"/proc/{pid}/cmdline").read_bytes()]
        return spawned or [self.process.pid]
