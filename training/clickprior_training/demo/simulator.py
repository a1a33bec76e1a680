"""A seeded ad log whose true click probabilities are known. It streams to any size.

About 2% of impressions are clicked. Activity is heavy-tailed and comes in sessions. Ads belong to campaigns,
and are born and die within days. Attributes matter alone and in pairs, users tire of an ad, tastes drift,
and clicks arrive late. A world can also have tastes that no attribute shows, and many more pairs that matter.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow.parquet
from scipy.special import expit

from clickprior.arrays import Array

DAY = 86_400
TOPICS, TAGS, TASTES = 12, 40, 4
USER_CATEGORIES = {"age": 7, "gender": 2, "region": 30, "device": 4, "os": 5}
AD_CATEGORIES = {"format": 5, "size": 8, "language": 4}
CONFIG = """\
[log]
path = "impressions.parquet"
time = "time"
label = "clicked"
click_time = "click_time"

[user]
id = "user_id"
table = "users.parquet"
categories = ["age", "gender", "region", "device", "os"]
numbers = ["account_days"]
lists = { interests = "|" }

[ad]
id = "ad_id"
table = "ads.parquet"
categories = ["campaign", "topic", "advertiser", "format", "size", "language"]
numbers = ["price"]
lists = { tags = "|" }

[context]
categories = ["site", "slot", "hour", "connection"]

[counts]
keys = [["user_id"], ["ad_id"], ["campaign"], ["user_id", "topic"], ["site"]]

[split]
validation = 0.1
test = 0.2
"""


@dataclass(frozen=True)
class World:
    rows: int = 200_000
    users: int = 20_000
    ads: int = 1_000
    days: float = 14.0
    end_time: float = 1_767_225_600.0
    ad_life_days: float = 4.0
    session_rows: float = 3.0  # on average
    click_delay_seconds: float = 120.0  # the median
    drift: float = 0.1  # how far a topic's or a site's logit wanders in a day
    seed: int = 0
    base_logit: float = -4.55
    hidden_tastes: float = 0.0  # the spread in logits of ⟨user's vector, ad's vector⟩, which no attribute shows
    attribute_pairs: float = 0.0  # the spread in logits of all pairs of a user's category and an ad's, summed


DEMO = World(rows=50_000, users=2_500, ads=200)
"""The world of `clickprior demo`."""


class Occasions(NamedTuple):
    """On which an ad may be shown."""

    user: Array
    site: Array
    slot: Array
    hour: Array
    session_effect: Array  # in logits


class Simulator:
    def __init__(self, world: World) -> None:
        self.world, self.start_time = world, world.end_time - world.days * DAY
        self._random = random = np.random.default_rng(world.seed)
        self._make_users()
        self._make_ads()
        self._site, self._slot = random.normal(0, 0.3, 50), np.array([0.3, 0.0, -0.2, -0.4])
        self._device_format = random.normal(0, 0.25, (USER_CATEGORIES["device"], AD_CATEGORIES["format"]))
        self._age_topic = random.normal(0, 0.3, (USER_CATEGORIES["age"], TOPICS))
        hours = int(world.days * 24) + 2
        self._drift = np.cumsum(random.normal(0, world.drift / 24**0.5, (hours, TOPICS + 50)), axis=0)
        self._drift -= self._drift.mean(axis=1, keepdims=True)
        self._make_crosses(np.random.default_rng([world.seed, 2]))

    def _categories(self, sizes: dict[str, int], count: int) -> tuple[dict[str, Array], Array]:
        values = {name: self._random.integers(size, size=count) for name, size in sizes.items()}
        return values, np.sum([self._random.normal(0, 0.15, sizes[name])[values[name]] for name in sizes], axis=0)

    def _make_users(self) -> None:
        random, count = self._random, self.world.users
        self._user, effect = self._categories(USER_CATEGORIES, count)
        account_days = random.exponential(400, count).round()
        self._interests = random.integers(TOPICS, size=(count, 2))
        self._user_logit = effect + 0.4 * np.exp(-account_days / 100) + random.normal(0, 0.5, count)
        self._user_logit -= self._user_logit.mean()
        self._user_taste = random.normal(0, 0.5, (count, TASTES))
        self._activity = np.cumsum(random.lognormal(0, 1.3, count))
        self.users = pl.DataFrame(
            {"user_id": np.arange(count), **self._user, "account_days": account_days}
        ).with_columns(pl.format("u{}", "user_id").alias("user_id"), interests=_joined(self._interests))

    def _make_ads(self) -> None:
        random, world = self._random, self.world
        count, campaigns = world.ads, max(2, world.ads // 8)
        campaign = random.integers(campaigns, size=count)
        advertiser = random.integers(1 + campaigns // 4, size=campaigns)[campaign]
        self._topic = random.integers(TOPICS, size=campaigns)[campaign]
        self._ad, effect = self._categories(AD_CATEGORIES, count)
        tags, price = random.integers(TAGS, size=(count, 3)), random.lognormal(3, 1, count).round(2)
        self._ad_logit = (
            effect
            + random.normal(0, 0.25, campaigns)[campaign]
            + random.normal(0, 0.25, campaigns)[advertiser]
            + random.normal(0, 0.25, TOPICS)[self._topic]
            + random.normal(0, 0.15, TAGS)[tags].sum(axis=1)
            - 0.15 * (np.log(price) - 3) ** 2
            + random.normal(0, 0.3, count)
        )
        self._ad_logit -= self._ad_logit.mean()
        self._ad_taste = random.normal(0, 0.5, (TOPICS, TASTES))[self._topic] + random.normal(0, 0.2, (count, TASTES))
        launch = random.uniform(-2 * world.ad_life_days, world.days, campaigns)[campaign]
        self._born = self.start_time + DAY * (launch + random.exponential(world.ad_life_days / 2, count))
        self._dies = self._born + DAY * world.ad_life_days * random.uniform(0.3, 1.7, count)
        self._budget = random.lognormal(0, 1, count)
        columns = {"campaign": campaign, "topic": self._topic, "advertiser": advertiser, **self._ad, "price": price}
        self.ads = pl.DataFrame({"ad_id": np.arange(count), **columns}).with_columns(
            pl.format("a{}", "ad_id").alias("ad_id"), tags=_joined(tags)
        )

    def _make_crosses(self, random: np.random.Generator) -> None:
        """They have a generator of their own, so their strengths change nothing else in a world."""
        world = self.world
        self._hidden_user = random.normal(0, world.hidden_tastes / TASTES**0.5, (world.users, TASTES))
        self._hidden_ad = random.normal(0, 1, (world.ads, TASTES))
        pairs = list(itertools.product(USER_CATEGORIES, AD_CATEGORIES))
        spread = world.attribute_pairs / len(pairs) ** 0.5
        self._pairs = {
            (of_user, of_ad): random.normal(0, spread, (USER_CATEGORIES[of_user], AD_CATEGORIES[of_ad]))
            for of_user, of_ad in pairs
        }

    def _cross_logit(self, user: Array, ad: Array) -> Array:
        logit: Array = (self._hidden_user[user] * self._hidden_ad[ad]).sum(axis=-1)
        for (of_user, of_ad), effects in self._pairs.items():
            logit += effects[self._user[of_user][user], self._ad[of_ad][ad]]
        return logit

    def alive(self, time: float) -> Array:
        """For each ad, whether it runs then."""
        found: Array = (self._born <= time) & (self._dies > time)
        return found

    def probabilities(self, occasions: Occasions, ad: Array, fatigue: Array, time: float) -> Array:
        """The truth, for arrays that broadcast together. `fatigue` is how often the user has just seen the ad."""
        user, site, slot, hour, session_effect = occasions
        topic, drift = self._topic[ad], self._drift[int((time - self.start_time) // 3600)]
        probability: Array = expit(
            self.world.base_logit
            + self._user_logit[user]
            + self._ad_logit[ad]
            + (self._user_taste[user] * self._ad_taste[ad]).sum(axis=-1)
            + 0.6 * (self._interests[user] == topic[..., None]).any(axis=-1)
            + self._age_topic[self._user["age"][user], topic]
            + self._device_format[self._user["device"][user], self._ad["format"][ad]]
            + self._site[site]
            + self._slot[slot]
            + 0.15 * np.sin(hour * np.pi / 12)
            + drift[topic]
            + drift[TOPICS + site]
            + session_effect
            - 0.4 * np.log1p(fatigue)
            + self._cross_logit(user, ad)
        )
        return probability

    def impressions(self) -> Iterator[pl.DataFrame]:
        """Frames in time order. `probability` is the truth, which no config may use."""
        world = self.world
        slices = max(int(world.days * 12), world.rows // 100_000, 1)
        times = np.linspace(self.start_time, world.end_time, slices + 1)
        sizes = np.diff(np.linspace(0, world.rows, slices + 1).round().astype(int))
        random = np.random.default_rng([world.seed, 1])
        last_ads = np.full((world.users, 4), -1)
        for start, stop, size in zip(times, times[1:], sizes, strict=False):
            if size:
                yield self._slice(random, start, stop, size, last_ads)

    def latest(self, random: np.random.Generator, size: int) -> pl.DataFrame:
        """More impressions like those of the last hour."""
        end = self.world.end_time
        return self._slice(random, end - 3600, end, size, np.full((self.world.users, 4), -1))

    def _slice(
        self, random: np.random.Generator, start: float, stop: float, size: int, last_ads: Array
    ) -> pl.DataFrame:
        opens = random.random(size) < 1 / self.world.session_rows
        opens[0] = True
        session, firsts = np.cumsum(opens) - 1, np.flatnonzero(opens)
        user, site = (
            _draw(random, self._activity, size)[session],
            _draw(random, np.cumsum(1 / np.arange(2, 52)), size)[session],
        )
        gaps = np.cumsum(random.exponential(90, size))
        time = start + (random.uniform(0, stop - start, size)[session] + gaps - gaps[firsts][session]) % (stop - start)
        ad = _draw(random, np.cumsum(self._budget * (self.alive(start) + 1e-9)), size)
        ad = np.where(random.random(size) < 0.2, ad[firsts][session], ad)  # some ads follow the user around
        order = np.argsort(time)
        session_effect = random.normal(0, 0.3, size)[session][order]
        user, site, time, ad = user[order], site[order], time[order].round(3), ad[order]

        repeats = pl.DataFrame({"user": user, "ad": ad}).select(pl.col("ad").cum_count().over("user", "ad") - 1)
        fatigue = repeats.to_series().to_numpy() + (last_ads[user] == ad[:, None]).sum(axis=1)
        last_ads[user, random.integers(4, size=size)] = ad
        slot, hour = random.integers(4, size=size), (time // 3600 % 24).astype(int)
        probability = self.probabilities(Occasions(user, site, slot, hour, session_effect), ad, fatigue, start)
        clicked = random.random(size) < probability
        delay = self.world.click_delay_seconds * random.lognormal(0, 1, size)
        return pl.DataFrame(
            {
                "time": time,
                "user_id": self.users["user_id"].gather(user),
                "ad_id": self.ads["ad_id"].gather(ad),
                "site": site,
                "slot": slot,
                "hour": hour,
                "connection": random.integers(3, size=size),
                "clicked": clicked.astype(np.int8),
                "click_time": pl.Series(np.where(clicked, (time + delay).round(3), np.nan), nan_to_null=True),
                "probability": probability,
            }
        )

    def write(self, folder: Path, truth: bool = True) -> Path:
        """Write the log, its side tables and a config, and return the config's path. `truth` keeps `probability`."""
        folder.mkdir(parents=True, exist_ok=True)
        self.users.write_parquet(folder / "users.parquet")
        self.ads.write_parquet(folder / "ads.parquet")
        tables = (frame.drop([] if truth else ["probability"]).to_arrow() for frame in self.impressions())
        first = next(tables)
        with pyarrow.parquet.ParquetWriter(folder / "impressions.parquet", first.schema) as writer:
            for table in itertools.chain([first], tables):
                writer.write_table(table)
        (folder / "clickprior.toml").write_text(CONFIG)
        return folder / "clickprior.toml"


def _draw(random: np.random.Generator, cumulative: Array, size: int) -> Array:
    return np.searchsorted(cumulative, random.uniform(0, cumulative[-1], size))


def _joined(values: Array) -> pl.Series:
    return pl.Series(values).cast(pl.List(pl.String)).list.join("|")
