"""`fastcol import` through the real store, read back with `fastcol query`."""

import csv
import gzip
import json
import os
import pty
import subprocess
import sys
import termios
from contextlib import suppress

import pytest

from fastcol.cli.main import main
from tests.importer.logs import T0, smi_time

HEADER = "timestamp, index, name, power.draw [W], fan.speed [%]\n"


def log(watts):
    rows = (f"{smi_time(T0 + 2 * n)}, 0, NVIDIA L4, {watts + n}.50 W, 30 %\n" for n in range(30))
    return HEADER + "".join(rows)


@pytest.fixture
def fastcol(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(command, *words):
        status = main([command, *words, "--data", "data"])
        return status, *capsys.readouterr()

    return run


def power_by(fastcol, labels):
    span = ("--from", str(T0 - 3600), "--to", str(T0 + 3600), "--step", "total")
    status, out, _ = fastcol("query", "--metric", "power", *span, "--by", labels, "--format", "csv")
    assert status == 0
    return {
        tuple(row[name] for name in labels.split(",")): (float(row["mean"]), float(row["seconds"]))
        for row in csv.DictReader(out.splitlines())
    }


def test_importing_twice_changes_nothing_and_unnamed_logs_stay_apart(fastcol, tmp_path):
    for folder, watts in (("a", 100), ("b", 200)):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "gpu.csv").write_text(log(watts))
    status, out, _ = fastcol("import", "a/gpu.csv", "b/gpu.csv", "--tz", "UTC")
    first = power_by(fastcol, "host")
    assert status == 0
    assert sorted(first.values()) == [(115, 60), (215, 60)]
    for fact in ("30 rows kept", "1 GPU", "UTC", "2 s", "fan.speed", *(host for (host,) in first)):
        assert fact in out
    assert fastcol("import", "b/gpu.csv", "a/gpu.csv", "--tz", "UTC")[0] == 0
    assert power_by(fastcol, "host") == first


def test_a_bad_file_stores_nothing_and_the_others_import(fastcol, tmp_path):
    (tmp_path / "n1.csv.gz").write_bytes(gzip.compress((log(100) + "junk\n").encode()))
    (tmp_path / "n2.csv.gz").write_bytes(gzip.compress((log(200) * 50).encode())[:-8] + bytes(8))
    options = ("--tz", "UTC", "--host", "{file}", "--label", "cluster=north", "--format", "json")
    status, out, err = fastcol("import", "n2.csv.gz", "absent", "n1.csv.gz", *options)
    assert status == 1
    assert "n2.csv.gz: the compressed data is damaged" in err
    assert "absent: cannot open it" in err
    good = json.loads(out)["files"][2]
    assert (good["rows"], good["from"], good["to"]) == (30, T0, T0 + 60)
    assert good["skipped"][0]["first_lines"] == [32]
    assert power_by(fastcol, "host,gpu,model,cluster") == {
        ("n1", "0", "NVIDIA L4", "north"): (115, 60)
    }


@pytest.mark.parametrize(
    "option", ["--gpus=0", "--interval=soon", "--unit=power=MiB", "--columns=a,b"]
)
def test_a_wrong_option_is_named(fastcol, capsys, option):
    with pytest.raises(SystemExit):
        fastcol("import", "gpu.csv", option)
    assert f"import: {option.partition('=')[0]}:" in capsys.readouterr().err


def test_a_pipe_is_read_with_a_progress_bar_on_a_terminal(tmp_path):
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    command = [sys.executable, "-m", "fastcol", "import", "-", "--data", tmp_path, "--tz", "UTC"]
    done = subprocess.run(command, input=log(100).encode(), stdout=subprocess.PIPE, stderr=terminal)
    os.close(terminal)
    shown = b""
    with suppress(OSError):
        while more := os.read(screen, 4096):
            shown += more
    os.close(screen)
    assert done.returncode == 0, shown
    assert b"30 rows kept" in done.stdout
    assert b"reading -" in shown
