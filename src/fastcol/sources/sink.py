"""Where sources report. Any thread may call a sink."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from fastcol.sources._sampler import Channel
from fastcol.wire.records import Event, Links, Member, Samples, Scalar


class Subject(NamedTuple):
    kind: str
    id: str


class Sink(Protocol):
    @property
    def host(self) -> Subject: ...

    def track(
        self, subject: Subject, labels: Mapping[str, str], channels: Sequence[Channel]
    ) -> None:
        """Drain these channels from now on."""

    def untrack(self, subject: Subject) -> None:
        """Its channels get no more rows."""

    def event(self, subject: Subject, name: str, **fields: Scalar) -> None: ...
    def add(self, records: Sequence[Event | Links | Member | Samples]) -> None: ...
