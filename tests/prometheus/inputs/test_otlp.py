import gzip
import json
import time

import pytest
from google.rpc.status_pb2 import Status
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import (
    ExportMetricsServiceResponse,
)
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader, MetricExportResult
from opentelemetry.sdk.resources import Resource

from fastcol import limits
from tests.processes import wait_for
from tests.prometheus.inputs.exporter import card
from tests.prometheus.inputs.test_remote_write import total
from tests.rig import T0

JSON, PROTOBUF = {"Content-Type": "application/json"}, {"Content-Type": "application/x-protobuf"}


@pytest.mark.parametrize("compression", [Compression.NoCompression, Compression.Gzip])
def test_the_real_sdk_sends_the_hardware_conventions(receiver, compression, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    host = f"sdk-{compression.value}"
    reader = InMemoryMetricReader()
    meter = MeterProvider([reader], Resource({"host.name": host})).get_meter("test")
    own = {"hw.id": card(host), "hw.model": "Simulated A100"}
    typed = {**own, "hw.type": "gpu"}
    busy = meter.create_gauge("hw.gpu.utilization", "1")
    busy.set(0.875, {**own, "hw.gpu.task": "general"})
    busy.set(0.1, {**own, "hw.gpu.task": "encoder"})
    meter.create_gauge("hw.gpu.memory.utilization", "1").set(0.5, own)
    meter.create_up_down_counter("hw.gpu.memory.usage", "By").add(3 << 30, own)
    meter.create_gauge("hw.temperature", "Cel").set(64, typed)
    power = meter.create_gauge("hw.power", "W")
    power.set(250.5, typed)
    power.set(90, {"hw.id": "cpu0", "hw.type": "cpu"})
    meter.create_counter("hw.energy", "J").add(5000, typed)
    meter.create_counter("hw.errors", "{error}").add(2, {**typed, "error.type": "uncorrected"})
    meter.create_gauge("queue.depth").set(3)
    meter.create_histogram("step.time").record(1)

    exporter = OTLPMetricExporter(f"{receiver.url}/v1/metrics", compression=compression)
    assert exporter.export(reader.get_metrics_data(), 60_000) == MetricExportResult.SUCCESS
    exporter.shutdown()
    means = {"gpu_util": 87.5, "mem_used": 3072, "temp": 64, "power": 250.5, "mem_util": None}
    means |= {"hw.gpu.utilization/hw.gpu.task:encoder": 0.1, "hw.gpu.memory.utilization": 0.5}
    assert {name: total(receiver, name, host)["mean"] for name in means} == means
    assert [total(receiver, name, host)["last"] for name in ("energy", "ecc_uncorrected")] == [
        5000,
        2,
    ]
    assert total(receiver, "hw.power/hw.id:cpu0/hw.type:cpu", host, kind="host")["mean"] == 90
    assert total(receiver, "queue.depth", host, kind="host")["mean"] == 3
    [entity] = receiver.get("entities", where=f"host={host}", kind="gpu")["entities"]
    assert entity["labels"] == {"host": host, "uuid": card(host), "model": "Simulated A100"}


def request(host, *metrics):
    resource = {"attributes": attributes({"host.name": host} if host else {})}
    group = {"resource": resource, "scopeMetrics": [{"metrics": metrics}], "later": 1}
    return json.dumps({"resourceMetrics": [group]}).encode()


def attributes(pairs):
    return [{"key": key, "value": {"stringValue": text}} for key, text in pairs.items()]


def point(time, labels, **value):
    return {"timeUnixNano": str((T0 + time) * 10**9), "attributes": attributes(labels), **value}


def gauge(name, *points, **more):
    return {"name": name, "gauge": {"dataPoints": points}, **more}


@pytest.mark.parametrize("attribute", ["server.address", "net.host.name"])
def test_a_collectors_scrape_belongs_to_its_target(receiver, attribute):
    host = f"target.{attribute}"
    body = json.loads(request("", gauge("node_load1", point(0, {}, asDouble=2))))
    resource = {attribute: host, "service.name": "node", "service.instance.id": f"{host}:9100"}
    body["resourceMetrics"][0]["resource"]["attributes"] = attributes(resource)
    assert receiver.request("/v1/metrics", json.dumps(body).encode(), JSON)[0] == 200
    assert total(receiver, "node_load1", host, kind="host")["mean"] == 2


def test_a_points_address_is_a_peer_and_not_the_host(receiver):
    body = request("", gauge("calls", point(0, {"server.address": "database"}, asDouble=3)))
    assert receiver.request("/v1/metrics", body, JSON)[0] == 200
    assert total(receiver, "calls/server.address:database", "127.0.0.1", kind="host")["mean"] == 3


def test_a_temperature_is_told_by_its_sensors_place(receiver):
    points = [
        point(0, {"hw.id": "gpu0", "hw.type": "gpu", "hw.sensor_location": place}, asDouble=value)
        for place, value in [("DIE", 61), ("memory", 72), ("inlet", 30)]
    ]
    body = request("sensors", gauge("hw.temperature", *points, unit="Cel"))
    assert receiver.request("/v1/metrics", body, JSON)[0] == 200
    names = "temp", "mem_temp", "hw.temperature/hw.sensor_location:inlet"
    assert [total(receiver, name, "sensors")["mean"] for name in names] == [61, 72, 30]


def test_json_with_partial_success(receiver):
    own = {"hw.id": "gpu1", "hw.type": "gpu"}
    deltas = {"aggregationTemporality": 1, "dataPoints": [point(0, own, asInt=5)]}
    body = request(
        "json",
        gauge("hw.temperature", point(0, own, asInt="50"), point(10, own, asDouble=60)),
        gauge("hw.temperature", point(20, own, asDouble=0, flags=1), point(30, own)),
        gauge("hw.gpu.utilization", point(0, own, asDouble=1.294)),
        gauge("hw.power", point(0, own, asDouble=5000), unit="mW"),
        {"name": "hw.energy", "sum": deltas},
        {"name": "lag", "summary": {"dataPoints": [point(0, {}), point(1, {})]}},
    )
    headers = {**JSON, "Content-Encoding": "gzip"}
    status, answer = receiver.request("/v1/metrics", gzip.compress(body), headers)
    partial = json.loads(answer)["partialSuccess"]
    assert (status, partial["rejectedDataPoints"]) == (200, "4")
    assert all(word in partial["errorMessage"] for word in ("cumulative", "summaries", "range"))
    temp = total(receiver, "temp", "json", by="gpu")
    assert (temp["mean"], temp["seconds"]) == (55, 20)
    assert total(receiver, "power", "json")["mean"] is None
    sender = wait_for(
        lambda: [s for s in receiver.get("senders")["senders"] if s["host"] == "json"]
    )
    assert (sender[0]["status"]["refused_samples"], sender[0]["rejected"]) == (3, 1)


def test_a_sender_that_names_no_host_is_known_by_its_address(receiver):
    now = int(time.time()) - T0
    body = request(None, gauge("nameless", point(now, {}, asDouble=4)))
    assert receiver.request("/v1/metrics", body, JSON) == (200, b"{}")
    assert total(receiver, "nameless", "127.0.0.1", kind="host")["mean"] == 4


HUGE = gzip.compress(b" " * (1 << 20)) * (1 + (limits.OTLP_BYTES >> 20))
MANY = gzip.compress(b'{"resourceMetrics": [' + b"{}," * limits.ENTRIES_IN_PUSH + b"{}]}")
GZIP = {"Content-Encoding": "gzip"}


@pytest.mark.parametrize(
    ("body", "headers", "status"),
    [
        (b"", PROTOBUF, 200),
        (b"{}", JSON, 200),
        (b"\x0a\x7f", PROTOBUF, 400),
        (b"{", JSON, 400),
        (b"[]", JSON, 400),
        (b'{"resourceMetrics": 3}', JSON, 400),
        (b'{"resourceMetrics": [3]}', JSON, 400),
        (request("x", gauge("a", point(0, {}, asInt="many"))), JSON, 400),
        (b"not gzip", PROTOBUF | GZIP, 400),
        (HUGE, JSON | GZIP, 413),
        (MANY, JSON | GZIP, 413),
        (b"{}", {"Content-Type": "text/plain"}, 415),
        (b"", PROTOBUF | {"Content-Encoding": "snappy"}, 415),
    ],
    ids=lambda value: value if isinstance(value, int) else "",
)
def test_each_request_is_answered_in_kind(receiver, body, headers, status):
    got, answer = receiver.request("/v1/metrics", body, headers)
    assert got == status, answer
    if headers["Content-Type"] != PROTOBUF["Content-Type"]:
        assert json.loads(answer).keys() == (set() if status == 200 else {"code", "message"})
    elif status == 200:
        assert not ExportMetricsServiceResponse.FromString(answer).HasField("partial_success")
    else:
        assert Status.FromString(answer).message
