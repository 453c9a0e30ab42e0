"""`fastcol why`, on real recordings and on the demo's cluster."""

import json
import time

import pytest

from tests.processes import Server, fastcol, wait_for
from tests.query.commands import output_of

TP_PP = "traces/h100x8_dcgm100ms_train_tp_pp_node0.csv"
RATES = "fabric/h100x8_ib_rates_100ms_tp_pp_node0.csv"


@pytest.mark.parametrize(
    ("files", "start", "seconds", "basis"),
    [
        ((TP_PP, RATES), 1775333003, 320, "sm_active"),
        (("traces/h100x8_dcgm100ms_train_gradaccum.csv",), 1775008423, 338, "sm_active"),
        (("traces/h100x8_smi100ms_train_noindex.csv",), 1753576485, 697, "power"),
    ],
)
def test_real_healthy_training_gets_no_blame(
    samples, tmp_path, files, start, seconds, basis, capsys
):
    jobs, data = tmp_path / "jobs.csv", ["--data", tmp_path / "data"]
    jobs.write_text(f"id,start,end,gpus,hosts\n1,{start},{start + seconds},8,n0\n")
    output_of(
        capsys, "import", *(samples / name for name in files), "--host", "n0", "--tz", "UTC", *data
    )
    output_of(capsys, "import", jobs, *data)
    answer = json.loads(output_of(capsys, "why", "1", *data, "--format", "json"))
    assert (answer["layer"], answer["component"], answer["basis"]) == ("none", None, basis)
    assert answer["coverage"] > 0.95


@pytest.mark.slow
def test_the_demos_cluster_runs_a_scenario_and_plays_others(tmp_path):
    with Server(tmp_path, "--scenario", "thermal", "--gpus", "32", command="demo") as server:
        job = min(one["job"] for one in server.get("jobs")["jobs"])
        done = fastcol("why", job, "--from", "-5m", "--url", server.url)
        facts = dict(line.split(None, 1) for line in done.stdout.partition("\n\n")[2].splitlines())
        assert (facts["layer"], facts["cause"]) == ("gpu", "throttling")
        assert facts["straggler"].endswith(facts["component"]) and "simulated" in done.stderr

        assert f"`fastcol why {job}`" in fastcol("job", job, "--url", server.url).stderr

        for name, layer in (("xid", "gpu"), ("healthy", "none")):
            _, body = server.request(f"/api/v1/scenarios?name={name}", b"")
            assert server.get("why", id=json.loads(body)["job"])["layer"] == layer
        status, body = server.request("/api/v1/scenarios?name=fire", b"")
        assert status == 400 and b"there are healthy, thermal" in body

        wait_for(lambda: server.get("job", id=job)["seen"] > time.time() - 15)
        wait_for(lambda: server.get("senders")["senders"])
        assert not any(one["rejected"] + one["refused"] for one in server.get("senders")["senders"])
    ports = ["--listen", "127.0.0.1:0", "--http", "127.0.0.1:0"]
    again = fastcol("demo", "--data", tmp_path, "--gpus", "32", *ports, check=False)
    assert "holds another demo" in again.stderr
