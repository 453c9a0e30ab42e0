"""Of the servers that share databases, one at a time runs what must not run twice."""

import asyncio
import logging
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from fastcol.errors import FastcolError
from fastcol_server.core.inventory.catalog import Catalog
from fastcol_server.core.storage.interface import StoreReader
from fastcol_server.core.util.children import Child, supervise

log = logging.getLogger(__name__)

LEAD_NOTE = "lead"
ASK_EVERY_S = 1.0
ANSWER_WITHIN_S = 10.0  # well before PostgreSQL would give a silent holder's lock to another
ASK_STORE_EVERY_S = 10.0
STORE_TIMEOUT_S = 120.0


class LeaderElection:
    def __init__(self, name: str, catalog: Catalog, store: StoreReader) -> None:
        self._name, self._catalog, self._store = name, catalog, store
        self._lock = catalog.lead()
        self._asking = ThreadPoolExecutor(1)

    async def run(self, children: Sequence[Child]) -> None:
        """The children run whenever this server has the lead. Cancelling hands it over."""
        loop = asyncio.get_running_loop()
        try:
            while True:
                if await self._holds():
                    log.info("this server has the lead: it runs rollups, alerts and polling")
                    log.warning("this server gives up the lead: %s", await self._lead(children))
                    await loop.run_in_executor(self._asking, self._lock.release)
                    await asyncio.sleep(2 * ASK_EVERY_S)  # so that another comes first
                await asyncio.sleep(ASK_EVERY_S)
        finally:
            self._asking.submit(self._lock.release)
            self._asking.shutdown(wait=False)

    async def _lead(self, children: Sequence[Child]) -> str:
        """Gives the reason why it ended, once the children have."""
        watching = [asyncio.create_task(one) for one in (self._keep_lock(), self._watch_store())]
        running = [asyncio.create_task(supervise(child, must_start=False)) for child in children]
        try:
            done, _ = await asyncio.wait([*watching, *running], return_when=asyncio.FIRST_COMPLETED)
            return str(done.pop().result())
        finally:
            for task in (*watching, *running):
                task.cancel()
            await asyncio.wait([*watching, *running])

    async def _holds(self) -> bool:
        asking = asyncio.get_running_loop().run_in_executor(self._asking, self._lock.try_acquire)
        try:
            return await asyncio.wait_for(asking, ANSWER_WITHIN_S)
        except TimeoutError:
            return False

    async def _keep_lock(self) -> str:
        while await self._holds():
            await asyncio.sleep(ASK_EVERY_S)
        return "its lock in PostgreSQL is gone, or cannot be checked"

    async def _watch_store(self) -> str:
        """A server that is cut off from ClickHouse alone would keep the others from the work."""
        version, reached = -1, time.monotonic()
        while True:
            try:
                version = await asyncio.to_thread(self._check_in, version)
                reached = time.monotonic()
            except FastcolError as error:
                if time.monotonic() - reached > STORE_TIMEOUT_S:
                    return str(error)
            await asyncio.sleep(ASK_STORE_EVERY_S)

    def _check_in(self, version: int) -> int:
        if self._catalog.notes.get(LEAD_NOTE) != self._name:
            self._catalog.notes.set(LEAD_NOTE, self._name)
        return self._store.changes(version).version
