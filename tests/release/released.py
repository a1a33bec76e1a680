"""Sets up what the first release left behind, and reads a service's answers through its public interface."""

import json
import shutil
import sqlite3
import tarfile
import time
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path

import polars as pl

from tests.support.processes import Redis, Server, run

FIXTURES = Path(__file__).parent / "format_1"
PATIENT = ("--deadline-ms", "5000")
"""No answer may depend on how busy the machine is."""


@cache
def recorded():
    """What the release was sent and asked, and what it answered."""
    return json.loads((FIXTURES / "answers.json").read_text())


class Installation:
    """A folder with the release's log, models and data. None is in its default place, so the options matter."""

    def __init__(self, folder, redis_url=None):
        self.folder = folder
        self.config = folder / "log" / "clickprior.toml"
        self.model_store = folder / "versions"
        self.data_dir = folder / "state"
        self.options = ["--model-store", str(self.model_store), "--data-dir", str(self.data_dir)]
        if redis_url:
            self.options += ["--redis-url", redis_url]

    def run(self, *arguments):
        return run(*arguments, *self.options, cwd=self.folder)

    def serve(self, *options, **environment):
        return Server(self.folder, *PATIENT, *self.options, *options, **environment)


@contextmanager
def upgraded(folder, store, with_counts=True):
    """An installation of the release on "sqlite" or "redis", as today's code finds it after an upgrade."""
    if store == "sqlite":
        installation = unpack(folder, None, with_counts)
        installation.run("migrate")
        yield installation
    else:
        with Redis(folder) as redis:
            installation = unpack(folder, redis, with_counts)
            installation.run("migrate")
            yield installation


def unpack(folder, redis=None, with_counts=True):
    """Wall-clock times are moved on, as if the release had only just stopped. Events keep their own timestamps."""
    installation = Installation(folder, redis.url if redis else None)
    age_seconds = time.time() - recorded()["written_at"]
    stored = folder / "archive"
    with tarfile.open(FIXTURES / "stored.tar.xz") as archive:
        archive.extractall(stored, filter="data")
    shutil.copytree(stored / "log", installation.config.parent, copy_function=shutil.copy)
    shutil.copytree(stored / "model_store", installation.model_store, copy_function=shutil.copy)
    event_log = stored / ("redis" if redis else "sqlite") / "log"
    _restore_event_log(event_log, installation.data_dir / "log", age_seconds)
    if with_counts and redis:
        _restore_redis(stored / "redis.parquet", redis.client)
    elif with_counts:
        _restore_sqlite(stored / "sqlite" / "counts.sqlite", installation.data_dir, age_seconds)
    shutil.rmtree(stored)
    return installation


def _restore_event_log(source, target, age_seconds):
    """A file's folder and its name say when it was begun, so they move on with its records."""
    for path in source.glob("*/v1/*/*.jsonl"):
        topic = path.relative_to(source).parts[0]
        nanoseconds, writer = path.name.split("-")
        begun_nanoseconds = int(nanoseconds) + round(age_seconds * 1e9)
        day = time.strftime("%Y-%m-%d", time.gmtime(begun_nanoseconds / 1e9))
        folder = target / topic / "v1" / day
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / f"{begun_nanoseconds}-{writer}").open("w") as file:
            for line in path.read_text().splitlines():
                record = json.loads(line)
                record["received"] += age_seconds
                print(json.dumps(record, separators=(",", ":")), file=file)


def _restore_sqlite(source, data_dir, age_seconds):
    path = shutil.copy(source, data_dir)
    with closing(sqlite3.connect(path)) as database:
        database.execute("UPDATE records SET expires = expires + ?", [age_seconds])
        database.commit()


def _restore_redis(source, client):
    pipeline = client.pipeline(transaction=False)
    for name, value, ttl_milliseconds in pl.read_parquet(source).iter_rows():
        pipeline.set(name, value, px=ttl_milliseconds if ttl_milliseconds > 0 else None)
    pipeline.execute()


def scores_of(server, requests):
    answers = [server.post("/score", request) for request in requests]
    assert not any(answer["degraded"] for answer in answers)
    return [answer["scores"] for answer in answers]


def counts_of(server, requests):
    """For each request: the impressions and clicks that `/explain` gives, by party and key."""
    found = []
    for request in requests:
        answer = server.post("/explain", request)
        parties = {"user": answer["user"]} | {f"ad {ad['id']}": ad for ad in answer["ads"]}
        counts = {}
        for name, party in parties.items():
            for count in party["counts"]:
                counts[f"{name}: {count['key']}"] = {"impressions": count["impressions"], "clicks": count["clicks"]}
        found.append(counts)
    return found


def outcomes_of(server):
    return server.http.get("/model").json()["live"]["outcomes"]


def released_part(answer, released):
    """The answer without the keys that later releases have added, at any depth."""
    if isinstance(answer, dict) and isinstance(released, dict):
        return {key: released_part(answer[key], released[key]) for key in released if key in answer}
    if isinstance(answer, list) and isinstance(released, list) and len(answer) == len(released):
        return [released_part(*pair) for pair in zip(answer, released, strict=True)]
    return answer
