"""Cuts a stream of records into batches that the server takes."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from fastcol.wire.records import Batch, Record, Source


def in_batches(
    host: str,
    source: Source,
    records: Iterable[Record],
    most: int,
    share: Callable[[Any], float] = lambda record: 0,
) -> Iterator[Batch]:
    """`share` gives the part of a batch that a record fills, where records may be large."""
    held, filled = list[Record](), 0.0
    for record in records:
        own = share(record)
        if held and (len(held) == most or filled + own > 1):
            yield Batch(host, source, held)
            held, filled = [], 0
        held.append(record)
        filled += own
    if held:
        yield Batch(host, source, held)
