"""Collects garbage, and moves what is long unread to the cold store."""

import logging
import math
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from fastcol.errors import FastcolError
from fastcol_server.features.runs.artefacts.chunk_store import ChunkStore, Damaged, removal_lock
from fastcol_server.features.runs.artefacts.copies import Copy, Store

log = logging.getLogger(__name__)

UPLOAD_KEPT_S = 86_400  # after its last chunk, so that it can be resumed
WRITE_WITHIN_S = 3600  # no request lasts as long, so the writer has died
PAUSE_AFTER_ERROR_S = 30
MARK_COLD_EVERY_S = 600
REMOVED_AT_ONCE = 64
MOVED_AT_ONCE = 16


class GarbageCollector:
    def __init__(self, chunks: ChunkStore, clock: Callable[[], float] = time.time) -> None:
        self._chunks, self._artefacts, self._copies = chunks, chunks.artefacts, chunks.copies
        self._clock = clock
        self._paused: dict[str, float] = {}
        self._marked_cold_at = -math.inf

    def step(self) -> bool:
        """Does a slice of each job, and says whether more may be waiting."""
        jobs: dict[str, Callable[[], bool]] = {"collecting garbage": self._release}
        cold = self._copies.settings().cold_store
        for store in self._copies.stores().values():
            where = store.location or "the data folder"
            jobs[f"removing chunks from {where} ({store.tag})"] = partial(self._remove, store)
            if cold not in (None, store.id) and not store.borrowed:
                jobs[f"moving chunks from {where} ({store.tag})"] = partial(self._move, store)
        busy = [self._try(name, job) for name, job in jobs.items()]
        is_due = abs(self._clock() - self._marked_cold_at) >= MARK_COLD_EVERY_S
        if cold is not None and not any(busy) and is_due:
            self._marked_cold_at = self._clock()
            self._artefacts.mark_cold(cold, self._cold_before())
        return any(busy)

    def _try(self, name: str, job: Callable[[], bool]) -> bool:
        """A store that is out of reach holds up no other."""
        if time.monotonic() < self._paused.get(name, -math.inf):
            return False
        try:
            return job()
        except (FastcolError, OSError) as error:
            log.error("artefacts: %s must wait: %s", name, error)
            self._paused[name] = time.monotonic() + PAUSE_AFTER_ERROR_S
            return False

    def _release(self) -> bool:
        self._artefacts.give_up_uploads(int(self._clock()) - UPLOAD_KEPT_S)
        if deleted := self._artefacts.next_deleted():
            self._artefacts.release(deleted)
        return bool(deleted)

    def _remove(self, store: Store) -> bool:
        long_ago = int(self._clock()) - WRITE_WITHIN_S
        if stale := self._copies.find("writing", store.id, REMOVED_AT_ONCE, long_ago):
            self._chunks.abandon(stale)
        if not (dead := self._copies.find("dead", store.id, REMOVED_AT_ONCE)):
            return False
        with suppress(BlockingIOError), removal_lock(self._chunks.data, to_remove=True):
            for copy in () if store.borrowed else dead:
                self._chunks.backend(store.id).delete(copy.name)
            with self._copies.transaction():
                self._copies.forget(dead)
            return True
        return False  # a backup is running

    def _cold_before(self) -> int:
        return int(self._clock()) - self._copies.settings().cold_after_s

    def _move(self, store: Store) -> bool:
        cold = self._copies.settings().cold_store
        due = self._copies.find("live", store.id, MOVED_AT_ONCE, self._cold_before())
        if cold is None or not due:
            return False
        reserved = self._chunks.reserve(cold, due)
        try:
            moved = [pair for pair in zip(due, reserved, strict=True) if self._copy(*pair)]
            with self._copies.transaction():
                for old, new in moved:
                    self._copies.replace(old, new)
        finally:
            self._chunks.abandon(reserved)
        self._marked_cold_at = -math.inf
        return True

    def _copy(self, old: Copy, new: Copy) -> bool:
        try:
            data = self._chunks.read_copy(old)
        except Damaged as error:
            log.error("artefacts: %s, and is not moved; `fastcol verify` says whose it is", error)
            with self._copies.transaction():  # or it would stay at the head of the queue
                self._copies.note_use([old.hash], int(self._clock()))
            return False
        self._chunks.write(new, data)
        self._chunks.read_copy(new)  # the only other copy is about to go
        return True
