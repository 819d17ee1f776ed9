import re

import pytest

from tests.dashboards.made_up import TOKEN, WITH_TOKEN
from tiletune import jobs
from tiletune.dashboards.access import Access, is_loopback
from tiletune.dashboards.gate import MAX_BODY_BYTES, MAX_URL_BYTES
from tiletune.dashboards.rendering import STATIC_PATH
from tiletune.model.errors import InputError

JOB = {"shape": "512x512x512"}
PAGES = [
    "/",
    "/launch",
    "/jobs/1",
    "/best",
    "/problems/1",
    "/failures",
    "/configs/0",
    "/docs",
    "/compare",
    "/downloads/best.csv",
    "/downloads/kernel",
]


@pytest.mark.parametrize(
    "header", [None, "Bearer", "Bearer wrong", f"Basic {TOKEN}", f"Bearer {TOKEN}x", b"Bearer \xe9"]
)
def test_launching_and_cancelling_need_the_token(serving, db, header):
    client, headers = serving(db), {"authorization": header} if header else {}
    for path in (
        "/api/jobs",
        "/api/jobs/preview",
        "/api/jobs/1/cancel",
        "/api/jobs/1/resume",
        "/sign-in",
    ):
        refused = client.post(path, json=JOB, headers=headers)
        assert (refused.status_code, refused.headers["www-authenticate"]) == (401, "Bearer")
    assert jobs(db=db) == []


def test_off_loopback_every_answer_needs_the_token(serving, filled):
    client = serving(filled, is_local=False)
    documented = client.get("/openapi.json", headers=WITH_TOKEN).json()["paths"]
    for path in [*(re.sub("{.*}", "1", path) for path in documented), *PAGES, "/openapi.json"]:
        refused = client.get(path)
        assert refused.status_code == 401, path
        assert "512x512x512" not in refused.text
    assert client.get("/api/jobs", headers=WITH_TOKEN).status_code == 200
    assert client.get(f"{STATIC_PATH}/style.css").status_code == 200


def test_a_sign_in_allows_reading_and_nothing_else(serving, db):
    client = serving(db, is_local=False)
    cookie = client.post("/sign-in", headers=WITH_TOKEN).headers["set-cookie"]
    assert "HttpOnly" in cookie and TOKEN not in cookie
    assert client.get("/").status_code == 200
    # All that another site's form could send.
    assert client.post("/api/jobs", json=JOB).status_code == 401
    client.delete("/sign-in")
    assert client.get("/").status_code == 401


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"host": "localhost:8000"}, 200),
        ({"host": "[::1]:8000"}, 200),
        ({"host": "elsewhere.example"}, 401),
        ({"host": "localhost.elsewhere.example:8000"}, 401),
        ({"x-forwarded-for": "192.0.2.1"}, 401),
        ({"host": "elsewhere.example", **WITH_TOKEN}, 200),
    ],
)
def test_on_loopback_another_name_or_a_proxy_needs_the_token(serving, filled, headers, status):
    assert serving(filled).get("/api/jobs", headers=headers).status_code == status


def test_only_addresses_that_cannot_be_repointed_are_loopback():
    assert all(map(is_loopback, ["127.0.0.1", "127.8.0.1", "::1", "LocalHost"]))
    assert not any(map(is_loopback, ["0.0.0.0", "::", "", "192.0.2.1", "127.0.0.1.example"]))


@pytest.mark.parametrize("token", ["", "two words", "é", "x" * 513])
def test_a_token_that_no_header_could_carry_is_refused(token):
    with pytest.raises(InputError, match="the token must be"):
        Access(token, True)


def test_requests_past_the_limits_are_refused(serving, db):
    client, body = serving(db), b" " * (MAX_BODY_BYTES + 1)
    headers = WITH_TOKEN | {"content-type": "application/json"}
    for content in (body, iter([body[:100], body[100:]])):
        refused = client.post("/api/jobs", content=content, headers=headers)
        assert (refused.status_code, refused.json()["detail"][-7:]) == (413, "256 KiB")
    assert client.get("/api/failures?search=" + "x" * MAX_URL_BYTES).status_code == 414


def test_pages_may_load_only_the_servers_own_files(serving, filled):
    client = serving(filled)
    for path in PAGES:
        page = client.get(path)
        assert "default-src 'none'; script-src 'self';" in page.headers["content-security-policy"]
        assert not re.search(r'(src|href)="(https?:)?//', page.text)
    assert "immutable" in client.get(f"{STATIC_PATH}/main.js").headers["cache-control"]
    assert client.get(f"{STATIC_PATH}/%2e%2e/access.py").status_code == 404
