"""The one path by which batches get into the catalog and the store."""

import logging
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from fastcol.errors import BadInput, Unavailable
from fastcol.wire.frames import Body, FrameType
from fastcol.wire.records import Batch, Event, Hold, Labels, Source
from fastcol_server.core.db.database import UnstorableValue
from fastcol_server.core.ingest._tables import Table
from fastcol_server.core.ingest._write_batch import WriteBatch
from fastcol_server.core.ingest.binding import Binding, BoundBody, StillElsewhere, check_sender
from fastcol_server.core.ingest.slots import Unheld, adopt, hand_over, share_out
from fastcol_server.core.ingest.validation import CheckedBatch
from fastcol_server.core.inventory.catalog import Catalog
from fastcol_server.core.inventory.events import SERVER
from fastcol_server.core.inventory.exporter_xids import SECOND_HAND
from fastcol_server.core.inventory.senders import SenderStats
from fastcol_server.core.storage.interface import Series, Store
from fastcol_server.features.fabric.tables import LinkTables
from fastcol_server.features.jobs.tables.inventory import InventoryTable
from fastcol_server.features.jobs.tables.writer import JobWriter

log = logging.getLogger(__name__)

_ROUTINE = ("expired", "moved", "cold_back", "disk_back")
RETRY_AFTER_MS = 5000
KEY_CHARS = 500  # PostgreSQL bounds the size of an index's entry
VALUES_IN_COMMIT = 8 << 20  # bounds memory, however well the waiting batches were compressed


class Answer(NamedTuple):
    type: FrameType
    details: dict[str, int | str] | None = None

    def raise_unless_stored(self) -> None:
        if self.type != FrameType.STORED:
            error = Unavailable if self.type == FrameType.RETRY else BadInput
            raise error((self.details or {}).get("reason", "no reason was given"))


STORED = Answer(FrameType.STORED)


def _retry(reason: str) -> Answer:
    return Answer(FrameType.RETRY, {"reason": reason, "after_ms": RETRY_AFTER_MS})


class Pipeline:
    """One thread at a time may use it."""

    def __init__(self, catalog: Catalog, store: Store, clock: Callable[[], float] = time.time):
        self.catalog = catalog
        self.store = store
        self.time_at_least = 0  # so that a clock that steps back does not make all data early
        self.shortage: Callable[[], str | None] = lambda: None  # why series must wait, if they must
        self._clock = clock
        self._shortage: str | None = None
        self._tallies: defaultdict[tuple[str, str], SenderStats] = defaultdict(SenderStats)
        self._notices: deque[tuple[int, str, str]] = deque(maxlen=1000)
        self._adopted_revision = -1
        self._unheld: list[Unheld] = []
        self._gathering = WriteBatch(catalog.entities)

    def send(self, batch: Batch) -> None:
        self.submit([batch.encode()])[0].raise_unless_stored()

    def submit(self, bodies: Sequence[Body]) -> list[Answer]:
        """Commit batches as a group. Those answered STORED are durable."""
        answers: list[Answer] = []
        most = len(bodies)
        while len(answers) < len(bodies):
            group = bodies[len(answers) :][:most]
            try:
                answers += self._commit(group)
                most *= 2
            except (
                UnstorableValue
            ) as error:  # it fails the whole commit, so halving finds whose it is
                most = max(1, len(group) // 2)
                if len(group) == 1:
                    answers.append(Answer(FrameType.REFUSED, {"reason": str(error)}))
            except (Unavailable, OSError) as error:
                log.error("batches must wait: %s", error)
                answers += [_retry(str(error))] * (len(bodies) - len(answers))
        return answers

    def save_reports(self) -> None:
        """Write the senders' counts and the store's notices to the catalog."""
        for notice in self.store.take_notices():
            self.announce(*notice)
        with self.catalog.transaction():
            for now, name, message in self._notices:
                self.catalog.events.add(
                    SERVER, None, now, name, message[:KEY_CHARS], {"message": message}
                )
            if self._tallies:
                self.catalog.senders.save(self._tallies)
        self._tallies.clear()
        self._notices.clear()

    def announce(self, name: str, message: str) -> None:
        """Log it now, and keep it as an event for when the catalog can be written."""
        log.log(logging.INFO if name in _ROUTINE else logging.WARNING, "%s", message)
        self._notices.append((int(self._clock()), name, message))

    def _commit(self, bodies: Sequence[Body]) -> list[Answer]:
        """Answers as many of the batches as fit in one commit."""
        now = int(self._clock())
        answers: list[Answer] = []
        gathering = self._gathering
        gathering.begin()
        self._unheld, self._shortage = [], self.shortage()
        # The catalog goes first: the journal must never name an entity that a crash could undo.
        try:
            with self.catalog.transaction():
                for body in bodies:
                    answers.append(self._take(body, now))
                    if gathering.values >= VALUES_IN_COMMIT:
                        break
                gathering.finish(now)
        except BaseException:
            gathering.forget()
            raise
        self.store.write(gathering.series)
        if self._unheld:
            hand_over(self.catalog, self.store, self._unheld)
        if (revision := self.catalog.entities.revision()) != self._adopted_revision:
            if self.catalog.entities.has_slots():
                adopt(self.catalog, self.store)
            self._adopted_revision = revision
        return answers

    def _take(self, body: Body, now: int) -> Answer:
        tally = None  # a batch that does not even name its sender is counted for nobody
        try:
            batch = CheckedBatch(body.decode(), max(now, self.time_at_least))
            if isinstance(body, BoundBody):
                check_sender(batch, body.hosts)
            tally = self._tallies[batch.host, batch.source_name]
            heard, tally.last_seen = tally.last_seen, now
            batch.check_records()
            # Events and jobs are small, and alerts need them: the room that is left is theirs.
            if self._shortage and batch.tables.passed:
                # Not heard, or its GPUs would pass for faulty: their agent runs, yet has no data.
                tally.last_seen = heard
                if not heard:
                    del self._tallies[batch.host, batch.source_name]
                return _retry(self._shortage)
            if isinstance(body, BoundBody):
                Binding(self.catalog, self.store, batch, body.hosts, now).check()
            self._require_room(batch)
            custom, rejected = batch.tables.custom, batch.tables.rejected
            custom_ids = self.catalog.metrics.register(custom, batch.host) if custom else {}
        except StillElsewhere as error:
            self._tallies[batch.host, batch.source_name].last_error = str(error)
            return _retry(str(error))
        except BadInput as error:
            if tally:
                tally.refused += 1
                tally.last_error = str(error)
            return Answer(FrameType.REFUSED, {"reason": str(error)})
        self._catalogue(batch, now)
        gathering, source = self._gathering, int(batch.source)
        is_live = batch.source != Source.FILE
        if others := gathering.take(batch.tables, batch.host, source, is_live, custom_ids):
            gathering.series.extend(self._series(batch, others, custom_ids, now))
        tally.batches += 1
        if batch.status:
            tally.skew, tally.status = batch.status.time - now, batch.status.fields
        if not rejected and not batch.skipped:
            return STORED
        tally.rejected += rejected
        tally.skipped += batch.skipped
        return Answer(FrameType.STORED, {"rejected": rejected, "skipped": batch.skipped})

    def _require_room(self, batch: CheckedBatch) -> None:
        entities = self.catalog.entities
        named = self._gathering.strangers(batch.tables)
        if batch.labels or batch.events or batch.jobs:
            holds = (hold for job in batch.jobs for hold in job.holds)
            others: list[Labels | Event | Hold] = [*batch.labels, *batch.events, *holds]
            named += ((record.kind, record.entity) for record in others)
            entities.expect(batch.host, named)
            for (kind, name), count in Counter(labels[:2] for labels in batch.labels).items():
                entities.require_room_for_labels(kind, name, batch.host, count)
        if batch.links or batch.members:
            self.catalog[LinkTables].require_room(batch.host, batch.links, batch.members)
        if batch.inventory:
            self.catalog[InventoryTable].require_room(batch.inventory)
        if named:
            entities.require_room(batch.host, named)

    def _catalogue(self, batch: CheckedBatch, now: int) -> None:
        entities = self.catalog.entities
        for kind, name, since, labels in batch.labels:
            entity = entities.id_of(kind, name, batch.host)
            entities.observe(entity, batch.source, since, {**labels, "host": batch.host})
        for event in batch.events:
            entity = entities.id_of(event.kind, event.entity, batch.host)
            self.catalog.events.add(entity, batch.host, *event[2:], batch.source == Source.FILE)
        for job in batch.jobs:
            holds = [(entities.id_of(h.kind, h.entity, batch.host), *h[2:]) for h in job.holds]
            for entity, start, end, _ in holds:  # a GPU that is held exists, sampled or not
                if start < end:
                    entities.cover(entity, start, end, now)
            seen_by = batch.host if batch.source == Source.AGENT else None
            if holds and not seen_by:  # a host's view too, from an exporter's labels
                seen_by, job = batch.host, job._replace(fields={**job.fields, SECOND_HAND: True})
            self.catalog[JobWriter].add(job, seen_by, holds)
        for outage in batch.outages:
            self.catalog[JobWriter].add_outage(outage)
        if batch.inventory:
            self.catalog[InventoryTable].add(batch.inventory)
        for links in batch.links:
            self.catalog[LinkTables].add(links, batch.host)
        for member in batch.members:
            self.catalog[LinkTables].add_member(member, batch.host)

    def _series(
        self, batch: CheckedBatch, tables: list[Table], custom_ids: dict[str, int], now: int
    ) -> Iterator[Series]:
        entities = self.catalog.entities
        live_at = None if batch.source == Source.FILE else now
        source, directory = int(batch.source), None
        for table in tables:
            name, columns = table.entity, table.columns
            entity = entities.id_of(table.kind, name, batch.host)
            ids: Sequence[int] = columns.ids
            if columns.custom:
                ids = [custom_ids.get(metric.name, metric.id) for metric in columns.metrics]
            series = table.series(entity, source, ids)
            if isinstance(name, int):
                directory = directory or entities.directory()
                for piece, begin, until in share_out(series, directory.holds(batch.host, name)):
                    entities.cover(piece.entity, begin, until, live_at)
                    if piece.entity == entity and self.catalog.is_shared:
                        self._unheld.append(Unheld(piece, batch.host, name))
                    yield piece
            else:
                entities.cover(entity, table.start, table.end, live_at)
                yield series
