"""Model servers that run a bare DeepFM on encoded ids, for the serving benchmark to compare with."""

import numpy as np
import orjson

from .network import build_network, network_seconds, random_ids
from .peer import Peer

__all__ = ["EMPTY_ROUTE", "PEERS", "Peer", "build_network", "network_seconds", "random_ids"]


def _flat_body(ids: np.ndarray) -> bytes:
    return orjson.dumps({"ids": ids.ravel().tolist()})


def _tensor_body(ids: np.ndarray) -> bytes:
    """A request in the Open Inference Protocol."""
    tensor = {"name": "ids", "datatype": "INT64", "shape": ids.shape, "data": ids.ravel().tolist()}
    return orjson.dumps({"inputs": [tensor]})


def _tensor_scores(reply: bytes) -> list[float]:
    return orjson.loads(reply)["outputs"][0]["data"]


_FLAT = {"path": "/score", "body": _flat_body, "scores": orjson.loads}
# A handler that the peer only hosts: it skips the peer's request validation and inference path.
_CUSTOM = {**_FLAT, "path": "/custom/score"}
_TENSOR = {"path": "/v2/models/deepfm/infer", "body": _tensor_body, "scores": _tensor_scores}

PEERS = {
    peer.name: peer
    for peer in (
        Peer("BentoML", "bentoml", "serve_bentoml", **_FLAT),
        Peer("BentoML, custom route", "bentoml", "serve_bentoml", **_CUSTOM),
        Peer("LitServe", "litserve", "serve_litserve", **_FLAT),
        Peer("LitServe, batching", "litserve", "serve_litserve", **_FLAT, batching=True),
        Peer("MLServer", "mlserver", "serve_mlserver", **_TENSOR),
        Peer("MLServer, custom route", "mlserver", "serve_mlserver", **_CUSTOM),
        Peer("PyTriton", "nvidia-pytriton", "serve_pytriton", **_TENSOR),
        Peer("PyTriton, batching", "nvidia-pytriton", "serve_pytriton", **_TENSOR, batching=True),
    )
}
EMPTY_ROUTE = Peer("Empty FastAPI route", "fastapi", "serve_empty", **_FLAT, runs_network=False)
