"""An event log of format `v1`: nested JSON Lines, each stamped with the store that counted it."""

import time
from collections.abc import Iterator
from itertools import islice
from typing import Any

import polars as pl
from msgspec import DecodeError, json

from clickprior import files
from clickprior.attributes.values import as_text, as_user_id
from clickprior.errors import InputError
from clickprior.events.event_log import EventLog
from clickprior.settings import Settings
from clickprior.store.catalogue import ADS
from clickprior_training.history import catalogue_table
from clickprior_training.history.folding import Folded, add_events, return_to_tail
from clickprior_training.history.matching import OBJECTS
from clickprior_training.history.settling import EVENT
from clickprior_training.history.table import History
from clickprior_training.migration.store import counted_mark

BATCH_EVENTS = 300_000


def migrate_event_log(settings: Settings) -> bool:
    """Whether there was one. Its files go once all are in the history, and reading them twice adds nothing."""
    system, root, _ = files.locate(settings.event_log_url)
    folders = [folder for topic in ("ads", "events") if system.exists(folder := f"{root}/{topic}/v1")]
    if not folders:
        return False
    catalogue_table.add_records(settings, ADS, _records(system, f"{root}/ads/v1"))
    folded, waiting = Folded(History.of(settings).created()), pl.DataFrame(schema=EVENT)
    stores = {record["store"] for record in _records(system, f"{root}/events/v1")}
    counted = {store for store in stores if folded.history.mark(counted_mark(store))}
    for inherited, own in ((True, counted), (False, stores - counted)):
        records = _records(system, f"{root}/events/v1") if own else iter([])
        events = (_flat(record, settings.dedupe_hours * 3600) for record in records if record["store"] in own)
        while batch := list(islice(events, BATCH_EVENTS)):
            frame = pl.DataFrame(batch, schema=EVENT)
            folded, waiting = add_events(folded, pl.concat([waiting, frame]), inherited=inherited)
    return_to_tail(EventLog(settings.event_log_url, "events"), waiting.filter(pl.col("closes") > time.time()))
    for folder in folders:
        system.rm(folder, recursive=True)
    return True


def _records(system: Any, folder: str) -> Iterator[dict[str, Any]]:
    """A last line without its end was never acknowledged."""
    for path in sorted(path for path in system.find(folder) if path.endswith(".jsonl")):
        with system.open(path) as file:
            for number, line in enumerate(file, 1):
                try:
                    if line.endswith(b"\n"):
                        yield json.decode(line)
                except DecodeError, UnicodeError:
                    raise InputError(f"{path}, line {number}: is damaged. Restore it, or delete the line.") from None


def _flat(record: dict[str, Any], dedupe_seconds: float) -> dict[str, Any]:
    event = {name: record.get(name) for name in ("type", "id", "timestamp", "received", "score", "model_version")}
    event |= {"closes": round(record["received"] + max(1, dedupe_seconds), 3), "sure": False}
    if record["type"] == "impression":
        objects = {name: dict(record.get(name) or {}) for name in OBJECTS}
        event["user_id"] = as_user_id(objects["user"].pop("id", None)) or None
        event["ad_id"] = as_text(objects["ad"].pop("id", None)) or None
        event |= {name: json.encode(attributes).decode() for name, attributes in objects.items()}
        event["position"] = None if record.get("position") is None else min(record["position"], 2**31 - 1)
    return event
