"""Alerts about the server's own disk."""

from collections.abc import Iterator

from fastcol_server.alerts.rules import WARNING, Rule
from fastcol_server.alerts.scene import Scene
from fastcol_server.alerts.subjects import Finding, Firing, Subject
from fastcol_server.store import space
from fastcol_server.store.reading import Reader

URGENT_DAYS = 3
_DISK = Subject("disk", "site", "the server's disk")


def _outlook(scene: Scene) -> space.Outlook | None:
    """A migration brings along the last word on a disk that is no longer used."""
    is_embedded = isinstance(scene.store, Reader)
    return space.Outlook.decode(scene.catalog.notes.get(space.NOTE)) if is_embedded else None


def senders_wait(scene: Scene) -> bool:
    outlook = _outlook(scene)
    return outlook is not None and not outlook.days_left


def check_disk(rule: Rule, scene: Scene) -> Iterator[Finding]:
    if outlook := _outlook(scene):
        severity = None if outlook.days_left < URGENT_DAYS else WARNING
        yield Firing(_DISK, outlook.summary, severity=severity)
