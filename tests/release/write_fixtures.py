"""Writes `format_1/`: what the first release stored, what it answered, and what its documents said.

Run it with the release (commit 243f552) installed, never with later code. From the project's folder:

    python -m tests.release.write_fixtures FOLDER_OF_THE_RELEASES_SOURCE

    stored.tar.xz    log/          a simulated log and its config
                     model_store/  a live DeepFM, and a Wide & Deep in int8 to roll back to
                     sqlite/       a data folder with the embedded store and its event log
                     redis/        a data folder with the event log of the same traffic on Redis
                     redis.parquet each name in Redis, its value, and the milliseconds that it had left
    answers.json     requests, and the release's answers, which were the same on both stores
    documented.toml  the commands and examples of the release's documents
"""

import json
import re
import shutil
import sqlite3
import sys
import tarfile
import time
from contextlib import closing
from pathlib import Path

import polars as pl

from tests.release.released import FIXTURES, PATIENT, counts_of, outcomes_of, scores_of
from tests.support.processes import Redis, Server, run, wait_until

WORK = Path("/tmp/clickprior-release")
"""The manifests keep the log's absolute path, so it is one that says nothing of the machine."""
STORED = WORK / "stored"
CONFIG = STORED / "log" / "clickprior.toml"
LOG_END = 1_767_225_600
ASKED_AT = LOG_END + 7200

CONFIG_TEXT = """\
[log]
path = "impressions.parquet"
time = "time"
label = "clicked"
click_time = "click_time"
position = "slot"

[user]
id = "user_id"
table = "users.parquet"
categories = ["age", "region"]
numbers = ["account_days"]
lists = {{ interests = "|" }}

[ad]
id = "ad_id"
table = "ads.parquet"
categories = ["campaign", "topic"]
numbers = ["price"]
lists = {{ tags = "|" }}

[context]
categories = ["site", "hour"]

[counts]
keys = [["campaign"], ["site"], ["user_id", "topic"]]

[model]
name = "{backbone}"
embedding_size = 4
hidden = [16, 8]
int8 = {int8}

[training]
seed = {seed}
max_epochs = 2
"""


def write_log():
    folder = CONFIG.parent
    run("simulate", folder, "--rows", 3000, "--users", 150, "--ads", 40, "--days", 4)
    impressions = pl.read_parquet(folder / "impressions.parquet")
    impressions.drop("probability").write_parquet(folder / "impressions.parquet")


def train(model_store, backbone, int8=False, seed=0):
    CONFIG.write_text(CONFIG_TEXT.format(backbone=backbone, int8=json.dumps(int8), seed=seed))
    return run("train", CONFIG, "--model-store", model_store, cwd=WORK).stdout.split()[-1]


def train_in_int8(model_store):
    """On so few validation rows, whether int8 passes its check depends on the seed."""
    for seed in range(10):
        version = train(model_store, "wide_deep", int8=True, seed=seed)
        if "int8 is on" in (model_store / version / "metrics.json").read_text():
            return version
        shutil.rmtree(model_store)
    raise RuntimeError("No seed kept int8.")


def commonest(column):
    values = pl.read_parquet(CONFIG.parent / "impressions.parquet")[column]
    return values.value_counts().sort("count", column, descending=True)[column].head(3).to_list()


def backfilled_ad(ad_id):
    table = pl.read_parquet(CONFIG.parent / "ads.parquet")
    row = table.row(by_predicate=pl.col("ad_id") == ad_id, named=True)
    attributes = {name: row[name] for name in ("campaign", "topic", "price")}
    return {"id": ad_id, **attributes, "tags": row["tags"].split("|")}


def impression(name, seconds, **fields):
    return {"type": "impression", "id": name, "timestamp": LOG_END + seconds, **fields}


def click(name, seconds):
    return {"type": "click", "id": name, "timestamp": LOG_END + seconds}


def plan(versions):
    """What is sent to the service, and what it is asked."""
    users = [{"id": name, "age": 2, "region": 5} for name in commonest("user_id")]
    users[0] |= {"account_days": 120.5, "interests": {"3": 0.5, "8": 0.2}}
    users.append({"id": "newcomer", "age": 4, "interests": ["1", "7"]})
    kept, other, replaced = commonest("ad_id")
    original = backfilled_ad(replaced)
    campaign = backfilled_ad(kept)["campaign"]
    put = [
        {"id": replaced, "campaign": campaign, "topic": original["topic"] + 1, "price": 99.5, "tags": ["3", "8"]},
        {"id": "put", "campaign": campaign, "topic": 2, "price": 5.25, "tags": ["1"]},
        {"id": "put-without-campaign", "topic": 3},
    ]
    inline = {"id": "inline", "campaign": campaign, "topic": 1, "price": 12.0, "tags": ["2", "5"]}
    without_campaign = {"id": "inline-without-campaign", "topic": 4}
    ads = [kept, other, replaced, "put", "put-without-campaign", inline, without_campaign]
    context = {"site": 1, "hour": 1}

    events = []
    for number in range(56):
        name, seconds = f"shown-{number}", 600 + 30 * number
        user, ad = users[number % len(users)], ads[number % len(ads)]
        event = impression(name, seconds, user=user, context=context, ad=ad, position=number % 3)
        if number % 3:
            version = versions["live" if number % 3 == 1 else "earlier"]
            event |= {"score": (number + 10) / 1000, "model_version": version}
        events.append(event)
        if number % 5 == 0:
            events.append(click(name, seconds + 20))
    unusual = [
        impression("without-site", 2400, user=users[0], context={"hour": 1}, ad=kept),
        impression("without-user", 2430, context=context, ad=kept),
        click("without-user", 2440),
        click("waiting", 2520),
    ]
    repeats = events[:4]
    return {
        "versions": versions,
        "put_ads": put,
        "replaced_ad": original,
        "backfilled_ad": backfilled_ad(kept),
        # The ads are put between these two, so the event log has one ad with both sets of attributes.
        "events_before_put": [impression("before-put", 300, user=users[1], context=context, ad=replaced)],
        "events": [*events, *unusual, *repeats],
        "awaited_impression": impression("waiting", 2500, user=users[0], context=context, ad=kept),
        "requests": [
            {"user": users[0], "context": context, "ads": ads, "timestamp": ASKED_AT},
            {"user": users[1], "context": {"hour": 1}, "ads": [kept, replaced], "timestamp": ASKED_AT},
            {"user": users[3], "context": context, "ads": ["put", "unknown"], "timestamp": ASKED_AT + 86_400},
            {"user": {}, "context": context, "ads": [kept, without_campaign], "timestamp": ASKED_AT},
        ],
    }


def fill(options, planned):
    run("backfill", CONFIG, *options)
    with Server(WORK, *PATIENT, *options) as server:
        server.send(planned["events_before_put"])
        server.http.put("/ads", json={"ads": planned["put_ads"]}).raise_for_status()
        assert server.send(planned["events"])["duplicates"] == 4
        assert server.send(planned["events"][:10])["accepted"] == 0


def ask(options, planned):
    """This changes the store, so it comes after the store has been copied."""
    requests, versions = planned["requests"], planned["versions"]
    with Server(WORK, *PATIENT, *options) as server:
        counts = counts_of(server, requests)
        live = {"scores": scores_of(server, requests), "outcomes": outcomes_of(server)}
        run("models", "rollback", *options)
        wait_until(lambda: server.http.get("/model").json()["model_version"] == versions["earlier"])
        earlier = {"scores": scores_of(server, requests), "outcomes": outcomes_of(server)}
    return {"counts": counts, "live": live, "earlier": earlier}


def options_for(store):
    """Each store works on its own copy of the models."""
    model_store = shutil.copytree(STORED / "model_store", WORK / store / "model_store")
    return ["--model-store", model_store, "--data-dir", WORK / store / "data"]


def keep_event_log(store):
    shutil.copytree(WORK / store / "data" / "log", STORED / store / "log")


def record_sqlite(planned):
    options = options_for("sqlite")
    fill(options, planned)
    keep_event_log("sqlite")
    with closing(sqlite3.connect(WORK / "sqlite" / "data" / "counts.sqlite")) as database:
        database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    shutil.copy(WORK / "sqlite" / "data" / "counts.sqlite", STORED / "sqlite")
    return ask(options, planned)


def record_redis(planned):
    with Redis(WORK) as redis:
        options = [*options_for("redis"), "--redis-url", redis.url]
        fill(options, planned)
        keep_event_log("redis")
        rows = [(name, redis.client.get(name), redis.client.pttl(name)) for name in sorted(redis.client.keys())]
        contents = pl.DataFrame(rows, ["name", "value", "ttl_milliseconds"], orient="row")
        # Left uncompressed, so that the archive finds the bytes that it shares with the SQLite file.
        contents.write_parquet(STORED / "redis.parquet", compression="uncompressed")
        return ask(options, planned)


def without_owner(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def write_archive():
    with tarfile.open(FIXTURES / "stored.tar.xz", "w:xz", preset=9) as archive:
        for path in sorted(STORED.iterdir()):
            archive.add(path, path.name, filter=without_owner)


def write_documented(source):
    def found(page, pattern):
        return re.findall(pattern, (source / page).read_text(), re.DOTALL)

    def blocks(page, language):
        return found(page, rf"```{language}\n(.*?)```")

    def named(names, texts):
        return dict(zip(names.split(), texts, strict=True))

    pages = {
        "readme": {"curl": blocks("README.md", "sh")[1], "response": blocks("README.md", "json")[0]},
        "your_own_log": named("prepare start score events predict", blocks("docs/your-own-log.md", "sh")),
        "http": named("score events ads explain", blocks("docs/http.md", "json")),
        "python": named("client scorer", blocks("docs/http.md", "python")),
        "examples": {"ad_server": (source / "examples" / "ad_server.py").read_text()},
        "config": {
            "example": blocks("docs/config.md", "toml")[0],
            "compare": blocks("docs/config.md", "console")[0].removeprefix("$ "),
        },
        "operating": named(
            "retrain_every list promote rollback shadow canary prune backfill retrain",
            found("docs/operating.md", r"`(clickprior [^`]+)`"),
        ),
    }
    lines = ["# Copied from the first release's documents by write_fixtures.py. Do not edit."]
    for page, texts in pages.items():
        lines.append(f"\n[{page}]")
        lines.extend(f"{name} = '''\n{text.strip()}\n'''" for name, text in texts.items())
    (FIXTURES / "documented.toml").write_text("\n".join(lines) + "\n")


def main(source):
    write_documented(source)
    WORK.mkdir()
    try:
        write_log()
        model_store = STORED / "model_store"
        versions = {"earlier": train_in_int8(model_store), "live": train(model_store, "deepfm")}
        run("models", "promote", versions["live"], "--model-store", model_store, cwd=WORK)
        planned = plan(versions)
        answers = record_sqlite(planned)
        assert record_redis(planned) == answers
        write_archive()
    finally:
        shutil.rmtree(WORK)
    recorded = {"written_at": time.time(), **planned, **answers}
    (FIXTURES / "answers.json").write_text(json.dumps(recorded, indent=1) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
