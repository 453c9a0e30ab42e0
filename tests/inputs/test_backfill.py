import json
import time

import pytest

from fastcol.cli.main import main
from fastcol.errors import BadInput
from fastcol_server.inputs.exporters import history as history_module
from fastcol_server.inputs.exporters.history import Api, matchers
from tests.components import free_port
from tests.inputs import programs
from tests.inputs.exporter import STALE, WRITE, Exporter, gpu, write_request
from tests.processes import fastcol, wait_for
from tests.server.rig import T0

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
        ("DCGM_FI_PROF_SM_ACTIVE", old, steady(0, 60, 1.294)),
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
    for _, outcome in history_module.windows(Dense(), "", T0, T0 + 2 * DAY, site.intake):
        assert outcome.samples <= 200
        for parcel in outcome.parcels:
            site.pipeline.send(parcel.batch)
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
    assert Api("http://vm/select/0/prometheus/")._base == "http://vm/select/0/prometheus/api/v1"
