"""The routes."""

import asyncio
import gc
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from importlib import metadata
from typing import Annotated, Any

from fastapi import Body, FastAPI, HTTPException, Response
from fastapi.responses import JSONResponse, PlainTextResponse
from pydantic import GetPydanticSchema
from starlette.convertors import PathConvertor, register_url_convertor
from starlette.types import ASGIApp, Receive, Scope, Send

from clickprior import schemas
from clickprior.bodies import Listing
from clickprior.errors import Unavailable
from clickprior.http import pages
from clickprior.http.access import Access
from clickprior.http.logs import request_id
from clickprior.http.metrics import Metrics, Upkeep
from clickprior.http.route import Handler, JsonRoute, Parser, PlainRoute, RouteContext
from clickprior.scoring.request import ScoringRequest
from clickprior.service import Service
from clickprior.settings import Settings
from clickprior.store import names
from clickprior.store.base import Store

STORE_PROBE_SECONDS = 0.5
_AD = {"id": "a2", "topic": "3", "tags": ["3", "8"]}
_VIEWER = {"user": {"id": "u1", "age": "2"}, "context": {"site": "1"}}


def _sent_as(kind: type[schemas.Request]) -> GetPydanticSchema:
    return GetPydanticSchema(lambda _, schema_of: schema_of(kind))


_EVENTS = [{"type": "impression", "id": "i1", **_VIEWER, "ad": "a1"}, {"type": "click", "id": "i1"}]
Score = Annotated[ScoringRequest, _sent_as(schemas.ScoreRequest), Body(examples=[{**_VIEWER, "ads": ["a1", _AD]}])]
Ads = Annotated[Listing, _sent_as(schemas.AdsRequest), Body(examples=[{"ads": [_AD]}])]
Users = Annotated[Listing, _sent_as(schemas.UsersRequest), Body(examples=[{"users": [_VIEWER["user"]]}])]
Events = Annotated[Listing, _sent_as(schemas.EventsRequest), Body(examples=[{"events": _EVENTS}])]
_REFUSALS: dict[int | str, dict[str, Any]] = {
    401: {"model": schemas.Refusal, "description": "The key is missing or wrong"},
    403: {"model": schemas.Refusal, "description": "The key cannot write, or the caller or the host name is foreign"},
    408: {"model": schemas.Refusal, "description": "The body took too long to arrive"},
    413: {"model": schemas.Refusal, "description": "The body is too large"},
    422: {"model": schemas.Invalid, "description": "A field is wrong, and nothing was done"},
    503: {"model": schemas.Refusal, "description": "Send it again after `Retry-After` seconds"},
}


class _AnyId(PathConvertor):
    regex = "(?s:.*)"  # slashes and line breaks too


register_url_convertor("id", _AnyId())


class App(FastAPI):
    """Routes are added with `json_route` or `plain_route`, and neither has a default for `access`."""

    def __init__(self, context: RouteContext, **options: Any) -> None:
        # FastAPI's own pages would be routes that declare no access.
        super().__init__(openapi_url=None, docs_url=None, redoc_url=None, **options)
        self._context = context
        self._direct: dict[tuple[str, str], ASGIApp] = {}

    def json_route(
        self, method: str, path: str, *, access: Access, parse: Parser | None = None, **options: Any
    ) -> Callable[[Handler], None]:
        """A route of the API. Its handler gets what `parse` makes of the body, then the path's parameters by name."""

        def add(handler: Handler) -> None:
            responses = _REFUSALS | options.pop("responses", {})
            route = JsonRoute(
                path, handler, self._context, access, parse, methods=[method], responses=responses, **options
            )
            self.router.routes.append(route)
            if not route.param_convertors:
                self._direct[method, path] = route.app

        return add

    def plain_route(self, path: str, *, access: Access, **options: Any) -> Callable[[Handler], None]:
        """A page or a probe: a GET that is never shed, and is left out of the metrics."""

        def add(handler: Handler) -> None:
            self.router.routes.append(PlainRoute(path, handler, self._context, access, methods=["GET"], **options))

        return add

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """The API's routes handle their own errors, so those with a fixed path skip the router if nothing is added."""
        direct = None if self.user_middleware else self._direct.get((scope.get("method", ""), scope.get("path", "")))
        await (direct or super().__call__)(scope, receive, send)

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

    context = RouteContext(settings, service.meter)
    app = App(context, title="clickprior", version=metadata.version("clickprior"), lifespan=lifespan)
    _add_api(app, service)
    _add_catalogue(app, service)
    _add_probes(app, service, metrics)
    _add_pages(app, settings)
    return app


def _add_api(app: App, service: Service) -> None:
    @app.json_route(
        "POST", "/score", access=Access.SCORING_KEY, parse=ScoringRequest.parse, response_model=schemas.ScoreResponse
    )
    async def score(body: Score) -> dict[str, Any]:
        """Click probabilities for one user and the candidate ads. Scoring changes no count."""
        scored = await service.score(body)
        return scored.as_plain(request_id.get())

    @app.json_route("POST", "/events", access=Access.API_KEY, parse=partial(Listing.parse, schemas.EventsRequest))
    async def events(body: Events) -> schemas.EventsResponse:
        """Log and count impressions and clicks. An event counts once however often it is sent."""
        return await service.events(body)

    @app.json_route("POST", "/explain", access=Access.SCORING_KEY, parse=ScoringRequest.parse)
    async def explain(body: Score) -> schemas.ExplainResponse:
        """Scores, with what moved each, each count's prior and posterior, and each id's share of VELF's prior."""
        return await service.explain(body, request_id.get())

    @app.json_route("GET", "/model", access=Access.SCORING_KEY)
    async def model() -> schemas.ModelResponse:
        """The versions in use, the fields that they expect, and how their scores have turned out."""
        return await service.describe()


def _add_catalogue(app: App, service: Service) -> None:
    @app.json_route("PUT", "/ads", access=Access.API_KEY, parse=partial(Listing.parse, schemas.AdsRequest))
    async def ads(body: Ads) -> schemas.StoredResponse:
        """Add or replace catalogue entries."""
        return await service.put_ads(body)

    @app.json_route("PUT", "/users", access=Access.API_KEY, parse=partial(Listing.parse, schemas.UsersRequest))
    async def users(body: Users) -> schemas.StoredResponse:
        """Add or replace users' attributes."""
        return await service.put_users(body)

    not_found = {404: {"model": schemas.Refusal, "description": "The catalogue has no such ad"}}

    @app.json_route("GET", "/ads/{id:id}", access=Access.SCORING_KEY, responses=not_found)
    async def get_ad(id: str) -> schemas.AdResponse:
        """The ad's id and attributes."""
        return schemas.AdResponse(dict(await service.get_ad(id)))

    @app.json_route("DELETE", "/ads/{id:id}", access=Access.API_KEY)
    async def delete_ad(id: str) -> schemas.DeletedResponse:
        """Remove an ad from the catalogue. Its counts stay."""
        return await service.delete_ad(id)


def _add_probes(app: App, service: Service, metrics: Metrics) -> None:
    @app.plain_route("/healthz", access=Access.PUBLIC)
    async def healthz() -> dict[str, str]:
        """The process answers."""
        return {"status": "ok"}

    @app.plain_route("/readyz", access=Access.PUBLIC, responses={503: _REFUSALS[503]})
    async def readyz() -> dict[str, str]:
        """A model is loaded. A store that is down does not fail this, because scoring goes on without it."""
        if (live := service.rollout.active.live) is None:
            raise HTTPException(503, "No model is live yet. GET /model says why.", {"Retry-After": "1"})
        return {"status": "ready", "model_version": live.version}

    @app.plain_route(
        "/metrics",
        access=Access.SCORING_KEY,
        response_class=PlainTextResponse,
        responses={401: _REFUSALS[401], 403: _REFUSALS[403]},
    )
    async def prometheus() -> Response:
        """Prometheus metrics, summed over this server's workers."""
        watch = service.watch
        model, store_up = await asyncio.gather(service.describe(), _answers(service.store))
        content = metrics.render(
            model, Upkeep(store_up, watch.behind, watch.may_evict, await service.backlog.measure())
        )
        return PlainTextResponse(content, media_type="text/plain; version=0.0.4")


async def _answers(store: Store) -> bool:
    try:
        await asyncio.wait_for(store.read([names.METADATA]), STORE_PROBE_SECONDS)
    except Unavailable, TimeoutError:
        return False
    return True


def _add_pages(app: App, settings: Settings) -> None:
    @app.plain_route("/", access=Access.PUBLIC, include_in_schema=False)
    async def status() -> Response:
        return pages.status()

    @app.plain_route("/docs", access=Access.PUBLIC, include_in_schema=False)
    async def docs() -> Response:
        return pages.docs(app.title)

    @app.plain_route("/assets/{name}", access=Access.PUBLIC, include_in_schema=False)
    async def asset(name: str) -> Response:
        return pages.asset(name)

    @app.plain_route("/openapi.json", access=Access.PUBLIC, include_in_schema=False)
    async def openapi() -> Response:
        return JSONResponse(app.openapi())

    page = {"content": {"text/html": {"schema": {"type": "string"}}}}
    not_found = {"model": schemas.Refusal, "description": "The model store has no such report"}

    @app.plain_route(
        "/models/{version}/report",
        access=Access.SCORING_KEY,
        response_class=Response,  # so that the refusals are described as JSON
        responses={200: page, 401: _REFUSALS[401], 403: _REFUSALS[403], 404: not_found, 503: _REFUSALS[503]},
    )
    async def report(version: str) -> Response:
        """The report that training wrote for a version."""
        return await asyncio.to_thread(pages.report, settings.model_store, version)
