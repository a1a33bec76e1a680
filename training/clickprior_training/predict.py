"""Scoring a log with a published version. Nothing here needs torch."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from clickprior.errors import InputError
from clickprior.models.model import Model
from clickprior_training.config import Config
from clickprior_training.logs.reader import LogReader
from clickprior_training.logs.sorted_log import SortedLog
from clickprior_training.progress import Progress, quiet
from clickprior_training.replay.scoring import for_model, replayed, scores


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
