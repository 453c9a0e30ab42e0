"""Reads an OTLP request of metrics, and writes the answers to one."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import orjson
from google.protobuf import json_format
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2 as service
from xxhash import xxh3_128_digest

from fastcol import limits
from fastcol.errors import BadInput
from fastcol.sources.exporters.naming import Meaning, scraped_host
from fastcol_server.core.ingest._counts import count_json
from fastcol_server.core.ingest.decoding import count_messages, require_within
from fastcol_server.core.util.schema import JSON
from fastcol_server.features.prometheus.inputs._tracks import SampleBuffer
from fastcol_server.features.prometheus.inputs.appender import SeriesAppender
from fastcol_server.features.prometheus.messages import Status
from fastcol_server.features.prometheus.specs import PROTOBUF

_DELTA = _NO_VALUE = 1
_ENTRIES = ("ResourceMetrics", "ScopeMetrics", "Metric", "DataPoint")
# google.rpc.Code by HTTP status. Any other is an invalid argument.
_CODES = {401: 16, 403: 7, 413: 8, 500: 13, 503: 14}


def check_size(body: bytes, media: str) -> None:
    if media == JSON:
        items, entries = count_json(body)
        require_within(entries, limits.ENTRIES_IN_PUSH, "objects in arrays")
    else:
        counts = count_messages(service.ExportMetricsServiceRequest.DESCRIPTOR, body)
        items = counts.total()
        entries = sum(counts[name] for name in counts if name.endswith(_ENTRIES))
        require_within(entries, limits.ENTRIES_IN_PUSH, "data points, metrics and resources")
    require_within(items, limits.ITEMS_IN_PUSH, "items")


def decode(body: bytes, media: str) -> Any:
    """For a body that has passed `check_size`."""
    request = service.ExportMetricsServiceRequest()
    try:
        if media == PROTOBUF:
            request.ParseFromString(body)
        elif body:
            if type(message := orjson.loads(body)) is not dict:
                raise ValueError("it is not an object")
            json_format.ParseDict(message, request, ignore_unknown_fields=True)
    except (DecodeError, json_format.ParseError, ValueError, TypeError) as error:
        cause = str(error)[:300]
        raise BadInput(f"the body is not an ExportMetricsServiceRequest: {cause}") from None
    most = max((len(group.resource.attributes) for group in request.resource_metrics), default=0)
    require_within(most, limits.LABELS_OF_SERIES, "attributes on a resource")
    return request


def gather(
    request: Any,
    appender: SeriesAppender,
    buffer: SampleBuffer,
    peer: str | None,
    give_way: Callable[[], None],
) -> None:
    """`peer` stands in for a host that is not named. `give_way` lets other requests have a turn."""
    for group in request.resource_metrics:
        give_way()
        # Each new series reads these again, and no long one names a host or a GPU.
        texts = _texts(group.resource.attributes).items()
        context = {
            label: text for label, text in texts if len(label) + len(text) <= limits.TEXT_CHARS
        }
        host = scraped_host(context) or peer
        common = xxh3_128_digest(orjson.dumps([peer, context], option=orjson.OPT_SORT_KEYS))
        for metric in (metric for scope in group.scope_metrics for metric in scope.metrics):
            if (form := metric.WhichOneof("data")) is None:
                continue
            data, name, unit = getattr(metric, form), metric.name, metric.unit
            is_number = form in ("gauge", "sum")
            is_delta = form == "sum" and data.aggregation_temporality == _DELTA
            refusal = "histograms and summaries are not kept"
            shared = common + xxh3_128_digest(orjson.dumps([name, unit, is_number, is_delta]))
            for point in data.data_points:
                give_way()
                labels = _texts(point.attributes)
                key = xxh3_128_digest(shared + orjson.dumps(labels, option=orjson.OPT_SORT_KEYS))
                track = appender.tracks.get(key) or appender.track(
                    *(key, name, labels, host, context, unit),
                    _of_delta if is_delta else "" if is_number else refusal,
                )
                buffer.add(track, point.time_unix_nano // 10**6, _value(point) if is_number else 0)


def _of_delta(meaning: Meaning) -> str:
    """Deltas cannot be added up: a request that is sent again would count twice."""
    if meaning.spelling:
        return "it is sent as deltas; set the exporter's temporality to cumulative"
    return ""


def _value(point: Any) -> float:
    form = point.WhichOneof("value")
    return math.nan if form is None or point.flags & _NO_VALUE else float(getattr(point, form))


def _texts(attributes: Iterable[Any]) -> dict[str, str]:
    texts = {}
    for attribute in attributes:
        form = attribute.value.WhichOneof("value")
        value = getattr(attribute.value, form) if form else ""
        text = value if isinstance(value, str) else " ".join(str(value).split())
        texts[attribute.key] = text.lower() if isinstance(value, bool) else text
    return texts


def answer(lost: int, message: str, media: str) -> bytes:
    response = service.ExportMetricsServiceResponse()
    if lost:
        response.partial_success.rejected_data_points = lost
        response.partial_success.error_message = message
    return _encoded(response, media)


def failure(status: int, message: str, media: str) -> bytes:
    return _encoded(Status(code=_CODES.get(status, 3), message=message), media)


def _encoded(message: Any, media: str) -> bytes:
    if media == PROTOBUF:
        return bytes(message.SerializeToString())
    return orjson.dumps(json_format.MessageToDict(message))
