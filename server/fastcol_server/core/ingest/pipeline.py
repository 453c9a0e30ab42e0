"""The one path by which batches get into the catalog and the store."""

import logging
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from fastcol.errors import BadInput, Unavailable
from fastcol.wire.frames import Body, FrameType
from fastcol.wire.records import RECORD_TYPES, Batch, Labels, Source
from fastcol_server.core.db.database import UnstorableValue
from fastcol_server.core.ingest._tables import Table
from fastcol_server.core.ingest._write_batch import WriteBatch
from fastcol_server.core.ingest.binding import Binding, BoundBody, StillElsewhere
from fastcol_server.core.ingest.records import CORE_HANDLERS
from fastcol_server.core.ingest.slots import Unheld, adopt, hand_over, split_by_holder
from fastcol_server.core.ingest.validation import CheckedBatch, RecordHandler
from fastcol_server.core.inventory.catalog import Catalog
from fastcol_server.core.inventory.events import SERVER
from fastcol_server.core.inventory.senders import SenderStats
from fastcol_server.core.storage.interface import Series, Store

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
        self._senders: defaultdict[tuple[str, str], SenderStats] = defaultdict(SenderStats)
        self._notices: deque[tuple[int, str, str]] = deque(maxlen=1000)
        self._adopted_revision = -1
        self._unheld: list[Unheld] = []
        self._pending = WriteBatch(catalog.entities)
        kinds: list[type[RecordHandler[Any]]] = [*CORE_HANDLERS, *catalog.features.load("records")]
        self._handlers = {RECORD_TYPES[kind.record]: kind(catalog) for kind in kinds}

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
            except UnstorableValue as error:
                # It fails the whole commit, so halving finds whose it is.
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
            if self._senders:
                self.catalog.senders.save(self._senders)
        self._senders.clear()
        self._notices.clear()

    def announce(self, name: str, message: str) -> None:
        """Log it now, and keep it as an event for when the catalog can be written."""
        log.log(logging.INFO if name in _ROUTINE else logging.WARNING, "%s", message)
        self._notices.append((int(self._clock()), name, message))

    def _commit(self, bodies: Sequence[Body]) -> list[Answer]:
        """Answers as many of the batches as fit in one commit."""
        now = int(self._clock())
        answers: list[Answer] = []
        pending = self._pending
        pending.begin()
        self._unheld, self._shortage = [], self.shortage()
        # The catalog goes first: the journal must never name an entity that a crash could undo.
        try:
            with self.catalog.transaction():
                for body in bodies:
                    answers.append(self._take(body, now))
                    if pending.values >= VALUES_IN_COMMIT:
                        break
                pending.finish(now)
        except BaseException:
            pending.forget()
            raise
        self.store.write(pending.series)
        if self._unheld:
            hand_over(self.catalog, self.store, self._unheld)
        if (revision := self.catalog.entities.revision()) != self._adopted_revision:
            if self.catalog.entities.has_slots():
                adopt(self.catalog, self.store)
            self._adopted_revision = revision
        return answers

    def _take(self, body: Body, now: int) -> Answer:
        stats = None  # a batch that does not even name its sender is counted for nobody
        try:
            batch = CheckedBatch(body.decode(), max(now, self.time_at_least))
            if isinstance(body, BoundBody):
                sender = body.hosts, batch.host, batch.source
                batch.binding = Binding(self.catalog, self.store, *sender, now)
            stats = self._senders[batch.host, batch.source_name]
            heard, stats.last_seen = stats.last_seen, now
            batch.parse(self._handlers)
            # Events and jobs are small, and alerts need them: the room that is left is theirs.
            if self._shortage and batch.tables.passed:
                # Not heard, or its GPUs would pass for faulty: their agent runs, yet has no data.
                stats.last_seen = heard
                if not heard:
                    del self._senders[batch.host, batch.source_name]
                return _retry(self._shortage)
            self._validate(batch)
            custom, rejected = batch.tables.custom, batch.tables.rejected
            custom_ids = self.catalog.metrics.register(custom, batch.host) if custom else {}
        except StillElsewhere as error:
            self._senders[batch.host, batch.source_name].last_error = str(error)
            return _retry(str(error))
        except BadInput as error:
            if stats:
                stats.refused += 1
                stats.last_error = str(error)
            return Answer(FrameType.REFUSED, {"reason": str(error)})
        self._apply(batch, custom_ids, now)
        stats.batches += 1
        if batch.status:
            stats.skew, stats.status = batch.status.time - now, batch.status.fields
        if not rejected and not batch.skipped:
            return STORED
        stats.rejected += rejected
        stats.skipped += batch.skipped
        return Answer(FrameType.STORED, {"rejected": rejected, "skipped": batch.skipped})

    def _validate(self, batch: CheckedBatch) -> None:
        batch.named = self._pending.unknown_entities(batch.tables)
        if binding := batch.binding:
            binding.uses += ((t.kind, t.entity, t.start, t.end) for t in batch.tables.passed)
        for number, handler in self._handlers.items() if batch.records else ():
            if number in batch.records:
                handler.validate(batch.records[number], batch)
        if binding:
            binding.check()
        if batch.named:
            self.catalog.entities.require_room(batch.host, batch.named)

    def _apply(self, batch: CheckedBatch, custom_ids: dict[str, int], now: int) -> None:
        if batch.binding:
            batch.binding.apply_moves(batch.records.get(RECORD_TYPES[Labels], ()))
        for number, handler in self._handlers.items() if batch.records else ():
            if number in batch.records:
                handler.apply(batch.records[number], batch, now)
        source, is_live = int(batch.source), batch.source != Source.FILE
        if others := self._pending.take(batch.tables, batch.host, source, is_live, custom_ids):
            self._pending.series.extend(self._series(batch, others, custom_ids, now))

    def _series(
        self, batch: CheckedBatch, tables: list[Table], custom_ids: dict[str, int], now: int
    ) -> Iterator[Series]:
        entities = self.catalog.entities
        live_at = None if batch.source == Source.FILE else now
        source, index = int(batch.source), None
        for table in tables:
            name, columns = table.entity, table.columns
            entity = entities.id_of(table.kind, name, batch.host)
            ids: Sequence[int] = columns.ids
            if columns.custom:
                ids = [custom_ids.get(metric.name, metric.id) for metric in columns.metrics]
            series = table.series(entity, source, ids)
            if isinstance(name, int):
                index = index or entities.label_index()
                for piece, begin, until in split_by_holder(series, index.holds(batch.host, name)):
                    entities.cover(piece.entity, begin, until, live_at)
                    if piece.entity == entity and self.catalog.is_shared:
                        self._unheld.append(Unheld(piece, batch.host, name))
                    yield piece
            else:
                entities.cover(entity, table.start, table.end, live_at)
                yield series
