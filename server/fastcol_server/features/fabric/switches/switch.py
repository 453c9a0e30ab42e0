"""One switch's readings, events and state, from its streams to batches."""

from collections.abc import Iterable, Iterator

from fastcol import limits
from fastcol.batching import batched
from fastcol.wire.records import Batch, Event, Record, Scalar, Source, Status
from fastcol_server.features.fabric.switches.cadence import Cadence, Reading
from fastcol_server.features.fabric.switches.drops import Drop
from fastcol_server.features.fabric.switches.leaves import is_fit

SERIES_MAX = 16 * limits.ENTITIES_ON_HOST
EVENTS_HELD = 256  # between two batches
RECORDS_IN_BATCH = 4096
STAMP_TRUSTED_S = 3
DROP_TRUSTED_S = 300


class Switch:
    def __init__(self, name: str, interval: int) -> None:
        self.name, self.interval = name, interval
        # For each stream: None while it connects, "" while it works, else what is wrong.
        self.problems: dict[str, str | None] = {}
        self.lacking: set[str] = set()  # the streams whose path the switch does not have
        self.lost = {"dropped_samples": 0, "dropped_rows": 0, "dropped_events": 0}
        self._cadence = Cadence(name)
        self._events: list[Event] = []
        self._swept = 0.0

    def take(self, found: Iterable[Reading | Drop], stamp: float, now: float) -> None:
        """A switch's clock may be wrong, or its stamp that of a counter's last change."""
        is_trusted = abs(stamp - now) < min(STAMP_TRUSTED_S, self.interval / 2)
        time, cadence = round(stamp if is_trusted else now), self._cadence
        for one in found:
            if isinstance(one, Reading):
                if len(cadence) < SERIES_MAX:
                    cadence.add(one, time, self.interval)
                else:
                    self.lost["dropped_samples"] += 1
            elif len(self._events) < EVENTS_HELD and is_fit(one.port):
                # With its own time, a report that is sent again after a reconnect counts once.
                end = one.end if one.end and abs(one.end - now) < DROP_TRUSTED_S else time
                self._events.append(one.event(self.name, end))
            else:
                self.lost["dropped_events"] += 1

    def batches(self, now: float) -> Iterator[Batch]:
        if abs(now - self._swept) >= self.interval:
            self._cadence.give_up(now)
            self._swept = now
        records: list[Record] = [*self._cadence.samples(), *self._events]
        self._events = []
        for some in batched(records, lambda _: 1, RECORDS_IN_BATCH):
            yield Batch(self.name, Source.SCRAPE, some)
        # Apart, so that the state still shows when the data is refused.
        yield Batch(self.name, Source.SCRAPE, [Status(int(now), self.status())])

    def status(self) -> dict[str, Scalar]:
        offered = {name: one for name, one in self.problems.items() if name not in self.lacking}
        errors = [problem for problem in (offered or self.problems).values() if problem]
        if "" in offered.values():
            state = "partly failing" if errors else "streaming"
        else:
            state = "failing" if errors else "connecting"
        fields: dict[str, Scalar] = {
            "switch": True,
            "state": state,
            "series": len(self._cadence),
            "error": errors[0][: limits.TEXT_CHARS] if errors else None,
            "lacking": ", ".join(sorted(self.lacking))[: limits.TEXT_CHARS],
            **self.lost,
        }
        return {name: value for name, value in fields.items() if value}
