"""The workloads, and their requests and events as files with one JSON body a line.

An `@` in a body stands for text that the sender makes anew each time, so a new id is new however long a run lasts.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
from benchmarks.serving import world
from benchmarks.serving.load import EVENTS_PER_BATCH, Stream, Traffic

from clickprior_training.demo.simulator import World

CHUNK_REQUESTS = 10_000
CLICKS_PER_BATCH = 2
CONTEXT = ["site", "slot", "hour", "connection"]
Draw = Callable[[np.random.Generator, tuple[int, int]], np.ndarray]


def evenly(catalogue: int) -> Draw:
    return lambda random, size: random.integers(catalogue, size=size)


@dataclass(frozen=True)
class Bodies:
    """How to make a workload's requests."""

    name: str
    draw_ads: Draw
    viewers: World = world.TRAINED
    """Users come as often as they do in this world's log, so those with long histories come most."""
    bids: bool = False
    new_ad_share: float = 0.0
    """A new ad comes inline, with all its attributes."""
    new_users: bool = False
    ads: int = 100
    requests: int = 300_000

    def traffic(self) -> Traffic:
        folder = world.kept(f"requests/{self.name}", self._write)
        return Traffic(Stream("/score", folder / "requests.jsonl"), Stream("/events", folder / "events.jsonl"))

    def _write(self, folder: Path) -> None:
        random = np.random.default_rng(list(self.name.encode()))
        with (folder / "requests.jsonl").open("wb") as requests, (folder / "events.jsonl").open("wb") as events:
            for _ in range(self.requests // CHUNK_REQUESTS):
                viewers, ads = self._viewers(random), self._ads(random)
                listed = ads.reshape((CHUNK_REQUESTS, self.ads)).arr.join(",")
                bodies = "{" + viewers + ',"ads":[' + listed + "]}"
                shown = ads.gather(np.arange(CHUNK_REQUESTS) * self.ads + random.integers(self.ads, size=len(viewers)))
                for file, lines in ((requests, bodies), (events, _batches(viewers, shown))):
                    lines.to_frame().write_csv(file, include_header=False, quote_style="never")

    def _viewers(self, random: np.random.Generator) -> pl.Series:
        """The members `user` and `context` of each request."""
        visits = world.simulator(self.viewers).latest(random, CHUNK_REQUESTS)
        visits = visits[random.permutation(CHUNK_REQUESTS)]
        users = world.users()[visits["user_id"].str.slice(1).cast(int)].rename({"user_id": "id"})
        if self.new_users:
            users = users.with_columns(id=pl.format("u@-{}", pl.int_range(pl.len()) % EVENTS_PER_BATCH))
        return '"user":' + _objects(users) + ',"context":' + _objects(visits[CONTEXT])

    def _ads(self, random: np.random.Generator) -> pl.Series:
        """Each request's ads, one request after another. No request has an ad twice."""
        draws = pl.Series(self.draw_ads(random, (CHUNK_REQUESTS, 2 * self.ads + 8)))
        numbers = draws.arr.unique(maintain_order=True).list.head(self.ads).explode()
        ads = world.ads()[numbers].rename({"ad_id": "id"})
        is_new = pl.Series(random.random(len(ads)) < self.new_ad_share)
        new_id = pl.format("a@-{}", pl.int_range(pl.len()) % 9973)  # differs within a request
        ads = ads.with_columns(id=pl.when(is_new).then(new_id).otherwise("id"))
        if self.bids:
            ads = ads.with_columns(bid=world.bids(random, len(ads)))
        short = _objects(ads["id", "bid"]) if self.bids else '"' + ads["id"] + '"'
        return short.scatter(is_new.arg_true(), _objects(ads.filter(is_new)))


def _objects(rows: pl.DataFrame) -> pl.Series:
    return rows.to_struct().struct.json_encode()


def _batches(viewers: pl.Series, shown: pl.Series) -> pl.Series:
    """One event for each request: an impression of one of its ads, or else a click on an earlier impression."""
    place = pl.Series(np.arange(len(viewers)) % EVENTS_PER_BATCH)
    impressions = '{"type":"impression","id":"@-' + place.cast(str) + '",' + viewers + ',"ad":' + shown + "}"
    clicks = '{"type":"click","id":"@-' + (EVENTS_PER_BATCH - 1 - place).cast(str) + '"}'
    events = impressions.zip_with(place < EVENTS_PER_BATCH - CLICKS_PER_BATCH, clicks)
    return '{"events":[' + events.reshape((-1, EVENTS_PER_BATCH)).arr.join(",") + "]}"


@dataclass(frozen=True)
class Workload:
    title: str
    bodies: Bodies
    reads_bid: bool = False
    """Whether the model has the bid as a `[pair]` field."""
    backbone: str = "deepfm"
    int8: bool | None = None
    has_long_tail: bool = False
    """Whether a worker that has just started keeps meeting ads for the first time."""

    def model_store(self) -> Path:
        return world.model_store(self.backbone, self.reads_bid, self.int8)


_SMALL = evenly(world.TRAINED.ads)
_BIDS = Bodies("bids", _SMALL, bids=True)
_MIX = Bodies("mix", world.zipf_ads, world.WIDE, bids=True, new_ad_share=0.02)
_NEW = Bodies("new", evenly(world.MILLION), new_ad_share=1, new_users=True, requests=30_000)
WORKLOADS = {
    "mix": Workload("Production mix", _MIX, reads_bid=True, has_long_tail=True),
    "catalogue": Workload("A catalogue of 10,000 ads", Bodies("catalogue", _SMALL)),
    "pair": Workload("Each ad carries a changing `[pair]` number", _BIDS, reads_bid=True),
    "unread": Workload("Each ad carries a changing number that is not read", _BIDS),
    "million": Workload("A million ads, drawn evenly", Bodies("million", evenly(world.MILLION)), has_long_tail=True),
    "new": Workload("Every user and ad is new, and inline", _NEW),
}
