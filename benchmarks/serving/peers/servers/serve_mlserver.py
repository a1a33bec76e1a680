"""MLServer: a custom runtime, behind both the inference protocol and a custom endpoint."""

import json
import os
from pathlib import Path

import orjson
import scorer
from fastapi import Request, Response
from mlserver import MLModel
from mlserver.handlers import custom_handler
from mlserver.types import InferenceRequest, InferenceResponse, ResponseOutput


class DeepFM(MLModel):
    async def load(self) -> bool:
        self.network = scorer.load(os.environ["PEER_NETWORK"])
        return True

    async def predict(self, payload: InferenceRequest) -> InferenceResponse:
        scores = self.network(scorer.as_rows(payload.inputs[0].data.root)).tolist()
        output = ResponseOutput(name="probabilities", datatype="FP32", shape=[len(scores), 1], data=scores)
        return InferenceResponse(model_name=self.name, outputs=[output])

    @custom_handler(rest_path="/custom/score")
    async def score(self, request: Request) -> Response:
        ids = scorer.as_rows(orjson.loads(await request.body())["ids"])
        return Response(scorer.as_json(self.network(ids)), media_type="application/json")


if __name__ == "__main__":
    server = {
        "host": scorer.HOST,
        "http_port": int(os.environ["PEER_PORT"]),
        "grpc_port": int(os.environ["PEER_GRPC_PORT"]),
        "parallel_workers": 0,  # On one core, a worker process only adds a hop.
        "debug": False,  # Also turns off the access log.
        "metrics_endpoint": None,
        "gzip_enabled": False,
    }
    model = {"name": "deepfm", "implementation": "serve_mlserver.DeepFM"}
    Path("settings.json").write_text(json.dumps(server))
    Path("model-settings.json").write_text(json.dumps(model))
    os.execvp("mlserver", ["mlserver", "start", "."])
