import asyncio
import itertools
import json
import random
import time

import cramjam
import pytest
from aiohttp.test_utils import TestClient, TestServer

from bench.peers import varint
from fastcol.cli.main import main
from fastcol.errors import BadInput
from fastcol.wire.frames import FrameType
from fastcol_server.core.auth.policy import Policy
from fastcol_server.core.http.routes import make_app
from fastcol_server.core.ingest.pipeline import Answer
from fastcol_server.core.query.endpoints import Endpoint
from fastcol_server.core.query.specs import SERVER
from fastcol_server.features.prometheus.inputs import remote_write
from tests.processes import Server, wait_for
from tests.prometheus.inputs import programs
from tests.prometheus.inputs.exporter import WRITE, Exporter, card, gpu, line, write_request
from tests.rig import T0

TEMP = "DCGM_FI_DEV_GPU_TEMP"


def snappy(data):
    return bytes(cramjam.snappy.compress_raw(data))


def total(server, metric, host, **more):
    found = server.get("query", metric=metric, where=f"host={host}", step="total", **more)["series"]
    return {k: v[0] for k, v in found[0].items() if isinstance(v, list) and v} if found else {}


@pytest.mark.slow
def test_a_real_prometheus_and_vmagent_write_what_they_scrape(receiver, tmp_path):
    def page(host):
        joules = itertools.count(0, 300)

        def text():
            labels = gpu(host, hpc_job=f"{host}-job")
            return (
                line(TEMP, labels, 61)
                + line("DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION", labels, 1000 * next(joules))
                + line("DCGM_FI_DEV_MEMORY_TEMP", labels, 9223372036854775794)
                + line("DCGM_FI_DEV_FB_FREE", labels, 35690)
                + line("DCGM_FI_DEV_FB_USED", labels, 4845)
            )

        return text

    url = f"{receiver.url}/api/v1/write"
    writing = {"remote_write": [{"url": url, "queue_config": {"batch_send_deadline": "200ms"}}]}
    with (
        Exporter(metrics=page("prom")) as first,
        Exporter(metrics=page("vm")) as second,
        programs.prometheus(tmp_path, programs.scrape_config(first.address) | writing) as one,
        programs.vmagent(
            tmp_path, programs.scrape_config(second.address), f"-remoteWrite.url={url}"
        ),
    ):
        for host in "vm", "prom":
            wait_for(
                lambda host=host: (total(receiver, "energy", host).get("increase") or 0) >= 600, 90
            )
            assert total(receiver, "energy", host)["increase"] % 300 == 0
            assert total(receiver, "temp", host)["mean"] == 61
            assert total(receiver, "DCGM_FI_DEV_FB_FREE", host)["mean"] == 35690
            assert total(receiver, "mem_total", host)["mean"] == 40535
            assert total(receiver, "mem_temp", host)["mean"] is None
            assert receiver.get("job", id=f"{host}-job")["devices"][0]["uuid"] == card(host)
        own = programs.call(f"{one}/metrics").decode().splitlines()
    [failed] = (row for row in own if row.startswith("prometheus_remote_storage_samples_failed"))
    assert failed.endswith(" 0")


GOOD = write_request((TEMP, gpu("statuses"), [(T0, 50)]))
ZSTD = bytes(cramjam.zstd.compress(cramjam.snappy.decompress_raw(GOOD)))
V2 = "application/x-protobuf;proto=io.prometheus.write.v2.Request"


@pytest.mark.parametrize(
    ("body", "headers", "status", "cause"),
    [
        (GOOD, {}, 204, ""),
        (snappy(b""), {}, 204, ""),
        (snappy(b"\x1a\x02\x08\x01"), {}, 204, ""),  # metadata alone
        (GOOD, {"Content-Type": "application/x-protobuf;proto=prometheus.WriteRequest"}, 204, ""),
        (GOOD, {"Content-Type": V2}, 415, "1.0"),
        (GOOD, {"Content-Type": "text/plain"}, 415, "x-protobuf"),
        (GOOD, {"Content-Encoding": "lz4"}, 415, "snappy"),
        (ZSTD, {"Content-Encoding": "zstd"}, 415, "snappy"),  # on which a newer vmagent falls back
        (snappy(b"\x0a\x00" * 600_000), {}, 413, "600000 series"),
        (GOOD[:-3], {}, 400, "snappy"),
        (b"", {}, 400, "snappy"),
        (snappy(b"\x0a\x7f"), {}, 400, "protobuf"),
        (varint(1 << 30) + b"\0", {}, 413, "limit"),
        (write_request((TEMP, gpu("statuses"), [(1, 50), (T0, 50)])), {}, 400, "before 2000"),
        (write_request((TEMP, gpu("statuses"), [(T0 + 5, 5000)])), {}, 400, "out of range"),
        (write_request(("", gpu("statuses"), [(T0, 1)])), {}, 400, "no name"),
        (snappy(b"\x0a\x09\x0a\x03\x0a\x01\xff\x12\x02\x10\x01"), {}, 400, "UTF-8"),
        (snappy(b"\x0a\x02\x22\x00"), {}, 400, "histograms"),
    ],
    ids=lambda value: value if isinstance(value, int | str) else "",
)
def test_each_request_gets_the_status_that_senders_act_on(receiver, body, headers, status, cause):
    answer = receiver.request("/api/v1/write", body, WRITE | headers)
    assert answer[0] == status and cause in answer[1].decode(), answer


def test_a_request_for_many_hosts_is_stored_when_it_is_answered(receiver):
    now = int(time.time())
    body = write_request(*((TEMP, gpu(f"w{n}", cluster="wide"), [(now, 40)]) for n in range(600)))
    assert receiver.request("/api/v1/write", body, WRITE)[0] == 204
    answer = receiver.get("query", metric="temp", where="cluster=wide", step="total")
    assert answer["series"][0]["seconds"] == [600]


def test_a_bound_token_writes_only_for_its_hosts(tmp_path, capsys):
    with Server(tmp_path / "data", "--auth") as server:

        def bearer(*options):
            assert main(["token", "create", f"--data={server.data}", *options]) == 0
            return {"Authorization": f"Bearer {capsys.readouterr().out.split()[0]}"}

        bound, admin = bearer("--role=ingest", "--for-hosts=n1"), bearer("--role=admin")
        body = write_request(*((TEMP, gpu(n, hpc_job=n), [(T0, 50)]) for n in ("n1", "n2")))
        assert server.request("/api/v1/write", body, WRITE)[0] == 401
        status, answer = server.request("/api/v1/write", body, WRITE | bound)
        assert status == 400 and b"not for the host 'n2'" in answer
        jobs = json.loads(server.request("/api/v1/jobs", headers=admin)[1])["jobs"]
        assert [job["job"] for job in jobs] == ["n1"]
        status, answer = server.request("/v1/metrics", b"{}", {"Content-Type": "application/json"})
        assert (status, json.loads(answer)["code"]) == (401, 16)


def test_damaged_requests_are_refused_or_stored_and_never_break_a_batch(site):
    chance = random.Random(7)
    labels = gpu("n1", GPU_I_ID="1", GPU_I_PROFILE="1g.5gb", pod="p", userid="0", xid="31")
    names = TEMP, "DCGM_EXP_XID_ERRORS_COUNT", "nvidia_gpu_jobId", "other"
    request = write_request(*((name, labels, [(T0, 1), (T0 + 9, 2)]) for name in names))
    plain, read = bytes(cramjam.snappy.decompress_raw(request)), 0
    for _ in range(400):
        damaged = bytearray(plain)
        for _ in range(3):
            damaged[chance.randrange(len(plain))] = chance.randrange(chance.choice([128, 256]))
        try:
            message = remote_write.decode(snappy(damaged))
        except BadInput:
            continue
        buffer = site.appender.begin()
        remote_write.gather(message, site.appender, buffer)
        for pending in site.appender.finish(buffer).batches:
            site.pipeline.send(pending.batch)
        read += 1
    assert read > 100


def test_senders_are_told_to_wait_for_ingest(site):
    async def answers():
        app = make_app(site.planner, full_disk, None, {}, Endpoint(SERVER, dict), Policy())
        async with TestClient(TestServer(app)) as client:
            posts = [("/api/v1/write", GOOD, WRITE), ("/v1/metrics", metrics, as_json)]
            replies = [await client.post(path, data=body, headers=h) for path, body, h in posts]
            return [(reply.status, await reply.text()) for reply in replies]

    def full_disk(bodies, hosts):
        return [Answer(FrameType.RETRY, {"reason": "the disk is full"})] * len(bodies)

    point = {"timeUnixNano": T0 * 10**9, "asInt": 1}
    scope = {"metrics": [{"name": "depth", "gauge": {"dataPoints": [point]}}]}
    metrics = json.dumps({"resourceMetrics": [{"scopeMetrics": [scope]}]})
    as_json = {"Content-Type": "application/json"}
    assert [(s, "disk is full" in text) for s, text in asyncio.run(answers())] == [(503, True)] * 2
