"""The service that a user would build: its own Redis, filled from the same log as clickprior's, and its process."""

import itertools
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx
import numpy as np
import polars as pl
from benchmarks.serving import stores, world
from tests.support.processes import Redis

from .network import network
from .peer import Running, started
from .routes import Ports
from .servers import layout
from .servers.scorer import HOST

NAME = "Hand-built service"
PIPELINE_COMMANDS = 10_000


def dump() -> Path:
    def build(folder: Path) -> None:
        with Redis(folder.parent) as redis:
            commands = _filling()
            while chunk := list(itertools.islice(commands, PIPELINE_COMMANDS)):
                pipeline = redis.client.pipeline(transaction=False)
                for command in chunk:
                    pipeline.execute_command(*command)
                pipeline.execute()
            stores.save(redis, folder / "0.rdb")

    return stores.kept_dumps("hand-built", [Path(layout.__file__)], build) / "0.rdb"


def _filling() -> Iterator[tuple]:
    ads, log = world.ads(), pl.read_parquet(world.store_config().log.paths[0])
    ids, records = ads["ad_id"].cast(pl.Binary).to_list(), np.zeros(len(ads), layout.AD)
    records["rows"] = layout.encode_ads(ids, ads["tags"].to_list(), ads["price", *layout.AD_CATEGORIES].to_numpy())
    shown, clicked = log["ad_id"].str.slice(1).cast(int).to_numpy(), log["clicked"].to_numpy()

    def counts(rows: np.ndarray, size: int) -> np.ndarray:
        return np.stack([np.bincount(rows, weights, size) for weights in (None, clicked)], axis=1).astype(">u4")

    records["counts"] = counts(shown, len(ads))
    campaigns = records["rows"][shown, layout.CAMPAIGN_COLUMN]
    yield "SET", layout.CAMPAIGNS, counts(campaigns, layout.AD_SIZES["campaign"]).tobytes()
    yield "SET", layout.SITES, counts(log["site"].to_numpy(), layout.CONTEXT_SIZES["site"]).tobytes()
    yield from zip(itertools.repeat("SET"), ids, records.view(f"V{layout.AD.itemsize}").tolist())

    amount = pl.col("clicked").cast(int) * layout.CLICK + 1
    topics = pl.Series(layout.TOPIC)[records["rows"][shown, layout.TOPIC_COLUMN]]
    fields = [pl.lit(layout.TOTAL), topics, pl.col("ad_id").cast(pl.Binary)]
    cells = pl.concat(log.select("user_id", field=field, amount=amount) for field in fields)
    users = cells.group_by("user_id", "field").sum().group_by("user_id").all()
    for user, names, amounts in users.iter_rows():
        yield "HSET", layout.USER + user.encode(), *itertools.chain.from_iterable(zip(names, amounts, strict=True))


@contextmanager
def serve(redis: Redis, reads_bid: bool) -> Iterator[Running]:
    def connect(ports: Ports) -> httpx.Response:
        return httpx.post(f"http://{HOST}:{ports.http}/connect", trust_env=False).raise_for_status()

    variables = {
        "PEER_NETWORK": network("int8", layout.network_sizes(reads_bid)),
        "PEER_REDIS_PORT": redis.port,
        "PEER_READS_BID": int(reads_bid),
    }
    with started(Path(sys.executable), "serve_hand_built", connect, **variables) as running:
        yield running
