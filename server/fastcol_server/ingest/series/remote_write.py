"""Reads a request of Prometheus's remote write, version 1.0."""

from functools import cache
from typing import Any

from xxhash import xxh3_128_digest

from fastcol import limits
from fastcol.errors import BadInput
from fastcol.extras import require
from fastcol_server.ingest.series._tracks import Harvest, Track
from fastcol_server.ingest.series.intake import Intake

_PURPOSE = "taking Prometheus's remote write"
# Labels stay bytes at first: those of a series that is known need not be read again.
_MESSAGES = {
    "Label": [(1, "name", "string"), (2, "value", "string")],
    "Sample": [(1, "value", "double"), (2, "timestamp", "int64")],
    "Series": [(1, "labels", "*bytes"), (2, "samples", "*Sample"), (4, "histograms", "*bytes")],
    "Request": [(1, "series", "*Series")],
}


class TooLarge(BadInput):
    pass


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


def decode(body: bytes) -> Any:
    cramjam = require("cramjam", "prometheus", _PURPOSE)
    errors = require("google.protobuf.message", "prometheus", _PURPOSE)
    try:
        size = cramjam.snappy.decompress_raw_len(body)
        if size > limits.DECOMPRESSED_BYTES:
            raise TooLarge(
                f"it unpacks to {size} bytes, over the limit of {limits.DECOMPRESSED_BYTES}"
            )
        return classes()["Request"].FromString(bytes(cramjam.snappy.decompress_raw(body)))
    except cramjam.DecompressionError as error:
        raise BadInput(f"the body is not in snappy's block format: {error}") from None
    except errors.DecodeError:
        raise BadInput("the body is not a WriteRequest in protobuf") from None


def gather(request: Any, intake: Intake, harvest: Harvest) -> None:
    known, add = intake.tracks.get, harvest.add_messages
    for series in request.series:
        key = xxh3_128_digest(b"".join(series.labels[:]))
        if samples := series.samples:
            add(known(key) or _track(intake, key, series), samples)
        if histograms := len(series.histograms):
            track = known((key,)) or _track(intake, (key,), series, "histograms are not kept")
            for _ in range(histograms):
                harvest.add(track, 0, 0)


def _track(intake: Intake, key: Any, series: Any, refusal: str = "") -> Track:
    errors = require("google.protobuf.message", "prometheus", _PURPOSE)
    try:
        pairs = [classes()["Label"].FromString(label) for label in series.labels]
    except errors.DecodeError:
        pairs, refusal = [], "a label is not a name and a value in UTF-8"
    labels = {pair.name: pair.value for pair in pairs}
    if len(labels) < len(pairs) or "" in labels:
        refusal = "a label's name is empty, or there twice"
    return intake.track(key, labels.pop("__name__", ""), labels, refusal=refusal)
