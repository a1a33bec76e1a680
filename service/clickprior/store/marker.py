"""A small file beside the history that says how far a store was last brought. A worker needs no more of the history."""

from pathlib import Path

from msgspec import Struct, json

from clickprior import files
from clickprior.counts.keys import Key


class Marker(Struct):
    history: str | None  # its id
    batch: int
    keys: list[Key]  # so that a store that is lost comes back with them


def read_marker(history_url: str) -> Marker | None:
    system, path, _ = files.locate(_url(history_url))
    try:
        return json.decode(system.cat_file(path), type=Marker)
    except FileNotFoundError:
        return None


def write_marker(history_url: str, marker: Marker) -> None:
    system, path, local = files.locate(_url(history_url))
    if local:
        files.replace(Path(path), json.encode(marker))
    else:
        system.pipe_file(path, json.encode(marker))


def _url(history_url: str) -> str:
    return f"{history_url}/store.json"
