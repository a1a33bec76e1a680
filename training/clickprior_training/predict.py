"""Scoring a log with a published version. Nothing here needs torch."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

from clickprior.arrays import Floats
from clickprior.errors import InputError
from clickprior.models.model import Model
from clickprior_training.config import Config
from clickprior_training.history.table import History
from clickprior_training.logs.named_columns import NamedColumns
from clickprior_training.logs.reader import LogReader
from clickprior_training.logs.sorted_log import SortedLog
from clickprior_training.progress import Progress, quiet
from clickprior_training.replay.scoring import for_model, replayed, scores
from clickprior_training.starting import starting_point


def predict(
    config: Config,
    model: Model,
    out: Path,
    progress: Progress = quiet,
    history: History | None = None,
    keep: Sequence[str] = (),
) -> int:
    """Write the columns to `keep` and `score`, in the log's row order, and return the number of rows."""
    if {".csv", ".tsv", ".json", ".jsonl", ".txt"} & {suffix.lower() for suffix in out.suffixes}:
        raise InputError(f"--out {out}: scores are written as Parquet. Name the file .parquet.")
    if "score" in keep:
        raise InputError("--keep score: the new scores have that name. Rename the log's column, or leave it out.")
    kept = NamedColumns(config, keep) if keep else None
    out.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".clickprior-", dir=out.parent) as folder:
        reader = LogReader(for_model(config, model))
        log = SortedLog(reader, progress)
        delay_seconds = config.counts.delay_seconds
        start = starting_point(history, model, log, delay_seconds, progress)
        start.notice.log()
        ordered = np.memmap(Path(folder, "scores"), np.float32, "w+", shape=log.size)
        with progress("Scoring", log.size) as advance:
            for rows, found in scores(model, replayed(model, log, range(log.size), delay_seconds, start.opening)):
                ordered[rows.number] = found
                advance(len(found))
        of_rows = ordered[~np.concatenate(reader.repeats)] if reader.repeats else ordered
        table = _beside(kept, of_rows, Path(folder)) if kept else pl.LazyFrame({"score": of_rows})
        table.sink_parquet(draft := Path(folder, "out"))
        draft.replace(out)
    return len(of_rows)


def _beside(kept: NamedColumns, ordered: Floats, folder: Path) -> pl.LazyFrame:
    """The pieces wait on disk. Where files give a column different types, it gets one that holds them all."""
    pieces, start = [], 0
    for frame in kept.frames():
        stop = start + frame.rows.height
        piece = frame.rows[kept.names].with_columns(score=pl.Series(ordered[start:stop]))
        piece.write_parquet(path := folder / f"{start}.parquet")
        pieces.append(pl.scan_parquet(path, glob=False))
        start = stop
    return pl.concat(pieces, how="vertical_relaxed")
