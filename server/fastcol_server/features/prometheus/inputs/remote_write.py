"""Reads a request of Prometheus's remote write, version 1.0."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import cramjam
from google.protobuf.message import DecodeError

from fastcol import limits
from fastcol.errors import BadInput
from fastcol_server.core.ingest.decoding import require_within
from fastcol_server.features.prometheus.inputs import _write_request
from fastcol_server.features.prometheus.inputs._tracks import SampleBuffer, Track
from fastcol_server.features.prometheus.inputs.appender import SeriesAppender
from fastcol_server.features.prometheus.messages import Label, Series


def _snappy(function: Callable[[bytes], Any], body: bytes) -> Any:
    try:
        return function(body)
    except cramjam.DecompressionError as error:
        raise BadInput(f"the body is not in snappy's block format: {error}") from None


def unpacked_size(body: bytes) -> int:
    size: int = _snappy(cramjam.snappy.decompress_raw_len, body)
    require_within(size, limits.DECOMPRESSED_BYTES, "bytes once unpacked")
    return size


def decode(body: bytes) -> bytes:
    unpacked_size(body)
    request = bytes(_snappy(cramjam.snappy.decompress_raw, body))
    items, series, labels = _write_request.count(request)
    require_within(series, limits.ENTRIES_IN_PUSH, "series")
    require_within(labels, limits.LABELS_OF_SERIES, "labels on a series")
    require_within(items, limits.ITEMS_IN_PUSH, "series, labels and samples")
    return request


def gather(request: bytes, appender: SeriesAppender, buffer: SampleBuffer) -> None:
    _write_request.gather(request, appender.tracks, partial(_track, appender), buffer)


def _track(appender: SeriesAppender, key: Hashable, series: bytes, is_histogram: bool) -> Track:
    refusal = "histograms are not kept" * is_histogram
    try:
        pairs = list(map(Label.FromString, Series.FromString(series).labels))
    except DecodeError:
        pairs, refusal = [], "a label is not a name and a value in UTF-8"
    labels = {pair.name: pair.value for pair in pairs}
    if len(labels) < len(pairs) or "" in labels:
        refusal = "a label's name is empty, or there twice"
    return appender.track(key, labels.pop("__name__", ""), labels, refusal=refusal)
