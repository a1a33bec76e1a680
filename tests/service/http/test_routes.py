"""What a route declares."""

import asyncio

import httpx
import pytest
from starlette.middleware.gzip import GZipMiddleware

from clickprior.client import Client
from clickprior.errors import Unavailable
from clickprior.http.access import Access
from clickprior.http.app import App, create_app
from clickprior.http.route import RouteContext
from clickprior.meter import Meter
from clickprior.schemas import AdsRequest
from clickprior.settings import Settings
from tests.conftest import settings_in


def call(app, method, path, key="", **more):
    client = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://127.0.0.1")
    return asyncio.run(client.request(method, path, headers={"Authorization": f"Bearer {key}"}, **more))


def test_every_route_has_declared_its_access(tmp_path):
    app = create_app(settings_in(tmp_path).model_copy(update={"api_key": "full"}))
    declared = {(method, route.path): route.access for route in app.routes for method in route.methods}
    public = ["/", "/assets/{name}", "/healthz", "/readyz", "/docs", "/openapi.json"]
    assert declared == {
        ("POST", "/events"): Access.API_KEY,
        ("PUT", "/ads"): Access.API_KEY,
        ("PUT", "/users"): Access.API_KEY,
        ("DELETE", "/ads/{id:id}"): Access.API_KEY,
        ("GET", "/ads/{id:id}"): Access.SCORING_KEY,
        ("POST", "/score"): Access.SCORING_KEY,
        ("POST", "/explain"): Access.SCORING_KEY,
        ("GET", "/model"): Access.SCORING_KEY,
        ("GET", "/models/{version}/report"): Access.SCORING_KEY,
        ("GET", "/metrics"): Access.SCORING_KEY,
        **{("GET", path): Access.PUBLIC for path in public},
    }
    for (method, path), access in declared.items():
        assert (call(app, method, path).status_code == 401) == (access is not Access.PUBLIC)


def test_a_route_must_declare_its_access_and_its_parser():
    async def handler(body: AdsRequest) -> None: ...

    app = App(RouteContext(Settings(), Meter()))
    with pytest.raises(TypeError, match="access"):
        app.json_route("PUT", "/users")
    with pytest.raises(TypeError, match="parser"):
        app.json_route("PUT", "/users", access=Access.API_KEY)(handler)


def test_a_path_parameter_reaches_the_handler_and_not_the_metrics():
    meter = Meter()
    app = App(RouteContext(Settings(api_key="full", scoring_key="read"), meter))

    @app.json_route("GET", "/ads/{id:path}", access=Access.SCORING_KEY)
    async def read(id: str) -> dict[str, str]:
        return {"id": id}

    @app.json_route("PUT", "/ads/{id:path}", access=Access.API_KEY, parse=AdsRequest.parse)
    async def write(body: AdsRequest, id: str) -> dict[str, int]:
        return {id: len(body.ads)}

    assert call(app, "GET", "/ads/a%2F1", "read").json() == {"id": "a/1"}
    assert call(app, "PUT", "/ads/a2", "full", json={"ads": []}).json() == {"a2": 0}
    assert call(app, "PUT", "/ads/a2", "read", json={"ads": []}).status_code == 403
    assert meter.counts == {("requests", "/ads/{id}", 200): 2, ("requests", "/ads/{id}", 403): 1}
    assert list(meter.seconds) == ["/ads/{id}"]


def test_a_failure_is_counted_and_logged_and_middleware_sees_the_api(caplog):
    meter = Meter()
    app = App(RouteContext(Settings(), meter))
    app.add_middleware(GZipMiddleware, minimum_size=1)

    @app.json_route("GET", "/broken", access=Access.PUBLIC)
    async def broken() -> dict[str, float]:
        return {"ratio": 1 / 0}

    response = call(app, "GET", "/broken")
    assert (response.status_code, response.headers["content-encoding"]) == (500, "gzip")
    assert meter.counts == {("requests", "/broken", 500): 1} and "ZeroDivisionError" in caplog.text


@pytest.mark.parametrize("status", [408, 429, 503])
def test_the_client_repeats_a_write_that_a_proxy_turns_away(status):
    replies = iter([httpx.Response(status), httpx.Response(200, json={"stored": 1}), httpx.Response(status)])
    client = Client()
    client._http = httpx.Client(base_url="http://127.0.0.1", transport=httpx.MockTransport(lambda _: next(replies)))
    assert client.put_ads([{"id": "a1"}]).stored == 1
    with pytest.raises(Unavailable):
        client.score({}, ["a1"])
