"""What a careful engineer would write in clickprior's place. It takes clickprior's own requests and events.

A request makes one round trip to Redis. Those whose replies arrive together are scored as one batch.
"""

import asyncio
import gc
import os
from collections import Counter
from itertools import chain, repeat
from math import log1p
from operator import attrgetter
from typing import NamedTuple
from zlib import crc32

import asgi
import layout
import msgspec
import numpy as np
import scorer
from pipelined import Pipelined

PRIOR_CLICKS, PRIOR_IMPRESSIONS = 1.0, 50.0
DEDUPE_SECONDS = 48 * 3600
MAX_BATCH_REQUESTS = 8
READS_BID = os.environ["PEER_READS_BID"] == "1"
VIEWER_SIZES = np.array([*layout.USER_SIZES.values(), *layout.CONTEXT_SIZES.values()])
AD_START, COUNTS_START = len(VIEWER_SIZES), len(VIEWER_SIZES) + len(layout.AD_SIZES)
FIELDS = len(layout.network_sizes(READS_BID))
AD_BYTES, NO_AD = layout.AD.itemsize, bytes(layout.AD.itemsize)


class User(msgspec.Struct, gc=False):
    id: str
    age: int = 0
    gender: int = 0
    region: int = 0
    device: int = 0
    os: int = 0
    account_days: float = 0
    interests: str = ""


class Context(msgspec.Struct, gc=False):
    site: int = 0
    slot: int = 0
    hour: int = 0
    connection: int = 0


class Ad(msgspec.Struct, gc=False):
    """With a campaign it is inline, and otherwise its attributes are the catalogue's."""

    id: str
    bid: float = 0
    campaign: int | None = None
    topic: int = 0
    advertiser: int = 0
    format: int = 0
    size: int = 0
    language: int = 0
    price: float = 0
    tags: str = ""


class Request(msgspec.Struct):
    user: User
    context: Context
    ads: list[str | Ad]


class Impression(msgspec.Struct, tag="impression"):
    id: str
    user: User
    context: Context
    ad: str | Ad


class Click(msgspec.Struct, tag="click"):
    id: str


class Events(msgspec.Struct):
    events: list[Impression | Click]


class Counted(msgspec.Struct, array_like=True, gc=False):
    """The cells of one impression."""

    user: bytes
    ad: bytes
    campaign: int
    topic: int
    site: int


class Candidates(NamedTuple):
    ids: list[bytes]
    objects: list[Ad]
    """One for each ad, or none if all are bare ids."""


class Waiting(NamedTuple):
    request: Request
    candidates: Candidates
    stored_ads: list[bytes | None]
    campaigns: bytes
    sites: bytes
    user_counts: list[bytes]
    scores: asyncio.Future


network = scorer.load(os.environ["PEER_NETWORK"])
parse_request, parse_events = msgspec.json.Decoder(Request).decode, msgspec.json.Decoder(Events).decode
parse_counted = msgspec.msgpack.Decoder(Counted).decode
numbers_of = attrgetter("price", *layout.AD_CATEGORIES)
waiting: list[Waiting] = []
redis: Pipelined


def candidates_of(ads: list[str | Ad]) -> Candidates:
    try:
        return Candidates(list(map(str.encode, ads)), [])
    except TypeError:
        objects = [Ad(ad) if type(ad) is str else ad for ad in ads]
        return Candidates([ad.id.encode() for ad in objects], objects)


def ad_records(stored: list[bytes | None], groups: list[Candidates]) -> tuple[np.ndarray, np.ndarray]:
    """The ads' counts and their rows. An ad outside the catalogue has no record, or one of counts alone."""
    try:
        joined = b"".join(stored)
    except TypeError:
        joined = b""
    if len(joined) != AD_BYTES * len(stored):
        joined = b"".join([record.ljust(AD_BYTES, b"\0") if record else NO_AD for record in stored])
    records = np.frombuffer(joined, layout.AD)
    rows, places, inline, start = records["rows"].astype(np.int64), [], [], 0
    for ids, objects in groups:
        found = [place for place, ad in enumerate(objects) if ad.campaign is not None]
        inline += [objects[place] for place in found]
        places += [start + place for place in found]
        start += len(ids)
    if inline:
        numbers = np.fromiter(chain.from_iterable(map(numbers_of, inline)), float).reshape(len(inline), -1)
        rows[places] = layout.encode_ads([ad.id.encode() for ad in inline], [ad.tags for ad in inline], numbers)
    return records["counts"], rows


def viewer_values(user: User, context: Context) -> tuple[int, ...]:
    days = min(int(6 * log1p(max(user.account_days, 0))), layout.NUMBER_BUCKETS - 1)
    categories = user.age, user.gender, user.region, user.device, user.os
    own = crc32(user.id.encode()), *categories, days, crc32(user.interests.encode())
    return *own, context.site, context.slot, context.hour, context.connection


def smoothed_buckets(impressions: np.ndarray, clicks: np.ndarray) -> np.ndarray:
    """One row for each pair of a smoothed rate's bucket and a volume's."""
    rate = (clicks + PRIOR_CLICKS) / (impressions + PRIOR_IMPRESSIONS)
    rate_bucket = np.clip(3 * np.log(rate) + 20, 0, layout.RATE_BUCKETS - 1).astype(np.int32)
    volume_bucket = np.minimum(np.log2(impressions + 1), layout.VOLUME_BUCKETS - 1).astype(np.int32)
    return rate_bucket * layout.VOLUME_BUCKETS + volume_bucket


def features(batch: list[Waiting]) -> np.ndarray:
    groups = [each.candidates for each in batch]
    owner = np.repeat(np.arange(len(batch)), [len(group.ids) for group in groups])
    ad_counts, ad_rows = ad_records(list(chain.from_iterable(each.stored_ads for each in batch)), groups)
    viewers = np.array([viewer_values(each.request.user, each.request.context) for each in batch]) % VIEWER_SIZES

    personal, by_topic, start = np.zeros((3, len(owner)), np.int64), [], 0
    for each in batch:
        cells = dict(zip(each.user_counts[::2], each.user_counts[1::2], strict=True))
        ids = each.candidates.ids
        for seen in cells.keys() & ids:
            personal[0, start + ids.index(seen)] = int(cells[seen])
        by_topic.append(list(map(int, map(cells.get, [*layout.TOPIC, layout.TOTAL], repeat(0)))))
        start += len(ids)
    by_topic = np.array(by_topic)
    personal[1], personal[2] = by_topic[owner, ad_rows[:, layout.TOPIC_COLUMN]], by_topic[owner, -1]

    counts = np.empty((2, len(layout.COUNT_KEYS), len(owner)), np.float32)
    counts[:, 0] = ad_counts.T
    counts[:, 1] = np.frombuffer(batch[-1].campaigns, layout.COUNTS)[ad_rows[:, layout.CAMPAIGN_COLUMN]].T
    counts[0, 2:5], counts[1, 2:5] = personal & layout.CLICK - 1, personal >> 32
    counts[:, 5] = np.frombuffer(batch[-1].sites, layout.COUNTS)[viewers[owner, len(layout.USER_SIZES)]].T

    rows = np.empty((len(owner), FIELDS), np.int64)
    rows[:, :AD_START], rows[:, AD_START:COUNTS_START] = viewers[owner], ad_rows
    rows[:, COUNTS_START : COUNTS_START + len(layout.COUNT_KEYS)] = smoothed_buckets(*counts).T
    if READS_BID:
        bids = ([ad.bid for ad in objects] or repeat(0, len(ids)) for ids, objects in groups)
        rows[:, -1] = layout.buckets(np.fromiter(chain.from_iterable(bids), np.float32, len(owner)))
    return rows


def score_waiting() -> None:
    while batch := waiting[:MAX_BATCH_REQUESTS]:
        del waiting[:MAX_BATCH_REQUESTS]
        scores, start = network(features(batch)), 0
        for each in batch:
            each.scores.set_result(scores[start : (start := start + len(each.candidates.ids))])


async def score(body: bytes) -> bytes:
    request = parse_request(body)
    candidates, user = candidates_of(request.ads), layout.USER + request.user.id.encode()
    commands = [("MGET", *candidates.ids), ("MGET", layout.CAMPAIGNS, layout.SITES), ("HGETALL", user)]
    stored_ads, (campaigns, sites), user_counts = await redis.call(commands)
    loop = asyncio.get_running_loop()
    if not waiting:
        loop.call_soon(score_waiting)
    waiting.append(Waiting(request, candidates, stored_ads, campaigns, sites, user_counts, loop.create_future()))
    return b'{"scores":%b}' % scorer.as_json(await waiting[-1].scores)


async def cells_of(impressions: list[Impression]) -> list[Counted]:
    if not impressions:
        return []
    candidates = candidates_of([event.ad for event in impressions])
    (stored,) = await redis.call([("MGET", *candidates.ids)])
    rows = ad_records(stored, [candidates])[1][:, [layout.CAMPAIGN_COLUMN, layout.TOPIC_COLUMN]].tolist()
    return [
        Counted(layout.USER + event.user.id.encode(), ad, *row, event.context.site % layout.CONTEXT_SIZES["site"])
        for event, ad, row in zip(impressions, candidates.ids, rows, strict=True)
    ]


def increments(counted: list[Counted], is_click: bool) -> list[tuple]:
    amount, commands = layout.CLICK if is_click else 1, []
    for cells in counted:
        commands += [
            ("BITFIELD", cells.ad, "INCRBY", "u32", 32 * is_click, 1),
            ("HINCRBY", cells.user, layout.TOTAL, amount),
            ("HINCRBY", cells.user, layout.TOPIC[cells.topic], amount),
            ("HINCRBY", cells.user, cells.ad, amount),
        ]
    for key, name in ((layout.CAMPAIGNS, "campaign"), (layout.SITES, "site")):
        totals = Counter(map(attrgetter(name), counted))
        parts = (("INCRBY", "u32", 64 * row + 32 * is_click, count) for row, count in totals.items())
        commands.append(("BITFIELD", key, *chain.from_iterable(parts)))
    return commands


async def count(body: bytes) -> bytes:
    """Three pipelines: read the ads, claim the ids, and add to the counts. A click before its impression is lost."""
    events = parse_events(body).events
    impressions = [event for event in events if type(event) is Impression]
    clicks = [event.id.encode() for event in events if type(event) is Click]
    shown = await cells_of(impressions)
    claims = [
        ("SET", layout.IMPRESSION + event.id.encode(), msgspec.msgpack.encode(cells), "NX", "EX", DEDUPE_SECONDS)
        for event, cells in zip(impressions, shown, strict=True)
    ]
    claims += [("SET", layout.CLICKED + click, 1, "NX", "EX", DEDUPE_SECONDS) for click in clicks]
    replies = await redis.call(claims + [("GET", layout.IMPRESSION + click) for click in clicks])
    new = [cells for cells, claimed in zip(shown, replies, strict=False) if claimed]
    pairs = zip(replies[len(shown) : len(claims)], replies[len(claims) :], strict=True)
    clicked = [parse_counted(impression) for claimed, impression in pairs if claimed and impression]
    await redis.call(increments(new, is_click=False) + increments(clicked, is_click=True))
    return b'{"accepted":%d}' % (len(new) + len(clicked))


async def connect(_: bytes) -> bytes:
    """Called once, before any load."""
    global redis
    port = int(os.environ["PEER_REDIS_PORT"])
    _, redis = await asyncio.get_running_loop().create_connection(Pipelined, scorer.HOST, port)
    gc.freeze()
    return b"{}"


if __name__ == "__main__":
    asgi.serve({"/connect": connect, "/score": score, "/events": count})
