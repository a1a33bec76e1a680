"""Times FuxiCTR's DeepFM under the BARS recipe, and writes a run for each seed to FOLDER/fuxictr_timing.json.

The clock covers building and training the model. Imports, encoding the rows and scoring the test rows are outside it.
"""

import json
import time

from common import THREADS, Log
from run_fuxictr import BARS, Batches, DeepFM, train, use_threads
from sklearn.metrics import roc_auc_score

SEEDS = 3


def timed(log: Log, seed: int) -> dict[str, float]:
    inputs = log.network_inputs(BARS["min_count"])
    cpu, wall = time.process_time(), time.perf_counter()
    model = train(DeepFM, log, inputs, BARS, seed)
    run = {"cpu_seconds": time.process_time() - cpu, "wall_seconds": time.perf_counter() - wall}
    scores = model.predict(Batches(inputs, log.held_out, log.batch_size))
    labels, cut = log.labels[log.held_out], log.spec["validation_rows"]
    run["validation_auc"] = float(roc_auc_score(labels[:cut], scores[:cut]))
    run["test_auc"] = float(roc_auc_score(labels[cut:], scores[cut:]))
    print(f"FuxiCTR DeepFM, seed {seed}: {run}", flush=True)
    return run


if __name__ == "__main__":
    use_threads()
    log = Log.from_command_line()
    runs = [timed(log, seed) for seed in range(SEEDS)]
    (log.folder / "fuxictr_timing.json").write_text(json.dumps({"threads": THREADS, "runs": runs}))
