"""The ways to ask a bare peer for scores: each one's request, its reply, and the program that repeats it."""

import struct
import subprocess
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import httpx
import numpy as np
import orjson
from benchmarks.serving import load

from .network import ADS, random_ids
from .servers.scorer import HOST

REQUESTS = 2_000
SCORES_BYTES = 4 * ADS
INFER = "/v2/models/deepfm/infer"


class Ports(NamedTuple):
    http: int
    grpc: int


@dataclass(frozen=True)
class HttpRoute:
    name: str
    path: str
    body: Callable[[np.ndarray], bytes]
    scores: Callable[[bytes], object]
    headers: dict[str, str] = field(default_factory=lambda: {"Content-Type": "application/json"})

    def ask(self, ports: Ports, ids: np.ndarray) -> object:
        url = f"http://{HOST}:{ports.http}{self.path}"
        reply = httpx.post(url, content=self.body(ids), headers=self.headers, trust_env=False)
        return self.scores(reply.raise_for_status().content)

    def write_load(self, file: Path) -> None:
        random = np.random.default_rng(0)
        headers = "".join(f"{name}: {value}\r\n" for name, value in self.headers.items())
        head = f"POST {self.path} HTTP/1.1\r\nHost: localhost\r\n{headers}".encode()
        bodies = (self.body(random_ids(random)) for _ in range(REQUESTS))
        requests = (b"%bContent-Length: %d\r\n\r\n%b" % (head, len(body), body) for body in bodies)
        file.write_bytes(b"".join(b"%d\n%b" % (len(request), request) for request in requests))

    def per_second(self, ports: Ports, file: Path, seconds: int) -> float:
        return load.repeat(ports.http, file, seconds)


class GrpcRoute:
    """The Open Inference Protocol with raw tensors. h2load has one body, which can only flatter the peer."""

    name = "gRPC"
    method = "/inference.GRPCInferenceService/ModelInfer"

    def ask(self, ports: Ports, ids: np.ndarray) -> object:
        command = ["nghttp", "--data", "-", *load.GRPC_HEADERS, f"http://{HOST}:{ports.grpc}{self.method}"]
        reply = subprocess.run(command, input=_grpc_message(ids), capture_output=True, check=True, timeout=10)
        return _last_scores(reply.stdout)

    def write_load(self, file: Path) -> None:
        file.write_bytes(_grpc_message(random_ids(np.random.default_rng(0))))

    def per_second(self, ports: Ports, file: Path, seconds: int) -> float:
        return load.repeat_grpc(ports.grpc, self.method, file, SCORES_BYTES, seconds)


Route = HttpRoute | GrpcRoute


def json_route(name: str, path: str) -> HttpRoute:
    return HttpRoute(name, path, lambda ids: orjson.dumps({"ids": ids.ravel().tolist()}), orjson.loads)


def raw_route(name: str, path: str) -> HttpRoute:
    return HttpRoute(name, path, np.ndarray.tobytes, _last_scores, {"Content-Type": "application/octet-stream"})


def _last_scores(reply: bytes) -> np.ndarray:
    """Every binary reply ends with its tensor."""
    return np.frombuffer(reply[-SCORES_BYTES:], np.float32)


def _tensor(ids: np.ndarray, **content: object) -> dict[str, object]:
    return {"inputs": [{"name": "ids", "datatype": "INT64", "shape": ids.shape, **content}]}


def _binary_tensor_head(ids: np.ndarray) -> bytes:
    inputs = _tensor(ids, parameters={"binary_data_size": ids.nbytes})
    return orjson.dumps(inputs | {"parameters": {"binary_data_output": True}})


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + _varint(number // 128)


def _protobuf_field(number: int, content: bytes) -> bytes:
    return _varint(number << 3 | 2) + _varint(len(content)) + content


def _grpc_message(ids: np.ndarray) -> bytes:
    """A ModelInferRequest: `model_name`, `inputs` (`name`, `datatype`, `shape`) and `raw_input_contents`."""
    shape = b"".join(map(_varint, ids.shape))
    tensor = _protobuf_field(1, b"ids") + _protobuf_field(2, b"INT64") + _protobuf_field(3, shape)
    message = _protobuf_field(1, b"deepfm") + _protobuf_field(5, tensor) + _protobuf_field(7, ids.tobytes())
    return struct.pack(">?I", False, len(message)) + message


GRPC = GrpcRoute()
TENSOR = HttpRoute(
    "JSON",
    INFER,
    lambda ids: orjson.dumps(_tensor(ids, data=ids.ravel().tolist())),
    lambda reply: orjson.loads(reply)["outputs"][0]["data"],
)
BINARY_TENSOR = HttpRoute(
    "binary tensors",
    INFER,
    lambda ids: _binary_tensor_head(ids) + ids.tobytes(),
    _last_scores,
    {"Inference-Header-Content-Length": str(len(_binary_tensor_head(random_ids(np.random.default_rng(0)))))},
)
