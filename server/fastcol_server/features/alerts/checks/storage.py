"""Alerts about the server's own disk."""

from collections.abc import Iterator

from fastcol_server.core.storage.embedded import space
from fastcol_server.core.storage.embedded.reading import Reader
from fastcol_server.features.alerts.context import EvalContext
from fastcol_server.features.alerts.rules import WARNING, Rule
from fastcol_server.features.alerts.subjects import Finding, Firing, Subject

URGENT_DAYS = 3
_DISK = Subject("disk", "site", "the server's disk")


def _outlook(context: EvalContext) -> space.Outlook | None:
    """A migration brings along the last word on a disk that is no longer used."""
    is_embedded = isinstance(context.store, Reader)
    return space.Outlook.decode(context.catalog.notes.get(space.NOTE)) if is_embedded else None


def senders_wait(context: EvalContext) -> bool:
    outlook = _outlook(context)
    return outlook is not None and not outlook.days_left


def check_disk(rule: Rule, context: EvalContext) -> Iterator[Finding]:
    if outlook := _outlook(context):
        severity = None if outlook.days_left < URGENT_DAYS else WARNING
        yield Firing(_DISK, outlook.summary, severity=severity)
