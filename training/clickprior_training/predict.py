"""Scoring a log with a published version. Nothing here needs torch."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet

from clickprior.arrays import Array, Floats, take
from clickprior.attributes.fields import SideValues
from clickprior.errors import InputError
from clickprior.models.model import Model
from clickprior_training.config import Config
from clickprior_training.logs.reader import LogReader
from clickprior_training.logs.rows import Rows
from clickprior_training.logs.sorted_log import SortedLog
from clickprior_training.progress import Progress, quiet
from clickprior_training.replay.replay import Replay, Window

WINDOW_ROWS, BATCH_ROWS = 32_768, 256  # a batch's activations stay in the processor's cache


def for_model(config: Config, model: Model) -> Config:
    """The config's log, read for the model's fields."""
    return config.changed({**model.features.spec.fields.model_dump(), "counts": {"keys": []}})


def replayed(model: Model, log: SortedLog, rows: range, delay_seconds: float) -> Iterator[Window]:
    """These rows, with the counts that the model reads."""
    spec = model.features.spec
    replay = Replay(log, model.features.keys, delay_seconds, read_keys=spec.keys if spec.priors or spec.history else [])
    return replay.windows(rows.start, rows.stop, WINDOW_ROWS)


def scores(model: Model, windows: Iterable[Window]) -> Iterator[tuple[Rows, Floats]]:
    """Other threads run the network while this one replays."""

    def score(window: Window) -> tuple[Rows, Floats]:
        firsts, slots = _distinct(window.rows.ad)
        summaries, found = model.ad_tower(take(window.rows.ad, firsts)), []
        for start in range(0, len(slots), BATCH_ROWS):
            rows, readings = take(window, own := slice(start, start + BATCH_ROWS))
            views, pair_counts = (
                model.viewer_tower(rows.viewer, readings),
                model.features.pair_counts.encode(readings.counts),
            )
            found.append(model.combine(views, np.arange(len(rows.time)), summaries, slots[own], pair_counts))
        return window.rows, np.concatenate(found)

    threads = pl.thread_pool_size()
    with ThreadPoolExecutor(threads) as pool:
        running: deque[Future[tuple[Rows, Floats]]] = deque()
        for window in windows:
            running.append(pool.submit(score, window))
            if len(running) > threads:
                yield running.popleft().result()
        yield from (future.result() for future in running)


def _distinct(ads: SideValues) -> tuple[Array, Array]:
    """A row for each ad that differs from the others in anything, and each row's place among those."""
    words = np.hstack([part.reshape(len(part), -1).view(np.uint32) for part in map(np.ascontiguousarray, ads)])
    mixed = words @ np.random.default_rng(0).integers(2**64, size=words.shape[1], dtype=np.uint64)
    return np.unique(mixed, return_index=True, return_inverse=True)[1:]


def predict(config: Config, model: Model, out: Path, progress: Progress = quiet) -> int:
    """Write the column `score` in the log's row order, and return its length."""
    if {".csv", ".tsv", ".json", ".jsonl", ".txt"} & {suffix.lower() for suffix in out.suffixes}:
        raise InputError(f"--out {out}: scores are written as Parquet. Name the file .parquet.")
    out.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".clickprior-", dir=out.parent) as folder:
        log = SortedLog(LogReader(for_model(config, model)), progress)
        ordered = np.memmap(Path(folder, "scores"), np.float32, "w+", shape=log.size)
        with progress("Scoring", log.size) as advance:
            for rows, found in scores(model, replayed(model, log, range(log.size), config.counts.delay_seconds)):
                ordered[rows.number] = found
                advance(len(found))
        pyarrow.parquet.write_table(pa.table({"score": ordered}), draft := Path(folder, "out"), use_dictionary=False)
        draft.replace(out)
    return log.size
