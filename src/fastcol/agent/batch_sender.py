"""Carries the queue's batches over one connection after another. `now` is monotonic seconds."""

import logging
import random
from typing import Protocol

from fastcol import __version__
from fastcol.agent.encoded_batch import EncodedBatch, Priority
from fastcol.agent.send_queue import QueueItem, SendQueue
from fastcol.backoff import Backoff
from fastcol.wire.frames import Body, FrameType
from fastcol.wire.sending import Answer, Sender, Welcome

log = logging.getLogger(__name__)

TIMEOUT_S = 30.0
BACKLOG_BURST = 8
BACKLOG_PAUSE_S = 0.25
BACKOFF_FIRST_S = 1.0
BACKOFF_MAX_S = 30.0
JITTER = 0.25, 1
LOG_PAUSE_S = 60.0


class Owner(Protocol):
    """Whoever fills the queue."""

    @property
    def wants_greeting(self) -> bool: ...
    def welcomed(self, welcome: Welcome, now: float) -> None: ...
    def refused_at(self, server_time: float) -> None: ...
    def corrected(self, batch: EncodedBatch) -> Body | None: ...


class BatchSender:
    def __init__(
        self,
        host: str,
        queue: SendQueue,
        jitter: random.Random,
        owner: Owner | None = None,
        timeout_s: float = TIMEOUT_S,
    ) -> None:
        self.timeout_s = timeout_s
        self.refused = self.rejected = 0
        self.host, self._queue, self._jitter, self._owner = host, queue, jitter, owner
        self._sender: Sender[QueueItem] | None = None
        self._backoff = Backoff(BACKOFF_FIRST_S, BACKOFF_MAX_S, JITTER, jitter)
        self._paused_until = self._backlog_at = float("-inf")
        self._quiet_until: dict[int, float] = {}
        self._deferred_since: float | None = None
        self._failures = 0

    @property
    def is_welcome(self) -> bool:
        return self._sender is not None and self._sender.window > 0

    @property
    def is_idle(self) -> bool:
        """Nothing but the backlog is left to send or to hear of."""
        return not self._queue.has_live and not (self._sender and self._sender.unanswered)

    @property
    def has_failed(self) -> bool:
        """Since the last batch that the server took, it has been away or has put one off."""
        return self._deferred_since is not None or (self._failures > 0 and not self.is_welcome)

    @property
    def wants_greeting(self) -> bool:
        """The connection should be made anew, and nothing would have to be sent again."""
        owner = self._owner
        return bool(owner and self.is_welcome and owner.wants_greeting and self.is_idle)

    @property
    def unanswered(self) -> list[QueueItem]:
        return self._sender.unanswered if self._sender else []

    def connected(self, now: float, token: str | None = None) -> bytes:
        """Returns the greeting to write."""
        self._sender = Sender(self.host, f"fastcol-agent {__version__}", now, self.timeout_s, token)
        self._deferred_since = None
        return self._sender.hello

    def disconnected(self, servers: int = 1) -> float:
        """A connection ended, or could not be made. Returns the seconds to wait.

        The wait grows only once all the servers have failed in turn.
        """
        if self._sender:
            self._queue.give_back(self._sender.unanswered)
        self._sender = None
        self._failures += 1
        if self._failures % servers:
            return BACKOFF_FIRST_S * self._jitter.uniform(*JITTER)
        return next(self._backoff)

    def is_overdue(self, now: float) -> bool:
        return self._sender is not None and self._sender.is_overdue(now)

    def is_deferred(self, now: float) -> bool:
        """The server has answered only RETRY for as long as an answer may take."""
        return self._deferred_since is not None and now - self._deferred_since >= self.timeout_s

    def receive(self, data: bytes, now: float) -> None:
        """Raises ProtocolError where the connection cannot go on."""
        assert self._sender
        for message in self._sender.receive(data):
            if not isinstance(message, Welcome):
                self._answered(message, now)
            elif self._owner:
                self._owner.welcomed(message, now)

    def outgoing(self, now: float) -> bytes:
        """What to write now: live batches first, then a burst of the backlog."""
        sender, queue = self._sender, self._queue
        if sender is None or now < self._paused_until:
            return b""
        frames = []
        while queue.has_live and sender.room:
            frames.append(self._send(sender, queue.take_live(), now))
        if now >= self._backlog_at and self._may_send_backlog(sender):
            self._backlog_at = now + BACKLOG_PAUSE_S
            for _ in range(BACKLOG_BURST):
                if self._may_send_backlog(sender) and (item := queue.take_backlog()):
                    frames.append(self._send(sender, item, now))
        return b"".join(frames)

    def next_send_at(self) -> float | None:
        """When `outgoing` will have more without a new batch or answer."""
        sender = self._sender
        if sender and sender.room and self._queue.has_live:
            return self._paused_until
        if sender and self._may_send_backlog(sender):
            return max(self._paused_until, self._backlog_at)
        return None

    def _send(self, sender: Sender[QueueItem], item: QueueItem, now: float) -> bytes:
        batch = item.batch
        body = self._owner.corrected(batch) if self._owner and batch.era else batch.body
        if body is None:
            self._queue.settle(item)
            return b""
        return sender.send(item, body, now)

    def _may_send_backlog(self, sender: Sender[QueueItem]) -> bool:
        # Half the window stays free for live batches.
        return self._queue.has_backlog and 2 * sender.room > sender.window

    def _answered(self, answer: Answer[QueueItem], now: float) -> None:
        # A greeting alone proves too little: a server may welcome and then drop everyone.
        self._backoff.reset()
        self._failures = 0
        if answer.type == FrameType.RETRY:
            if self._deferred_since is None:
                self._deferred_since = now
            self._queue.give_back([answer.token])
            self._paused_until = now + answer.after_s * self._jitter.uniform(1, 1.5)
            self._warn("the server asks for a batch again later: %s", answer, now)
            return
        self._deferred_since = None
        if self._owner and answer.server_time is not None:
            self._owner.refused_at(answer.server_time)
            # The server's clock has been set back, and the batch may be taken once it is right.
            if self._queue.is_paused and answer.token.batch.priority != Priority.REPEAT:
                self._queue.give_back([answer.token])
                return
        self._queue.settle(answer.token)
        self.rejected += answer.rejected
        if answer.type == FrameType.REFUSED:
            self.refused += 1
            self._queue.losses.count(answer.token.batch)
            self._warn("the server refused a batch, which is dropped: %s", answer, now)

    def _warn(self, message: str, answer: Answer[QueueItem], now: float) -> None:
        if now >= self._quiet_until.get(answer.type, now):
            self._quiet_until[answer.type] = now + LOG_PAUSE_S
            log.warning(message, answer.reason)
