"""Works out which labels held when, from what was reported."""

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from operator import attrgetter, itemgetter
from typing import NamedTuple

from fastcol_server.core.inventory.fabric_names import FABRIC_KINDS, implied_labels
from fastcol_server.core.util.grouping import grouped

# A silent agent counts against coverage for this long, and is then taken to be retired.
EXPECTED_AFTER_SILENCE_S = 7 * 86_400
HOUR_S = 3600

Labels = Mapping[str, str]
Range = tuple[int, int]


class EntityRow(NamedTuple):
    id: int
    kind: str
    key: str
    host: str
    slot: int | None
    first: int
    last: int
    live: int


class Observation(NamedTuple):
    entity: int
    source: int
    time: int
    labels: Labels


class HostRow(NamedTuple):
    host: str
    time: int
    labels: Labels


class LabelSpan(NamedTuple):
    entity: int
    kind: str
    start: int
    end: int
    data_end: int  # no data lies past this
    expected_end: int  # time with no data before this is a gap
    reach: Range  # what to read: the entity's first and last hour whole, or rollups would be cut
    labels: Labels

    @property
    def place(self) -> tuple[str, str | None]:
        return self.labels["host"], self.labels.get("gpu")


class Timeline(NamedTuple):
    spans: list[LabelSpan]
    slots: list[LabelSpan]  # GPUs with no UUID, whole: also where a known GPU stands in for them
    holders: dict[tuple[str, str | None], list[LabelSpan]]  # by host and index, oldest first


def subtract(start: int, end: int, holes: Iterable[Range]) -> Iterator[Range]:
    for hole_start, hole_end in sorted(holes):
        if hole_start < hole_end:
            if start < min(hole_start, end):
                yield start, min(hole_start, end)
            start = max(start, hole_end)
    if start < end:
        yield start, end


def label_spans(
    entities: Sequence[EntityRow], observations: Iterable[Observation], hosts: Iterable[HostRow]
) -> Timeline:
    reported = grouped((one.entity, one) for one in observations)
    by_host: defaultdict[str, list[HostRow]] = defaultdict(list)
    for row in sorted(hosts, key=lambda row: row.time):
        before = by_host[row.host][-1].labels if row.host in by_host else {}
        by_host[row.host].append(row._replace(labels={**before, **row.labels}))

    timeline = Timeline([], [], {})
    nics = {entity.key for entity in entities if entity.kind == "nic"}
    for entity in entities:
        if entity.kind in FABRIC_KINDS and not (entity.id in reported or entity.host in by_host):
            timeline.spans.append(_unlabelled(entity, nics))
            continue
        for span in _spans_of(entity, reported[entity.id], by_host):
            if entity.kind in FABRIC_KINDS:
                labels = implied_labels(entity.kind, entity.key, span.labels, nics)
                timeline.spans.append(span._replace(labels=labels))
            elif entity.slot is not None:
                timeline.slots.append(span)
            elif entity.kind == "gpu" and "gpu" in span.labels:
                timeline.holders.setdefault(span.place, []).append(span)
            else:
                timeline.spans.append(span)

    for holders in timeline.holders.values():
        if len(holders) > 1:
            holders[:] = list(_split_at_returns(holders, reported))
        holders.sort(key=lambda span: (span.start, span.labels["uuid"]))
        for i, (span, successor) in enumerate(pairwise(holders)):
            holders[i] = span._replace(expected_end=min(span.expected_end, successor.start))
        timeline.spans.extend(holders)
    for slot in timeline.slots:
        holders = timeline.holders.get(slot.place, [])
        first, last = (bisect_left(holders, t, key=attrgetter("start")) for t in slot.reach)
        held = ((span.start, span.expected_end) for span in holders[max(0, first - 1) : last])
        for reach in subtract(*slot.reach, held):
            start, end = max(reach[0], slot.start), min(reach[1], slot.end)
            if start < end:
                timeline.spans.append(
                    slot._replace(start=start, end=end, expected_end=end, reach=reach)
                )
    return timeline


def _split_at_returns(
    holders: Sequence[LabelSpan], reported: Mapping[int, Sequence[Observation]]
) -> Iterator[LabelSpan]:
    """A card that is put back after another has the labels that it had, but a new span."""
    arrivals = sorted((span.start, span.entity) for span in holders)
    reports = {e: sorted(one.time for one in reported[e]) for e in {s.entity for s in holders}}
    swaps = [i for i in range(1, len(arrivals)) if arrivals[i][1] != arrivals[i - 1][1]]

    def return_time(span: LabelSpan) -> float:
        """Its first report after the next rival came."""
        rival = bisect_right(arrivals, span.start, key=itemgetter(0))
        if rival < len(arrivals) and arrivals[rival][1] == span.entity:
            swap = bisect_right(swaps, rival)
            rival = swaps[swap] if swap < len(swaps) else len(arrivals)
        times = reports[span.entity]
        report = bisect_right(times, arrivals[rival][0]) if rival < len(arrivals) else len(times)
        return times[report] if report < len(times) else math.inf

    for span in holders:
        while (found := return_time(span)) < min(span.end, span.data_end):
            time = int(found)
            yield span._replace(end=time, expected_end=time, reach=(span.reach[0], time))
            span = span._replace(start=time, reach=(time, span.reach[1]))
        yield span


def _unlabelled(entity: EntityRow, nics: set[str]) -> LabelSpan:
    """As `_spans_of` would give, but quickly: a fabric has a great many such queues."""
    first, end = entity.first, entity.last + (EXPECTED_AFTER_SILENCE_S if entity.live else 0)
    labels = implied_labels(entity.kind, entity.key, {"host": entity.host}, nics)
    reach = first - first % HOUR_S, end + -end % HOUR_S
    return LabelSpan(entity.id, entity.kind, first, end, entity.last, end, reach, labels)


def _spans_of(
    entity: EntityRow, reported: Iterable[Observation], by_host: Mapping[str, Sequence[HostRow]]
) -> Iterator[LabelSpan]:
    # The best source is applied last, so its labels win.
    in_order = sorted(reported, key=lambda one: (-one.source, one.time))
    sources = grouped((one.source, one) for one in in_order)
    reports = [one for history in sources.values() for one in history]
    hosts = {entity.host, *(one.labels["host"] for one in reports)}
    times = {one.time for one in reports} | {r.time for h in hosts for r in by_host.get(h, ())}
    end = entity.last + (EXPECTED_AFTER_SILENCE_S if entity.live else 0)

    changes: list[tuple[int, Labels]] = []
    for time in [entity.first, *sorted(t for t in times if entity.first < t < end)]:
        labels = _labels_at(entity, time, sources.values(), by_host)
        if not changes or changes[-1][1] != labels:
            changes.append((time, labels))
    for (start, labels), (until, _) in pairwise([*changes, (end, {})]):
        reach = (
            start - start % HOUR_S if start == entity.first else start,
            until + -until % HOUR_S if until == end else until,
        )
        yield LabelSpan(entity.id, entity.kind, start, until, entity.last, until, reach, labels)


def _labels_at(
    entity: EntityRow,
    time: int,
    sources: Iterable[Sequence[Observation]],
    by_host: Mapping[str, Sequence[HostRow]],
) -> Labels:
    labels = {"host": entity.host}
    for history in sources:
        place = bisect_right(history, time, key=lambda one: one.time) - 1
        # Before a source's first report, that report only fills what nobody else has reported.
        if place >= 0:
            labels.update(history[place].labels)
        else:
            labels = {**history[0].labels, **labels}
    rows = by_host.get(labels["host"], ())
    if place := bisect_right(rows, time, key=attrgetter("time")):
        labels.update(rows[place - 1].labels)
    labels.pop("uuid", None)
    if entity.slot is not None:
        labels["gpu"] = str(entity.slot)
    elif entity.kind in ("gpu", "mig"):
        labels["uuid"] = entity.key
    return {name: value for name, value in labels.items() if value}
