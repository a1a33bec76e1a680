"""Redis as the compose file configures it, already holding the world's counts and catalogue."""

import hashlib
import shutil
import subprocess
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import yaml
from benchmarks.serving import world
from benchmarks.serving.load import LOAD_CORE
from tests.support.processes import ROOT, Redis, cluster, program, wait_until

from clickprior.settings import Settings
from clickprior_training.backfill import backfill
from clickprior_training.history.updating import update
from clickprior_training.progress import quiet

OPTIONS = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]["redis"]["command"][1:]
FORMAT_SOURCES = ["service/clickprior/store", "service/clickprior/counts", "service/clickprior/attributes"]
HISTORY_SOURCES = "training/clickprior_training/history"
THIRDS = [range(5461), range(5461, 10923), range(10923, 16384)]  # as `redis-cli --cluster create` deals the slots


def format_sources() -> list[Path]:
    return [path for folder in FORMAT_SOURCES for path in (ROOT / folder).rglob("*.py")]


def kept_dumps(name: str, sources: list[Path], build: Callable[[Path], None], reuse: bool = False) -> Path:
    """Kept for as long as the code that lays them out is the same. With `reuse`, the newest of any code will do."""
    if reuse and (earlier := list(world.FOLDER.glob(f"stores/{name}-*"))):
        return max(earlier, key=lambda path: path.stat().st_mtime)
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(sources))).hexdigest()[:12]
    return world.kept(f"stores/{name}-{digest}", build)


def _history(reuse: bool) -> Path:
    """A data folder that has imported the log, which is the slower half of a backfill."""

    def build(folder: Path) -> None:
        update(Settings(data_dir=folder, redis_url=None, event_log=None), world.store_config(), quiet, None)

    return kept_dumps("history", [*(ROOT / HISTORY_SOURCES).glob("*.py")], build, reuse)


def backfilled(reuse: bool = False, on_cluster: bool = False) -> Path:
    """A folder with a dump for each node."""

    def build(folder: Path) -> None:
        with ExitStack() as stack:
            scratch = folder.parent
            nodes = stack.enter_context(cluster(scratch)) if on_cluster else [stack.enter_context(Redis(scratch))]
            for node in nodes:  # so that a busy machine does not break the Cluster up
                node.client.config_set("cluster-node-timeout", 60_000)
            data_dir = shutil.copytree(_history(reuse), scratch / "data")
            backfill(world.store_config(), Settings(data_dir=data_dir, redis_url=nodes[0].url, event_log=None))
            for number, node in enumerate(nodes):
                save(node, folder / f"{number}.rdb")

    return kept_dumps("cluster" if on_cluster else "clickprior", format_sources(), build, reuse)


def save(redis: Redis, dump: Path) -> None:
    subprocess.run([program("redis-cli"), "-p", str(redis.port), "save"], check=True, capture_output=True)
    shutil.move(redis.cwd / "dump.rdb", dump)


@contextmanager
def restored(dump: Path, scratch: Path, *options: object) -> Iterator[Redis]:
    """The dump becomes the base of Redis's append-only file, as after one of its rewrites."""
    redis = Redis(scratch, *OPTIONS, *options, core=LOAD_CORE)
    (files := redis.cwd / "appendonlydir").mkdir()
    (files / "appendonly.aof.1.base.rdb").hardlink_to(dump)
    (files / "appendonly.aof.manifest").write_text("file appendonly.aof.1.base.rdb seq 1 type b\n")
    with redis:
        yield redis
    shutil.rmtree(redis.cwd)


@contextmanager
def restored_cluster(dumps: Path, scratch: Path) -> Iterator[list[Redis]]:
    """Each node claims the slots of its own keys as it starts, and is given the rest of its third."""
    with ExitStack() as stack:
        nodes = [
            stack.enter_context(restored(dumps / f"{number}.rdb", scratch, "--cluster-enabled", "yes"))
            for number in range(3)
        ]
        for node, third in zip(nodes, THIRDS, strict=True):
            ranges = node.client.execute_command("CLUSTER", "SLOTS")
            claimed = {slot for first, last, *_ in ranges for slot in range(first, last + 1)}
            if rest := set(third) - claimed:
                node.client.execute_command("CLUSTER", "ADDSLOTS", *rest)
        for node in nodes[1:]:
            node.client.execute_command("CLUSTER", "MEET", "127.0.0.1", nodes[0].port)
        wait_until(lambda: all(node.client.cluster("info")["cluster_state"] == "ok" for node in nodes))
        yield nodes
