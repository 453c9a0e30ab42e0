"""Decides which batch goes next, and where the others wait."""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from fastcol.agent.encoded_batch import EncodedBatch, Losses, Priority
from fastcol.agent.spool import Spool

MEMORY_BYTES = 256 << 10
BATCH_OVERHEAD_BYTES = 300  # the Python objects round a body


class QueueItem(NamedTuple):
    batch: EncodedBatch
    queued_at: float | None  # None for a batch of the backlog, which is still in the spool

    def is_queued_by(self, time: float) -> bool:
        return self.queued_at is not None and self.queued_at <= time


class SendQueue:
    """An item that is taken must come back through `settle` or `give_back`."""

    def __init__(self, spool: Spool, losses: Losses, memory_bytes: int = MEMORY_BYTES) -> None:
        self.spool, self.losses = spool, losses
        self.waiting_bytes = 0
        self.is_paused = False  # then only heartbeats go
        self._memory_bytes = memory_bytes
        self._live: deque[QueueItem] = deque()
        self._backlog: deque[EncodedBatch] = deque()
        self._unsettled = 0  # batches of the spool file that is being sent

    @property
    def has_live(self) -> bool:
        if self.is_paused:
            return any(item.batch.priority == Priority.REPEAT for item in self._live)
        return bool(self._live)

    @property
    def has_backlog(self) -> bool:
        has_any = bool(self._backlog) or (not self._unsettled and self.spool.bytes > 0)
        return has_any and not self.is_paused

    def put(self, batch: EncodedBatch, now: float) -> None:
        self._live.append(QueueItem(batch, now))
        self.waiting_bytes += _cost(batch)

    def take_live(self) -> QueueItem:
        may_go = (
            one for one in self._live if one.batch.priority == Priority.REPEAT or not self.is_paused
        )
        return self._take(next(may_go))

    def take_backlog(self) -> QueueItem | None:
        if self._holds_up_notes():
            self._backlog.clear()
            self._unsettled = 0
        if not self._unsettled:
            self._backlog.extend(self.spool.read_next())
            self._unsettled = len(self._backlog)
        return QueueItem(self._backlog.popleft(), None) if self._backlog else None

    def settle(self, item: QueueItem) -> None:
        """The server has stored it, or refused it for good."""
        if item.queued_at is None:
            self._unsettled -= 1
            if not self._unsettled:
                self.spool.settle()

    def give_back(self, items: Sequence[QueueItem]) -> None:
        for item in reversed(items):
            if item.queued_at is None:
                self._backlog.appendleft(item.batch)
            else:
                self._live.appendleft(item)
                self.waiting_bytes += _cost(item.batch)

    def spill(
        self, queued_by: float, sent: Sequence[QueueItem] = (), everything: bool = False
    ) -> None:
        """Spool what was queued by then or finds no room in memory, and copy such of the `sent`."""
        unspooled = []
        refused = Priority.REPEAT  # where one priority finds no room, no lower one will
        while self._live:
            is_fresh = not self._live[0].is_queued_by(queued_by)
            if is_fresh and not everything and self.waiting_bytes <= self._memory_bytes:
                break
            item = self._take(self._live[0])
            priority = item.batch.priority
            if priority == Priority.REPEAT:
                continue
            if priority <= refused or not self.spool.add(item.batch):
                refused = max(refused, priority)
                unspooled.append(item)
        self.give_back(unspooled)
        while self.waiting_bytes > (0 if everything else self._memory_bytes):
            victim = min(self._live, key=lambda item: item.batch.priority)
            self.losses.count(self._take(victim).batch)
        late = [item.batch for item in sent if item.is_queued_by(queued_by)]
        self.spool.keep_copies([batch for batch in late if batch.priority != Priority.REPEAT])

    def _holds_up_notes(self) -> bool:
        """A server that is short of disk puts readings off, and still takes events and jobs."""
        is_all_back = 0 < len(self._backlog) == self._unsettled
        return is_all_back and self._backlog[0].priority < Priority.NOTES and self.spool.has_notes

    def _take(self, item: QueueItem) -> QueueItem:
        self._live.remove(item)
        self.waiting_bytes -= _cost(item.batch)
        return item


def _cost(batch: EncodedBatch) -> int:
    return len(batch.body.data) + BATCH_OVERHEAD_BYTES
