"""Hands an appender's batches to ingest, and tells it what became of them."""

from contextlib import AbstractContextManager

from fastcol.errors import Unavailable
from fastcol.wire.frames import Body, FrameType
from fastcol.wire.records import RECORD_TYPES, Batch, Source
from fastcol_server.core.ingest.client import Send
from fastcol_server.core.ingest.pipeline import Answer
from fastcol_server.features.prometheus.inputs.appender import SeriesAppender
from fastcol_server.features.prometheus.inputs.batches import Outcome

_SOURCES = {source: source.name.lower() for source in Source}


def _encoded(batch: Batch) -> Body:
    """As `Batch.encode`, but for shortening UUIDs, which does not pay within one machine."""
    records = [[RECORD_TYPES[type(record)], *record] for record in batch.records]
    return Body.of((batch.host, _SOURCES[batch.source], records))


def deliver(
    intake: SeriesAppender, outcome: Outcome, send: Send, lock: AbstractContextManager[object]
) -> None:
    """Adds ingest's refusals to the outcome. Raises Unavailable if it is all to be sent again."""
    parcels = outcome.parcels
    try:
        answers = send([_encoded(parcel.batch) for parcel in parcels]) if parcels else []
    except Unavailable as error:
        answers = [Answer(FrameType.RETRY, {"reason": str(error)})] * len(parcels)
    cause = None
    with lock:
        for parcel, (kind, details) in zip(parcels, answers, strict=True):
            if kind == FrameType.STORED or not details:
                continue
            if kind == FrameType.REFUSED:
                intake.note_refusal(parcel, str(details["reason"]), outcome)
            else:
                intake.keep(parcel)
                cause = details["reason"]
    if cause:
        raise Unavailable(cause)
