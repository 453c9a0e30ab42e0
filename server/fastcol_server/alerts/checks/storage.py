"""Alerts about the server's own disk."""

from collections.abc import Iterator

from fastcol_server.alerts.rules import WARNING, Rule
from fastcol_server.alerts.scene import Scene
from fastcol_server.alerts.subjects import Finding, Firing, Subject
from fastcol_server.store import space
from fastcol_server.store.reading import Reader

URGENT_DAYS = 3
_DISK = Subject("disk", "site", "the server's disk")


def check_disk(rule: Rule, scene: Scene) -> Iterator[Finding]:
    outlook = space.Outlook.decode(scene.catalog.notes.get(space.NOTE))
    # A migration brings along the last word on a disk that is no longer used.
    if outlook and isinstance(scene.store, Reader):
        severity = None if outlook.days_left < URGENT_DAYS else WARNING
        yield Firing(_DISK, outlook.summary, severity=severity)
