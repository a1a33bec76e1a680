"""The demo's visitors: the simulated world, carried on against the running service."""

import secrets
import time
from contextlib import suppress
from dataclasses import replace

import httpx
import numpy as np

from clickprior.client import Client
from clickprior.errors import ClickpriorError
from clickprior.schemas import Click, Impression
from clickprior_training.demo.simulator import DEMO, Simulator

NEW_AD = {"id": "new-ad", "topic": "3", "format": "1"}
NEW_AD_RATE = 0.12
"""Far above what its attributes suggest, so that its score can be watched rising."""
EXAMPLE = {
    "user": {"id": "u1", "age": "2"},
    "context": {"site": "1", "slot": "0", "hour": "12", "connection": "1"},
    "ads": ["a1", "a2", NEW_AD["id"]],
}
VISITS_PER_SECOND = 25


def wait_for(url: str) -> None:
    while True:
        with suppress(httpx.HTTPError):
            httpx.get(f"{url}/readyz", trust_env=False).raise_for_status()
            return
        time.sleep(0.1)


def send(url: str, key: str | None) -> None:
    simulator, random = Simulator(replace(DEMO, end_time=time.time())), np.random.default_rng()
    users = {user["id"]: user for user in simulator.users.rename({"user_id": "id"}).iter_rows(named=True)}
    with Client(url, key) as client, suppress(ClickpriorError):
        client.put_ads([NEW_AD])
        while True:
            visits = simulator.latest(random, VISITS_PER_SECOND * 40).sample(fraction=1, shuffle=True)
            for number, visit in enumerate(visits.iter_rows(named=True)):
                ad, rate = (NEW_AD["id"], NEW_AD_RATE) if number % 10 == 0 else (visit["ad_id"], visit["probability"])
                user = users[visit["user_id"]]
                context = {name: visit[name] for name in ("site", "slot", "hour", "connection")}
                event_id = secrets.token_hex(8)
                events: list[Impression | Click] = [client.score(user, [ad], context).impression(0, event_id)]
                if random.random() < rate:
                    events.append(Click(type="click", id=event_id))
                client.send(events)
                time.sleep(1 / VISITS_PER_SECOND)
