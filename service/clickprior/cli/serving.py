"""The commands that start the service."""

import threading
from pathlib import Path
from typing import Annotated

import typer

from clickprior.cli.options import changes_models, with_settings
from clickprior.settings import Settings

_SERVING = (
    "event_log",
    "host",
    "port",
    "workers",
    "api_key",
    "scoring_key",
    "no_api_key",
    "deadline_ms",
    "max_in_flight",
    "dedupe_hours",
)


@with_settings(*_SERVING)
def serve(settings: Settings) -> None:
    """Serve the live version, and follow promotions."""
    from clickprior.http import server

    server.check(settings)
    server.serve(settings)


@with_settings("event_log", "dedupe_hours")
@changes_models
def prepare(
    settings: Settings,
    config: Annotated[
        Path | None, typer.Argument(envvar="CLICKPRIOR_CONFIG", help="Without it, a log is simulated.")
    ] = None,
) -> None:
    """Train a first version and backfill the store, unless a version is live already."""
    from clickprior.cli import console
    from clickprior_training import prepare as first_model

    console.say(first_model.prepare(config, settings, console.progress))


@with_settings(*_SERVING, defaults={"model_store": "demo/model_store", "data_dir": Path("demo/data")})
@changes_models
def demo(
    settings: Settings,
    traffic: Annotated[bool, typer.Option(help="Send simulated traffic, so that the status page is alive.")] = True,
) -> None:
    """Simulate an ad log, train, backfill and serve. Its files go in ./demo, apart from your own."""
    from clickprior.cli import console
    from clickprior.http import server
    from clickprior_training import prepare as first_model
    from clickprior_training.demo import traffic as demo_traffic

    server.check(settings)
    console.say(first_model.prepare(None, settings, console.progress))
    url = _own_url(settings)
    if traffic and settings.scoring_key and not settings.api_key:
        console.say("No traffic is simulated, because a scoring key cannot send events. Set CLICKPRIOR_API_KEY too.")
        traffic = False

    def visit() -> None:
        demo_traffic.wait_for(url)
        print(f"\nOpen {url}, or try:\n\n  {_curl(settings, demo_traffic.EXAMPLE)}\n", flush=True)
        if traffic and first_model.simulated_config(settings).exists():
            demo_traffic.send(url, settings.api_key)

    threading.Thread(target=visit, daemon=True).start()
    server.serve(settings)


def _own_url(settings: Settings) -> str:
    host = "127.0.0.1" if settings.host == "0.0.0.0" else settings.host
    if ":" in host:
        host = f"[{host}]"
    return f"http://{host}:{settings.port}"


def _curl(settings: Settings, body: object) -> str:
    """It names the key's variable, so that the key itself is not printed."""
    import orjson

    words = ["curl", f"{_own_url(settings)}/score", "-H 'Content-Type: application/json'"]
    if settings.api_key or settings.scoring_key:
        variable = "CLICKPRIOR_API_KEY" if settings.api_key else "CLICKPRIOR_SCORING_KEY"
        words.append(f'-H "Authorization: Bearer ${variable}"')
    words.append(f"-d '{orjson.dumps(body).decode()}'")
    return " ".join(words)
