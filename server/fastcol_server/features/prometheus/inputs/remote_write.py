"""Reads a request of Prometheus's remote write, version 1.0."""

from collections.abc import Hashable
from functools import cache, partial
from typing import Any

from fastcol import limits
from fastcol.errors import BadInput
from fastcol.extras import require
from fastcol_server.core.ingest.decoding import require_within
from fastcol_server.features.prometheus.inputs import _write_request
from fastcol_server.features.prometheus.inputs._tracks import Harvest, Track
from fastcol_server.features.prometheus.inputs.appender import SeriesAppender

_PURPOSE = "taking Prometheus's remote write"
# Labels are bytes here, so that whoever writes a series many times encodes them once.
_MESSAGES = {
    "Label": [(1, "name", "string"), (2, "value", "string")],
    "Sample": [(1, "value", "double"), (2, "timestamp", "int64")],
    "Series": [(1, "labels", "*bytes"), (2, "samples", "*Sample"), (4, "histograms", "*bytes")],
    "Request": [(1, "series", "*Series")],
}


@cache
def classes() -> dict[str, Any]:
    schema, pools, factory = (
        require(f"google.protobuf.{name}", "prometheus", _PURPOSE)
        for name in ("descriptor_pb2", "descriptor_pool", "message_factory")
    )
    file = schema.FileDescriptorProto(name="write.proto", syntax="proto3")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, field, written in fields:
            kind, label = written.lstrip("*"), "REPEATED" if "*" in written else "OPTIONAL"
            typed = {"type": f"TYPE_{kind.upper()}"}
            if kind in _MESSAGES:
                typed = {"type": "TYPE_MESSAGE", "type_name": f".{kind}"}
            message.field.add(name=field, number=number, label=f"LABEL_{label}", **typed)
    pool = pools.DescriptorPool()
    pool.Add(file)
    return {name: factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in _MESSAGES}


def _snappy(function: str, body: bytes) -> Any:
    cramjam = require("cramjam", "prometheus", _PURPOSE)
    try:
        return getattr(cramjam.snappy, function)(body)
    except cramjam.DecompressionError as error:
        raise BadInput(f"the body is not in snappy's block format: {error}") from None


def unpacked_size(body: bytes) -> int:
    size: int = _snappy("decompress_raw_len", body)
    require_within(size, limits.DECOMPRESSED_BYTES, "bytes once unpacked")
    return size


def decode(body: bytes) -> bytes:
    unpacked_size(body)
    request = bytes(_snappy("decompress_raw", body))
    items, series, labels = _write_request.count(request)
    require_within(series, limits.ENTRIES_IN_PUSH, "series")
    require_within(labels, limits.LABELS_OF_SERIES, "labels on a series")
    require_within(items, limits.ITEMS_IN_PUSH, "series, labels and samples")
    return request


def gather(request: bytes, intake: SeriesAppender, harvest: Harvest) -> None:
    _write_request.gather(request, intake.tracks, partial(_track, intake), harvest)


def _track(intake: SeriesAppender, key: Hashable, series: bytes, is_histogram: bool) -> Track:
    errors, messages = require("google.protobuf.message", "prometheus", _PURPOSE), classes()
    refusal = "histograms are not kept" * is_histogram
    try:
        pairs = list(
            map(messages["Label"].FromString, messages["Series"].FromString(series).labels)
        )
    except errors.DecodeError:
        pairs, refusal = [], "a label is not a name and a value in UTF-8"
    labels = {pair.name: pair.value for pair in pairs}
    if len(labels) < len(pairs) or "" in labels:
        refusal = "a label's name is empty, or there twice"
    return intake.track(key, labels.pop("__name__", ""), labels, refusal=refusal)
