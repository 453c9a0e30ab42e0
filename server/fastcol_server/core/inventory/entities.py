"""Entities, the time that each has data for, and the labels that were reported for it."""

import json
import threading
from collections.abc import Iterable, Mapping
from itertools import groupby

from fastcol import limits
from fastcol.errors import BadInput
from fastcol_server.core.db.sql import replacing
from fastcol_server.core.db.tables import Tables
from fastcol_server.core.inventory.label_index import LabelIndex
from fastcol_server.core.inventory.timeline import (
    HOUR_S,
    EntityRow,
    HostRow,
    Observation,
    label_spans,
)

MIGRATIONS = [
    """
    CREATE TABLE entities (
        id $KEY, kind $TEXT NOT NULL, key $TEXT NOT NULL, host $TEXT NOT NULL,
        slot $INT, first $INT, last $INT, live $INT NOT NULL DEFAULT 0, UNIQUE (kind, key));
    CREATE INDEX entities_by_host ON entities (host);
    CREATE TABLE labels (
        entity $INT, source $INT, time $INT, labels $TEXT NOT NULL,
        PRIMARY KEY (entity, source, time)) $CLUSTERED;
    CREATE TABLE host_labels (
        host $TEXT, time $INT, labels $TEXT NOT NULL, PRIMARY KEY (host, time)) $CLUSTERED;
    CREATE TABLE adoptions (slot $INT, entity $INT, start $INT, "end" $INT);
    CREATE TABLE entity_revision (revision $INT NOT NULL);
    INSERT INTO entity_revision VALUES (0)
    """,
    "CREATE TABLE home_revision (revision $INT NOT NULL);\nINSERT INTO home_revision VALUES (0)",
]
_OBSERVE = replacing("labels", "entity, source, time", "labels")


def _text(labels: Mapping[str, str]) -> str:
    return json.dumps(labels, sort_keys=True, ensure_ascii=False)


def key_of(entity: str | int, host: str) -> str:
    """A GPU that is known only by its index needs its host too."""
    return entity if isinstance(entity, str) else f"{host}\n{entity}"


class _Transaction(threading.local):
    """What holds until a thread's transaction ends."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self.absent: set[tuple[str, str]] = set()
        self.unlabelled: set[int] = set()
        self.last_id: int | None = None
        self.is_revised = False


class Entities(
    Tables, name="entities", steps=MIGRATIONS, seeded=["entity_revision", "home_revision"]
):
    """Ids never change and extents only grow, so another server's writes spoil neither cache."""

    def _setup(self) -> None:
        self._ids: dict[tuple[str, str], int] = {}
        self._extents: dict[int, tuple[int, int]] = {}
        self._homes: dict[int, list[tuple[int, str]]] = {}
        self._grown: dict[int, bool] = {}  # whether each is live
        self._index: tuple[int, LabelIndex] | None = None  # with its revision
        self._homes_as_of = (0, 0)  # the database's epoch, and their revision
        self._now = _Transaction()

    def on_rollback(self) -> None:
        self._ids.clear()
        self._extents.clear()
        self._homes.clear()
        self._grown.clear()
        self._index = None
        self._now.clear()

    def id_of(self, kind: str, entity: str | int, host: str) -> int:
        """An integer names a slot: the place of a GPU whose UUID is not known."""
        slot, key = None if isinstance(entity, str) else entity, key_of(entity, host)
        if (kind, key) not in self._ids and self._look_up([(kind, key)]):
            # A sequence would leave gaps after a rollback, and the limit counts by the last id.
            number = self._ids[kind, key] = self._now.last_id = self.last_id() + 1
            insert = "INSERT INTO entities (id, kind, key, host, slot) VALUES (?, ?, ?, ?, ?)"
            self._run(insert, number, kind, key, host, slot)
            self._now.unlabelled.add(number)
            if self._database.is_shared:
                self._homes[number] = [(0, host)]
        return self._ids[kind, key]

    def _look_up(self, keys: Iterable[tuple[str, str]]) -> int:
        """Reads their ids in one query, and gives the count of those that have none."""
        unknown = {key for key in keys if key not in self._ids}
        if asked := unknown - self._now.absent:
            given, values = self._database.table_of(asked, its_kind=str, its_key=str)
            select = f"SELECT kind, key, id FROM {given} AS given CROSS JOIN entities"
            rows = self._run(f"{select} WHERE kind = its_kind AND key = its_key", *values)
            self._ids.update(((kind, key), number) for kind, key, number in rows)
            self._now.absent.update(key for key in asked if key not in self._ids)
        return sum(key not in self._ids for key in unknown)

    def last_id(self) -> int:
        """Inside a transaction."""
        if self._now.last_id is None:
            self._now.last_id = self._value("SELECT max(id) FROM entities") or 0
        return self._now.last_id

    def require_room(self, host: str, named: Iterable[tuple[str, str | int]]) -> None:
        """Refuse entities, by kind and name, that would take a host or the fleet past its limit."""
        if not (new := self._look_up((kind, key_of(name, host)) for kind, name in named)):
            return
        own = self._value("SELECT count(*) FROM entities WHERE host = ?", host)
        if new + own > limits.ENTITIES_ON_HOST:
            raise BadInput(f"'{host}' is over the limit of {limits.ENTITIES_ON_HOST} entities")
        if new + self.last_id() > limits.ENTITIES:
            raise BadInput(f"the server is at its limit of {limits.ENTITIES} entities")

    def expect(self, host: str, named: Iterable[tuple[str, str | int]]) -> None:
        """Reads their ids in one query, so that the calls that follow need none."""
        self._look_up((kind, key_of(name, host)) for kind, name in named)

    def require_room_for_labels(self, kind: str, entity: str | int, host: str, new: int) -> None:
        count, key = 0, (kind, key_of(entity, host))
        if not self._look_up([key]):
            select = "SELECT count(*) FROM labels WHERE entity = ?"
            count = self._value(select, self._ids[key])
        if count + new > limits.LABEL_CHANGES:
            raise BadInput(
                f"the labels of {entity} are over the limit of {limits.LABEL_CHANGES} changes; "
                "what changes often is a metric or a job, not a label"
            )

    def known(self, kind: str, entity: str | int) -> int | None:
        """The id for a UUID, if it has one."""
        key = kind, str(entity)
        return None if self._look_up([key]) else self._ids[key]

    def homes(self, entity: int, to_move: bool = False) -> list[tuple[int, str]]:
        """Each host that an entity has been in, with the time at which it came there.

        With `to_move`, no other server changes them until the transaction ends.
        """
        database = self._database
        if to_move and database.is_shared:
            database.lock()
        if (epoch := database.epoch) != self._homes_as_of[0]:
            revision = database.peek("SELECT revision FROM home_revision")
            if revision != self._homes_as_of[1]:
                self._homes.clear()
            self._homes_as_of = epoch, revision
        if entity not in self._homes:
            (_, first), *reports = database.execute(
                "SELECT 0, host FROM entities WHERE id = ?1 UNION ALL "
                "SELECT time, labels FROM labels WHERE entity = ?1 ORDER BY 1, 2",
                entity,
            )
            rows = [(0, first), *((time, json.loads(text)["host"]) for time, text in reports)]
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
        """Writes what `cover` has noted."""
        grown, self._grown = self._grown, {}
        if grown and self._run_many(
            "UPDATE entities SET first = min(coalesce(first, ?1), ?1), "
            "last = max(coalesce(last, ?2), ?2), live = max(live, ?3) "
            "WHERE id = ?4 AND (first IS NULL OR first > ?1 OR last < ?2)",
            [(*self._extents[entity], live, entity) for entity, live in grown.items()],
        ):
            self._now.is_revised = True
        self._revise()
        self._now.clear()

    def observe(self, entity: int, source: int, time: int, labels: Mapping[str, str]) -> None:
        if not self._database.is_shared:
            self._homes.pop(entity, None)
            self._observe(entity, source, time, _text(labels))
            return
        homes = self.homes(entity, to_move=True)
        self._observe(entity, source, time, _text(labels))
        if homes != [(0, labels["host"])]:
            del self._homes[entity]
            if self.homes(entity) != homes:
                self._run("UPDATE home_revision SET revision = revision + 1")

    def _observe(self, entity: int, source: int, time: int, text: str) -> None:
        before = []
        if entity not in self._now.unlabelled:
            before = self._run(
                "SELECT time, labels FROM labels WHERE entity = ? AND source = ? AND time <= ? "
                "ORDER BY time DESC LIMIT 2",
                *(entity, source, time),
            )
        self._now.unlabelled.discard(entity)
        if before and before[0][0] == time and before[0][1] >= text:
            return  # of two reports for one second the greater stays, in any order
        self._run(_OBSERVE, entity, source, time, text)
        repeats = len(before) == 2 and before[0][0] != time and before[0][1] == before[1][1] == text
        if repeats and not self._was_replaced(entity, json.loads(text), before[1][0], time):
            # A sender that repeats itself keeps its first and its latest report.
            delete = "DELETE FROM labels WHERE entity = ? AND source = ? AND time = ?"
            self._run(delete, entity, source, before[0][0])
        else:
            self._now.is_revised = True

    def _was_replaced(self, entity: int, labels: Mapping[str, str], start: int, end: int) -> bool:
        """Whether another of its host's cards was reported in its place."""
        if "gpu" not in labels:
            return False
        others = self._run(
            "SELECT labels FROM entities CROSS JOIN labels WHERE entity = id "
            "AND host = ? AND kind = 'gpu' AND id != ? AND time > ? AND time < ?",
            *(labels["host"], entity, start, end),
        )
        return any(json.loads(text).get("gpu") == labels["gpu"] for (text,) in others)

    def set_host_labels(self, rows: Iterable[HostRow]) -> None:
        new = sorted((row.host, row.time, _text(row.labels)) for row in rows)
        if new != sorted(self._run("SELECT * FROM host_labels")):
            self._run("DELETE FROM host_labels")
            self._now.is_revised = True
            self._run_many("INSERT INTO host_labels VALUES (?, ?, ?)", new)

    def adopted(self, slot: int, entity: int) -> list[tuple[int, int]]:
        """The ranges of a slot's data that have been copied to the GPU that held it."""
        select = 'SELECT start, "end" FROM adoptions WHERE slot = ? AND entity = ?'
        return self._run(select, slot, entity)

    def note_adopted(self, slot: int, entity: int, start: int, end: int) -> None:
        self._run("INSERT INTO adoptions VALUES (?, ?, ?, ?)", slot, entity, start, end)

    def revision(self) -> int:
        return int(self._value("SELECT revision FROM entity_revision"))

    def has_slots(self) -> bool:
        return bool(self._value("SELECT 1 FROM entities WHERE slot IS NOT NULL LIMIT 1"))

    def label_index(self) -> LabelIndex:
        self._revise()
        cached = self._index
        if cached is None or cached[0] != self.revision():
            sources = "entities WHERE first IS NOT NULL ORDER BY id", "labels", "host_labels"
            with self._database.snapshot():
                revision, rows = self.revision(), [self._run(f"SELECT * FROM {s}") for s in sources]
            entities = list(map(EntityRow._make, rows[0]))
            reports = (Observation._make((*row, json.loads(text))) for *row, text in rows[1])
            hosts = (HostRow(host, time, json.loads(text)) for host, time, text in rows[2])
            cached = self._index = revision, LabelIndex(label_spans(entities, reports, hosts))
        return cached[1]

    def _revise(self) -> None:
        if self._now.is_revised:
            self._now.is_revised = False
            self._run("UPDATE entity_revision SET revision = revision + 1")
