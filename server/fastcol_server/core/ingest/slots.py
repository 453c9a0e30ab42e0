"""Data that names a GPU by host and index belongs to the card that held that place then."""

from array import array
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from fastcol.wire._packed import pack, unpack
from fastcol.wire.records import ROLLUP_COLUMNS
from fastcol_server.core.inventory.catalog import Catalog
from fastcol_server.core.inventory.timeline import subtract
from fastcol_server.core.storage.interface import Series, Store

_DAY_S = 86_400


class Unheld(NamedTuple):
    """A series that stayed its slot's own."""

    series: Series
    host: str
    slot: int


def split_by_holder(
    series: Series, holds: list[tuple[int, int, int]]
) -> Iterator[tuple[Series, int, int]]:
    """A slot's series cut among its holders, each piece with its range; the rest stays its own."""
    spans = series.spans or [series.width or series.interval] * series.rows
    times = list(accumulate(spans, initial=series.start))
    columns = len(series.metrics) * (ROLLUP_COLUMNS if series.width else 1)
    whole = unpack(series.values, columns, series.rows)
    unheld = subtract(times[0], times[-1], (hold[1:] for hold in holds))
    for entity, start, end in [*holds, *((series.entity, *part) for part in unheld)]:
        first, last = (bisect_left(times, time, hi=series.rows) for time in (start, end))
        if first < last:
            values = array("q")
            for column in range(0, len(whole), series.rows):
                values += whole[column + first : column + last]
            piece = series._replace(
                entity=entity,
                start=times[first],
                rows=last - first,
                spans=series.spans and series.spans[first:last],
                values=pack(values, last - first),
            )
            yield piece, times[first], times[last]


def hand_over(catalog: Catalog, store: Store, written: Sequence[Unheld]) -> None:
    """Another server may have learnt of a holder, and adopted, just before these were stored."""
    index = catalog.entities.label_index()
    pieces = [
        piece
        for series, host, slot in written
        if (holds := index.holds(host, slot))
        for piece in split_by_holder(series, holds)
        if piece[0].entity != series.entity
    ]
    if pieces:
        with catalog.transaction():
            for series, begin, until in pieces:
                catalog.entities.cover(series.entity, begin, until, None)
        store.write([series for series, _, _ in pieces])


def adopt(catalog: Catalog, store: Store) -> None:
    """Copy what a slot got before its holder was known, so that order of arrival does not matter.

    The slot's own copy stays, but no query reads it for the time that is held.
    """
    entities = catalog.entities
    index = entities.label_index()
    for slot in index.slots():
        for entity, start, end in index.holds(slot.labels["host"], slot.labels["gpu"]):
            start, end = max(start, slot.start), min(end, slot.end, slot.data_end)
            for begin, until in list(subtract(start, end, entities.adopted(slot.entity, entity))):
                for day in range(begin, until, _DAY_S):
                    stored = store.export(slot.entity, day, min(day + _DAY_S, until))
                    store.write([series._replace(entity=entity) for series in stored])
                with catalog.transaction():
                    entities.cover(entity, begin, until, None)
                    entities.note_adopted(slot.entity, entity, begin, until)
