"""Requests' bodies: every route takes gzip, and none unpacks or holds more than it must."""

import asyncio
import gzip
import json
import re
import threading
import time
import zlib
from hashlib import sha256
from pathlib import Path

import pytest
from aiohttp import StreamReader
from aiohttp.test_utils import TestClient, TestServer

import fastcol_server
from fastcol import limits
from fastcol.client.artefacts import CHUNKS_TYPE
from fastcol.runs.messages import MEDIA_TYPE
from fastcol.wire.frames import Frame, FrameType
from fastcol.wire.records import Batch, Source
from fastcol_server.core.auth.policy import Policy
from fastcol_server.core.auth.tokens import Token, Tokens
from fastcol_server.core.http import bodies
from fastcol_server.core.http.routes import BATCH_TYPE, make_app
from fastcol_server.core.query.endpoints import Endpoint
from fastcol_server.core.query.specs import SERVER
from fastcol_server.features.prometheus import api as push
from fastcol_server.features.prometheus.inputs import fair_lock
from fastcol_server.features.runs.tables.runs import ADMIN, Runs
from tests.prometheus.inputs.test_otlp import GZIP, JSON, gauge, point, request
from tests.prometheus.inputs.test_remote_write import total
from tests.rig import T0, store_all


@pytest.fixture
def post(site):
    """To the application in this process, as an admin. Gives the status and the text."""
    secret = site.catalog[Tokens].create(Token(role="admin"), int(time.time()))[1]
    stats, policy = Endpoint(SERVER, dict), Policy(auth=True)
    app = make_app(site.planner, store_all, None, {}, stats, policy)

    async def start():
        client = TestClient(TestServer(app), headers={"Authorization": f"Bearer {secret}"})
        await client.start_server()
        return client

    async def ask(path, data, headers, method="POST"):
        reply = await client.request(method, path, data=data, headers=headers)
        return reply.status, await reply.text()

    def post(*given):
        return runner.run(ask(*given))

    post.routes = [(one.method, one.resource.canonical) for one in app.router.routes()]
    with asyncio.Runner() as runner:
        client = runner.run(start())
        yield post
        runner.run(client.close())


def test_no_route_reads_its_body_by_itself():
    own = re.compile(r"request\.(read|json|text|post|multipart)\(|request\.content\.")
    files = Path(fastcol_server.__file__).parent.rglob("*.py")
    assert [path.name for path in files if own.search(path.read_text())] == ["bodies.py"]


def test_every_route_answers_gzip_as_it_answers_the_same_unpacked(post):
    given = {
        "application/json": b'{"resourceMetrics": 1}',
        BATCH_TYPE: Frame(FrameType.BATCH, 0, Batch("n1", Source.PUSH, []).encode()).encode(),
        MEDIA_TYPE: b"",
        "application/x-www-form-urlencoded": b"token=wrong",
    }
    reading = set()
    for method, path in post.routes:
        for media, body in given.items() if method in ("POST", "PUT") else ():
            headers = {"Content-Type": media}
            plain = post(path, body, headers, method)
            assert post(path, gzip.compress(body), headers | GZIP, method) == plain, path
            if "not in the encoding" in post(path, b"no gzip", headers | GZIP, method)[1]:
                reading.add(path.removeprefix("/api/v1/"))
    assert reading >= {"batches", "jobs", "tokens", "maintenance", "runs", "/v1/metrics"}


def test_an_artefacts_chunks_may_come_in_gzip(site, post):
    site.catalog[Runs].begin(ADMIN, "r", "r", None, None)
    chunks = [bytes([n]) * 300_000 for n in range(3)]
    listed = [[300_000 * n, sha256(one).hexdigest(), len(one)] for n, one in enumerate(chunks)]
    body = json.dumps({"chunks": listed}).encode() + b"\n" + b"".join(chunks)
    begun = json.loads(post("/api/v1/artefacts/uploads", b'{"run": "r", "name": "a"}', JSON)[1])
    path = f"/api/v1/artefacts/chunks?id={begun['id']}"
    answer = post(path, gzip.compress(body), {"Content-Type": CHUNKS_TYPE} | GZIP)
    assert answer == (200, '{"stored": 3}')


@pytest.mark.parametrize(
    ("body", "encoding", "status"),
    [
        (zlib.compress(b"[]"), "deflate", 200),
        (gzip.compress(b"[") + gzip.compress(b"]"), "GZIP", 200),
        (gzip.compress(b"[]")[:-1], "gzip", 400),
        (gzip.compress(b"[]") + b"more", "gzip", 400),
        (gzip.compress(b"") * (bodies.GZIP_MEMBERS + 1), "gzip", 413),
        (b"[]", "br", 415),
    ],
    ids=range(6),
)
def test_encodings(post, body, encoding, status):
    assert post("/api/v1/jobs", body, JSON | {"Content-Encoding": encoding})[0] == status


@pytest.mark.parametrize(
    ("headers", "status", "most"),
    [(JSON, 413, limits.FRAME_BYTES + 2 * bodies.PIECE_BYTES), ({"Content-Type": "a/b"}, 415, 0)],
)
def test_a_refused_body_is_unpacked_no_further(post, monkeypatch, headers, status, most):
    sizes, feed, real = [], StreamReader.feed_data, bodies._Unpacking.readany

    async def readany(self):
        sizes.append(len(piece := await real(self)))
        return piece

    arrived = []
    monkeypatch.setattr(bodies._Unpacking, "readany", readany)
    monkeypatch.setattr(
        StreamReader, "feed_data", lambda s, d, *_: (arrived.append(len(d)), feed(s, d))[1]
    )
    body = gzip.compress(b" " * (8 << 20)) * 20
    assert post("/api/v1/jobs", body, headers | GZIP)[0] == status
    assert post("/api/v1/jobs", b"[]", JSON)[0] == 200  # on the same connection, so all was read
    assert sum(sizes) <= most and sum(arrived) < len(body) + 1000


def test_large_pushes_wait_for_room_and_give_it_back(post, monkeypatch):
    monkeypatch.setattr(limits, "PUSHED_BYTES", 3 * push.LARGE_BYTES)
    sizes = [2, 2, 4, 2]
    bodies = (b"{}".ljust(n * push.LARGE_BYTES) for n in sizes)
    assert [post("/v1/metrics", body, JSON)[0] for body in bodies] == [200, 200, 503, 200]


def test_a_batch_of_the_size_that_otlp_recommends_is_stored(receiver):
    body = request("large", gauge("large", point(0, {}, asDouble=4))).ljust(64 << 20)
    assert receiver.request("/v1/metrics", gzip.compress(body, 1), JSON | GZIP) == (200, b"{}")
    assert total(receiver, "large", "large", kind="host", start=T0)["mean"] == 4


def test_long_work_gives_way_to_one_who_waits(monkeypatch):
    monkeypatch.setattr(fair_lock, "SLICE_S", 0)
    lock, done = fair_lock.FairLock(), threading.Event()

    def short():
        with lock:
            done.set()

    with lock:
        threading.Thread(target=short).start()
        assert not done.wait(0.05)
        deadline = time.monotonic() + 30
        while not done.is_set():
            assert time.monotonic() < deadline
            lock.give_way()
