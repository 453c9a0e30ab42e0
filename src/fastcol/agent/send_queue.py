"""Decides which batch goes next, and where the others wait."""

from collections import deque
from collections.abc import Collection, Sequence
from typing import NamedTuple, Protocol

from fastcol.agent.encoded_batch import EncodedBatch, Losses, Priority

MEMORY_BYTES = 256 << 10
PARCEL_OVERHEAD_BYTES = 300  # the Python objects round a body


class Shelf(Protocol):
    """What the outbox needs of a spool."""

    bytes: int
    damaged_files: int

    @property
    def has_notes(self) -> bool: ...
    def add(self, parcel: EncodedBatch) -> bool: ...
    def keep_copies(self, parcels: Collection[EncodedBatch]) -> None: ...
    def lend(self) -> list[EncodedBatch]: ...
    def settle(self) -> None: ...


class QueueItem(NamedTuple):
    parcel: EncodedBatch
    queued_at: float | None  # None for a parcel of the backlog, which is still in the spool

    def is_queued_by(self, time: float) -> bool:
        return self.queued_at is not None and self.queued_at <= time


class SendQueue:
    """A ticket that is taken must come back through `settle` or `give_back`."""

    def __init__(self, spool: Shelf, losses: Losses, memory_bytes: int = MEMORY_BYTES) -> None:
        self.spool, self.losses = spool, losses
        self.waiting_bytes = 0
        self.is_held = False  # then only heartbeats go
        self._memory_bytes = memory_bytes
        self._live: deque[QueueItem] = deque()
        self._backlog: deque[EncodedBatch] = deque()
        self._unsettled = 0  # parcels of the lent file

    @property
    def has_live(self) -> bool:
        if self.is_held:
            return any(ticket.parcel.rank == Priority.REPEAT for ticket in self._live)
        return bool(self._live)

    @property
    def has_backlog(self) -> bool:
        has_any = bool(self._backlog) or (not self._unsettled and self.spool.bytes > 0)
        return has_any and not self.is_held

    def put(self, parcel: EncodedBatch, now: float) -> None:
        self._live.append(QueueItem(parcel, now))
        self.waiting_bytes += _cost(parcel)

    def take_live(self) -> QueueItem:
        may_go = (
            one for one in self._live if one.parcel.rank == Priority.REPEAT or not self.is_held
        )
        return self._take(next(may_go))

    def take_backlog(self) -> QueueItem | None:
        if self._holds_up_notes():
            self._backlog.clear()
            self._unsettled = 0
        if not self._unsettled:
            self._backlog.extend(self.spool.lend())
            self._unsettled = len(self._backlog)
        return QueueItem(self._backlog.popleft(), None) if self._backlog else None

    def settle(self, ticket: QueueItem) -> None:
        """The server has stored it, or refused it for good."""
        if ticket.queued_at is None:
            self._unsettled -= 1
            if not self._unsettled:
                self.spool.settle()

    def give_back(self, tickets: Sequence[QueueItem]) -> None:
        for ticket in reversed(tickets):
            if ticket.queued_at is None:
                self._backlog.appendleft(ticket.parcel)
            else:
                self._live.appendleft(ticket)
                self.waiting_bytes += _cost(ticket.parcel)

    def spill(
        self, queued_by: float, sent: Sequence[QueueItem] = (), everything: bool = False
    ) -> None:
        """Spool what was queued by then or finds no room in memory, and copy such of the `sent`."""
        stranded = []
        refused = Priority.REPEAT  # where one rank finds no room, no lower one will
        while self._live:
            is_fresh = not self._live[0].is_queued_by(queued_by)
            if is_fresh and not everything and self.waiting_bytes <= self._memory_bytes:
                break
            ticket = self._take(self._live[0])
            rank = ticket.parcel.rank
            if rank != Priority.REPEAT and (rank <= refused or not self.spool.add(ticket.parcel)):
                refused = max(refused, rank)
                stranded.append(ticket)
        self.give_back(stranded)
        while self.waiting_bytes > (0 if everything else self._memory_bytes):
            victim = min(self._live, key=lambda ticket: ticket.parcel.rank)
            self.losses.count(self._take(victim).parcel)
        late = [ticket.parcel for ticket in sent if ticket.is_queued_by(queued_by)]
        self.spool.keep_copies([parcel for parcel in late if parcel.rank != Priority.REPEAT])

    def _holds_up_notes(self) -> bool:
        """A server that is short of disk puts readings off, and still takes events and jobs."""
        is_all_back = 0 < len(self._backlog) == self._unsettled
        return is_all_back and self._backlog[0].rank < Priority.NOTES and self.spool.has_notes

    def _take(self, ticket: QueueItem) -> QueueItem:
        self._live.remove(ticket)
        self.waiting_bytes -= _cost(ticket.parcel)
        return ticket


def _cost(parcel: EncodedBatch) -> int:
    return len(parcel.body.data) + PARCEL_OVERHEAD_BYTES
