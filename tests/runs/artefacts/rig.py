"""The real routes and client on a catalog in this process, whose garbage tests collect."""

import asyncio
import random
import threading
import time
from hashlib import sha256
from pathlib import Path
from urllib.parse import urlencode

import orjson
from aiohttp import web

from fastcol.client import artefacts as client
from fastcol.client.http import Remote
from fastcol.wire.credentials import Credentials
from fastcol_server.app.features import FEATURES
from fastcol_server.core.auth.policy import Policy
from fastcol_server.core.auth.tokens import Token, Tokens
from fastcol_server.core.folder.folder import Folder
from fastcol_server.core.http.routes import make_app
from fastcol_server.core.query.endpoints import Endpoint
from fastcol_server.core.query.planner import Planner
from fastcol_server.core.query.specs import SERVER
from fastcol_server.features.runs.artefacts.chunk_store import ChunkStore
from fastcol_server.features.runs.artefacts.copies import Settings
from fastcol_server.features.runs.artefacts.gc import GarbageCollector
from fastcol_server.features.runs.artefacts.tables import Artefacts
from fastcol_server.features.runs.tables.runs import ADMIN, Runs
from tests.rig import store_all

KIB, MIB, DAY = 1 << 10, 1 << 20, 86_400


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def chunk_files(folder):
    return sorted(path for path in Path(folder).rglob("??/*") if len(path.name) >= 64)


def chunk_bytes(folder):
    return sum(path.stat().st_size for path in chunk_files(folder))


def flip_a_byte(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def download(remote, run, name, target):
    """The newest of that name, by the steps of `fastcol artefacts get`."""
    newest = remote.request(f"artefacts?{urlencode({'run': run, 'name': name})}")["artefacts"][0]
    return client.store_locally(newest, client.content(remote, newest), target)


def add_runs(data, *ids):
    with Folder(data, FEATURES).writing("a test") as (catalog, _):
        for id in ids:
            catalog[Runs].begin(ADMIN, id, id, None, None)


class ArtefactServer:
    def __init__(self, folder, private=False):
        self.folder, self.data = folder, folder / "data"
        self._writing = Folder(self.data, FEATURES).writing("a test")
        self.catalog, store = self._writing.__enter__()
        self.artefacts, self.copies = self.catalog[Artefacts], self.catalog[Artefacts].copies
        self.chunks = ChunkStore(self.artefacts)
        self.configure()
        self.catalog[Runs].log.numbers()  # makes the file, which `verify` would miss
        for run, user in ("r1", "u1"), ("r1b", "u1"), ("r2", "u2"):
            self.catalog[Runs].begin(ADMIN, run, run, user, None)
        app = make_app(
            Planner(self.catalog, store),
            *(store_all, lambda: None, {}, Endpoint(SERVER, lambda *_: {})),
            Policy(auth=private, private=private),
        )
        self._loop, self._runner = asyncio.new_event_loop(), web.AppRunner(app)
        self._loop.run_until_complete(self._runner.setup())
        self._loop.run_until_complete(web.TCPSite(self._runner, "127.0.0.1", 0).start())
        self._thread = threading.Thread(target=self._loop.run_forever)
        self._thread.start()
        self.port = self._runner.addresses[0][1]
        self.url = f"http://127.0.0.1:{self.port}"
        self.remote = self.signed_in(role="admin")

    async def _stop(self):
        await self._runner.cleanup()
        left = asyncio.all_tasks() - {asyncio.current_task()}  # waiting for a refused body's rest
        await asyncio.gather(*filter(asyncio.Task.cancel, left), return_exceptions=True)

    def close(self):
        asyncio.run_coroutine_threadsafe(self._stop(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        self._writing.__exit__(None, None, None)

    def configure(self, **changes):
        with self.copies.transaction():
            self.copies.set_settings(Settings(retention=[DAY, DAY, DAY, 0])._replace(**changes))

    def add_store(self, location, endpoint=None):
        with self.copies.transaction():
            store = self.copies.store_at(str(location), endpoint, None)
        if not endpoint:
            (location / store.tag).mkdir(parents=True)
        return store.id

    def signed_in(self, **fields):
        token, secret = self.catalog[Tokens].create(Token(**fields), int(time.time()))
        (self.folder / token.id).write_text(secret)
        return Remote(self.url, Credentials(str(self.folder / token.id)))

    def put(self, content, run="r1", name="model.pt", step=None, remote=None):
        (self.folder / "source").write_bytes(content)
        return client.upload(remote or self.remote, run, self.folder / "source", name, step, 0)

    def get(self, artefact, remote=None):
        return b"".join(client.content(remote or self.remote, artefact, 0.2))

    def delete(self, artefact, remote=None):
        (remote or self.remote).request(f"artefacts?id={artefact['id']}", method="DELETE")

    def listed(self, query="", remote=None):
        return (remote or self.remote).request(f"artefacts?{query}")

    def sweep(self, later_s=0):
        collector = GarbageCollector(self.chunks, lambda: time.time() + later_s)
        while collector.step():
            pass


class ByHand:
    """An upload, one request at a time. A chunk is (offset, bytes)."""

    def __init__(self, remote, run="r1", name="by-hand"):
        self._remote = remote
        self.id = self.post("uploads", {"run": run, "name": name})["id"]

    def post(self, path, body):
        return self._remote.request(f"artefacts/{path}", orjson.dumps(body), "application/json")

    def offer(self, *chunks):
        return self.post(f"offers?id={self.id}", listing(chunks))["missing"]

    def send(self, *chunks, instead=None):
        data = b"".join(data for _, data in chunks) if instead is None else instead
        body = orjson.dumps(listing(chunks)) + b"\n" + data
        return self._remote.request(f"artefacts/chunks?id={self.id}", body, client.CHUNKS_TYPE)

    def finish(self, content, **changes):
        summary = {"bytes": len(content), "sha256": sha256(content).hexdigest()}
        return self.post(f"finish?id={self.id}", summary | changes)


def listing(chunks):
    return {"chunks": [[at, sha256(data).hexdigest(), len(data)] for at, data in chunks]}
