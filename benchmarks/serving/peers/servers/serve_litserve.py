"""LitServe: one HTTP process and one inference worker, with or without batching."""

import os

import litserve
import numpy as np
import scorer
from fastapi import Response


class DeepFM(litserve.LitAPI):
    def setup(self, device: str) -> None:
        self.network = scorer.load(os.environ["PEER_NETWORK"])

    def decode_request(self, request):  # LitServe would parse the body by an annotation here.
        return scorer.as_rows(request["ids"])

    def predict(self, ids: np.ndarray) -> np.ndarray:
        return self.network(ids)

    def encode_response(self, probabilities: np.ndarray):
        return Response(scorer.as_json(probabilities), media_type="application/json")


class BatchedDeepFM(DeepFM):
    def batch(self, requests: list[np.ndarray]) -> list[np.ndarray]:
        return requests  # They may differ in length, so they cannot be stacked.

    def predict(self, requests: list[np.ndarray]) -> list[np.ndarray]:
        ends = np.cumsum([len(ids) for ids in requests])
        return np.split(self.network(np.concatenate(requests)), ends[:-1])

    def unbatch(self, replies: list[np.ndarray]) -> list[np.ndarray]:
        return replies


if __name__ == "__main__":
    if os.environ["PEER_BATCHING"] == "1":
        api = BatchedDeepFM(api_path="/score", max_batch_size=8, batch_timeout=0.005)
    else:
        api = DeepFM(api_path="/score")
    litserve.LitServer(api, accelerator="cpu", timeout=False, fast_queue=True).run(
        host=scorer.HOST,
        port=os.environ["PEER_PORT"],
        log_level="warning",
        access_log=False,
        generate_client_file=False,
    )
