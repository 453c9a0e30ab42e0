"""Where each chunk of an artefact lies.

A copy is listed before it is written, and its name is never used again. So a crash leaves nothing
unlisted, and removing a dead copy cannot hit a later one of the same content.
"""

import json
import secrets
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from fastcol.errors import Unavailable
from fastcol_server.core.db.sql import replacing
from fastcol_server.core.db.tables import Tables

BLOCK_BYTES = 4096  # what the smallest chunk counts as
OWN_STORE = 0  # in the data folder
_TABLES = f"""
    CREATE TABLE artefact_stores (
        id $KEY, location $TEXT NOT NULL, tag $TEXT NOT NULL, endpoint $TEXT,
        region $TEXT, borrowed $INT NOT NULL DEFAULT 0, bytes $INT NOT NULL DEFAULT 0);
    INSERT INTO artefact_stores (id, location, tag) VALUES ({OWN_STORE}, '', 'artefacts');
    CREATE TABLE artefact_settings (id $KEY, settings $TEXT NOT NULL);
    CREATE TABLE artefact_copies (
        mark $SERIAL, store $INT NOT NULL, hash $BLOB NOT NULL,
        bytes $INT NOT NULL, suffix $TEXT NOT NULL, state $TEXT NOT NULL, used $INT NOT NULL);
    CREATE UNIQUE INDEX artefact_copies_live ON artefact_copies (hash) WHERE state = 'live';
    CREATE INDEX artefact_copies_by_state ON artefact_copies (state, store, used);
"""
_TOTALS = f"""
    CREATE TRIGGER artefact_copy_added AFTER INSERT ON artefact_copies BEGIN UPDATE artefact_stores
        SET bytes = bytes + max(new.bytes, {BLOCK_BYTES}) WHERE id = new.store; END;
    CREATE TRIGGER artefact_copy_gone AFTER DELETE ON artefact_copies BEGIN UPDATE artefact_stores
        SET bytes = bytes - max(old.bytes, {BLOCK_BYTES}) WHERE id = old.store; END
"""
_TOTALS_IN_POSTGRES = f"""
    CREATE FUNCTION count_copy() RETURNS trigger LANGUAGE plpgsql AS ' BEGIN UPDATE artefact_stores
        SET bytes = bytes + coalesce(max(new.bytes, {BLOCK_BYTES}), -max(old.bytes, {BLOCK_BYTES}))
        WHERE id = coalesce(new.store, old.store); RETURN NULL; END ';
    CREATE TRIGGER artefact_copy_counted AFTER INSERT OR DELETE ON artefact_copies
        FOR EACH ROW EXECUTE FUNCTION count_copy()
"""
_COPY = "SELECT mark, store, hash, bytes, suffix FROM artefact_copies"


class Store(NamedTuple):
    id: int
    location: str  # a folder or s3://BUCKET/PREFIX; empty for the data folder
    tag: str  # the folder within it, so that no two catalogs ever share one
    endpoint: str | None = None
    region: str | None = None
    borrowed: bool = False  # known from a backup, and so perhaps still another server's
    bytes: int = 0


class Settings(NamedTuple):
    """The server's options, as of its last start."""

    store: int = OWN_STORE
    cold_store: int | None = None
    cold_after_s: int = 30 * 86_400
    quota_bytes: int = 100 << 30
    retention: Sequence[int] = ()  # the telemetry's


class Copy(NamedTuple):
    mark: int
    store: int
    hash: bytes
    bytes: int
    suffix: str

    @property
    def name(self) -> str:
        digits = self.hash.hex()
        return f"{digits[:2]}/{digits}{self.suffix}"


class Copies(Tables):
    """A copy is `writing`, then `live` while pieces name its hash, then `dead` until removed."""

    def _setup(self) -> None:
        totals = _TOTALS_IN_POSTGRES if self._database.is_shared else _TOTALS
        self._database.migrate("artefact_copies", [_TABLES + totals])
        self.transaction = self._database.transaction

    def settings(self) -> Settings:
        text = self._value("SELECT settings FROM artefact_settings")
        return Settings(**json.loads(text or "{}"))

    def set_settings(self, settings: Settings) -> None:
        if settings != self.settings():
            text = json.dumps(settings._asdict())
            self._run(replacing("artefact_settings", "id", "settings"), 0, text)

    def stores(self) -> dict[int, Store]:
        rows = self._run("SELECT * FROM artefact_stores ORDER BY id")
        return {row[0]: Store(*row) for row in rows}

    def store_at(self, location: str, endpoint: str | None, region: str | None) -> Store:
        """The store that this catalog has there, or else a new one."""
        for store in self.stores().values():
            if store.location == location and not store.borrowed:
                if (store.endpoint, store.region) != (endpoint, region):
                    change = "UPDATE artefact_stores SET endpoint = ?, region = ? WHERE id = ?"
                    self._run(change, endpoint, region, store.id)
                return store._replace(endpoint=endpoint, region=region)
        row = (location, f"fastcol-{secrets.token_hex(6)}", endpoint, region)
        columns = "location, tag, endpoint, region"
        return Store(self._database.insert("artefact_stores", columns, *row, key="id"), *row)

    def reserve(self, store: int, hash: bytes, size: int, now: int) -> Copy:
        row = (store, hash, size, f".{secrets.token_hex(6)}")
        columns = "store, hash, bytes, suffix, state, used"
        mark = self._database.insert("artefact_copies", columns, *row, "writing", now, key="mark")
        return Copy(mark, *row)

    def adopt(self, copy: Copy) -> None:
        """A copy that is now durable takes the place of the one before it."""
        self.retire(copy.hash)
        change = "UPDATE artefact_copies SET state = 'live' WHERE mark = ? AND state = 'writing'"
        if not self._run_many(change, [(copy.mark,)]):
            raise Unavailable("writing a chunk took so long that it was given up")

    def replace(self, old: Copy, new: Copy) -> None:
        """After a move, unless the chunk has been deleted or sent anew meanwhile."""
        self._run("UPDATE artefact_copies SET used = used WHERE mark = ?", new.mark)  # locks
        if self.live(old.hash) == old:
            self.adopt(new)

    def retire(self, hash: bytes) -> None:
        change = "UPDATE artefact_copies SET state = 'dead' WHERE hash = ? AND state = 'live'"
        self._run(change, hash)

    def abandon(self, copies: Iterable[Copy]) -> None:
        """Those that have been adopted stay."""
        change = "UPDATE artefact_copies SET state = 'dead' WHERE mark = ? AND state = 'writing'"
        self._run_many(change, [(copy.mark,) for copy in copies])

    def forget(self, copies: Iterable[Copy]) -> None:
        remove = "DELETE FROM artefact_copies WHERE mark = ?"
        self._run_many(remove, [(copy.mark,) for copy in copies])

    def note_use(self, hashes: Iterable[bytes], now: int) -> None:
        change = "UPDATE artefact_copies SET used = ? WHERE hash = ? AND state = 'live'"
        self._run_many(change, [(now, hash) for hash in hashes])

    def live(self, hash: bytes) -> Copy | None:
        rows = self._run(f"{_COPY} WHERE hash = ? AND state = 'live'", hash)
        return Copy(*rows[0]) if rows else None

    def find(self, state: str, store: int, most: int, used_before: int = 2**62) -> list[Copy]:
        select = f"{_COPY} WHERE state = ? AND store = ? AND used < ? ORDER BY used, mark LIMIT ?"
        return [Copy(*row) for row in self._run(select, state, store, used_before, most)]

    def all_live(self) -> Iterator[list[Copy]]:
        """In pages."""
        after = b""
        select = (
            f"{_COPY} {self._dialect.indexed_by('artefact_copies_live')} "
            "WHERE state = 'live' AND hash > ? ORDER BY hash LIMIT 256"
        )
        while page := [Copy(*row) for row in self._run(select, after)]:
            yield page
            after = page[-1].hash

    def bytes_being_written(self) -> int:
        select = "SELECT CAST(sum(bytes) AS BIGINT) FROM artefact_copies WHERE state = 'writing'"
        return int(self._value(select) or 0)

    def has_dead(self) -> bool:
        return bool(self._run("SELECT 1 FROM artefact_copies WHERE state = 'dead' LIMIT 1"))

    def gather(self) -> None:
        """For a backup's catalog, once each live chunk lies beside it under its hash alone."""
        self._run("DELETE FROM artefact_copies WHERE state != 'live'")
        self._run("UPDATE artefact_copies SET store = ?, suffix = ''", OWN_STORE)
        total = sum(store.bytes for store in self.stores().values())
        self._run("DELETE FROM artefact_stores WHERE id != ?", OWN_STORE)
        self._run("UPDATE artefact_stores SET bytes = ?", total)
        self._run("DELETE FROM artefact_settings")

    def borrow(self) -> None:
        """For a backup's catalog that leaves the chunks where they are."""
        self._run("UPDATE artefact_stores SET borrowed = 1 WHERE id != ?", OWN_STORE)
        self._run("DELETE FROM artefact_settings")
