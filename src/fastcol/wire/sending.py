"""The sender's side of one connection. Bytes and the time are passed in."""

from collections.abc import Iterator
from typing import Any, Generic, NamedTuple, TypeVar

from fastcol import limits
from fastcol.errors import BadInput
from fastcol.wire.frames import Body, Frame, FrameReader, FrameType, ProtocolError

Token = TypeVar("Token")

SEQUENCES = 2**32
RETRY_S = 1.0
RETRY_MAX_S = 300.0
_ANSWERS = (FrameType.STORED, FrameType.RETRY, FrameType.REFUSED)


class Welcome(NamedTuple):
    server_time: float | None
    earliest: float | None = None


class Answer(NamedTuple, Generic[Token]):
    type: int  # STORED, RETRY or REFUSED
    token: Token
    reason: str
    after_s: float
    rejected: int  # values of a stored batch that the server left out
    server_time: float | None = None  # given with a refusal


class Sender(Generic[Token]):
    """Matches answers to the caller's tokens. After a ProtocolError, close the connection."""

    def __init__(
        self, host: str, software: str, now: float, timeout_s: float, secret: str | None = None
    ) -> None:
        body = Body.of(
            {"host": host, "software": software, **({"token": secret} if secret else {})}
        )
        self.hello = Frame(FrameType.HELLO, 0, body).encode()
        self.window = 0
        self._opened_at = now
        self._timeout_s = timeout_s
        self._reader = FrameReader()
        self._sequence = 0
        self._unanswered: dict[int, tuple[Token, float]] = {}

    @property
    def room(self) -> int:
        """How many more batches may be sent now."""
        return self.window - len(self._unanswered)

    @property
    def unanswered(self) -> list[Token]:
        """Oldest first. They are to be sent again on the next connection."""
        return [token for token, _ in self._unanswered.values()]

    def send(self, token: Token, body: Body, now: float) -> bytes:
        assert self.room > 0
        self._sequence = (self._sequence + 1) % SEQUENCES
        self._unanswered[self._sequence] = (token, now)
        return Frame(FrameType.BATCH, self._sequence, body).encode()

    def is_overdue(self, now: float) -> bool:
        """Whether the greeting or the oldest batch has waited too long for its answer."""
        if not self.window:
            return now - self._opened_at > self._timeout_s
        oldest = next(iter(self._unanswered.values()), None)
        return oldest is not None and now - oldest[1] > self._timeout_s

    def receive(self, data: bytes) -> Iterator[Welcome | Answer[Token]]:
        self._reader.feed(data)
        for frame in self._reader:
            fields = _fields(frame)
            if frame.type == FrameType.ERROR:
                raise ProtocolError(f"the server ended the connection: {_reason(fields)}")
            if frame.type == FrameType.WELCOME and not self.window:
                yield self._welcome(fields)
            elif frame.type in _ANSWERS and frame.sequence in self._unanswered:
                after_s = (_number(fields, "after_ms") or RETRY_S * 1000) / 1000
                yield Answer(
                    frame.type,
                    self._unanswered.pop(frame.sequence)[0],
                    _reason(fields),
                    min(after_s, RETRY_MAX_S),
                    int(_number(fields, "rejected") or 0),
                    _number(fields, "time"),
                )
            else:
                raise ProtocolError(
                    f"the server sent a frame of type {frame.type} and sequence "
                    f"{frame.sequence}, which answers nothing"
                )

    def _welcome(self, fields: dict[str, Any]) -> Welcome:
        window = int(_number(fields, "window") or 0)
        if window < 1:
            raise ProtocolError(f"the server's window of {fields.get('window')!r} is no count")
        self.window = min(window, limits.UNANSWERED_BATCHES)
        return Welcome(_number(fields, "time"), _number(fields, "earliest"))


def _fields(frame: Frame) -> dict[str, Any]:
    try:
        fields = frame.body.decode()
    except BadInput as error:
        raise ProtocolError(f"the server's answer is unreadable: {error}") from None
    if not isinstance(fields, dict | None):
        raise ProtocolError(f"the server's answer is a {type(fields).__name__}, not a map")
    return fields or {}


def _number(fields: dict[str, Any], name: str) -> float | None:
    value = fields.get(name)
    return value if isinstance(value, int | float) and 0 <= value < 2**53 else None


def _reason(fields: dict[str, Any]) -> str:
    return str(fields.get("reason", "no reason given"))[: limits.TEXT_CHARS]
