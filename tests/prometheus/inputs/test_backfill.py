import json
import socket
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest

from fastcol.cli.main import main
from fastcol.errors import BadInput
from fastcol_server.features.prometheus.inputs import history as history_module
from fastcol_server.features.prometheus.inputs.history import Api, matchers
from tests.components import free_port
from tests.processes import fastcol, wait_for
from tests.prometheus.inputs import programs
from tests.prometheus.inputs.exporter import STALE, WRITE, Exporter, gpu, write_request
from tests.rig import T0

HOUR, DAY = 3600, 86_400
START = (int(time.time()) // DAY - 80) * DAY
UTIL = "DCGM_FI_DEV_GPU_UTIL"


def history():
    """Three hours eighty days ago, with a job and a hole; and an hour the day before yesterday."""

    def steady(start, end, value):
        return [(START + time + 0.25, value) for time in range(start, end, 30)]

    old, late = gpu("n1", cluster="north"), (78 * DAY, 78 * DAY + HOUR)
    energy = [(time, 1000 * 200 * int(time - START)) for time, _ in steady(0, 3 * HOUR, 0)]
    idle = [*steady(0, 1800, 0), (START + 1800.25, STALE), *steady(9000, 3 * HOUR, 0)]
    return write_request(
        (UTIL, old, idle),
        (UTIL, {**old, "hpc_job": "7"}, steady(1800, 2 * HOUR, 90)),
        ("DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION", old, energy),
        ("DCGM_FI_DEV_FB_FREE", old, steady(0, HOUR, 5)),
        (UTIL, gpu("n2", cluster="south"), steady(*late, 40)),
        ("DCGM_FI_PROF_SM_ACTIVE", old, steady(0, 60, 1.6)),
        ("node_load1", {"instance": "n1:9100"}, steady(*late, 1)),
    )


def prometheus(folder):
    # With so few samples allowed in a query, the import has to split its requests.
    options = ["--query.max-samples=100"]
    options += [f"--storage.tsdb.{one}=1y" for one in ("retention.time", "min-block-duration")]
    return programs.prometheus(folder, {}, *options, "--storage.tsdb.max-block-duration=1y")


@pytest.mark.parametrize("peer", [prometheus, programs.victoria_metrics])
def test_history_comes_back_exactly_from_the_real_program(tmp_path, capsys, peer):
    data = tmp_path / "data"

    def ask(command, *words):
        assert main([command, *map(str, words), f"--data={data}", "--format=json"]) == 0
        return json.loads(capsys.readouterr().out)

    with peer(tmp_path) as url:
        programs.call(f"{url}/api/v1/write", history(), WRITE)

        def is_readable():
            if peer is not prometheus:
                programs.call(f"{url}/internal/force_flush")
            return b"n1" in programs.call(f"{url}/api/v1/series?match[]=node_load1&start={START}")

        wait_for(is_readable)
        [summary] = ask("import", url)["files"]
        assert summary["found"] == {
            "samples": 900,
            "hosts": 2,
            "GPUs": 2,
            "jobs": 1,
            "samples rejected": 2,
        }
        assert (summary["from"], summary["to"]) == (START, START + 78 * DAY + HOUR)
        again = "--from", START + HOUR, "--to", START + DAY, "--match", '{cluster="north"}'
        assert ask("import", f"{url}/graph", *again)["files"][0]["found"]["hosts"] == 1

    metrics = "--metric", "gpu_util,energy,DCGM_FI_DEV_FB_FREE"
    found = ask("query", *metrics, "--by", "cluster", "--step", "total")["series"]
    series = {(one["labels"]["cluster"], one["metric"]): one for one in found}
    assert [series["north", "gpu_util"][one] for one in ("mean", "seconds")] == [[54], [9000]]
    assert [series["south", "gpu_util"][one] for one in ("mean", "seconds")] == [[40], [HOUR]]
    assert series["north", "energy"]["increase"] == [200 * (3 * HOUR - 30)]
    assert series["north", "DCGM_FI_DEV_FB_FREE"]["seconds"] == [HOUR]
    [job] = ask("jobs", "--from", START)["jobs"]
    assert (job["start"], job["end"]) == (START + 1800, START + 2 * HOUR)
    assert job["allocated_gpu_hours"] == 1.5


def test_a_window_that_meets_dense_data_is_shortened(site, monkeypatch):
    class Dense:
        """Nothing for a day, and then a sample each 30 s."""

        def get(self, path, parameters):
            if path != "query":
                return [UTIL]
            values = [[time, "50"] for time in range(T0 + DAY, parameters["time"], 30)]
            return {
                "result": [
                    {"metric": {"__name__": UTIL, **gpu("n1", hpc_job="7")}, "values": values}
                ]
            }

    monkeypatch.setattr(history_module, "SAMPLES_IN_WINDOW", 100)
    for _, outcome in history_module.windows(Dense(), "", T0, T0 + 2 * DAY, site.appender):
        assert outcome.samples <= 200
        for pending in outcome.batches:
            site.pipeline.send(pending.batch)
    assert site.figures("gpu_util", T0, T0 + 2 * DAY)["seconds"] == [DAY]
    assert site.ask("job", id="7")["allocated_gpu_hours"] == 24


def test_each_failure_names_its_cause(tmp_path):
    own = {"metric": gpu("n1", __name__=UTIL, exported_by="fastcol"), "values": [[START, "1"]]}
    pages = {
        "locked/api/v1/label/__name__/values": 401,
        "other/api/v1/label/__name__/values": "<html>",
        "empty/api/v1/label/__name__/values": '{"status": "success", "data": []}',
        "own/api/v1/label/__name__/values": json.dumps({"status": "success", "data": [UTIL]}),
        "own/api/v1/query": json.dumps({"status": "success", "data": {"result": [own]}}),
    }
    (tmp_path / "secret").write_text("u1:open\n")
    with Exporter(**pages) as server:
        urls = [f"http://{server.address}/{path}" for path in ("locked", "other", "empty", "own")]
        urls += [f"http://127.0.0.1:{free_port()}", f"http://u1:open@{server.address}"]
        words = "--data", tmp_path / "data", "--source-auth-file", tmp_path / "secret"
        done = fastcol("import", *urls, *words, "--from", START, "--to", START + 60, check=False)
    causes = ["answered 401", "not as Prometheus", "no series like", "own output"]
    causes += "does not answer", "password"
    assert done.returncode == 1 and "open" not in done.stderr
    assert all(cause in line for cause, line in zip(causes, done.stderr.splitlines(), strict=True))
    assert server.headers[0]["Authorization"] == "Basic dTE6b3Blbg=="


def test_selectors_and_addresses():
    assert matchers('up{a="b",}') == '__name__="up",a="b"'
    assert matchers('{__name__=~"x.+"}') == '__name__=~"x.+"'
    with pytest.raises(BadInput, match="selector"):
        matchers("rate(up[5m])")
    assert Api("http://vm/select/0/prometheus/", {})._base == "http://vm/select/0/prometheus/api/v1"


@pytest.fixture
def tenants():
    """A mock. It wants a tenant as Mimir does, and has a store that is down, as Thanos may."""

    class Mock(BaseHTTPRequestHandler):
        def do_GET(self):
            asked = dict(parse_qsl(urlsplit(self.path).query))
            series = {"metric": gpu("n1", __name__=UTIL), "values": [[START + 30, "1"]]}
            data = {"result": [series]} if "query" in asked else [UTIL]
            status, answer = 200, {"status": "success", "data": data}
            if self.headers["X-Scope-OrgID"] != "hpc":
                status, answer = 401, "no org id"
            elif int(asked.get("time", 0)) > START + HOUR:
                answer["warnings"] = ["store is down"]
                if asked.get("partial_response") == "false":
                    status, answer = 422, {"status": "error", "error": "store is down"}
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Mock) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_tenant_is_named_and_a_store_that_is_down_stops_the_import(tenants, tmp_path, capsys):
    def run(hours, *more):
        words = f"--data={tmp_path}/data", f"--from={START}", f"--to={START + hours * HOUR}"
        return main(["import", tenants, *words, *more]), capsys.readouterr().err

    status, error = run(1)
    assert status == 1 and "--source-header X-Scope-OrgID=" in error
    assert run(1, "--source-header=X-Scope-OrgID=hpc")[0] == 0
    status, error = run(2, "--source-header=X-Scope-OrgID=hpc")
    assert status == 1 and "store is down" in error and f"--from {START + HOUR}" in error
    status, error = run(1, "--source-header=Authorization=hidden")
    assert status == 1 and "--source-auth-file" in error and "hidden" not in error


def test_a_prometheus_whose_remote_store_is_down_gives_no_whole_import(tmp_path, capsys):
    now = int(time.time()) // 30 * 30
    with socket.socket() as away:
        away.bind(("127.0.0.1", 0))
        remote = {"url": f"http://127.0.0.1:{away.getsockname()[1]}/read", "read_recent": True}
        with programs.prometheus(tmp_path, {"remote_read": [remote]}) as url:
            own = write_request((UTIL, gpu("n1"), [(now - 90, 7), (now - 60, 7)]))
            programs.call(f"{url}/api/v1/write", own, WRITE)
            assert main(["import", url, f"--data={tmp_path}/data", f"--from={now - 600}"]) == 1
    error = capsys.readouterr().err
    assert "connection refused" in error and f"--from {now - 600}" in error
    assert main(["query", "--metric=gpu_util", f"--data={tmp_path}/data", "--format=json"]) == 0
    assert 7 in json.loads(capsys.readouterr().out)["series"][0]["mean"]
