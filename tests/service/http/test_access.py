import subprocess

import pytest

from tests.conftest import serving
from tests.support.logs import impression
from tests.support.processes import Redis, free_port, run

SCORE, EVENTS = {"user": {"id": "u1", "age": "private-age"}, "ads": ["a1"]}, {"events": [impression(1)]}


def test_listening_widely_needs_a_key_or_a_flag(home):
    assert "--no-api-key" in run("serve", "--host", "0.0.0.0", cwd=home, expect=1).stderr


@pytest.mark.parametrize(
    ("headers", "status"),
    [({"Origin": "https://other.example"}, 403), ({"Origin": "null"}, 403),
     ({"Origin": "http://rebound.example", "Host": "rebound.example"}, 403),
     ({"Origin": "http://localhost:8000", "Host": "localhost:8000"}, 200)],
)  # fmt: skip
def test_only_the_services_own_page_may_post(server, headers, status):
    assert server.http.post("/events", json={"events": []}, headers=headers).status_code == status


def test_keys_passwords_and_tls(home):
    certificate = "req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=local"
    subprocess.run(["openssl", *certificate.split(), "-addext", "subjectAltName=IP:127.0.0.1"], cwd=home, check=True)
    port = free_port()
    tls = ["--tls-port", port, "--tls-cert-file", home / "cert.pem", "--tls-key-file", home / "key.pem"]
    url = f"rediss://:private-password@127.0.0.1:{port}?ssl_ca_certs={home / 'cert.pem'}"
    keys = {"CLICKPRIOR_API_KEY": "private-full", "CLICKPRIOR_SCORING_KEY": "private-read"}
    with (
        Redis(home, *tls, "--tls-auth-clients", "no", "--requirepass", "private-password"),
        serving(home, url, **keys) as server,
    ):

        def call(method, path, key, body=None):
            return server.http.request(
                method, path, json=body, headers={"Authorization": f"Bearer {key}"} if key else {}
            )

        for method, path, body, writes in [
            ("POST", "/score", SCORE, False), ("POST", "/explain", SCORE, False), ("GET", "/model", None, False),
            ("GET", "/metrics", None, False), ("POST", "/events", EVENTS, True), ("PUT", "/ads", {"ads": []}, True),
            ("PUT", "/users", {"users": []}, True), ("DELETE", "/ads/a1", None, True),
        ]:  # fmt: skip
            statuses = [call(method, path, key, body).status_code for key in (None, "private-wrong", *keys.values())]
            assert statuses == [401, 401, 200, 403 if writes else 200]
        assert call("POST", "/score", "private-read", SCORE).json()["degraded"] is False
        refused = call("POST", "/score", "private-read", {"user": {"account_days": "private-days"}, "ads": ["a"]})
        assert refused.status_code == 422
        listed = run("models", "list", "--redis-url", url.replace("-password", "-wrong"), cwd=home).stderr
        assert "refused the password" in listed
    assert "private-" not in server.log.read_text() + refused.text + listed
