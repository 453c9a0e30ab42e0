"""Artefacts, and the pieces that they are made of."""

import hashlib
import secrets
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from fastcol import limits
from fastcol.errors import BadInput
from fastcol_server.core.db.tables import Conditions, Tables, placeholders
from fastcol_server.features.runs.artefacts.copies import Copies, Copy

MIGRATIONS = [
    """
    CREATE TABLE artefacts (
        number $SERIAL, id $TEXT NOT NULL UNIQUE, run $TEXT NOT NULL,
        name $TEXT NOT NULL, step $INT, state $TEXT NOT NULL, pieces $INT NOT NULL DEFAULT 0,
        bytes $INT, files $INT, sha256 $TEXT, saved $REAL, last_read $INT,
        cold $INT NOT NULL DEFAULT 0, used $INT NOT NULL);
    CREATE INDEX artefacts_by_run ON artefacts (run, state, name);
    CREATE INDEX artefacts_by_state ON artefacts (state, cold, used);
    CREATE TABLE artefact_pieces (
        artefact $INT, "offset" $INT, hash $BLOB NOT NULL, bytes $INT NOT NULL,
        PRIMARY KEY (artefact, "offset")) $CLUSTERED;
    CREATE INDEX artefact_pieces_by_hash ON artefact_pieces (hash, artefact)
    """
]
PAGE = 256  # pieces in one transaction, so that ingest never waits long for the catalog
HOLDERS_TRIED = 64

MayUse = Callable[[str], bool]  # of a run's id


class Artefact(NamedTuple):
    number: int
    id: str
    run: str
    name: str
    step: int | None
    state: str  # open, saved or deleted
    pieces: int
    bytes: int
    files: int | None  # of a folder, which is kept as a tar archive; None for a file
    sha256: str
    saved: float
    last_read: int | None
    cold: bool
    used: int


class Beginning(NamedTuple):
    run: str
    name: str
    step: int | None
    key: str | None  # what is sent twice under one key is one artefact
    saved: float | None  # a copy that has waited must not pass for the newest


class Piece(NamedTuple):
    offset: int
    hash: bytes
    bytes: int


class Filter(NamedTuple):
    ids: Sequence[str] = ()
    runs: Sequence[str] = ()
    names: Sequence[str] = ()
    steps: Sequence[int] = ()
    search: str | None = None
    start: int | None = None
    end: int | None = None


class Artefacts(Tables, name="artefacts", steps=MIGRATIONS, seeded=["artefact_stores"]):
    """Each write commits by itself, but for `drop_run`."""

    def _setup(self) -> None:
        self.copies, self.is_shared = Copies(self._database), self._database.is_shared
        self._is_saved = f"{self._dialect.unindexed('state')} = 'saved'"

    def get(self, id: str, allowed: MayUse, *states: str) -> Artefact:
        """One that the caller may not use gets the same error as one that does not exist."""
        for row in self._run("SELECT * FROM artefacts WHERE id = ?", id):
            if (found := Artefact(*row)).state in states and allowed(found.run):
                return found
        raise BadInput(f"there is no {'upload' if 'open' in states else 'artefact'} '{id[:64]}'")

    def find(self, wanted: Filter, readable: MayUse, most: int, skip: int = 0) -> list[Artefact]:
        """The newest first."""
        where = Conditions(self._database, self._is_saved)
        equal = {"id": wanted.ids, "run": wanted.runs, "name": wanted.names, "step": wanted.steps}
        for column, any_of in equal.items():
            if any_of:
                where.add(f"{column} IN ({placeholders(any_of)})", *any_of)
        for condition, value in (
            ("instr(lower(name), ?) > 0", wanted.search and _ascii_lower(wanted.search)),
            ("saved >= ?", wanted.start),
            ("saved < ?", wanted.end),
        ):
            if value is not None:
                where.add(condition, value)
        runs = self._column(f"SELECT DISTINCT run FROM artefacts WHERE {where}", *where.values)
        where.among("run", [run for run in runs if readable(run)])
        select = f"SELECT * FROM artefacts WHERE {where} ORDER BY saved DESC, number DESC"
        rows = self._run(f"{select} LIMIT ? OFFSET ?", *where.values, most, skip)
        return [Artefact(*row) for row in rows]

    def begin(self, asked: Beginning, now: int) -> Artefact:
        run, name, step, key, saved = asked
        id = hashlib.sha256(repr(asked).encode()).hexdigest()[:16] if key else None
        if not id or self._run("SELECT 1 FROM artefacts WHERE id = ? AND state = 'deleted'", id):
            id = secrets.token_hex(8)
        count = "SELECT count(*) FROM artefacts WHERE run = ? AND state IN ('open', 'saved')"
        if self._value(count, run) >= limits.ARTEFACTS_IN_RUN:
            raise BadInput(f"a run may have {limits.ARTEFACTS_IN_RUN:,} artefacts; delete some")
        with self._database.transaction():
            self._run(
                "INSERT INTO artefacts (id, run, name, step, state, saved, used) VALUES "
                "(?, ?, ?, ?, 'open', ?, ?) ON CONFLICT (id) DO UPDATE SET used = excluded.used",
                *(id, run, name, step, saved, now),
            )
            return self.get(id, run.__eq__, "open", "saved")

    def is_held_by(self, hash: bytes, allowed: MayUse) -> bool:
        """Whether an allowed run has this chunk. A wrong no only has it sent again."""
        select = (
            "SELECT DISTINCT run FROM artefacts WHERE state != 'deleted' AND number IN (SELECT "
            "DISTINCT artefact FROM artefact_pieces WHERE hash = ? ORDER BY artefact DESC LIMIT ?)"
        )
        return any(map(allowed, self._column(select, hash, HOLDERS_TRIED)))

    def attach(
        self, upload: Artefact, pieces: Sequence[Piece], now: int, written: Sequence[Copy] = ()
    ) -> list[Piece]:
        """Gives the pieces whose chunks are there, and are from now on safe from collection."""
        with self._database.transaction():
            count = self._lock_open(upload, now).pieces
            for copy in written:
                self.copies.adopt(copy)
            attached = [
                piece
                for piece in pieces
                if (live := self.copies.live(piece.hash)) and live.bytes == piece.bytes
            ]
            count += sum(self._insert(upload, piece) for piece in attached)
            if count > limits.CHUNKS_IN_ARTEFACT:
                raise BadInput(f"an artefact may have {limits.CHUNKS_IN_ARTEFACT:,} chunks")
            self._run("UPDATE artefacts SET pieces = ? WHERE number = ?", count, upload.number)
            self.copies.note_use({piece.hash for piece in attached}, now)
        return attached

    def finish(
        self, upload: Artefact, size: int, files: int | None, sha256: str, now: float
    ) -> None:
        end = count = 0
        for page in self.pieces(upload):
            for piece in page:
                if piece.offset != end:
                    raise BadInput(f"the upload has a gap or an overlap at byte {end:,}")
                end, count = end + piece.bytes, count + 1
        if end != size:
            raise BadInput(f"the upload has {end:,} bytes, not {size:,}")
        with self._database.transaction():
            if self._lock_open(upload, int(now)).pieces != count:
                raise BadInput("chunks were added to the upload while it was being finished")
            self._run(
                "UPDATE artefacts SET state = 'saved', bytes = ?, files = ?, sha256 = ?, "
                "saved = coalesce(min(saved, ?), ?) WHERE number = ?",
                *(size, files, sha256, now, now, upload.number),
            )

    def pieces(self, artefact: Artefact, offset: int = 0) -> Iterator[list[Piece]]:
        """In pages, from the piece that holds `offset`."""
        own = "FROM artefact_pieces WHERE artefact = ?"
        first = f'SELECT max("offset") {own} AND "offset" <= ?'
        start = self._value(first, artefact.number, offset) or 0
        select = f'SELECT "offset", hash, bytes {own} AND "offset" >= ? ORDER BY 1 LIMIT {PAGE}'
        while page := [Piece(*row) for row in self._run(select, artefact.number, start)]:
            yield page
            start = page[-1].offset + 1

    def note_read(self, artefact: Artefact, pieces: Sequence[Piece], now: int) -> None:
        with self._database.transaction():
            change = "UPDATE artefacts SET last_read = ?1, used = ?1 WHERE number = ?2"
            self._run(change, now, artefact.number)
            self.copies.note_use({piece.hash for piece in pieces}, now)

    def holders(self, hash: bytes) -> list[Artefact]:
        select = (
            f"SELECT * FROM artefacts WHERE {self._is_saved} AND number IN "
            "(SELECT artefact FROM artefact_pieces WHERE hash = ?) ORDER BY number"
        )
        return [Artefact(*row) for row in self._run(select, hash)]

    def delete(self, artefact: Artefact) -> None:
        """Nothing happens if it has been saved since the caller saw it open."""
        change = "UPDATE artefacts SET state = 'deleted' WHERE number = ? AND state = ?"
        self._database.commit(change, artefact.number, artefact.state)

    def drop_run(self, run: str) -> None:
        """Deletes its artefacts and uploads. Call it in the transaction that deletes the run."""
        self._run("UPDATE artefacts SET state = 'deleted' WHERE run = ?", run)

    def give_up_uploads(self, silent_since: int) -> None:
        stale = "state = 'open' AND cold = 0 AND used < ?"
        if self._run(f"SELECT 1 FROM artefacts WHERE {stale} LIMIT 1", silent_since):
            delete = f"UPDATE artefacts SET state = 'deleted' WHERE {stale}"
            self._database.commit(delete, silent_since)

    def next_deleted(self) -> int | None:
        select = "SELECT number FROM artefacts WHERE state = 'deleted' LIMIT 1"
        number: int | None = self._value(select)
        return number

    def release(self, deleted: int) -> None:
        """Takes a page of pieces off a deleted artefact, and retires chunks that nothing names."""
        own = "FROM artefact_pieces WHERE artefact = ?"
        page = self._run(f'SELECT "offset", hash {own} ORDER BY "offset" LIMIT {PAGE}', deleted)
        with self._database.transaction():
            if page:
                self._run(f'DELETE {own} AND "offset" <= ?', deleted, page[-1][0])
            if len(page) < PAGE:
                self._run("DELETE FROM artefacts WHERE number = ?", deleted)
            for hash in {hash for _, hash in page}:
                if not self._run("SELECT 1 FROM artefact_pieces WHERE hash = ? LIMIT 1", hash):
                    self.copies.retire(hash)

    def mark_cold(self, cold_store: int, used_before: int) -> None:
        """Marks those whose chunks have all arrived there."""
        select = (
            "SELECT number FROM artefacts WHERE state = 'saved' AND cold = 0 AND used < ? "
            "AND NOT EXISTS (SELECT 1 FROM artefact_pieces AS piece CROSS JOIN artefact_copies AS "
            f"copy {self._dialect.indexed_by('artefact_copies_live')} WHERE copy.hash = piece.hash "
            "AND copy.state = 'live' AND artefact = number AND store != ?)"
        )
        if numbers := self._run(select, used_before, cold_store):
            with self._database.transaction():
                self._run_many("UPDATE artefacts SET cold = 1 WHERE number = ?", numbers)

    def gather(self) -> None:
        """For a backup's catalog, once every chunk lies beside it."""
        with self._database.transaction():
            self._run("UPDATE artefacts SET cold = 0")
            self.copies.gather()

    def _lock_open(self, upload: Artefact, now: int) -> Artefact:
        """A transaction begins at its first write; what is read after this cannot change."""
        self._run("UPDATE artefacts SET used = ? WHERE number = ?", now, upload.number)
        return self.get(upload.id, lambda _: True, "open")

    def _insert(self, upload: Artefact, piece: Piece) -> bool:
        select = 'SELECT hash FROM artefact_pieces WHERE artefact = ? AND "offset" = ?'
        if (before := self._value(select, upload.number, piece.offset)) is None:
            self._run("INSERT INTO artefact_pieces VALUES (?, ?, ?, ?)", upload.number, *piece)
        elif before != piece.hash:
            raise BadInput(f"the upload already has another chunk at byte {piece.offset:,}")
        return before is None


def _ascii_lower(text: str) -> str:
    """As both databases fold a column, whatever the site's locale."""
    return "".join(one.lower() if one.isascii() else one for one in text)
