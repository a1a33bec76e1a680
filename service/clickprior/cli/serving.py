"""The commands that start the service."""

import json
import threading
from pathlib import Path
from typing import Annotated

import typer

from clickprior.cli.options import (
    ApiKey,
    DataDir,
    DedupeHours,
    EventLog,
    Host,
    Models,
    NoApiKey,
    Port,
    RedisUrl,
    Workers,
    option,
)
from clickprior.settings import Settings


def serve(
    host: Host = "127.0.0.1",
    port: Port = 8000,
    workers: Workers = 1,
    model_store: Models = Settings.model_store,
    data_dir: DataDir = Settings.data_dir,
    redis_url: RedisUrl = None,
    event_log: EventLog = None,
    api_key: ApiKey = None,
    scoring_key: Annotated[str | None, option("scoring-key", "May score and read, but not write.")] = None,
    no_api_key: NoApiKey = False,
    deadline_ms: Annotated[
        float, option("deadline-ms", "How long scoring waits for the store before it answers degraded.", min=1)
    ] = Settings.deadline_ms,
    max_in_flight: Annotated[
        int, option("max-in-flight", "Requests that a worker holds for each route. More get a 503.", min=1)
    ] = Settings.max_in_flight,
    dedupe_hours: DedupeHours = Settings.dedupe_hours,
) -> None:
    """Serve the live version, and follow promotions."""
    from clickprior.http import server

    settings = Settings(
        model_store, data_dir, redis_url, event_log, api_key, scoring_key, deadline_ms, max_in_flight, dedupe_hours
    )
    server.check(settings, host, port, no_api_key)
    server.serve(settings, host, port, workers)


def prepare(
    config: Annotated[
        Path | None, typer.Argument(envvar="CLICKPRIOR_CONFIG", help="Without it, a log is simulated.")
    ] = None,
    model_store: Models = Settings.model_store,
    data_dir: DataDir = Settings.data_dir,
    redis_url: RedisUrl = None,
) -> None:
    """Train a first version and backfill the store, unless a version is live already."""
    from clickprior.cli import console
    from clickprior_training import prepare as first_model

    console.say(first_model.prepare(config, Settings(model_store, data_dir, redis_url), console.progress))


def demo(
    host: Host = "127.0.0.1",
    port: Port = 8000,
    model_store: Models = "demo/model_store",
    data_dir: DataDir = Path("demo/data"),
    redis_url: RedisUrl = None,
    api_key: ApiKey = None,
    no_api_key: NoApiKey = False,
    traffic: Annotated[bool, typer.Option(help="Send simulated traffic, so that the status page is alive.")] = True,
) -> None:
    """Simulate an ad log, train, backfill and serve. Its files go in ./demo, apart from your own."""
    from clickprior.cli import console
    from clickprior.http import server
    from clickprior_training import prepare as first_model
    from clickprior_training.demo import traffic as demo_traffic

    settings = Settings(model_store, data_dir, redis_url, api_key=api_key)
    server.check(settings, host, port, no_api_key)
    console.say(first_model.prepare(None, settings, console.progress))
    url = f"http://{'127.0.0.1' if host == '0.0.0.0' else f'[{host}]' if ':' in host else host}:{port}"

    def visit() -> None:
        demo_traffic.wait_for(url)
        key = ' -H "Authorization: Bearer $CLICKPRIOR_API_KEY"' if api_key else ""
        body = json.dumps(demo_traffic.EXAMPLE)
        print(
            f"\nOpen {url}, or try:\n\n  curl {url}/score -H 'Content-Type: application/json'{key} -d '{body}'\n",
            flush=True,
        )
        if traffic and first_model.simulated_config(settings).exists():
            demo_traffic.send(url, api_key)

    threading.Thread(target=visit, daemon=True).start()
    server.serve(settings, host, port, workers=1)
