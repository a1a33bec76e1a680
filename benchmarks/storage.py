"""Redis's memory for a user and for an event id, by its own `used_memory`: python -m benchmarks.storage

Events are sent to the service's own intake, with the simulator's keys. Each kind of name is then deleted in turn.
"""

import uuid
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl
from tests.support.logs import Log
from tests.support.processes import Redis

from clickprior.bodies import Listing
from clickprior.counts.keys import USER, Keys, sides_for
from clickprior.events.intake import Intake
from clickprior.schemas import Event, EventsRequest, as_json
from clickprior.settings import Settings
from clickprior.store import with_store
from clickprior.store.base import Store
from clickprior.store.metadata import read_metadata
from clickprior_training.backfill import backfill
from clickprior_training.config import load_config
from clickprior_training.demo.simulator import World

USERS, IMPRESSIONS_EACH, EVENTS_PER_BATCH = 5000, 15, 1000
SLOT_BYTES = 16
"""In a table that is half full, as one is just after it has grown."""
WORLD = World(rows=300_000, users=15_000, ads=10_000, seed=4)


def served(event: Event) -> Event:
    return event | {"score": 0.031, "model_version": "20260101-120000-9f3a"} if "ad" in event else event


def with_uuids(event: Event) -> Event:
    as_uuid = partial(uuid.uuid5, uuid.NAMESPACE_OID)
    changed = served(event) | {"id": str(as_uuid(event["id"]))}
    return changed | {"user": event["user"] | {"id": str(as_uuid(event["user"]["id"]))}} if "ad" in event else changed


def freed_bytes(redis: Redis, names: list[bytes]) -> int:
    """Redis's tables of names shrink later or never, so these names' slots are added: one in each of two tables."""

    def used() -> int:
        memory = redis.client.info("memory")
        return int(memory["used_memory"] - memory["mem_clients_normal"])

    before = used()
    for start in range(0, len(names), 100):
        redis.client.delete(*names[start : start + 100])
    return before - used() + 2 * SLOT_BYTES * len(names)


def measure(log: Log, rows: pl.DataFrame, folder: Path, change: Callable[[Event], Event]) -> Iterator[str]:
    events = list(map(change, log.events(rows)))
    users = list({event["user"]["id"] for event in events if "ad" in event})

    async def send(store: Store) -> list[bytes]:
        """Returns the names of the users' records."""
        intake = Intake(settings, store, lambda changed: None, lambda metadata: True)
        for start in range(0, len(events), EVENTS_PER_BATCH):
            body = as_json({"events": events[start : start + EVENTS_PER_BATCH]})
            await intake.events(Listing.parse(EventsRequest, body), log.config.fields)
        await intake.close()
        metadata = await read_metadata(store)
        assert metadata
        viewer, ad = sides_for(metadata.keys)
        blank = [{"user": {"id": user}, "context": {}, "ad": {}} for user in users]
        cells = Keys(metadata.keys, viewer, ad).cells(viewer.read(blank).tokens, ad.read(blank).tokens)
        return metadata.names.records(cells[:, USER])

    with Redis(folder) as redis:
        settings = Settings(data_dir=folder / "data", redis_url=redis.url, event_log=None)
        backfill(load_config(log.part(folder, log.rows.head(100))), settings)  # for the keys and the catalogue
        records = with_store(settings, send)
        yield f"{freed_bytes(redis, records) / len(records):,.0f}"
        yield f"{freed_bytes(redis, redis.client.keys('cp{*}g??????e*')) / rows.height:,.1f}"
        entries = redis.client.keys("cp{????}u*")
        yield f"{freed_bytes(redis, entries) / len(entries):,.0f}"


def main() -> None:
    with TemporaryDirectory() as scratch:
        log = Log(Path(scratch), WORLD)
        later = log.rows.filter(~pl.col("user_id").is_in(log.rows["user_id"].head(100).to_list()))
        rows = later.filter(pl.len().over("user_id") >= IMPRESSIONS_EACH)
        rows = rows.filter(pl.int_range(pl.len()).over("user_id") < IMPRESSIONS_EACH)
        rows = rows.filter(pl.col("user_id").is_in(rows["user_id"].unique(maintain_order=True).head(USERS).to_list()))
        print(f"{rows['user_id'].n_unique():,} users with {IMPRESSIONS_EACH} impressions each, in bytes of Redis\n")
        print("| Impressions | A user's counts | An event id | A user's catalogue entry |\n|---|---|---|---|")
        kinds = {"As the log has them": dict, "With a score and a version": served, "And with UUIDs": with_uuids}
        for number, (name, change) in enumerate(kinds.items()):
            print(f"| {name} | {' | '.join(measure(log, rows, Path(scratch, str(number)), change))} |", flush=True)


if __name__ == "__main__":
    main()
