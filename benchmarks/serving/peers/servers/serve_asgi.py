"""The network behind uvicorn alone, on JSON and on the tensor's own bytes."""

import os

import asgi
import numpy as np
import orjson
import scorer

network = scorer.load(os.environ["PEER_NETWORK"])


async def score(body: bytes) -> bytes:
    return scorer.as_json(network(scorer.as_rows(orjson.loads(body)["ids"])))


async def score_raw(body: bytes) -> bytes:
    return network(np.frombuffer(body, np.int64).reshape(-1, scorer.FIELDS)).tobytes()


if __name__ == "__main__":
    asgi.serve({"/score": score, "/raw": score_raw})
