"""Safe defaults, tokens and TLS."""

import ssl
from urllib.parse import quote

import httpx
import pytest
import trustme

from harness import get_error_line

TOKEN = "s3+cr/et=="


@pytest.mark.parametrize("option", ["--grpc", "--http"])
def test_non_loopback_address_needs_a_token(option, tmp_path):
    assert "--no-auth" in get_error_line("gnb", option, "0.0.0.0:0", cwd=tmp_path)


def test_host_and_origin_are_checked(gnb):
    def get_status(**headers):
        return gnb.http.get("/api/v1/ues", headers=headers).status_code

    assert get_status(host="localhost:1") == get_status(origin=gnb.url) == 200
    assert get_status(host="rebound.example") == get_status(host="[") == 403
    assert get_status(origin="http://other.example") == get_status(origin="null") == 403


def test_refused_browser_gets_a_page_with_escaped_text(gnb):
    response = gnb.http.get("/", headers={"host": "<b>.example", "accept": "text/html"})
    assert response.status_code == 403
    assert response.headers["content-type"].startswith("text/html")
    assert "&lt;b&gt;.example" in response.text
    assert "--allow-host" in response.text


def test_token_and_tls(processes):
    authority = trustme.CA()
    directory = processes.directory
    authority.cert_pem.write_to_path(directory / "ca.pem")
    certificate = authority.issue_cert("127.0.0.1")
    certificate.private_key_and_cert_chain_pem.write_to_path(directory / "gnb.pem")
    gnb = processes.start_gnb("--tls-cert", "gnb.pem", "--tls-key", "gnb.pem", CSILINK_TOKEN=TOKEN)
    options = ("--slots", 3, "--tls-ca", directory / "ca.pem")
    error_line = get_error_line("ue", "--gnb", gnb.grpc, *options, "--token", "wrong")
    assert "UNAUTHENTICATED" in error_line
    gnb.run_ue("a", *options, CSILINK_TOKEN=TOKEN)

    context = ssl.create_default_context(cafile=directory / "ca.pem")
    with httpx.Client(base_url=gnb.url, verify=context, trust_env=False) as http:
        for path in ("/healthz", "/docs", "/openapi.json"):
            assert http.get(path).status_code == 200
        api_paths = (f"/api/v1/{name}" for name in ("ues", "events", "backup"))
        for path in ("/", "/?token=wrong", "/?token=", "/metrics", *api_paths):
            assert http.get(path).status_code == 401
        assert http.get("/static/%2e%2e/api/v1/ues").status_code == 404
        headers = {"Authorization": f"Bearer {TOKEN}"}
        assert http.get("/api/v1/ues/a", headers=headers).json()["slots"] == 3
        for text in (TOKEN, quote(TOKEN, safe="")):
            http.cookies.clear()
            assert http.get(f"/?token={text}", follow_redirects=True).url.query == b""
            assert http.get("/api/v1/ues").status_code == 200
    assert TOKEN not in gnb.process.log()
