"""The compose file's nginx and Prometheus, as real processes in front of replicas whose addresses come from DNS."""

import os
import socket
import struct
import subprocess
import threading
from contextlib import contextmanager, suppress

import httpx
import pytest

from tests.conftest import serving
from tests.support.processes import ROOT, Process, free_port, program, wait_until

ELSEWHERE, REPLICA, RESOLVER = "127.0.0.3", "127.0.0.1", "127.0.0.54"


@contextmanager
def resolver(port, addresses):
    """It gives the name `replica` these addresses, as the list stands when it is asked."""

    def answer():
        with suppress(OSError):
            while (received := server.recvfrom(512))[0]:
                query, asker = received
                question = query[12 : query.index(0, 12) + 5]
                own = addresses if question == b"\x07replica\0\0\1\0\1" else []
                records = [b"\xc0\x0c" + struct.pack(">HHIH", 1, 1, 1, 4) + socket.inet_aton(each) for each in own]
                head = query[:2] + struct.pack(">5H", 0x8180, 1, len(records), 0, 0)
                server.sendto(head + question + b"".join(records), asker)

    with socket.socket(type=socket.SOCK_DGRAM) as server:
        server.bind((RESOLVER, port))
        threading.Thread(target=answer, daemon=True).start()
        yield


@pytest.fixture(scope="module")
def replica(trained, tmp_path_factory):
    options = "--no-api-key", "--model-store", trained[0] / "model_store"
    with serving(tmp_path_factory.mktemp("replica"), None, *options) as server:
        yield server


@pytest.mark.skipif(not program("nginx"), reason="nginx is not installed")
def test_nginx_follows_replicas_to_new_addresses(replica, tmp_path):
    port, dns_port, addresses = free_port(), free_port(), [ELSEWHERE]
    site = (ROOT / "deploy" / "fleet" / "nginx.conf").read_text().replace("127.0.0.11", f"{RESOLVER}:{dns_port}")
    site = site.replace(":8000", f":{replica.port}").replace("8080", f"127.0.0.1:{port}")
    folders = "".join(f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    in_one_process = "daemon off; master_process off; user root; pid pid;"
    (tmp_path / "nginx.conf").write_text(f"{in_one_process} events {{}} http {{ {folders} {site} }}")

    def status():
        url, headers = f"http://127.0.0.1:{port}/score", {"Host": "ads.example"}
        return httpx.post(url, json={"ads": ["a1"]}, headers=headers, trust_env=False).status_code

    command = [program("nginx"), "-e", "stderr", "-p", tmp_path, "-c", "nginx.conf"]
    with resolver(dns_port, addresses), Process(command, tmp_path / "nginx.log"):
        assert wait_until(status) == 502
        addresses.append(REPLICA)
        wait_until(lambda: status() == 200)
        assert {status() for _ in range(10)} == {200}


@pytest.mark.skipif(not program("prometheus"), reason="Prometheus is not installed")
def test_prometheus_scrapes_each_replica(replica, tmp_path):
    if os.geteuid() or subprocess.run(["unshare", "--mount", "true"]).returncode:
        pytest.skip("only root can give Prometheus a resolver of its own")
    port, monitoring = free_port(), ROOT / "deploy" / "monitoring"
    config = (monitoring / "prometheus.yml").read_text().replace("alerts.yml", str(monitoring / "alerts.yml"))
    config = config.replace("service:8000", f"localhost:{replica.port}").replace("8000", str(replica.port))
    (tmp_path / "prometheus.yml").write_text(config.replace("10s", "1s"))
    (tmp_path / "resolv.conf").write_text(f"nameserver {RESOLVER}\n")

    def up():
        reply = httpx.get(f"http://127.0.0.1:{port}/api/v1/query?query=clickprior_store_up", trust_env=False)
        found = reply.json()["data"]["result"] if reply.is_success else []
        return {series["metric"]["instance"].partition(":")[0] for series in found}

    start = f"mount --bind resolv.conf /etc/resolv.conf && exec {program('prometheus')} --storage.tsdb.path=data"
    command = [
        "unshare",
        "--mount",
        "sh",
        "-c",
        f"{start} --config.file=prometheus.yml --web.listen-address=127.0.0.1:{port}",
    ]
    with resolver(53, [REPLICA]), Process(command, tmp_path / "prometheus.log", tmp_path):
        wait_until(lambda: up() == {"localhost", REPLICA}, 60)
