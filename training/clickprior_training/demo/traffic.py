"""The demo's visitors: the simulated world, carried on against the running service."""

import itertools
import secrets
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import httpx
import numpy as np

from clickprior.client import Client
from clickprior.errors import ClickpriorError
from clickprior.schemas import Attributes, Click, Impression
from clickprior_training.demo.simulator import DEMO, Simulator

NEW_AD = {"id": "new-ad", "topic": "3", "format": "1"}
NEW_AD_RATE = 0.08
"""Far above what its attributes suggest, so that its score can be watched rising."""
NEW_AD_EVERY = 25
"""No model can foresee that rate, so the ad gets few visits, or its clicks would decide the version's calibration."""
EXAMPLE = {
    "user": {"id": "u1", "age": "2"},
    "context": {"site": "1", "slot": "0", "hour": "12", "connection": "1"},
    "ads": ["a1", "a2", NEW_AD["id"]],
}
VISITS_PER_SECOND = 25
HOUR_VISITS, AUDIENCE_HOURS = 1000, 3
"""The world's last hour is played again and again, and after this many times the users give way to strangers like them.

Otherwise they would meet the same few ads far more often than in the log, and be scored as tired of them.
"""


def wait_for(url: str) -> None:
    while True:
        with suppress(httpx.HTTPError):
            httpx.get(f"{url}/readyz", trust_env=False).raise_for_status()
            return
        time.sleep(0.1)


class Visit(NamedTuple):
    user: Attributes
    context: Attributes
    ad: str
    probability: float  # the truth


def visits(end_time: float, random: np.random.Generator) -> Iterator[Visit]:
    simulator = Simulator(replace(DEMO, end_time=end_time))
    users = {user["id"]: user for user in simulator.users.rename({"user_id": "id"}).iter_rows(named=True)}
    for audience in itertools.count():
        frames = [simulator.latest(random, HOUR_VISITS) for _ in range(AUDIENCE_HOURS)]
        rows = (row for frame in frames for row in frame.iter_rows(named=True))
        for number, row in enumerate(rows):
            user = users[row["user_id"]]
            if audience:
                user = user | {"id": f"{user['id']}-{audience}"}
            context = {name: row[name] for name in ("site", "slot", "hour", "connection")}
            visit = Visit(user, context, row["ad_id"], row["probability"])
            yield visit if number % NEW_AD_EVERY else visit._replace(ad=NEW_AD["id"], probability=NEW_AD_RATE)


def send(url: str, key: str | None) -> None:
    random = np.random.default_rng()
    with Client(url, key) as client, suppress(ClickpriorError):
        client.put_ads([NEW_AD])
        for visit in visits(time.time(), random):
            event_id = secrets.token_hex(8)
            answer = client.score(visit.user, [visit.ad], visit.context)
            events: list[Impression | Click] = [answer.impression(0, event_id)]
            if random.random() < visit.probability:
                events.append(Click(type="click", id=event_id))
            client.send(events)
            time.sleep(1 / VISITS_PER_SECOND)
