"""`fastcol doctor --compare`, on the stand-in library and stand-ins for the tools."""

import csv
import json
import os
import random
import socket
import subprocess
import sys

import pytest

from fastcol.agent.doctor.compare.agreement import check_labels, check_readings
from fastcol.agent.doctor.compare.readings import OURS, SMI, Reading
from tests.agent.conftest import Rig
from tests.standin import NOT_SUPPORTED, StandIn, tools
from tests.standin.frames import read_recording


def agrees(metric, ours, theirs):
    sides = ((OURS, ours), (SMI, theirs))
    readings = [Reading(source, "GPU-a", metric, 0, v) for source, values in sides for v in values]
    (check,) = check_readings(readings)
    return check.agrees


@pytest.mark.parametrize(
    ("metric", "ours", "theirs", "expected"),
    [
        ("power", [620] * 30, [600] * 30, True),
        ("power", [630] * 30, [600] * 30, False),
        ("power", [0, 9000] * 15, [600] * 30, False),  # our own scatter excuses nothing
        ("gpu_util", [], [0] * 30, False),
        ("gpu_util", [0] * 30, [], None),
        ("mem_used", [480] * 30, [0] * 30, False),  # with what the driver reserves
        ("ecc_corrected", [0], [1] * 30, False),
        ("ecc_corrected", [1], [1] + [2] * 29, True),
        ("throttle", [1] * 30, [0] * 30, True),  # idling is no slowdown
        ("throttle", [0] * 30, [4] * 30, False),
    ],
)
def test_what_agrees(metric, ours, theirs, expected):
    assert agrees(metric, ours, theirs) is expected


def test_a_real_load_agrees_with_itself_at_other_instants_but_not_when_halved(samples):
    with open(samples / "traces/h100x8_dcgm100ms_train_tp_pp_node0.csv", newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["gpu"] == "3"]
    for metric, column in (("power", "power_w"), ("gpu_util", "gpu_util_pct")):
        tenths, pick = [float(row[column]) for row in rows], random.Random(1)
        for start in range(600, len(tenths) - 400, 50):
            ours, theirs = (tenths[start + pick.randrange(10) : start + 320 : 10] for _ in "ab")
            assert agrees(metric, ours, theirs)
            assert not agrees(metric, [value / 2 for value in ours], theirs)


def test_labels_and_gpus_that_one_side_lacks():
    ours = {"GPU-a": {"gpu": "0", "minor": "0"}, "GPU-a/1": {}, "GPU-b": {}}
    theirs = {"GPU-a": {"gpu": "0", "minor": "1"}, "GPU-c": {}}
    assert [(c.device, c.name, c.agrees) for c in check_labels(ours, theirs)] == [
        ("GPU-a", "gpu", True),
        ("GPU-a", "minor", False),
        ("GPU-b", "uuid", False),
        ("GPU-c", "uuid", False),
    ]


def start(host, folder, *words, path=None):
    environ = host.environ | {"PATH": path or f"{folder}/bin:{os.environ['PATH']}"}
    words = [sys.executable, "-m", "fastcol", "doctor", "--state", folder / "state", *words]
    words += ["--host-root", folder, "--timeout", "1m"]
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(words, env=environ, text=True, **streams)


def test_what_stops_a_comparison_is_told_at_once(standin, tmp_path):
    host = standin(gpus=1)

    def error(*words, **options):
        doctor = start(host, tmp_path, *words, **options)
        said = doctor.communicate(timeout=25)[1]
        assert doctor.returncode == 1 and "Traceback" not in said
        return said

    assert "put nvidia-smi on PATH" in error("--compare", path=str(tmp_path))
    tools.install(tmp_path / "bin")
    assert "No such file" in error("--record", tmp_path / "none/record.csv")
    (tmp_path / "bin/nvidia-smi").write_text("#!/bin/sh\necho Driver/library mismatch; exit 18")
    (tmp_path / "old.csv").write_text("kept")
    assert "status 18: Driver/library mismatch" in error("--record", tmp_path / "old.csv")
    assert (tmp_path / "old.csv").read_text() == "kept"


@pytest.mark.slow
def test_a_comparison_its_recording_and_the_replay(standin, tmp_path):
    host, path = standin("mig", 2), tmp_path / "record.csv"
    host.pin(0, mem_used=40_000)
    host.pin(1, ecc_corrected=7, nvlink_errors=1)
    tools.install(tmp_path / "bin")
    doctor = start(host, tmp_path, "--record", path, "--format", "json")
    printed, errors = doctor.communicate()
    assert not errors
    report = json.loads(printed)
    checks = {(c["device"], c["name"], c["tool"]): c for c in report["checks"]}
    assert [key for key, check in checks.items() if check["agrees"] is False] == []
    assert (doctor.returncode, report["agrees"], report["notes"]) == (0, True, [])
    parent, whole = host.uuids
    for name in ("power", "sm_active", "nvlink_rx", "ecc_corrected"):
        assert (
            checks[whole, name, "nvidia-smi"]["agrees"] and checks[whole, name, "dcgmi"]["agrees"]
        )
    assert checks[f"{parent}/9", "mem_total", "nvidia-smi"]["ours"] == 9984
    cost = report["agent"]
    assert 15 < cost["memory_mib"] < 60 and cost["cpu_percent"] > 0 < cost["driver_ms_per_s"]
    assert not list((tmp_path / "state").glob("spool"))

    text = path.read_text()
    assert not [name for name in (*host.uuids, socket.gethostname()) if name in text]
    assert "0000000000002" not in text  # the second GPU's serial
    rows = [row for row in csv.DictReader(text.splitlines()) if row["source"] == OURS]
    played = read_recording(path)
    rig = Rig(StandIn(tmp_path / "replay", **played._asdict()))
    try:
        rig.run(len(played.frames))
    finally:
        for gpu in rig.gpus:
            gpu.close()
        rig.library.close()
    instance = f"{rig.host.uuids[0]}/3/2g.20gb"
    for place, entity, name in [(("1", ""), 1, "power"), (("0", "3"), instance, "sm_active")]:
        seen = [float(r[name]) for r in rows if (r["gpu"], r["instance"]) == place and r[name]]
        replayed = [value for at, value in rig.series(name, entity).items() if at >= 0]
        assert len(seen) > 20 and replayed == seen
    assert rig.series("ecc_corrected", 1)[0] == 7 and rig.series("nvlink_errors", 1)[0] == 54


@pytest.mark.slow
def test_a_disagreement_is_named_and_fails(standin, tmp_path):
    """The tools read a twin of the host, whose GPU has other readings."""
    host, twin = standin("a100", 1), StandIn(tmp_path / "twin", "a100", 1)
    twin.control.gpus[0].uuid = host.uuids[0].encode()
    host.pin(0, power=100)
    twin.pin(0, power=300)
    host.fail(0, NOT_SUPPORTED, "temp")
    tools.install(tmp_path / "bin", [f"LD_LIBRARY_PATH={twin.folder}"])
    (tmp_path / "bin/dcgmi").write_text("#!/bin/sh\necho unable to connect to host engine; exit 1")
    doctor = start(host, tmp_path, "--compare")
    lines = doctor.communicate()[0].splitlines()
    differing = [line for line in lines if line.startswith("Differs")]
    assert doctor.returncode == 1 and len(differing) == 2
    assert differing[0] == "Differs GPU 0 power: fastcol 100, nvidia-smi 300 +/- 14"
    assert differing[1].startswith("Differs GPU 0 temp: fastcol none, nvidia-smi ")
    assert [line for line in lines if line.startswith("Note")] == [
        "Note    'dcgmi dmon' failed with status 1: unable to connect to host engine"
    ]
