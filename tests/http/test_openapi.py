"""The OpenAPI description against the routes, both ways.

A new route needs an `EndpointSpec`, and a request in one of the `use_` functions below whose
answers have each field that it describes.
"""

import hashlib
import json
import re
import struct
import time

import pytest
from openapi_spec_validator import validate

from fastcol.client.artefacts import CHUNKS_TYPE
from fastcol.runs import messages
from fastcol.wire.frames import Frame, FrameType
from fastcol.wire.records import Batch, Event, Hold, Job, Samples, Source, Status
from fastcol_server.app.features import FEATURES
from fastcol_server.core.auth.policy import Policy
from fastcol_server.core.auth.tokens import Token, Tokens
from fastcol_server.core.query import endpoints
from fastcol_server.core.query.all_endpoints import all_endpoints
from fastcol_server.core.query.specs import usual
from fastcol_server.core.util.schema import EndpointSpec, Parameter
from fastcol_server.demo.cluster.feed import Feed
from fastcol_server.demo.cluster.trials import draw_trial
from tests.auth.test_routes import serve  # noqa: F401
from tests.fabric.fabric import wire
from tests.http.contract import Contract
from tests.processes import Server, wait_for
from tests.prometheus.outputs.stack import mock
from tests.rig import DAY, T0, samples
from tests.site import HOUR, Site, record, sighting
from tests.storage.test_rebuilding import flip

FAULT_DAY = T0 + DAY  # on which a simulated training job meets an XID
LOST_DAY = T0 - 9 * DAY  # which is damaged in every tier


def fill(site):
    site.send(samples([30] * 60, LOST_DAY), host="n9")
    wire(site)
    site.gpu(0, 2 * HOUR, 4 * HOUR, gpu_util=0, mem_used=100, mem_total=80_000, power=70)
    site.gpu(0, HOUR, 2 * HOUR, gpu_util=80, mem_used=100, mem_total=80_000, power=70)
    site.deliver(sighting("7", HOUR, 4 * HOUR, gpus=[0], user="u1", account="a", cpus=8, cpu_s=9))
    site.deliver(sighting("8", 0, 900, gpus=[0, 1], user="u2", account="b"))
    site.send(Event("gpu", "GPU-n1-0", T0 + 2 * HOUR, "xid", "", {"xid": 13}))
    for week in range(-20, 0):
        times = {
            "submit": week * 7 * DAY,
            "start": week * 7 * DAY + 60,
            "end": week * 7 * DAY + DAY,
        }
        site.deliver(record(f"w{week}", gpus=8, user="u1", account="a", model="H100", **times))
    for host, ahead_s in ("n1", 0), ("n2", 60):
        site.send(Status(site.now + ahead_s, {"state": "sampling"}), host=host)
    trial = draw_trial(1, "xid", FAULT_DAY, 4)
    feed = Feed(trial.setup)
    batches = *feed.inventory(FAULT_DAY), *feed.play(FAULT_DAY, trial.end)
    site.pipeline.submit([batch.encode() for batch in batches])
    site.pipeline.save_reports()
    site.store.seal_all()
    for tier in 1, 30, HOUR:
        flip(site, tier, LOST_DAY)


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    (data := tmp_path_factory.mktemp("described") / "data").mkdir(0o700)
    site = Site(data)
    site.now = int(time.time())
    fill(site)
    secret = site.catalog[Tokens].create(Token(role="admin"), site.now)[1]
    site.close()
    keep = [f"--keep-{tier}=100y" for tier in ("1s", "30s", "1h")]
    (config := data.parent / "config.toml").write_text(
        "[closed-loop]\ncommand = ['true', '{node}']"
    )
    options = "--auth", "--alert-every=1s", f"--config={config}", *keep
    with mock() as (url, _), Server(data, *options, "--forward", url, "--webhook", url) as server:
        yield Contract(server, {"Authorization": f"Bearer {secret}"})


def test_it_is_valid_openapi_and_says_what_each_route_and_parameter_is(api):
    validate(api.document)
    for route, operation in api.operations.items():
        assert operation["summary"], f"{route} needs an EndpointSpec"
        assert all(one["description"] for one in operation["parameters"]), route
    assert {("GET", f"/api/v1/{name}") for name in all_endpoints(FEATURES)} <= {*api.operations}
    for name, endpoint in all_endpoints(FEATURES).items():
        described = api.operations["GET", f"/api/v1/{name}"]["parameters"]
        assert [one["name"] for one in described] == list(endpoint.parameters), name


def test_it_has_the_routers_routes_and_no_others(serve, monkeypatch):  # noqa: F811
    spec = EndpointSpec("A test", {"n": int}, usual("tz", x=Parameter("A number", int)))
    monkeypatch.setitem(endpoints.ENDPOINTS, "new", endpoints.Endpoint(spec, None))
    client = serve(Policy(prefix="/gpu"))
    document = json.loads(client("/gpu/api/v1/openapi.json").content_text)
    routed = {
        (route.method.lower(), route.resource.canonical.removeprefix("/gpu"))
        for route in client.app.router.routes()
        if route.method != "HEAD"
    }
    pages = r"/?|/account|/forgotten|.*\.(js|css|svg)"
    assert {(method, path) for path, one in document["paths"].items() for method in one} == {
        route for route in routed if not re.fullmatch(pages, route[1])
    }
    new = document["paths"]["/api/v1/new"]["get"]
    assert [one["schema"]["type"] for one in new["parameters"]] == ["integer", "string"]
    assert new["responses"]["200"]["content"]["application/json"]["schema"]["required"] == [
        *("n", "simulated")
    ]


def send(api, batch):
    frame = Frame(FrameType.BATCH, 0, batch.encode()).encode()
    api("batches", "POST", frame, "application/x-fastcol")


def use_series(api):
    send(api, Batch("n1", Source.PUSH, [Samples("host", "n1", T0, 1, 1, ["own"], [[0.5]])]))
    hour = {"start": str(T0), "end": str(T0 + HOUR)}
    api(
        "query",
        metric=["temp", "energy"],
        by=["host", "rack"],
        highest=2,
        step="10m",
        overall=True,
        **hour,
    )
    api("query", metric=["temp"], start=str(LOST_DAY), end=str(LOST_DAY + HOUR), step="total")
    api("query", metric=["net_tx"], step="total", figures=["increase"])
    for form in ("csv", "parquet"):
        api("export", metric=["temp"], format=form, **hour)
    for name in ("/healthz", "openapi.json", "metrics", "entities", "events", "senders", "status"):
        api(name)
    api("/metrics", jobs=True, kind="gpu", where=["host=n1"])
    wait_for(lambda: api("server")["forwarding"])


def use_protocols(api):
    api("write", "POST", b"\0", "application/x-protobuf", status=204)
    api("/v1/metrics", "POST", b"", "application/x-protobuf")
    nameless = {"gauge": {"dataPoints": [{"asInt": 1, "timeUnixNano": T0 * 10**9}]}}
    api("/v1/metrics", "POST", {"resourceMetrics": [{"scopeMetrics": [{"metrics": [nameless]}]}]})
    api("custom_metrics", kind="host")


def use_tokens(api):
    made = api("tokens", "POST", {"role": "ingest", "hosts": ["n1"], "lifetime_s": 60})
    api("tokens")
    api("tokens", "PATCH", {"suspended": True}, id=made["id"])
    api("tokens", "DELETE", id=made["id"])


def use_jobs(api):
    job = {"id": 9, "submit": "2025-01-08T00:00:00Z", "gpus": 0.5, "hosts": {"n9": [0]}}
    api("jobs", "POST", {"jobs": [job]})
    wait_for(lambda: api("jobs", limit=1000)["current"])
    for id in "789":
        api("job", id=id)
    api("holds", host="n1")
    api("usage", start=str(T0), end=str(T0 + DAY), step="6h", rate=["2"])
    candidate = {"name": "Large", "memory_gib": 141, "speedup": 2}
    api("plan", end=str(T0 + DAY), by="user", candidate=[json.dumps(candidate)])
    api("plan", end="1")


def use_fabric(api):
    result = {"test": "all_reduce", "ranks": 8, "hosts": 1, "bytes": 2**30, "busbw": 480.5}
    send(api, Batch("n1", Source.FILE, [Event("host", "n1", T0, "nccl_test", "", result)]))
    api("probes", host=["n1"])
    for start in T0, FAULT_DAY:
        day = {"start": str(start), "end": str(start + DAY)}
        api("map", **day)
        api("fabric", **day)
        for job in api("jobs", **day)["jobs"]:
            api("why", id=job["job"], at=str(start + DAY - 1))


def use_alerts(api):
    now = int(time.time())
    job = Job("5", now, {"start": now - 60}, {}, [Hold("gpu", "GPU-live", now - 60, now, 1)])
    readings = Samples("gpu", "GPU-live", now - 60, 30, 2, ["gpu_util"], [[9000] * 2])
    xid = Event("gpu", "GPU-live", now, "xid", "", {"xid": 48})
    send(api, Batch("n5", Source.AGENT, [readings, job, xid]))

    def explained():
        found = (one for one in api("incidents")["incidents"] if one["actions"] and one["jobs"])
        return next((one for one in found if "verdict" in one["jobs"][0]), None)

    incident = api("incident", id=wait_for(explained, 90)["incident"])
    api("actions", "POST", {"id": incident["actions"][0]["action"], "approve": False})
    window = api("maintenance", "POST", {"hosts": ["n5"], "to": now + 600, "reason": "a new fan"})
    for name in ("alerting", "actions", "maintenance", "audit", "site"):
        api(name)
    api("maintenance", "DELETE", id=window["window"])
    api("resolve", "POST", {"id": incident["incident"], "reason": "a reset"})


def use_runs(api):
    rows = b"".join(struct.pack("<3d", s, T0 + HOUR + s, v) for s, v in enumerate([1, 1e999]))
    for run in "r1", "r2":
        worker = messages.Worker("w", "l", 0, 1, T0 + HOUR, "n1", "7", None, ["GPU-n1-0"])
        details = {"config": {"run": run}, "command": ["train"], "packages": {"torch": "2"}}
        told = T0 + 3 * HOUR, "finished", 0, details, [(["loss"], rows)], []
        message = messages.Message(run, run, "u1", "a", worker, "w", 0, *told)
        api("runs", "POST", message.encode(), messages.MEDIA_TYPE)
    api("runs")
    api("run", id="r1")
    api("run_diff", id=["r1", "r2"])
    api("run_curves", id=["r1"], metric=["loss"])
    api("run_steps", id="r1", metric="loss", start=0)

    data, begin = b"weights", {"run": "r1", "name": "model.pt", "step": 1}
    digest, upload = hashlib.sha256(data).hexdigest(), api("artefacts/uploads", "POST", begin)
    offer = {"chunks": [[0, digest, len(data)]]}
    api("artefacts/offers", "POST", offer, **upload)
    api(
        "artefacts/chunks", "POST", json.dumps(offer).encode() + b"\n" + data, CHUNKS_TYPE, **upload
    )
    api("artefacts/finish", "POST", {"bytes": len(data), "sha256": digest}, **upload)
    api("artefacts", run=["r1"], step=[1])
    assert api("artefacts/content", offset=1, **upload) == data[1:]
    api("artefacts", "DELETE", **upload)
    api("artefacts/uploads", "DELETE", **api("artefacts/uploads", "POST", begin))
    api("runs", "DELETE", id="r2")


def test_real_answers_have_the_described_fields_and_no_others(api):
    for name, use in globals().items():
        if name.startswith("use_"):
            use(api)
    assert api.operations.keys() - api.answered == set()
    assert not api.unseen(), "\n".join(api.unseen())


def test_errors_and_who_may_ask_are_as_described(api):
    for (method, path), operation in api.operations.items():
        is_open = operation.get("security") == []
        api(path, method, status=200 if is_open else 401, headers={})
        if method == "GET" and any(one["required"] for one in operation["parameters"]):
            api(path, status=400)
    api("batches", "POST", b"", "text/plain", status=415)
