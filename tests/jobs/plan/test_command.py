import csv
import json

import pytest

from fastcol.cli.main import main
from fastcol.wire.records import Job, Source
from fastcol_server.core.inventory.scope import Scope
from tests.jobs.plan.jobs import HOUR
from tests.processes import Server
from tests.query.commands import output_of
from tests.rig import T0, Rig
from tests.site import Site, sighting

CANDIDATES = "name,memory_gib,price,power_w,speedup,baseline\nnew,80,1000,500,2,\nx,8,1,70,1,V100\n"


def record(name, account, submit, start, end, gpus):
    times = {"submit": submit, "start": start, "end": end}
    fields = {name: T0 + hours * HOUR for name, hours in times.items()}
    return Job(name, fields["end"], {**fields, "account": account, "gpus": gpus, "model": "a100"})


@pytest.fixture
def folder(tmp_path):
    rig = Rig(tmp_path)
    jobs = record("1", "=vision", 0, 0, 4, 4), record("2", "=vision", 2, 4, 7, 2)
    rig.send(*jobs, record("3", "speech\x1b[2J", 8, 8, 10, 1), source=Source.PUSH)
    rig.close()
    (tmp_path / "gpus.csv").write_text(CANDIDATES)
    return tmp_path


@pytest.fixture
def run(folder, capsys):
    def run(*words):
        status = main(["plan", "--data", str(folder), "--node-gpus", "2", *map(str, words)])
        return status, *capsys.readouterr()

    return run


def test_the_table(run, folder):
    _, out, _ = run("--candidates", folder / "gpus.csv")
    lines = [" ".join(line.split()) for line in out.splitlines()]
    assert "=vision a100 6 - 2 22 - 2 6 6 2.0h" in lines
    assert "(all, in one pool) a100 6 - 3 24 - 2 6 6 2.0h" in lines
    assert "=vision a100 new 0 4 to 6 4,000 to 6,000 2 to 3 4 to 6 0% 100%" in lines
    assert "None for =vision on a100: 0 days of history, and a forecast needs 84." in lines
    assert "Unknown for all" in out and "'x' is left out" in out and "\x1b" not in out


def test_the_csv(run, folder):
    _, out, _ = run("--format", "csv", "--wait", "2h", "--candidates", folder / "gpus.csv")
    first, _, shared = csv.DictReader(out.splitlines())
    assert (first["account"], first["needed_gpus"], shared["pool"]) == ("'=vision", "4", "shared")
    assert (first["reclaim_gpus"], first["bound_tensor_unknown"]) == ("", "1")
    assert (first["candidate_cost_low"], first["candidate_kw_high"]) == ("4000", "2")


def test_the_range_is_cut_to_the_jobs_and_a_filter_holds(run):
    words = "--format", "json", "--where", "account==vision"
    answer = json.loads(run(*words, "--from", T0 + 3 * HOUR, "--to", "2030-01-01")[1])
    assert (answer["from"], answer["to"]) == (T0 + 3 * HOUR, T0 + 10 * HOUR)
    [plan] = answer["groups"]
    assert (plan["gpu_hours"], len(plan["demand"]["running"])) == (10, len(answer["times"]))
    for nothing in (("--to", "2020-01-01"), ("--where", "user=nobody")):
        status, out, err = run(*nothing)
        assert (status, out) == (0, "") and "No GPU jobs match" in err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--node-gpus", "0"], "from 1 to 1000"),
        (["--where", "rack=r1"], "cannot filter by 'rack'"),
        (["--candidates", "absent.csv"], "absent.csv: cannot open it"),
    ],
)
def test_a_wrong_option_names_its_cause(run, words, message):
    status, _, err = run(*words)
    assert status == 1 and message in err


def test_a_server_answers_the_same_and_has_its_own_candidates(run, folder):
    table = "--candidates", folder / "gpus.csv"
    local = json.loads(run("--format", "json", "--tz", "UTC", *table)[1])
    with Server(folder, *table) as server:
        assert server.get("plan", node_gpus=2) == local
        status, body = server.request("/api/v1/plan?candidate=H200")
        assert status == 400 and b"JSON object" in body


@pytest.mark.slow
def test_alibabas_trace(samples, tmp_path, capsys):
    path = samples / "jobs" / "alibaba_2023_pods.csv"
    output_of(capsys, "import", path, "--start", "2023-01-01T00:00Z", "--data", tmp_path)
    [pool] = json.loads(output_of(capsys, "plan", "--data", tmp_path, "--format", "json"))["pools"]
    steps, seconds = {}, 0
    for pod in csv.DictReader(path.read_text().splitlines()):
        gpus, end = int(pod["num_gpu"]) * int(pod["gpu_milli"]), int(pod["deletion_time"])
        seconds += gpus * (end - int(pod["scheduled_time"] or end))
        for time, change in ((int(pod["creation_time"]), gpus), (end, -gpus)):
            steps[time] = steps.get(time, 0) + change
    level = 0
    peak = max(level := level + steps[time] for time in sorted(steps)) / 1000
    assert pool["gpu_hours"] == pytest.approx(seconds / 1000 / HOUR)
    assert pool["demand"]["peak"] == pytest.approx(peak)
    assert pool["demand"]["p95"] <= pool["needed"]["gpus"] <= peak + 8
    assert {shares["unknown"] for shares in pool["bound"].values()} == {1}


def test_a_pool_is_set_beside_the_gpus_that_there_are(tmp_path):
    site = Site(tmp_path)
    for index, model in enumerate(["H100", "H100", "L4"]):
        site.gpu(index, 0, HOUR, model=model, gpu_util=50)
    site.deliver(sighting("1", 0, HOUR, user="u1"))
    site.send(record("2", "speech", 0, 0, 1, 1), source=Source.PUSH)

    def installed(*scope):
        return {pool["model"]: pool["installed"] for pool in site.ask("plan", *scope)["pools"]}

    assert installed() == {"H100": 2, "a100": None}
    assert installed(Scope("u1")) == {"H100": None}
    assert "Only the jobs that you may see" in site.ask("plan", Scope("u1"))["assumptions"][0]
    site.close()
