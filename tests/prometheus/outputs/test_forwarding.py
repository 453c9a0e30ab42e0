"""Remote write, against a mock for its rules and against the real receivers."""

import base64
import math
import ssl
import struct
import time
from contextlib import closing, nullcontext

import cramjam
import pytest
import trustme

from fastcol.cli.main import main
from fastcol.wire.records import Rollups
from fastcol_server.app.features import FEATURES
from fastcol_server.core.folder.folder import Folder
from fastcol_server.features.prometheus.messages import Label, Request
from fastcol_server.features.prometheus.outputs import forwarder, progress
from fastcol_server.features.prometheus.outputs.forwarder import Forwarder
from fastcol_server.features.prometheus.outputs.progress import Progress, SeriesOptions
from fastcol_server.features.prometheus.outputs.remote_write import Target, Writer
from tests.components import free_port
from tests.processes import Server, wait_for
from tests.prometheus.inputs import programs
from tests.prometheus.inputs.exporter import WRITE, write_request
from tests.prometheus.outputs import stack
from tests.prometheus.outputs.stack import mock, parsed
from tests.rig import T0, labels, samples
from tests.site import HOUR, sighting

UTIL, TEMP = "DCGM_FI_DEV_GPU_UTIL", "DCGM_FI_DEV_GPU_TEMP"
DELAY_S = 120


class Receiver:
    """Takes each series only in order of time, as Mimir and Thanos do."""

    def __init__(self, site, choices=None):
        self.site, self.choices, self.series = site, choices or SeriesOptions(), {}
        self.requests_left = math.inf
        self.start()

    def start(self):
        self.progress = Progress.load(self.site.catalog.notes) or Progress(T0)
        given = self.site.planner, self.progress, self.write, self.choices, DELAY_S
        self.forwarder = Forwarder(*given)

    def write(self, body):
        if (left := self.requests_left) <= 0:
            raise SystemExit
        self.requests_left = left - 1
        data = bytes(cramjam.snappy.decompress_raw(body))
        for series in Request.FromString(data).series:
            own = map(Label.FromString, series.labels)
            pairs = tuple((label.name, label.value) for label in own)
            assert list(pairs) == sorted(dict(pairs).items()) and all(dict(pairs).values())
            stored = self.series.setdefault(pairs, [])
            for sample in series.samples:
                is_stale = struct.pack(">d", sample.value).hex() == "7ff0000000000002"
                new = sample.timestamp / 1000 - T0, "stale" if is_stale else sample.value
                if not (is_stale and stored[-1:] == [new]):
                    assert not stored or stored[-1][0] < new[0]
                    stored.append(new)

    def until(self, seconds):
        self.site.now = T0 + seconds + DELAY_S
        while self.forwarder.step():
            pass

    def got(self, name, **wanted):
        wanted = {"__name__": name, **wanted}.items()
        found = [one for pairs, one in self.series.items() if wanted <= set(pairs)]
        assert len(found) <= 1
        return [(round(at), value) for at, value in found[0]] if found else None


def test_each_window_gives_a_mean_a_last_reading_or_a_union(site):
    site.send(
        samples([1000] * 15 + [3000] * 15 + [5000] * 30, metric="gpu_util"),
        samples(range(100, 160), metric="energy"),
        samples([4, 0x20] + [0] * 58, metric="throttle"),
        samples([0] * 59 + [1], metric="remap_failed"),
        Rollups("gpu", "GPU-b", T0, 1, 3600, 1, ["gpu_util"], [[3600], [1], [1], [3600], [None]]),
    )
    receiver = Receiver(site, SeriesOptions({"site": "x", "Hostname": "no"}, extremes=True))
    receiver.until(59)
    assert receiver.got(UTIL, site="x", instance="n1", Hostname="n1") == [(30, 20)]
    receiver.until(HOUR)
    assert receiver.got(UTIL) == [(30, 20), (60, 50), (90, "stale")]
    assert receiver.got(UTIL + "_min")[0] == (30, 10) and receiver.got(UTIL + "_max")[0] == (30, 30)
    assert receiver.got("DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION")[:2] == [(30, 129e3), (60, 159e3)]
    assert receiver.got("DCGM_FI_DEV_CLOCKS_EVENT_REASONS")[:2] == [(30, 0x24), (60, 0)]
    assert receiver.got("DCGM_FI_DEV_ROW_REMAP_FAILURE")[:2] == [(30, 0), (60, 1)]
    assert receiver.progress.sent == sum(map(len, receiver.series.values()))


def test_a_series_ends_when_its_job_or_its_labels_change(site):
    site.send(labels(rack="1", serial="1"), samples([60] * 150))
    site.send(labels(time=T0 + 45, rack="1", serial="2"), labels(time=T0 + 120, rack="2"))
    job, *sender = sighting("7", 30, 90, user="u1")
    site.deliver((job._replace(holds=[job.holds[0]._replace(entity="GPU-a")]), *sender))
    receiver = Receiver(site, SeriesOptions(jobs=True))
    for seconds in (60, 600):
        receiver.until(seconds)
    assert receiver.got(TEMP, hpc_job="7", user="u1") == [(60, 60), (90, 60), (120, "stale")]
    assert receiver.got(TEMP, rack="2") == [(150, 60), (180, "stale")]
    assert len(receiver.series) == 3 and receiver.progress.sent == 9


def test_what_a_host_had_spooled_goes_before_its_new_data(site):
    site.gpu(0, 0, 2 * HOUR, host="n2", temp=70)
    site.gpu(0, 0, 60, temp=60)
    receiver = Receiver(site)
    receiver.until(HOUR)
    receiver.start()
    site.now = T0 + 2 * HOUR
    site.gpu(0, HOUR, 2 * HOUR, temp=60)
    site.gpu(0, 60, 900, temp=60)
    receiver.until(HOUR + 60)
    assert receiver.progress.at == T0 + HOUR  # its backlog is still coming
    site.gpu(0, 900, HOUR, temp=60)
    site.now = T0 + 2 * HOUR + 30
    site.store.maintain()
    receiver.until(2 * HOUR)
    for host, level in ("n1", 60), ("n2", 70):
        got = [one for one in receiver.got(TEMP, Hostname=host) if one[1] != "stale"]
        assert got == [(end, level) for end in range(30, 2 * HOUR + 1, 30)]
    assert receiver.progress.silent == {}


def test_a_restart_at_any_request_neither_loses_nor_repeats(site, monkeypatch):
    monkeypatch.setattr(forwarder, "DEVICES_AT_ONCE", 1)
    for host in ("n1", "n2", "n3"):
        site.gpu(0, 0, 1500, host=host, temp=60)
    receiver = Receiver(site)
    for stop in range(9):
        receiver.requests_left = 1
        with pytest.raises(SystemExit) if stop < 8 else nullcontext():
            receiver.until(1500)
        receiver.start()
    assert [len(one) for one in receiver.series.values()] == [50] * 3


def test_empty_years_are_skipped_and_a_wrong_clock_does_not_stop_it(site):
    site.gpu(0, 600, 660, temp=60)
    Progress(0).save(site.catalog.notes)
    receiver = Receiver(site)
    receiver.until(10**9)
    assert receiver.got(TEMP) == [(630, 60), (660, 60), (690, "stale")]
    receiver.until(900)
    site.gpu(0, 900, 930, temp=61)
    site.store.seal_all()
    receiver.until(930)
    assert receiver.got(TEMP)[-1] == (930, 61)


@pytest.mark.parametrize("text", ["", "[]", '{"at": "x"}', '{"at": 31}', '{"at": 0, "silent": 1}'])
def test_a_damaged_place_is_not_used(site, text):
    site.catalog.notes.set(progress.NOTE, text)
    assert Progress.load(site.catalog.notes) is None


def test_the_protocols_retry_rules():
    pauses, failures = [], []
    busy = [(500,), (None,), (503,), (429, ("Retry-After", "90")), (200,)]
    with mock(*busy, (400,), (409,)) as (url, seen):
        write = Writer(Target(url), failures.append, pauses.append).write
        assert write(b"a") is None
        assert [write(b"b"), write(b"c")] == [f"the receiver answered {s}: why" for s in (400, 409)]
    assert [body for _, body in seen] == [b"a"] * 5 + [b"b", b"c"]
    assert pauses == sorted(pauses) and pauses[0] < pauses[2] / 2 and pauses[3] == 90
    assert len(failures) == 4
    names = "Content-Type", "Content-Encoding", "X-Prometheus-Remote-Write-Version"
    assert [seen[0][0][name] for name in names] == ["application/x-protobuf", "snappy", "0.1.0"]


def test_a_wrong_password_or_address_loses_nothing(tmp_path):
    (secret := tmp_path / "secret").write_text("ü:old\n")
    with mock((401,), (302, ("Location", "/elsewhere")), (404,)) as (url, seen):
        target = Target(url, {"X-Scope-OrgID": "hpc"}, auth_file=str(secret))
        assert Writer(target, print, lambda _: secret.write_text("ü:new")).write(b"a") is None
    assert [body for _, body in seen] == [b"a", b"\0", b"\0", b"\0", b"a"]
    assert seen[-1][0]["Authorization"] == "Basic " + base64.b64encode("ü:new".encode()).decode()
    assert seen[-1][0]["X-Scope-OrgID"] == "hpc"


def test_tls_with_a_client_certificate_and_a_token(tmp_path):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.configure_trust(tls)
    tls.verify_mode = ssl.CERT_REQUIRED
    files = {name: str(tmp_path / name) for name in ("ca_file", "client_cert", "auth_file")}
    trustme.CA().cert_pem.write_to_path(files["ca_file"])
    authority.issue_cert("client").private_key_and_cert_chain_pem.write_to_path(
        files["client_cert"]
    )
    (tmp_path / "auth_file").write_text("abc")
    failures = []
    with mock(tls=tls) as (url, seen):
        trust = lambda _: authority.cert_pem.write_to_path(files["ca_file"])  # noqa: E731
        assert Writer(Target(url, **files), failures.append, trust).write(b"a") is None
    assert "CERTIFICATE_VERIFY_FAILED" in failures[0]
    assert [headers["Authorization"] for headers, _ in seen] == ["Bearer abc"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["{}"], "such as http://"),
        (["http://u:hidden@{}"], "takes no password"),
        (["http://{}", "--forward-auth-file", "absent"], "cannot read absent"),
        (["http://{}", "--forward-header", "authorization=hidden"], "not a header"),
        (["http://{}", "--forward-label", "a.b=c"], "letters, digits and _"),
    ],
)
def test_wrong_options_stop_the_start(tmp_path, capsys, words, message):
    ports = "--listen=127.0.0.1:0", "--http=127.0.0.1:0"
    with mock() as (url, _):
        words = [word.format(url.removeprefix("http://")) for word in words]
        assert main(["server", f"--data={tmp_path}/data", *ports, "--forward", *words]) == 1
    error = capsys.readouterr().err
    assert message in error and "hidden" not in error


def test_prometheus_takes_it_in_order_and_shows_a_gap(site, tmp_path):
    """Mimir and Thanos are built on its storage."""
    site.gpu(0, 0, 60, gpu_util=40)
    with programs.prometheus(tmp_path, {}) as prometheus:
        receiver = Receiver(site)
        receiver.write = Writer(Target(prometheus + "/api/v1/write"), pytest.fail).write
        receiver.start()
        receiver.until(600)
        assert [stack.values(prometheus, UTIL, time=T0 + at) for at in (89, 90)] == [[40], []]
        site.gpu(0, 60, 900, gpu_util=50)
        site.store.seal_all()
        receiver.until(900)
        assert stack.values(prometheus, f"count_over_time({UTIL}[1h])", time=T0 + 900) == [30]
        assert receiver.progress.refused == 0 and receiver.write(b"\0") is None


@pytest.mark.slow
def test_victoria_gets_every_window_across_an_outage_and_a_restart(tmp_path):
    port, data = free_port(), tmp_path / "data"
    now = int(time.time()) // 30 * 30
    start = now - 1800
    values = [(second * 37) % 10_000 for second in range(1800)]
    (tmp_path / "gpu.csv").write_text(
        "timestamp,uuid,index,utilization.gpu [%]\n"
        + "".join(f"{start + at},GPU-a,0,{value / 100}\n" for at, value in enumerate(values))
    )
    assert main(["import", f"{tmp_path}/gpu.csv", f"--data={data}", "--host=n1"]) == 0
    expected = [(start + at + 30, sum(values[at : at + 30]) / 3000) for at in range(0, 1800, 30)]
    options = "--forward", f"http://127.0.0.1:{port}/api/v1/write", "--forward-history", "1h"

    def forwarded(server):
        return server.get("server")["forwarding"] or {"to": 0, "failures": 0}

    with (
        programs.victoria_metrics(tmp_path, port),
        Server(data, *options, "--forward-delay", "20m") as server,
    ):
        wait_for(lambda: forwarded(server)["to"] >= now - 1200)
    with closing(Folder(data, FEATURES).open_catalog()) as catalog:
        place = Progress.load(catalog.notes).at
    with Server(data, *options, "--forward-delay", "0") as server:
        wait_for(lambda: forwarded(server)["failures"])
        assert "does not answer" in forwarded(server)["error"] and forwarded(server)["to"] == place
        [(_, lag_s)] = parsed(server.request("/metrics")[1].decode())["fastcol_forward_lag_seconds"]
        assert lag_s >= now - place
        with programs.victoria_metrics(tmp_path, port) as victoria:
            wait_for(lambda: forwarded(server)["to"] >= now, 90)
            wait_for(
                lambda: sum(len(one) for _, one in stack.stored(victoria, UTIL)) >= len(expected)
            )
            [(own, stored)] = stack.stored(victoria, UTIL)
            assert forwarded(server)["error"] is None and forwarded(server)["refused"] == 0
    assert [at for at, _ in stored] == [at for at, _ in expected]
    assert dict(stored) == pytest.approx(dict(expected))
    assert own.items() >= {"UUID": "GPU-a", "Hostname": "n1", "gpu": "0", "job": "fastcol"}.items()
    with Server(data), closing(Folder(data, FEATURES).open_catalog()) as catalog:
        assert Progress.load(catalog.notes).at >= now and not progress.status(catalog.notes)


@pytest.mark.parametrize(("window", "first"), [("0s", 7650), ("90m", 6000), ("4h", 0)])
def test_after_an_outage_prometheus_gets_what_it_can_take(site, tmp_path, caplog, window, first):
    """It refuses a whole request for one old sample, and with a window it says so by a 500."""
    now = 3 * HOUR + 150
    site.gpu(0, 0, now, gpu_util=40)
    config = {"storage": {"tsdb": {"out_of_order_time_window": window}}}
    with programs.prometheus(tmp_path, config) as prometheus:
        scraped = write_request(("up", {"job": "other"}, [(T0 + now, 1)]))
        programs.call(prometheus + "/api/v1/write", scraped, WRITE)
        receiver = Receiver(site)
        receiver.write = Writer(Target(prometheus + "/api/v1/write"), pytest.fail).write
        receiver.start()
        receiver.until(now - DELAY_S)
        end = now - DELAY_S
        asked = f"count_over_time({UTIL}[{end - first - 1}s])"
        assert stack.values(prometheus, asked, time=T0 + end) == [(end - first) // 30]
    assert bool(receiver.progress.refused) == ("out_of_order_time_window" in caplog.text)
    assert bool(receiver.progress.refused) == bool(first)


def test_a_start_without_forwarding_keeps_the_place_for_a_week(site):
    notes = site.catalog.notes
    Progress(T0, sent=5).save(notes)
    Progress.pause(notes)
    assert progress.status(notes) is None
    assert Progress.resume(notes, T0 + HOUR) == Progress(T0, sent=5)
    for first in T0 - HOUR, T0 + 8 * 86_400:  # more history is asked for; too long ago
        assert Progress.resume(notes, first) == Progress(first)
    Progress(T0).save(notes)
    assert Progress.resume(notes, T0 - HOUR) == Progress.resume(notes, T0 + 10**7) == Progress(T0)
