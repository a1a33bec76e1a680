"""The servers that clickprior is compared with."""

from .peer import Peer
from .routes import BINARY_TENSOR, GRPC, TENSOR, json_route, raw_route

BENTOML = Peer(
    "BentoML", "serve_bentoml", "bentoml", [json_route("JSON", "/score"), json_route("custom route", "/custom/score")]
)
LITSERVE = Peer("LitServe", "serve_litserve", "litserve", [json_route("JSON", "/score")])
MLSERVER = Peer("MLServer", "serve_mlserver", "mlserver", [json_route("custom route", "/custom/score"), TENSOR, GRPC])
PYTRITON = Peer("PyTriton", "serve_pytriton", "nvidia-pytriton", [TENSOR, BINARY_TENSOR, GRPC])
UVICORN = Peer("Bare uvicorn", "serve_asgi", None, [json_route("JSON", "/score"), raw_route("raw bytes", "/raw")])
BARE = {
    "bentoml": BENTOML,
    "litserve": LITSERVE,
    "litserve-batching": LITSERVE.with_batching(),
    "mlserver": MLSERVER,
    "pytriton": PYTRITON,
    "pytriton-batching": PYTRITON.with_batching(),
    "uvicorn": UVICORN,
}
"""They run the network on ids that are already encoded, and do nothing else."""
