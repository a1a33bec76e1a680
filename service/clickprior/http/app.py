"""The routes."""

import asyncio
import gc
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib import metadata, resources
from typing import Annotated, Any

from fastapi import Body, FastAPI, HTTPException, Request, Response
from fastapi.responses import HTMLResponse, PlainTextResponse
from pydantic import GetPydanticSchema
from starlette.types import ASGIApp, Receive, Scope, Send

from clickprior import schemas
from clickprior.http.logs import request_id
from clickprior.http.metrics import Metrics
from clickprior.http.route import Door, JsonRoute
from clickprior.scoring.request import ScoringRequest
from clickprior.service import Service
from clickprior.settings import Settings

_AD = {"id": "a2", "topic": "3", "tags": ["3", "8"]}
_VIEWER = {"user": {"id": "u1", "age": "2"}, "context": {"site": "1"}}
_AS_SENT = GetPydanticSchema(lambda _, schema_of: schema_of(schemas.ScoreRequest))
Score = Annotated[ScoringRequest, _AS_SENT, Body(examples=[{**_VIEWER, "ads": ["a1", _AD]}])]
Ads = Annotated[schemas.AdsRequest, Body(examples=[{"ads": [_AD]}])]
Events = Annotated[
    schemas.EventsRequest,
    Body(
        examples=[
            {"events": [{"type": "impression", "id": "i1", **_VIEWER, "ad": "a1"}, {"type": "click", "id": "i1"}]}
        ]
    ),
]
_REFUSALS: dict[int | str, dict[str, Any]] = {
    401: {"model": schemas.Refusal, "description": "The key is missing or wrong"},
    403: {"model": schemas.Refusal, "description": "The key cannot write, or the caller is a foreign web page"},
    413: {"model": schemas.Refusal, "description": "The body is too large"},
    422: {"model": schemas.Invalid, "description": "A field is wrong, and nothing was done"},
    503: {"model": schemas.Refusal, "description": "Send it again after `Retry-After` seconds"},
}
_PAGE_POLICY = "default-src 'none'; script-src 'self'; style-src 'unsafe-inline'; connect-src 'self'; img-src data:"


class App(FastAPI):
    door: Door
    direct: dict[tuple[str, str], ASGIApp]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """The API's routes handle their own errors, so they are entered without the middleware and the router."""
        scope["app"] = self
        await self.direct.get((scope.get("method", ""), scope.get("path", "")), super().__call__)(scope, receive, send)

    def openapi(self) -> dict[str, Any]:
        schema = super().openapi()
        schema["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        return schema | {"security": [{"key": []}, {}]}


def create_app(settings: Settings | None = None) -> App:
    settings = settings or Settings()
    service = Service(settings)
    metrics = Metrics(service.meter)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        async with service.running():
            reporting = asyncio.create_task(metrics.keep_reporting())
            gc.collect()
            gc.freeze()  # or every full collection walks all that has been imported
            gc.set_threshold(20_000)  # requests make no cycles, and a batch of events makes thousands of objects
            sys.setswitchinterval(0.0005)  # the longest that a request waits for a thread that loads a model
            yield
            reporting.cancel()

    app = App(title="clickprior", version=metadata.version("clickprior"), lifespan=lifespan, redoc_url=None)
    app.door = Door(settings, service.meter)

    async def score(body: Score) -> dict[str, Any]:
        """Click probabilities for one user and the candidate ads. Scoring changes no count."""
        version, scores, degraded, ignored = await service.score(body)
        answer = {"request_id": request_id.get(), "model_version": version, "scores": scores, "degraded": degraded}
        return answer | {"ignored": ignored} if ignored else answer

    async def events(body: Events) -> schemas.EventsResponse:
        """Log and count impressions and clicks. An event counts once however often it is sent."""
        return await service.events(body)

    async def ads(body: Ads) -> schemas.AdsResponse:
        """Add or replace catalogue entries."""
        return await service.put_ads(body)

    async def explain(body: Score) -> schemas.ExplainResponse:
        """Scores, with each count's prior and posterior and each id's share of VELF's prior."""
        return await service.explain(body, request_id.get())

    async def model() -> schemas.ModelResponse:
        """The versions in use, the fields that they expect, and how their scores have turned out."""
        return await service.describe()

    routes: list[tuple[str, Any, Any]] = [
        ("POST", score, schemas.ScoreResponse),
        ("POST", events, schemas.EventsResponse),
        ("PUT", ads, schemas.AdsResponse),
        ("POST", explain, schemas.ExplainResponse),
        ("GET", model, schemas.ModelResponse),
    ]
    for method, endpoint, response in routes:
        app.router.add_api_route(
            f"/{endpoint.__name__}",
            endpoint,
            methods=[method],
            response_model=response,
            responses=_REFUSALS,
            route_class_override=JsonRoute,
        )
    own = [route for route in app.routes if isinstance(route, JsonRoute)]
    app.direct = {(method, route.path): route.app for route in own for method in route.methods or ()}

    @app.get("/healthz")
    async def healthz() -> dict[str, str]:
        """The process answers."""
        return {"status": "ok"}

    @app.get("/readyz", responses={503: _REFUSALS[503]})
    async def readyz() -> dict[str, str]:
        """A model is loaded. A store that is down does not fail this, because scoring goes on without it."""
        if (live := service.rollout.active.live) is None:
            raise HTTPException(503, "No model is live yet. GET /model says why.", {"Retry-After": "1"})
        return {"status": "ready", "model_version": live.version}

    @app.get("/metrics", response_class=PlainTextResponse, responses={401: _REFUSALS[401], 403: _REFUSALS[403]})
    async def prometheus(request: Request) -> Response:
        """Prometheus metrics, summed over this server's workers."""
        app.door.access.check(dict(request.scope["headers"]), writes=False)
        return PlainTextResponse(metrics.render(await service.describe()), media_type="text/plain; version=0.0.4")

    page = resources.files("clickprior.http")

    @app.get("/", include_in_schema=False)
    async def status() -> Response:
        return HTMLResponse((page / "status.html").read_bytes(), headers={"Content-Security-Policy": _PAGE_POLICY})

    @app.get("/status.js", include_in_schema=False)
    async def status_script() -> Response:
        return Response((page / "status.js").read_bytes(), media_type="text/javascript")

    return app
