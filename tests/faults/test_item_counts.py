"""Each decoder counts its items before it builds them, and counts them rightly."""

import json
import random
import tracemalloc
from collections import Counter

import cramjam
import lz4.block
import msgpack
import pytest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import (
    ExportMetricsServiceRequest,
)
from pygnmi.spec.v080 import gnmi_pb2

from fastcol import limits
from fastcol.errors import BadInput
from fastcol.runs import messages
from fastcol.sources.exporters import exposition
from fastcol.wire._items import check_items
from fastcol.wire.frames import Body
from fastcol_server.core.ingest._counts import count_json
from fastcol_server.core.ingest.decoding import count_messages
from fastcol_server.features.fabric.switches.gnmi import read_response
from fastcol_server.features.jobs.api import parse_jobs
from fastcol_server.features.prometheus.inputs import otlp, remote_write
from fastcol_server.features.runs.artefacts.requests import parse_pieces
from fastcol_server.features.runs.messages import read as read_messages
from tests.prometheus.inputs.exporter import varint

MANY = 5_000_000


def field(number, data):
    return varint(number << 3 | 2) + varint(len(data)) + data


def objects(count=MANY):
    return b"[" + b"{}," * (count - 1) + b"{}]"


def array(item, count=MANY):
    return b"\xdd" + count.to_bytes(4) + item * count


def run_message(plain):
    packed = lz4.block.compress(plain, store_size=False)
    return messages.FORMAT.encode(packed, messages.VERSION, len(plain))


def gauge(points):
    return field(1, field(2, field(2, field(5, points))))


def snappy(data):
    return bytes(cramjam.snappy.compress_raw(data))


def otlp_protobuf(body):
    otlp.check_size(body, otlp.PROTOBUF)


def batch(body):
    Body(body).decode()


CASES = {
    "OTLP JSON": (lambda body: otlp.check_size(body, otlp.JSON), objects),
    "OTLP resources": (otlp_protobuf, lambda: b"\x0a\x00" * MANY),
    "OTLP points": (otlp_protobuf, lambda: gauge(b"\x0a\x00" * 600_000)),
    "OTLP attributes": (otlp_protobuf, lambda: gauge(field(1, b"\x3a\x00" * MANY))),
    "OTLP after a group": (otlp_protobuf, lambda: b"\x7b\x0a\x01\xff\x7c" + b"\x0a\x00" * MANY),
    "series": (remote_write.decode, lambda: snappy(b"\x0a\x00" * 600_000)),
    "labels": (remote_write.decode, lambda: snappy(field(1, b"\x0a\x00" * 2000))),
    "samples": (remote_write.decode, lambda: snappy(field(1, b"\x12\x00" * MANY))),
    "exposition": (lambda page: list(exposition.readings(page)), lambda: b"a 0\n" * 4_000_000),
    "jobs": (lambda body: parse_jobs(body, 0), lambda: objects(2_000_000)),
    "a job's hosts": (
        lambda body: parse_jobs(body, 0),
        lambda: b'[{"hosts": [' + b'"ab",' * 1_500_000 + b'""]}]',
    ),
    "chunks": (parse_pieces, lambda: objects(2_000_000)),
    "msgpack arrays": (batch, lambda: array(b"\x90")),
    "msgpack extensions": (batch, lambda: array(b"\xd4\x01\x00")),
    "msgpack numbers": (batch, lambda: array(b"\xe0", 16_000_000)),
    "a run's message": (read_messages, lambda: run_message(array(b"\x80"))),
    "gNMI updates": (read_response, lambda: field(1, b"\x22\x00" * MANY)),
    "gNMI JSON": (read_response, lambda: field(1, field(4, field(3, field(10, objects()))))),
}


@pytest.mark.parametrize("case", CASES)
def test_too_many_items_are_refused_before_they_are_built(case):
    decode, make = CASES[case]
    body = make()
    tracemalloc.start()
    try:
        with pytest.raises(BadInput, match=r"over the limit of \d+|may hold \d+"):
            decode(body)
        assert tracemalloc.get_traced_memory()[1] < 2 * limits.DECOMPRESSED_BYTES
    finally:
        tracemalloc.stop()


def test_arrays_that_state_more_than_there_is_get_no_room():
    with pytest.raises(BadInput, match="cut short"):
        check_items(b"\xdc\x10\x00" * 500 + bytes(4096))


def tree(chance, leaves, depth=0):
    size = chance.choice([0, 1, 2, 3, 17]) if depth < 3 else 0
    match chance.randrange(4 if depth else 2):
        case 0:
            return [tree(chance, leaves, depth + 1) for _ in range(size)]
        case 1:
            return {f'"{n}\\': tree(chance, leaves, depth + 1) for n in range(size)}
    return chance.choice(leaves)


def within(value):
    """The value and all that it holds, but for keys."""
    yield value
    for inner in value.values() if type(value) is dict else value if type(value) is list else ():
        yield from within(inner)


def test_json_is_counted_exactly():
    chance = random.Random(1)
    for _ in range(300):
        value = tree(chance, [1, -2.5, None, True, "", "[{,", '\\",[', "\\", "ü"])
        text = json.dumps(value, indent=chance.choice([None, 1]), ensure_ascii=False)
        items = list(within(value))
        listed = sum(type(one) in (list, dict) for i in items if type(i) is list for one in i)
        assert count_json(text.encode()) == (len(items), listed)


def test_msgpack_is_counted_exactly():
    chance = random.Random(2)
    leaves = [None, True, 0.5, *(sign * 2**bits for sign in (1, -1) for bits in (0, 7, 8, 16, 32))]
    for size in 0, 1, 2, 4, 8, 16, 40, 300, 70_000:
        leaves += ["\u0710" * (size // 2), b"\xdd" * size, msgpack.ExtType(3, b"\xdd" * size)]
    for _ in range(300):
        value = [tree(chance, leaves), [0] * chance.choice([1, 1, 70_000])]
        packed = msgpack.packb(value, use_single_float=chance.random() < 0.5)
        items = sum(1 + (type(one) is dict and len(one)) for one in within(value[0]))
        items += 2 + len(value[1])
        check_items(packed, items)
        with pytest.raises(BadInput, match="limit"):
            check_items(packed, items - 1)


def test_protobuf_is_counted_by_its_types():
    request = ExportMetricsServiceRequest()
    metric = request.resource_metrics.add().scope_metrics.add().metrics.add(name="\n\0" * 50)
    for _ in range(3):
        point = metric.exponential_histogram.data_points.add(count=5)
        point.positive.bucket_counts.extend([0, 300, 2**40])
        point.attributes.add(key="k").value.array_value.values.add(string_value="\n\0")
    assert +count_messages(request.DESCRIPTOR, request.SerializeToString()) == Counter(
        dict.fromkeys(["ExportMetricsServiceRequest", "ResourceMetrics", "ScopeMetrics"], 1)
        | dict.fromkeys(["ExponentialHistogramDataPoint", "Buckets", "KeyValue", "ArrayValue"], 3)
        | {"Metric": 1, "ExponentialHistogram": 1, "AnyValue": 6, "": 9}
    )


def test_a_chassis_switchs_message_is_not_too_large():
    counters = json.dumps({f"SAI_QUEUE_STAT_COUNTER_{n}": "12345678" for n in range(20)})
    update = gnmi_pb2.Update(val={"json_ietf_val": counters.encode()}).SerializeToString()
    assert len(read_response(field(1, field(4, update) * 16_384)).update.update) == 16_384
