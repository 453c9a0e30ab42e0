"""Entities, the time that each has data for, and the labels that were reported for it."""

import json
from collections.abc import Iterable, Mapping
from itertools import groupby

from fastcol import limits
from fastcol.errors import BadInput
from fastcol_server.catalog.database import Database
from fastcol_server.catalog.directory import Directory
from fastcol_server.catalog.timeline import HOUR_S, EntityRow, HostRow, Observation, label_spans

MIGRATIONS = [
    """
    CREATE TABLE entities (
        id INTEGER PRIMARY KEY, kind TEXT NOT NULL, key TEXT NOT NULL, host TEXT NOT NULL,
        slot INT, first INT, last INT, live INT NOT NULL DEFAULT 0, UNIQUE (kind, key));
    CREATE INDEX entities_by_host ON entities (host);
    CREATE TABLE labels (
        entity INT, source INT, time INT, labels TEXT NOT NULL,
        PRIMARY KEY (entity, source, time)) WITHOUT ROWID;
    CREATE TABLE host_labels (
        host TEXT, time INT, labels TEXT NOT NULL, PRIMARY KEY (host, time)) WITHOUT ROWID;
    CREATE TABLE adoptions (slot INT, entity INT, start INT, end INT);
    CREATE TABLE entity_revision (revision INT NOT NULL);
    INSERT INTO entity_revision VALUES (0)
    """
]


def _text(labels: Mapping[str, str]) -> str:
    return json.dumps(labels, sort_keys=True, ensure_ascii=False)


def _key(entity: str | int, host: str) -> str:
    return entity if isinstance(entity, str) else f"{host}\n{entity}"


class Entities:
    """Writes belong inside a transaction; after one that failed, call `forget`."""

    def __init__(self, database: Database) -> None:
        database.migrate("entities", MIGRATIONS)
        self._database = database
        self._ids: dict[tuple[str, str], int] = {}
        self._extents: dict[int, tuple[int, int]] = {}
        self._homes: dict[int, list[tuple[int, str]]] = {}
        self._grown: dict[int, bool] = {}  # whether each is live
        self._directory: tuple[int, Directory] | None = None

    def forget(self) -> None:
        self._ids.clear()
        self._extents.clear()
        self._homes.clear()
        self._grown.clear()
        self._directory = None

    def id_of(self, kind: str, entity: str | int, host: str) -> int:
        """An integer names a slot: the place of a GPU whose UUID is not known."""
        slot, key = None if isinstance(entity, str) else entity, _key(entity, host)
        number = self._ids.get((kind, key))
        if number is None:
            run = self._database.value
            number = run("SELECT id FROM entities WHERE kind = ? AND key = ?", kind, key)
            if number is None:
                insert = "INSERT INTO entities (kind, key, host, slot) VALUES (?, ?, ?, ?)"
                run(insert, kind, key, host, slot)
                number = run("SELECT last_insert_rowid()")
            self._ids[kind, key] = number
        return int(number)

    def require_room(self, host: str, named: Iterable[tuple[str, str | int]]) -> None:
        """Refuse entities, by kind and name, that would take a host or the fleet past its limit."""
        run, select = self._database.value, "SELECT 1 FROM entities WHERE kind = ? AND key = ?"
        unseen = {one for one in named if one not in self._ids}
        keys = ((kind, _key(name, host)) for kind, name in unseen)
        if not (new := sum(key not in self._ids and not run(select, *key) for key in keys)):
            return
        if (
            new + run("SELECT count(*) FROM entities WHERE host = ?", host)
            > limits.ENTITIES_ON_HOST
        ):
            raise BadInput(f"'{host}' is over the limit of {limits.ENTITIES_ON_HOST} entities")
        if new + (run("SELECT max(id) FROM entities") or 0) > limits.ENTITIES:
            raise BadInput(f"the server is at its limit of {limits.ENTITIES} entities")

    def require_room_for_labels(self, kind: str, entity: str | int, host: str, new: int) -> None:
        count = self._database.value(
            "SELECT count(*) FROM entities JOIN labels ON entity = id WHERE kind = ? AND key = ?",
            *(kind, _key(entity, host)),
        )
        if count + new > limits.LABEL_CHANGES:
            raise BadInput(
                f"the labels of {entity} are over the limit of {limits.LABEL_CHANGES} changes; "
                "what changes often is a metric or a job, not a label"
            )

    def known(self, kind: str, entity: str | int) -> int | None:
        """The id for a UUID, if it has one."""
        select = "SELECT id FROM entities WHERE kind = ? AND key = ?"
        return self._ids.get((kind, str(entity))) or self._database.value(select, kind, str(entity))

    def homes(self, entity: int) -> list[tuple[int, str]]:
        """Each host that an entity has been in, with the time at which it came there."""
        if entity not in self._homes:
            rows = self._database.execute(
                "SELECT 0, host FROM entities WHERE id = ?1 UNION ALL SELECT time, "
                "json_extract(labels, '$.host') FROM labels WHERE entity = ?1 ORDER BY 1",
                entity,
            )
            self._homes[entity] = [next(run) for _, run in groupby(rows, lambda row: row[1])]
        return self._homes[entity]

    def cover(self, entity: int, start: int, end: int, now: int | None) -> tuple[int, int]:
        """Note data for a range. `now` is None for sources that are not expected to go on.

        Gives a range within which there is no need to call again.
        """
        first, last = self._extents.get(entity, (end, start))
        if start < first or last < end:
            live = now is not None and end > now - HOUR_S
            if live:
                end += -end % HOUR_S  # so that a running agent costs one write an hour
            first, last = self._extents[entity] = min(first, start), max(last, end)
            self._grown[entity] = live or self._grown.get(entity, False)
        return first, last

    def flush(self) -> None:
        """Write what `cover` has noted. A transaction does so as it ends."""
        if not self._grown:
            return
        grown, self._grown = self._grown, {}
        before = self._database.value("SELECT total_changes()")
        self._database.execute_many(
            "UPDATE entities SET first = min(coalesce(first, ?1), ?1), "
            "last = max(coalesce(last, ?2), ?2), live = max(live, ?3) "
            "WHERE id = ?4 AND (first IS NULL OR first > ?1 OR last < ?2)",
            [(*self._extents[entity], live, entity) for entity, live in grown.items()],
        )
        if self._database.value("SELECT total_changes()") != before:
            self._revise()

    def observe(self, entity: int, source: int, time: int, labels: Mapping[str, str]) -> None:
        self._homes.pop(entity, None)
        text = _text(labels)
        before = self._database.execute(
            "SELECT time, labels FROM labels WHERE entity = ? AND source = ? AND time <= ? "
            "ORDER BY time DESC LIMIT 2",
            *(entity, source, time),
        )
        if before and before[0][0] == time and before[0][1] >= text:
            return  # of two reports for one second the greater stays, in any order
        self._database.execute(
            "INSERT OR REPLACE INTO labels VALUES (?, ?, ?, ?)", entity, source, time, text
        )
        if len(before) == 2 and before[0][0] != time and before[0][1] == before[1][1] == text:
            # A sender that repeats itself keeps its first and its latest report.
            delete = "DELETE FROM labels WHERE entity = ? AND source = ? AND time = ?"
            self._database.execute(delete, entity, source, before[0][0])
        else:
            self._revise()

    def set_host_labels(self, rows: Iterable[HostRow]) -> None:
        new = sorted((row.host, row.time, _text(row.labels)) for row in rows)
        if new != sorted(self._database.execute("SELECT * FROM host_labels")):
            self._change("DELETE FROM host_labels")
            self._database.execute_many("INSERT INTO host_labels VALUES (?, ?, ?)", new)

    def adopted(self, slot: int, entity: int) -> list[tuple[int, int]]:
        """The ranges of a slot's data that have been copied to the GPU that held it."""
        select = "SELECT start, end FROM adoptions WHERE slot = ? AND entity = ?"
        return self._database.execute(select, slot, entity)

    def note_adopted(self, slot: int, entity: int, start: int, end: int) -> None:
        insert = "INSERT INTO adoptions VALUES (?, ?, ?, ?)"
        self._database.execute(insert, slot, entity, start, end)

    def revision(self) -> int:
        return int(self._database.value("SELECT revision FROM entity_revision"))

    def has_slots(self) -> bool:
        return bool(self._database.value("SELECT 1 FROM entities WHERE slot IS NOT NULL LIMIT 1"))

    def directory(self) -> Directory:
        with self._database.snapshot():
            revision, cached = self.revision(), self._directory
            if cached is None or cached[0] != revision:
                cached = self._directory = revision, self._load()
        return cached[1]

    def _load(self) -> Directory:
        run = self._database.execute

        def decoded(table: str) -> list[tuple[object, ...]]:
            return [(*row, json.loads(labels)) for *row, labels in run(f"SELECT * FROM {table}")]

        return Directory(
            label_spans(
                [EntityRow(*row) for row in run("SELECT * FROM entities WHERE first IS NOT NULL")],
                map(Observation._make, decoded("labels")),
                map(HostRow._make, decoded("host_labels")),
            )
        )

    def _change(self, sql: str, *values: object) -> None:
        self._database.execute(sql, *values)
        self._revise()

    def _revise(self) -> None:
        self._database.execute("UPDATE entity_revision SET revision = revision + 1")
