"""The hand-built service's fields, and what it keeps in Redis.

| Key | Holds |
|---|---|
| An ad's id | `AD`: its counts and its encoded attributes |
| `CAMPAIGNS`, `SITES` | `COUNTS` for every row of that field, in one string |
| `USER` and an id | A hash of `impressions + clicks * CLICK`: for the user, for each `TOPIC`, and for each ad's id |
| `IMPRESSION` or `CLICKED`, and an id | An event's cells, so that it counts once and a click finds them |

Values are hashed to their rows, so there are no vocabularies, and numbers go into buckets.
No id begins with the byte 255.
"""

from zlib import crc32

import numpy as np

USER_SIZES = {
    "id": 100_000,
    "age": 8,
    "gender": 2,
    "region": 32,
    "device": 4,
    "os": 8,
    "account_days": 64,
    "interests": 256,
}
CONTEXT_SIZES = {"site": 64, "slot": 4, "hour": 24, "connection": 4}
AD_SIZES = {
    "id": 10_000,
    "tags": 1_024,
    "price": 64,
    "campaign": 1_280,
    "topic": 12,
    "advertiser": 512,
    "format": 8,
    "size": 8,
    "language": 4,
}
AD_CATEGORIES = list(AD_SIZES)[3:]
CAMPAIGN_COLUMN, TOPIC_COLUMN = 3, 4
COUNT_KEYS = ("ad", "campaign", "user × ad", "user × topic", "user", "site")
NUMBER_BUCKETS, RATE_BUCKETS, VOLUME_BUCKETS = 64, 16, 16

COUNTS = np.dtype((">u4", 2))  # impressions and clicks, as BITFIELD writes them
AD = np.dtype([("counts", COUNTS), ("rows", "<u2", len(AD_SIZES))])
CLICK = 1 << 32
CAMPAIGNS, SITES, USER, IMPRESSION, CLICKED = b"\xffcampaigns", b"\xffsites", b"\xffu", b"\xffi", b"\xffc"
TOPIC = [b"\xff%d" % row for row in range(AD_SIZES["topic"])]
TOTAL = b"\xff"
_AD_SIZES = np.array(list(AD_SIZES.values()))


def network_sizes(reads_bid: bool) -> list[int]:
    counts = [RATE_BUCKETS * VOLUME_BUCKETS] * len(COUNT_KEYS)
    return [*USER_SIZES.values(), *CONTEXT_SIZES.values(), *AD_SIZES.values(), *counts, *[NUMBER_BUCKETS] * reads_bid]


def buckets(numbers: np.ndarray) -> np.ndarray:
    return np.minimum(6 * np.log1p(np.maximum(numbers, 0)), NUMBER_BUCKETS - 1).astype(np.int64)


def encode_ads(ids: list[bytes], tags: list[str], numbers: np.ndarray) -> np.ndarray:
    """`numbers` is [ads, 7]: the price, then `AD_CATEGORIES`."""
    rows = np.empty((len(ids), len(AD_SIZES)), np.int64)
    rows[:, 0] = list(map(crc32, ids))
    rows[:, 1] = list(map(crc32, map(str.encode, tags)))
    rows[:, 2] = buckets(numbers[:, 0])
    rows[:, 3:] = numbers[:, 1:]
    return rows % _AD_SIZES
