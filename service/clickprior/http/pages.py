"""What a browser is sent: the status page, the API's page, their assets, and the versions' reports."""

import re
from importlib import resources
from pathlib import Path

from fastapi import HTTPException, Response
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import FileResponse, HTMLResponse

from clickprior.files import locate
from clickprior.models.manifest import NAME_PATTERN, REPORT

_STATIC = Path(__file__).with_name("static")
_SWAGGER = Path(str(resources.files("fastapi_offline")), "static")
_ASSETS = {
    path.name: path
    for path in [
        *_STATIC.glob("*.js"),
        _STATIC / "status.css",
        _SWAGGER / "swagger-ui-bundle.js",
        _SWAGGER / "swagger-ui.css",
    ]
}
_MEDIA_TYPES = {".js": "text/javascript", ".css": "text/css"}
_STATUS_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; connect-src 'self'; img-src data:"
)
_REPORT_POLICY = "sandbox; default-src 'none'; style-src 'unsafe-inline'"
"""Whoever can write to the model store must not be able to run a script on this origin."""


def status() -> Response:
    return HTMLResponse((_STATIC / "status.html").read_bytes(), headers={"Content-Security-Policy": _STATUS_POLICY})


def docs(title: str) -> Response:
    """Its addresses are relative, so that it works under a proxy's prefix."""
    return get_swagger_ui_html(
        openapi_url="openapi.json",
        title=f"{title} API",
        swagger_js_url="assets/swagger-ui-bundle.js",
        swagger_css_url="assets/swagger-ui.css",
        swagger_favicon_url="data:,",
        swagger_ui_parameters={"validatorUrl": None},
    )


def asset(name: str) -> Response:
    if (path := _ASSETS.get(name)) is None:
        raise HTTPException(404, "There is no such asset.")
    # Or after an upgrade, a browser would mix the scripts of two releases.
    return FileResponse(path, media_type=_MEDIA_TYPES[path.suffix], headers={"Cache-Control": "no-cache"})


def report(model_store: str, version: str) -> Response:
    try:
        content = _read_report(model_store, version)
    except FileNotFoundError, NotADirectoryError, IsADirectoryError:
        raise HTTPException(404, "There is no report of that version. See `clickprior models list`.") from None
    except Exception:  # each file system has errors of its own
        raise HTTPException(503, "The model store cannot be read.", {"Retry-After": "1"}) from None
    return HTMLResponse(content, headers={"Content-Security-Policy": _REPORT_POLICY})


def _read_report(model_store: str, version: str) -> bytes:
    """Neither the name nor a link may lead out of the model store."""
    if not re.fullmatch(NAME_PATTERN, version):
        raise FileNotFoundError(version)
    system, root, local = locate(model_store)
    path = f"{root}/{version}/{REPORT}"
    if local and not Path(path).resolve().is_relative_to(Path(root).resolve()):
        raise FileNotFoundError(version)
    content: bytes = system.cat_file(path)
    return content
