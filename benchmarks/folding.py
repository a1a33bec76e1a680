"""How fast the event log is folded into the history, and what it takes there: python -m benchmarks.folding [ROWS]

The service's own intake writes a simulated log's events, with the users' and the ads' attributes.
"""

import sys
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl
from benchmarks.commands import WORLD
from tests.support.logs import Log

from clickprior.bodies import Listing
from clickprior.events.cataloguing import Cataloguer
from clickprior.events.event_log import EventLog
from clickprior.events.intake import Intake
from clickprior.schemas import MAX_EVENTS
from clickprior.settings import Settings
from clickprior.store import with_store
from clickprior.store.base import Store
from clickprior.store.catalogue import ADS
from clickprior.store.watch import Watch
from clickprior_training.backfill import backfill
from clickprior_training.history.folding import fold

FOLDS = 3
"""The first meets an empty history. The others have repeats to look for, and clicks to join."""


async def put_ads(settings: Settings, log: Log, store: Store) -> None:
    ads = pl.read_parquet(log.folder / "ads.parquet").rename({"ad_id": "id"})
    cataloguer = Cataloguer(settings.event_log_url, store)
    await cataloguer.put(ADS, Listing.of(ads.to_dicts()), log.config.fields)
    cataloguer.close()


async def send(settings: Settings, log: Log, events: list[dict[str, object]], store: Store) -> None:
    await (watch := Watch(store, settings)).look()
    intake = Intake(settings, store, lambda changed: None, watch.is_sure)
    for start in range(0, len(events), MAX_EVENTS):
        await intake.events(Listing.of(events[start : start + MAX_EVENTS]), log.config.fields)
    await intake.close()


def as_a_client_sends(log: Log) -> list[dict[str, object]]:
    """With ids and scores that are as hard to compress as real ones."""
    events = log.events(log.rows)
    ids = log.rows["row"].hash().to_list()
    scores = log.rows["probability"].cast(pl.Float32).to_list()
    for event in events:
        row = int(event["id"].removeprefix("i"))
        event["id"] = f"{ids[row]:016x}"
        if event["type"] == "impression":
            event |= {"score": scores[row], "model_version": "20260101-120000-9f3a"}
    return events


def measure(home: Path, rows: int) -> None:
    log = Log(home / "simulated", replace(WORLD, rows=rows))
    settings = Settings.read((), {"model_store": str(home / "model_store"), "data_dir": home / "data"})
    with_store(settings, partial(put_ads, settings, log))
    backfill(None, settings)
    events, tail_bytes = as_a_client_sends(log), 0
    for number in range(FOLDS):
        part = events[len(events) * number // FOLDS : len(events) * (number + 1) // FOLDS]
        with_store(settings, partial(send, settings, log, part))
        tail_bytes += EventLog(settings.event_log_url, "events").waiting_bytes()
        started = time.perf_counter()
        history = fold(settings).history
        print(f"Fold {number + 1}: {len(part):,} events, {len(part) / (time.perf_counter() - started):,.0f} a second")
        backfill(None, settings)
    assert history.size == rows
    on_disk = sum(path.stat().st_size for path in Path(history.table_url).rglob("*") if path.is_file())
    print(f"An impression takes {tail_bytes / rows:,.0f} bytes in the event log.")
    print(f"In the history it takes {history.files['size_bytes'].sum() / rows:,.1f} bytes,", end=" ")
    print(f"and {on_disk / rows:,.1f} with the table's log and the replaced files that are not yet deleted.")


def main() -> None:
    with TemporaryDirectory() as home:
        measure(Path(home), int(sys.argv[1]) if sys.argv[1:] else WORLD.rows)


if __name__ == "__main__":
    main()
