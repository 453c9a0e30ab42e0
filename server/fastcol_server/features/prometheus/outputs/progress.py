"""What is forwarded, and how far forwarding has got."""

import json
import logging
import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Annotated, Any, NamedTuple

from msgspec import Meta

from fastcol.errors import BadInput, Unavailable
from fastcol.metrics import WINDOW_S
from fastcol_server.core.db.key_values import KeyValueStore
from fastcol_server.core.util.fields import convert

log = logging.getLogger(__name__)

NOTE = "forward"
PAUSE_KEPT_S = 7 * 86_400

WindowStart = Annotated[int, Meta(multiple_of=WINDOW_S)]


class SeriesOptions(NamedTuple):
    labels: Mapping[str, str] = {}  # for series that lack them
    jobs: bool = False
    extremes: bool = False


@dataclass
class Progress:
    """All before `at` has been sent, and for hosts up to `host`, all before `until`."""

    at: WindowStart
    until: WindowStart | None = None
    host: str = ""
    # Hosts that gave nothing from a time on. If one comes back, it brings that time along.
    silent: dict[str, WindowStart] = field(default_factory=dict)
    sent: int = 0
    refused: int = 0
    failures: int = 0
    error: str | None = None  # why the last request failed, if it did
    last_refusal: str | None = None
    paused: bool = False  # the server was last started without forwarding

    @classmethod
    def load(cls, notes: KeyValueStore) -> "Progress | None":
        if (text := notes.get(NOTE)) is None:
            return None
        try:
            return convert(json.loads(text), cls)
        except (ValueError, BadInput) as error:
            log.warning("the place of forwarding cannot be read (%s), and is of no use", error)
            return None

    @classmethod
    def pause(cls, notes: KeyValueStore) -> None:
        """One start without the option must not leave a gap at the receiver."""
        if (found := cls.load(notes)) and not found.paused:
            replace(found, paused=True).save(notes)

    @classmethod
    def resume(cls, notes: KeyValueStore, first: int) -> "Progress":
        """`first` is where a first start would begin."""
        found = cls.load(notes)
        if found is None or (found.paused and not 0 <= first - found.at <= PAUSE_KEPT_S):
            return cls(first)
        return replace(found, paused=False)

    def save(self, notes: KeyValueStore) -> None:
        """A full disk must not stop the forwarding, which may be what tells of it."""
        try:
            notes.set(NOTE, json.dumps(asdict(self)))
        except Unavailable as error:
            log.warning("forwarding cannot note its place: %s", error)


def status(notes: KeyValueStore) -> dict[str, Any] | None:
    if (progress := Progress.load(notes)) is None or progress.paused:
        return None
    shown = ("sent", "refused", "failures", "error", "last_refusal")
    return {
        "to": progress.at,
        "lag_s": max(0, int(time.time()) - progress.at),
        **{name: getattr(progress, name) for name in shown},
    }
