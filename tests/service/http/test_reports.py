"""The versions' reports, and the pages' assets."""

from clickprior.http.app import create_app
from tests.conftest import settings_in
from tests.service.http.test_routes import call


def test_a_report_is_served_from_the_model_store_alone(tmp_path):
    store = tmp_path / "model_store"
    for folder in (store / "v1", store / ".draft", tmp_path / "outside", tmp_path):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "report.html").write_text(f"<h1>{folder.name}")
    (store / "linked").symlink_to(tmp_path / "outside")
    (store / "pointer.json").write_text("{}")
    app = create_app(settings_in(tmp_path).model_copy(update={"api_key": "full", "scoring_key": "read"}))

    found = call(app, "GET", "/models/v1/report", "read")
    assert (found.status_code, found.text) == (200, "<h1>v1")
    assert found.headers["content-security-policy"].startswith("sandbox;")
    assert call(app, "GET", "/models/v1/report", "wrong").status_code == 401
    for version in ("v2", "%2E%2E", "..%2Foutside", ".draft", "linked", "pointer.json", "v1%00", "v1%0A", "v*"):
        assert call(app, "GET", f"/models/{version}/report", "read").status_code == 404, version
    for name in ("..%2Fapp.py", "%2E%2E", "status.html"):
        assert call(app, "GET", f"/assets/{name}").status_code == 404, name
