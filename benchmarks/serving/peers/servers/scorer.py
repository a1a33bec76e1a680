"""The ONNX Runtime session that every peer runs, and the conversions on either side of it."""

import os
from collections.abc import Callable

import numpy as np
import orjson

HOST = "127.0.0.1"
FIELDS = 22


def load(network: str) -> Callable[[np.ndarray], np.ndarray]:
    """Return a one-thread function from int64 ids [ads, FIELDS] to probabilities [ads]."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Read on import.
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(network, options, providers=["CPUExecutionProvider"])
    return lambda ids: session.run(None, {"ids": ids})[0]


def as_rows(flat_ids: list[int]) -> np.ndarray:
    """Ids travel as one flat list, which is quicker to parse and convert than a list of rows."""
    return np.fromiter(flat_ids, np.int64, len(flat_ids)).reshape(-1, FIELDS)


def as_json(probabilities: np.ndarray) -> bytes:
    return orjson.dumps(probabilities, option=orjson.OPT_SERIALIZE_NUMPY)
