"""An encoded batch on its way to the server."""

from collections import Counter
from enum import IntEnum
from typing import NamedTuple

from fastcol.wire.frames import Body


class Priority(IntEnum):
    """When room runs out, the lowest goes first. The numbers are in the spool's file names."""

    REPEAT = 0  # a heartbeat, or labels sent before: worth nothing later, so never kept
    SAMPLES = 1
    ROLLUPS = 2
    NOTES = 3  # new labels, events and jobs


class EncodedBatch(NamedTuple):
    priority: Priority
    items: int  # values, rollups or records: what its loss is counted as
    body: Body
    era: int = 0  # of the clock, while its times or its host's name may yet be corrected


class Losses:
    def __init__(self) -> None:
        self.batches = 0
        self.items: Counter[Priority] = Counter()

    def count(self, batch: EncodedBatch) -> None:
        if batch.priority != Priority.REPEAT:
            self.batches += 1
            self.items[batch.priority] += batch.items
