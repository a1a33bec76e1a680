"""Options that several commands take."""

from pathlib import Path
from typing import Annotated, Any

import typer


def option(name: str, text: str, **more: Any) -> Any:
    """An option that is also a CLICKPRIOR_* variable."""
    variable = "CLICKPRIOR_" + name.upper().replace("-", "_")
    return typer.Option(f"--{name}", envvar=variable, help=text, **more)


ConfigPath = Annotated[Path, typer.Argument(metavar="CONFIG", help="The log's TOML config; `init` writes one.")]
Models = Annotated[str, option("model-store", "The folder or s3:// URL of model versions.")]
DataDir = Annotated[Path, option("data-dir", "Holds the embedded store, the event log and working copies of models.")]
RedisUrl = Annotated[
    str | None, option("redis-url", "Redis, Valkey, Sentinel or Cluster. Without it: the embedded store.")
]
EventLog = Annotated[str | None, option("event-log", "A folder or s3:// URL for the event log, if not in --data-dir.")]
DedupeHours = Annotated[
    float, option("dedupe-hours", "How long an event's id is remembered, to refuse repeats and to join clicks.", min=0)
]
Device = Annotated[str, option("device", "Where to train: cpu, or cuda.")]
Host = Annotated[str, option("host", "The address to listen on. Any but loopback needs a key, or --no-api-key.")]
Port = Annotated[int, option("port", "The port to listen on.", min=1, max=65535)]
Workers = Annotated[int, option("workers", "Processes. One keeps one core busy.", min=1)]
ApiKey = Annotated[str | None, option("api-key", "May call everything. Prefer the variable: options show in `ps`.")]
NoApiKey = Annotated[bool, option("no-api-key", "Listen beyond loopback without a key.")]
