"""PyTriton: Triton's HTTP and gRPC servers in front of a Python function."""

import os
import sysconfig

import numpy as np
import scorer
from pytriton.decorators import batch
from pytriton.model_config import DynamicBatcher, ModelConfig, Tensor
from pytriton.triton import Triton, TritonConfig

network = scorer.load(os.environ["PEER_NETWORK"])


@batch
def infer(ids: np.ndarray) -> dict[str, np.ndarray]:
    return {"probabilities": network(ids)[:, None]}


if __name__ == "__main__":
    # Triton's Python backend links to this interpreter's shared library.
    libraries = [sysconfig.get_config_var("LIBDIR"), os.environ.get("LD_LIBRARY_PATH")]
    os.environ["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, libraries))
    server = TritonConfig(
        http_address=scorer.HOST,
        http_port=int(os.environ["PEER_PORT"]),
        http_thread_count=1,
        grpc_address=scorer.HOST,
        grpc_port=int(os.environ["PEER_GRPC_PORT"]),
        allow_metrics=False,
    )
    # Triton always merges the requests that are already queued; with a delay it also waits for more.
    delay_microseconds = 2_000 if os.environ["PEER_BATCHING"] == "1" else 0
    batcher = DynamicBatcher(max_queue_delay_microseconds=delay_microseconds)
    with Triton(config=server) as triton:
        triton.bind(
            model_name="deepfm",
            infer_func=infer,
            inputs=[Tensor(name="ids", dtype=np.int64, shape=(scorer.FIELDS,))],
            outputs=[Tensor(name="probabilities", dtype=np.float32, shape=(1,))],
            config=ModelConfig(max_batch_size=1_600, batcher=batcher),
            strict=False,
        )
        triton.serve()
