"""The server's side of a connection: bytes in, batches and bytes out."""

from collections.abc import Callable, Iterator
from typing import Any

import msgpack

from fastcol import __version__, limits
from fastcol.errors import BadInput
from fastcol.wire.frames import (
    HEADER,
    MAGIC,
    VERSION,
    Body,
    Frame,
    FrameReader,
    FrameType,
    ProtocolError,
)

_BATCH = int(FrameType.BATCH)  # an enum's member is slow to look up


class Receiver:
    def __init__(
        self,
        write: Callable[[bytes], None],
        clock: Callable[[], float],
        admit: Callable[[dict[str, Any]], None] = lambda hello: None,
    ) -> None:
        """`admit` raises BadInput to turn a sender away."""
        self._admit = admit
        self.greeted = False
        self.failure: str | None = None  # once set, the connection is to be closed
        self.unanswered = 0
        self.earliest = 0  # a time that has surely passed, even if the clock is wrong
        self._write = write
        self._clock = clock
        self._reader = FrameReader()

    @property
    def buffered(self) -> int:
        return self._reader.buffered

    @property
    def is_full(self) -> bool:
        return self.unanswered >= limits.UNANSWERED_BATCHES

    def receive(self, data: bytes) -> Iterator[Frame]:
        """The batches that the window has room for. After answers, call again with no data."""
        if self.failure or not (data or self._reader.buffered):
            return
        self._reader.feed(data)
        frames = iter(self._reader)
        try:
            while self.unanswered < limits.UNANSWERED_BATCHES and (frame := next(frames, None)):
                if not self.greeted:
                    self._greet(frame)
                elif frame.type == _BATCH:
                    self.unanswered += 1
                    yield frame
                else:
                    raise ProtocolError(f"a sender sends batches, not frames of type {frame.type}")
        except BadInput as error:
            self.fail(str(error))

    def answer(self, sequence: int, frame_type: FrameType, details: object = None) -> None:
        self.unanswered -= 1
        if frame_type == FrameType.REFUSED and isinstance(details, dict):
            details = {**details, "time": int(self._clock())}
        if details is None:
            self._write(HEADER.pack(MAGIC, VERSION, frame_type, sequence, 0, 0))
        else:
            self._write(Frame(frame_type, sequence, _plain(details)).encode())

    def fail(self, reason: str) -> None:
        self.failure = reason
        self._write(Frame(FrameType.ERROR, 0, _plain({"reason": reason})).encode())

    def _greet(self, frame: Frame) -> None:
        if frame.type != FrameType.HELLO or not isinstance(
            hello := frame.body.decode(limits.ITEMS_IN_REQUEST), dict
        ):
            raise ProtocolError("the first frame must be HELLO, with a map as its body")
        self._admit(hello)
        self.greeted = True
        welcome = {
            "window": limits.UNANSWERED_BATCHES,
            "time": int(self._clock()),
            "earliest": self.earliest,
            "software": f"fastcol {__version__}",
        }
        self._write(Frame(FrameType.WELCOME, 0, _plain(welcome)).encode())


def _plain(message: object) -> Body:
    """Answers are never compressed, so that a sender needs no decompressor."""
    return Body(msgpack.packb(message))
