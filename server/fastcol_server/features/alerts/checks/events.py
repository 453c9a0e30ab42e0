"""Rules on events."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from fastcol import limits
from fastcol_server.core.inventory.duplicate_xids import XID_LAG_S
from fastcol_server.core.inventory.fabric_names import FABRIC_KINDS, implied_labels
from fastcol_server.core.inventory.scope import EVERYTHING
from fastcol_server.core.util.grouping import grouped
from fastcol_server.features.alerts.config import fits
from fastcol_server.features.alerts.context import EvalContext
from fastcol_server.features.alerts.rules import Rule
from fastcol_server.features.alerts.subjects import SITE, Finding, Firing, Subject, of_entity
from fastcol_server.features.alerts.tables.recent_events import LATEST, RecentEvents, Seen

SHOWN_CHARS = 200


def check_event(rule: Rule, context: EvalContext) -> Iterator[Finding]:
    for subject, events in by_subject(rule, context, [rule.event]):
        yield Firing(subject, told(events), events[0].time, listed(events))


def check_follower(rule: Rule, context: EvalContext) -> Iterator[Finding]:
    """An exporter has only the last code, so an XID that follows another may hide it."""
    followers = [
        (subject, scraped)
        for subject, events in by_subject(rule, context, [rule.event])
        if (scraped := [event for event in events if event.is_scraped])
    ]
    if not followers:
        return
    period = context.now - rule.over_s - XID_LAG_S, context.now + limits.FUTURE_S + 1
    others = context.catalog[RecentEvents].find(EVERYTHING, [rule.event], period, {}, rule.match)
    causes = grouped((_subject(context, event).key, event.time) for event in others)
    for subject, events in followers:
        times = causes[subject.key]
        if alone := [e for e in events if all(abs(e.time - time) > XID_LAG_S for time in times)]:
            yield Firing(subject, told(alone), alone[0].time, listed(alone))


def by_subject(
    rule: Rule, context: EvalContext, names: Collection[str]
) -> Iterator[tuple[Subject, list[Seen]]]:
    """Those since each subject's last repair."""
    period = context.now - context.window_s(rule), context.now + limits.FUTURE_S + 1
    found = context.catalog[RecentEvents].find(
        EVERYTHING, names, period, rule.match, rule.unless, rule.or_match
    )
    for events in grouped(((event.entity, event.host), event) for event in found).values():
        subject = _subject(context, events[0])
        labels = {**context.labels_of(subject.host), **subject.labels} if subject.host else {}
        over_until = context.over_until(rule.name, subject.key, subject.host)
        if fits(rule.where, labels) and (events := [e for e in events if e.time > over_until]):
            yield subject, events


def _subject(context: EvalContext, event: Seen) -> Subject:
    if event.host is None:
        return SITE
    labels = {"host": event.host}
    if span := context.live.by_entity.get(event.entity):
        labels = {**span.labels, **labels}
    elif event.kind in FABRIC_KINDS:
        labels = implied_labels(event.kind, event.key, labels, ())
    elif "\n" in event.key:  # a GPU that was named by its index
        labels["gpu"] = event.key.rpartition("\n")[2]
        for entity, start, end in context.labels.holds(event.host, labels["gpu"]):
            if start <= event.time < end and entity in context.live.by_entity:
                return _subject(context, event._replace(entity=entity))
    elif event.kind != "host":
        labels["uuid"] = event.key
    return of_entity(event.entity, event.kind, labels)


def listed(events: Sequence[Seen]) -> list[dict[str, Any]]:
    return [{"time": event.time, "what": _what(event)} for event in events]


def told(events: Sequence[Seen]) -> str:
    count = f"at least {LATEST}" if len(events) >= LATEST else len(events)
    return _what(events[-1]) + (f" (the latest of {count})" if len(events) > 1 else "")


def _what(event: Seen) -> str:
    fields = dict(event.fields)
    name = event.name
    if name in fields:
        name = f"{name.upper()} {fields.pop(name)}"
    if event.name == "xid" and "message" in fields:  # which has these in words
        fields = {k: v for k, v in fields.items() if k not in ("fatal", "recovery_action")}
    words = [str(fields.pop(key)) for key in ("reason", "message") if key in fields]
    more = ", ".join([*words, *(f"{key} {value}" for key, value in fields.items())])
    return (f"{name}: {more}" if more else name)[:SHOWN_CHARS]
