"""BentoML: one worker, behind both a service API and a mounted ASGI route."""

import os

import bentoml
import orjson
import scorer
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

network = scorer.load(os.environ["PEER_NETWORK"])


def reply(ids: list[int]) -> Response:
    return Response(scorer.as_json(network(scorer.as_rows(ids))), media_type="application/json")


async def custom_score(request: Request) -> Response:
    return reply(orjson.loads(await request.body())["ids"])


@bentoml.asgi_app(Starlette(routes=[Route("/score", custom_score, methods=["POST"])]), path="/custom")
@bentoml.service(workers=1, metrics={"enabled": False}, logging={"access": {"enabled": False}})
class DeepFM:
    # On one core, both the thread behind a plain `def` and adaptive batching cost more than they save.
    @bentoml.api
    async def score(self, ids: list[int]) -> list[float]:
        return reply(ids)


if __name__ == "__main__":
    address = ["--host", scorer.HOST, "--port", os.environ["PEER_PORT"]]
    service = ["serve_bentoml:DeepFM", "--working-dir", os.path.dirname(__file__)]
    os.execvp("bentoml", ["bentoml", "serve", *service, *address])
