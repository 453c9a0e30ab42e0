"""Writes and reads chunks, and checks each against its hash on the way."""

import fcntl
import hashlib
import logging
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from fastcol.errors import BadInput, FastcolError, Unavailable
from fastcol_server.core.storage.embedded import journal
from fastcol_server.features.runs.artefacts import s3, space
from fastcol_server.features.runs.artefacts.backend import Backend, FolderBackend
from fastcol_server.features.runs.artefacts.copies import OWN_STORE, Copy, Store
from fastcol_server.features.runs.artefacts.tables import Artefact, Artefacts, Piece

log = logging.getLogger(__name__)

AWAY_S = 30  # for which a store that did not answer is not asked on behalf of uploads
UPLOAD_KEPT_WHEN_FULL_S = 900


class Damaged(BadInput):
    pass


def removal_lock(data: Path, to_remove: bool = False) -> AbstractContextManager[None]:
    """While any process is inside, no chunk is removed; a remover gets BlockingIOError."""
    return journal.held(data, fcntl.LOCK_EX | fcntl.LOCK_NB if to_remove else fcntl.LOCK_SH)


class ChunkStore:
    def __init__(self, artefacts: Artefacts) -> None:
        self.artefacts, self.copies = artefacts, artefacts.copies
        self.data = artefacts.folder
        self._backends: dict[int, Backend] = {}
        self._opening = threading.Lock()
        self._away_until: dict[int, float] = {}

    def backend(self, store: int) -> Backend:
        with self._opening:
            if store not in self._backends:
                self._backends[store] = self._open(self._place_of(store))
            return self._backends[store]

    def _open(self, store: Store) -> Backend:
        if store.location.startswith(s3.SCHEME):
            return s3.S3Backend(f"{store.location}/{store.tag}", store.endpoint or "", store.region)
        return FolderBackend(Path(store.location or self.data) / store.tag, store.id != OWN_STORE)

    def _place_of(self, store: int) -> Store:
        """With several servers, what a data folder once held is beside the chunks saved since."""
        stores = self.copies.stores()
        if store != OWN_STORE or not self.artefacts.is_shared:
            return stores[store]
        if (shared := self.copies.settings().store) == OWN_STORE:
            raise BadInput(
                "with the catalog in PostgreSQL, artefacts need a place that every server reaches: "
                "give the servers --artefacts, with S3 or a folder that all of them mount"
            )
        return stores[shared]._replace(tag=stores[OWN_STORE].tag)

    def require_room(self, store: int, more: int) -> None:
        try:
            if store != self.copies.settings().cold_store:
                space.require_quota(self.copies, more)
            if isinstance(backend := self.backend(store), FolderBackend):
                space.require_disk(self.copies, self.data, backend.root, more)
        except space.NoSpace as error:
            if self.artefacts.next_deleted() or self.copies.has_dead():
                raise Unavailable(f"{error} (deleted ones are still being removed)") from None
            raise

    def make_room(self, more: int) -> None:
        """For an upload. Those that have fallen silent give way to it."""
        store = self.copies.settings().store
        with suppress(space.NoSpace):
            return self.require_room(store, more)
        self.artefacts.give_up_uploads(int(time.time()) - UPLOAD_KEPT_WHEN_FULL_S)
        return self.require_room(store, more)

    def reserve(self, store: int, chunks: Sequence[Piece | Copy]) -> list[Copy]:
        now = int(time.time())
        self.backend(store)  # opening it may be slow, and the transaction must not be
        with self.copies.transaction():
            reserved = [self.copies.reserve(store, c.hash, c.bytes, now) for c in chunks]
            self.require_room(store, 0)
        return reserved

    def write(self, copy: Copy, data: bytes) -> None:
        if hashlib.sha256(data).digest() != copy.hash:
            # It was most likely harmed on its way, so sending it again may help.
            raise Unavailable(f"what arrived as chunk {copy.hash.hex()} has another SHA-256")
        self.backend(copy.store).put(copy.name, data)

    def abandon(self, copies: Sequence[Copy]) -> None:
        """If this fails, the garbage collector finds them later."""
        with suppress(Unavailable), self.copies.transaction():
            self.copies.abandon(copies)

    def read_copy(self, copy: Copy) -> bytes:
        data = self.backend(copy.store).get(copy.name)
        if data is None:
            raise Damaged(f"chunk {copy.name} is missing")
        if hashlib.sha256(data).digest() != copy.hash:
            raise Damaged(f"chunk {copy.name} has the wrong SHA-256")
        return data

    def read(self, hash: bytes) -> bytes:
        """It follows a chunk that moves meanwhile."""
        while copy := self.copies.live(hash):
            try:
                return self.read_copy(copy)
            except Damaged:
                if self.copies.live(hash) == copy:
                    raise
        raise Damaged(f"chunk {hash.hex()} is no longer kept")

    def is_sound(self, hash: bytes) -> bool:
        """A new checkpoint must not rest on a chunk that has gone bad or is out of reach."""
        copy = self.copies.live(hash)
        if not copy or time.monotonic() < self._away_until.get(copy.store, 0):
            return False
        try:
            self.read(hash)
        except FastcolError as error:
            if not isinstance(error, Damaged):
                self._away_until[copy.store] = time.monotonic() + AWAY_S
            log.warning("an upload must send a chunk again: %s", error)
            return False
        return True

    def content(self, artefact: Artefact, offset: int = 0) -> Iterator[bytes]:
        for page in self.artefacts.pieces(artefact, offset):
            with suppress(Unavailable):  # a full disk must not keep a checkpoint from being read
                self.artefacts.note_read(artefact, page, int(time.time()))
            for piece in page:
                if piece.offset > offset:
                    break
                yield self._piece(artefact, piece)[offset - piece.offset :]
                offset = piece.offset + piece.bytes
        if offset != artefact.bytes:
            raise BadInput(f"artefact {artefact.id} was deleted while it was being read")

    def _piece(self, artefact: Artefact, piece: Piece) -> bytes:
        try:
            return self.read(piece.hash)
        except Damaged as error:
            self.artefacts.get(artefact.id, lambda _: True, "saved")  # deleted is not damaged
            message = f"artefact {artefact.id} is damaged at byte {piece.offset:,}: {error}"
            log.error("%s", message)
            raise Damaged(message) from None
