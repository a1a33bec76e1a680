"""Simulated logs, and their rows as requests and events."""

import json

import polars as pl

from clickprior.counts.cells import lifetime_totals
from clickprior.events.event_log import EventLog
from clickprior.store import with_store
from clickprior.store.totals import read_total
from clickprior_training.config import load_config
from clickprior_training.demo.simulator import Simulator, World

CONTEXT = ("site", "slot", "hour", "connection")


class Log:
    def __init__(self, folder, world=None):
        if world:
            Simulator(world).write(folder)
        self.folder, self.path = folder, folder / "clickprior.toml"
        self.config = load_config(self.path)
        self.rows = pl.read_parquet(folder / "impressions.parquet").with_row_index("row")
        users = pl.read_parquet(folder / "users.parquet").rename({"user_id": "id"})
        self.users = {user["id"]: user for user in users.iter_rows(named=True)}

    def part(self, folder, rows, extra="", **log_keys):
        """The path of a config like this log's, for other rows."""
        folder.mkdir(parents=True, exist_ok=True)
        rows.write_parquet(folder / "impressions.parquet")
        text = self.path.read_text().replace('table = "', f'table = "{self.folder}/')
        text = text.replace("[log]\n", "[log]\n" + "".join(f"{key} = {value!r}\n" for key, value in log_keys.items()))
        (folder / "clickprior.toml").write_text(text + extra)
        return folder / "clickprior.toml"

    def viewer(self, row):
        return {"user": self.users[row["user_id"]], "context": {name: row[name] for name in CONTEXT}}

    def request(self, row):
        return {**self.viewer(row), "ads": [row["ad_id"]], "timestamp": row["time"]}

    def events(self, rows):
        """In the order in which they happened."""
        events = []
        for row in rows.iter_rows(named=True):
            own = {"id": f"i{row['row']}", "timestamp": row["time"]}
            events.append({"type": "impression", **own, **self.viewer(row), "ad": row["ad_id"]})
            if row["clicked"]:
                events.append({"type": "click", **own, "timestamp": row["click_time"]})
        return sorted(events, key=lambda event: event["timestamp"])


def small_world(**changes):
    return World(**{"rows": 24_000, "users": 500, "ads": 160, "days": 6} | changes)


def impression(number, user="u1", ad="a1", **more):
    return {"type": "impression", "id": f"e{number}", "user": {"id": user}, "ad": ad, **more}


def click(number, **more):
    return {"type": "click", "id": f"e{number}", **more}


def tally(response):
    return response["accepted"], response["duplicates"]


def totals(settings):
    """Impressions and clicks in the store."""
    return lifetime_totals(with_store(settings, read_total)[0], shared=True)


def logged_events(settings):
    """The lines of the tail."""
    tail = EventLog(settings.event_log_url, "events")
    return [json.loads(line) for file in tail.seal() for line in tail.content(file).splitlines()]
