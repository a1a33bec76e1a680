"""A simulator model of the peers' size, its counts in Redis, and requests that vary in user and ads."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import polars as pl
import yaml
from benchmarks.serving.load import EVENTS_PER_BATCH, LOAD_CORE, SERVER_CORE, write_bodies
from benchmarks.sets import WORK
from tests.support.processes import ROOT, Redis, Server

from clickprior.models.model_store import ModelStore
from clickprior.settings import Settings
from clickprior_training.backfill import backfill
from clickprior_training.config import load_config
from clickprior_training.demo.simulator import Simulator, World

WORLD = World(rows=1_500_000, users=100_000, ads=10_000, ad_life_days=10, seed=2)
SIZE = {"embedding_size": 16, "hidden": [200, 200, 200]}
REQUESTS = 20_000


class Workload:
    def __init__(self, scratch: Path) -> None:
        self.scratch, self.folder, self.random = scratch, (WORK / "serving").resolve(), np.random.default_rng(0)
        simulator = Simulator(WORLD)
        if not (self.folder / "clickprior.toml").exists():
            simulator.write(self.folder)
        self.config = load_config(self.folder / "clickprior.toml")
        self.users = simulator.users.rename({"user_id": "id"}).to_dicts()
        self.ads = simulator.ads.rename({"ad_id": "id"}).to_dicts()
        # Users come as often as they do in the log, so most requests are from users with long histories.
        self._visits = simulator.latest(self.random, REQUESTS).sample(fraction=1, shuffle=True, seed=0).to_dicts()

    def model_store(self, name: str = "deepfm", int8: bool | None = None) -> Path:
        """Trained once, and kept. Models other than the default learn from few rows, since only speed is wanted."""
        from clickprior_training.train import train

        path = self.folder / (name + "-exact" * (int8 is False))
        if not ModelStore(str(path)).pointer().live:
            changes = {
                "model": {"name": name, "int8": int8, **SIZE},
                "training": {"max_epochs": 1, "learn_newest": False},
            }
            config = self.config.changed(changes | {"split": {"validation": 0.03, "test": 0}})
            if name != "deepfm" or int8 is False:
                pl.read_parquet(config.log.paths[0], n_rows=60_000).write_parquet(few := self.scratch / "few.parquet")
                config = config.changed({"log": {"path": str(few)}, "split": {"validation": 0.3}})
            train(config, ModelStore(str(path)))
        return path

    def viewer(self, number: int) -> dict[str, Any]:
        visit = self._visits[number % REQUESTS]
        context = {name: visit[name] for name in self.config.context.categories}
        return {"user": self.users[int(visit["user_id"][1:])], "context": context}

    def requests(self, ads: int, inline: bool = False, catalogue: int = WORLD.ads, prefix: str = "") -> Path:
        """With a `prefix`, no user and no ad is known."""

        def body(number: int) -> bytes:
            viewer, chosen = self.viewer(number), self.random.choice(catalogue, ads, replace=False).tolist()
            if prefix:
                viewer["user"] = viewer["user"] | {"id": f"{prefix}{number}"}
                return orjson.dumps(viewer | {"ads": [self.ads[n] | {"id": f"{prefix}{number}-{n}"} for n in chosen]})
            return orjson.dumps(viewer | {"ads": [self.ads[n] if inline else f"a{n}" for n in chosen]})

        count = min(REQUESTS, (400_000 if inline or prefix else 2_000_000) // ads)
        return write_bodies(self.scratch / f"requests-{ads}-{inline}-{catalogue}-{prefix}", map(body, range(count)))

    def events(self) -> Path:
        def batch(first: int) -> bytes:
            ads = self.random.integers(WORLD.ads, size=EVENTS_PER_BATCH - 2)
            shown = [
                {"type": "impression", "id": f"@-{n}", **self.viewer(first + n), "ad": f"a{ad}"}
                for n, ad in enumerate(ads)
            ]
            return orjson.dumps({"events": [*shown, {"type": "click", "id": "@-0"}, {"type": "click", "id": "@-1"}]})

        return write_bodies(self.scratch / "events", map(batch, range(0, REQUESTS, EVENTS_PER_BATCH)))

    @contextmanager
    def redis(self) -> Iterator[Redis]:
        """Configured as the compose file configures it, and backfilled."""
        options = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]["redis"]["command"][1:]
        with Redis(self.scratch, *options, "--auto-aof-rewrite-min-size", "100gb", core=LOAD_CORE) as redis:
            backfill(self.config, Settings(data_dir=self.scratch / "empty", redis_url=redis.url, event_log=None))
            yield redis

    def server(self, redis: Redis | None, models: Path, *options: str, core: int | None = SERVER_CORE) -> Server:
        shutil.rmtree(self.scratch / "data" / "log", ignore_errors=True)
        return Server(
            self.scratch, "--model-store", models, *(["--redis-url", redis.url] if redis else []), *options, core=core
        )
