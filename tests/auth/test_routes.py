"""Who gets through to which route, on the application in this process."""

import asyncio
import re
import time

import pytest
from aiohttp import DummyCookieJar, web
from aiohttp.test_utils import TestClient, TestServer

from fastcol_server.core.auth.policy import Policy
from fastcol_server.core.auth.tokens import Token, Tokens
from fastcol_server.core.http.auth import PERMISSIONS, PROXY_HEADER
from fastcol_server.core.http.routes import make_app
from fastcol_server.core.query.endpoints import Endpoint
from fastcol_server.core.query.specs import SERVER
from fastcol_server.features.alerts.api import CHANGES
from tests.rig import SCOPED, store_all
from tests.site import record

PROXIED = Policy(True, True, "X-User", "X-Groups", ["root", "@ops"], "/gpu")


class Client:
    def __init__(self, site, policy, runner):
        self.site, self._run = site, runner.run
        server_stats = Endpoint(SERVER, lambda *_: {})
        self.app = make_app(site.planner, store_all, lambda: None, {}, server_stats, policy)
        self.app.router.add_get("/forgotten", self._forgotten)
        self._client = self._run(self._start())

    async def _forgotten(self, request):
        return web.Response()

    async def _start(self):
        client = TestClient(TestServer(self.app), cookie_jar=DummyCookieJar())
        await client.start_server()
        return client

    def __call__(self, path, headers=(), method="GET", **options):
        async def ask():
            request = self._client.request
            reply = await request(method, path, headers=headers, allow_redirects=False, **options)
            reply.content_text = await reply.text()
            return reply

        return self._run(ask())

    def secret(self, **fields):
        return self.site.catalog[Tokens].create(Token(**fields), int(time.time()))[1]

    def bearer(self, **fields):
        return {"Authorization": f"Bearer {self.secret(**fields)}"}

    def jobs(self, headers):
        reply = self("/gpu/api/v1/jobs", headers)
        found = re.findall(r'"job":"(\d)"', reply.content_text)
        return "".join(sorted(found)) if reply.status == 200 else reply.status


@pytest.fixture
def serve(site):
    for job, user, account in ("1", "u1", "a"), ("2", "u2", "b"), ("3", "u3", "c"):
        site.deliver(record(job, start=0, end=9, user=user, account=account))
    clients = []
    with asyncio.Runner() as runner:
        yield lambda policy: clients.append(Client(site, policy, runner)) or clients[-1]
        for client in clients:
            runner.run(client._client.close())


def test_every_route_lets_in_only_those_it_should(serve):
    client = serve(PROXIED)
    callers = {
        "nobody": {},
        "forger": {"X-User": "root", "Authorization": f"Bearer {client.secret()[:-64]}{'0' * 64}"},
        "expired": client.bearer(role="admin", expires=1),
        "nameless": client.bearer(),
        "user": client.bearer(user="u1"),
        "staff": client.bearer(all_jobs=True),
        **{role: client.bearer(role=role) for role in ("ingest", "admin", "proxy")},
    }
    for route in client.app.router.routes():
        method, path = route.method, route.resource.canonical
        name = path.removeprefix("/gpu").removeprefix("/api/v1/")
        if path == "/forgotten":
            expected = set()
        elif re.fullmatch(r"|/|/healthz|/account|/[\w/]+\.(js|css|svg)", name):
            expected = set(callers)
        elif (method, name) in {("POST", "tokens"), *CHANGES}:
            expected = {"admin"}
        elif name.startswith("artefacts") and method in ("POST", "DELETE"):
            expected = {"user", "admin", *([] if name == "artefacts" else ["ingest"])}
        elif name == "artefacts/content":
            expected = {"user", "staff", "admin"}
        elif name == "runs" and method in ("POST", "DELETE"):
            expected = {"user", "admin", *(["ingest"] if method == "POST" else [])}
        elif method == "POST":
            expected = {"ingest", "admin"}
        else:
            expected = {
                "staff",
                "admin",
                *(["user"] if name in (*SCOPED, "tokens", "export") else []),
            }
        assert (route in client.app[PERMISSIONS]) == bool(expected), path
        tried = ["nobody"] if "." in name else callers
        body = {"json": {}} if method == "POST" else {}
        statuses = {who: client(path, callers[who], method, **body).status for who in tried}
        let_in = {who for who, status in statuses.items() if status not in (401, 403)}
        assert let_in == expected & {*tried} and 500 not in statuses.values(), (method, path)


def test_the_proxy_signs_users_in_and_they_get_their_own_token(serve, site):
    client = serve(PROXIED)
    proxy = {PROXY_HEADER: client.secret(role="proxy"), "Host": "portal.example.org"}
    user = {**proxy, "X-User": "u1", "X-Groups": "b, <x>"}
    assert (client.jobs(user), client.jobs({**user, "X-Groups": "ops"})) == ("12", "123")
    assert client.jobs({**proxy, "X-User": "@ops"}) == ""
    assert client.jobs(proxy) == client.jobs({"X-User": "root"}) == 401
    assert client.jobs({**user, PROXY_HEADER: client.secret(role="ingest")}) == 401
    assert client.jobs([*user.items(), ("X-User", "root")]) == 401
    assert client("/gpu").headers["Location"] == "/gpu/"

    page = client("/gpu/account", user, "POST", data={"action": "create"})
    assert "&lt;x&gt;" in page.content_text and page.headers["Cache-Control"] == "no-store"
    secret, id = re.search(r"(fastcol_(\w{12})_\w+)", page.content_text).groups()
    own = {"Authorization": f"Bearer {secret}"}
    assert client.jobs(own) == "12"
    assert client("/gpu/account", own, "POST", data={"action": "create"}).status == 403
    assert client.jobs({**user, "X-Groups": ""}) == client.jobs(own) == "1"
    site.catalog[Tokens].set_members([("u1", "c")])
    assert client.jobs(own) == "13"
    other = {**proxy, "X-User": "u2"}
    assert id not in client("/gpu/api/v1/tokens", other).content_text
    assert client(f"/gpu/api/v1/tokens?id={id}", other, "DELETE").status == 400
    client("/gpu/account", user, "POST", data={"action": "revoke", "id": id})
    assert client.jobs(own) == 401


def test_a_browser_signs_in_with_a_token(serve, site):
    client = serve(Policy(True, True, prefix="/gpu"))

    def sign_in(secret):
        reply = client("/gpu/account", {}, "POST", data={"action": "sign-in", "token": secret})
        assert secret not in str(reply.headers) + reply.content_text
        return {"Cookie": reply.headers.get("Set-Cookie", "").partition(";")[0]}

    assert client("/gpu/").headers["Location"] == "account"
    assert client.jobs(sign_in(client.secret(role="ingest"))) == 401
    secret = client.secret(user="u2")
    first, second = sign_in(secret), sign_in(secret)
    assert 'href="account"' in client("/gpu/", first).content_text
    client("/gpu/account", first, "POST", data={"action": "sign-out"})
    assert (client.jobs(first), client.jobs(second)) == (401, "2")
    site.catalog[Tokens].revoke(secret.split("_")[1])
    assert client.jobs(second) == 401


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"Host": "localhost:9000", "Origin": "http://localhost:9000"}, 200),
        ({"Host": "[::1]:9"}, 200),
        ({"Host": "Head01"}, 200),
        ({"Host": "127.0.0.1.example.org"}, 403),
        ({"Host": "example.org", PROXY_HEADER: "x", "Sec-Fetch-Site": "same-origin"}, 403),
        ({"Host": "localhost:9000", "Origin": "http://localhost:9001"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
    ],
)
def test_a_loopback_server_checks_host_and_origin(serve, headers, status):
    client = serve(Policy(host_names=["head01"]))
    assert client("/api/v1/jobs", headers, "POST", json={"jobs": []}).status == status
    assert client("/api/v1/tokens", headers, "POST", json={"role": "admin"}).status == 403
