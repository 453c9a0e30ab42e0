"""`fastcol.Client`, against a real server."""

import math
import os
import socket
import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta
from typing import get_type_hints

import numpy as np
import pandas
import pytest

import fastcol
from fastcol import limits
from fastcol.client import sender as sending
from fastcol.client.jobs import JobReport, ListedJob
from tests.processes import wait_for
from tests.rig import T0

FIRST_HOUR = {"start": T0, "end": T0 + 3600}


@pytest.fixture
def client(secured, monkeypatch):
    monkeypatch.setenv("FASTCOL_URL", secured.url)
    monkeypatch.setenv("FASTCOL_TOKEN", secured.tokens["admin"])
    return fastcol.Client()


def test_the_public_names_load_on_first_use(client):
    code = (
        "import sys, fastcol; assert not any(m.startswith('fastcol.') for m in sys.modules);"
        "fastcol.Client().sender(); assert 'numpy' not in sys.modules; from fastcol import *;"
        "assert not {'fastcol_server', 'pandas', 'pyarrow'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
    assert {*fastcol.__all__} == {*fastcol._HOMES, "__version__"} <= {*dir(fastcol)}
    assert not hasattr(fastcol, "client_")


def test_a_query_as_arrays_and_tables(client):
    start = datetime.fromtimestamp(T0, UTC)
    result = client.query(
        ["gpu_util", "energy"],
        start=start,
        end=T0 + 3600.0,
        step=timedelta(minutes=30),
        by="gpu",
        where={"host": "n1", "gpu": [0, 1]},
    )
    assert result.groups == [{"gpu": "0"}, {"gpu": "1"}] and result.units["energy"] == "J"
    assert result.times.astype(int).tolist() == [T0, T0 + 1800]
    np.testing.assert_equal(result.to_numpy("gpu_util"), [[40, 40], [60, math.nan]])
    assert result.to_numpy("energy", "increase")[0, 0] == 9000
    frame, table = result.to_pandas(), result.to_arrow()
    assert frame[["gpu", "metric", "mean"]].values.tolist() == [
        *(["0", "gpu_util", 40], ["0", "energy", 150], ["1", "gpu_util", 60], ["0", "gpu_util", 40])
    ]
    assert frame["time"][0] == start and table["increase"].to_pylist() == [None, 9000, None, None]
    pandas.testing.assert_frame_equal(table.to_pandas(), frame, check_dtype=False)
    for wrong in (), ("temp",), ("gpu_util", "increase"), ("gpu_util", "unit"):
        with pytest.raises(fastcol.BadInput):
            result.to_numpy(*wrong)


def test_no_match_gives_empty_tables_and_no_label_a_null(client):
    result = client.query("gpu_util", by="host", where={"host": "none"}, step="1h", **FIRST_HOUR)
    assert result.to_numpy().shape == (0, 1) and result.to_pandas().empty
    assert result.to_arrow().column_names[:3] == ["time", "host", "metric"]
    racks = client.query("gpu_util", by="rack", step="total", **FIRST_HOUR).to_arrow()["rack"]
    assert racks.to_pylist() == ["r1", None]
    with pytest.raises(fastcol.BadInput, match="no value for 'host'"):
        client.query("gpu_util", where={"host": []})


def test_jobs_come_page_by_page_with_the_fields_that_their_types_name(client, monkeypatch):
    monkeypatch.setattr(limits, "JOBS_LISTED", 1)
    jobs = client.jobs(**FIRST_HOUR)
    assert [job["job"] for job in jobs] == ["2", "1"] and len(client.jobs(limit=1)) == 1
    assert jobs[0].keys() == get_type_hints(ListedJob).keys()
    assert client.job(1).keys() >= get_type_hints(JobReport).keys()
    assert client.job(1)["activity"] == 40
    assert client.get("usage", by="user", **FIRST_HOUR)["by"] == ["user"]


def test_an_export_goes_to_a_file(client, tmp_path):
    client.export(tmp_path / "a.parquet", "gpu_util", **FIRST_HOUR)
    client.export(tmp_path / "a.csv", "gpu_util", by=[], **FIRST_HOUR)
    assert pandas.read_parquet(tmp_path / "a.parquet")["uuid"].nunique() == 3
    assert pandas.read_csv(tmp_path / "a.csv").shape == (120, 7)
    with pytest.raises(fastcol.BadInput, match="not packed"):
        client.export(tmp_path / "a.csv.gz", "gpu_util")


def test_credentials_and_errors(client, secured, monkeypatch):
    assert [job["job"] for job in fastcol.Client(token=secured.tokens["user"]).jobs()] == ["1"]
    assert len(fastcol.Client(token_file=secured.token_file("user")).jobs()) == 1
    monkeypatch.delenv("FASTCOL_TOKEN")
    with pytest.raises(fastcol.BadInput, match="needs a token"):
        fastcol.Client().jobs()
    with socket.socket() as deaf, pytest.raises(fastcol.Unavailable):
        deaf.bind(("127.0.0.1", 0))
        fastcol.Client(f"127.0.0.1:{deaf.getsockname()[1]}").jobs()


def test_a_sender_stores_custom_and_standard_metrics(client, monkeypatch):
    monkeypatch.setattr(sending, "SEND_EVERY_S", 0.05)
    at = T0 + 7200
    with client.sender(host="n1", interval=10) as sender:
        sender.record({"tokens/s": math.nan, "none": None, "cpu_util": 101}, at=at)
        sender.record({"power": 123.456, "loss": np.float32(0.5)}, gpu="GPU-n1-0", at=at)
        wait_for(lambda: sender.sent == 2)
        with sender._sending:
            for second, value in (0, 1), (9.9, 2), (10, 0.1), (30, 1e300):
                sender.record({"tokens/s": value}, at=at + second)
            sender.record({"loss": 7}, gpu=np.int64(5), at=datetime.fromtimestamp(at, UTC))
    assert (sender.sent, sender.rejected, sender.dropped) == (6, 2, 0)
    asked = {"start": at, "end": at + 40, "step": 10.0}
    got = client.query("tokens/s", kind="host", **asked).to_numpy()
    np.testing.assert_allclose(got, [[1.5, 0.1, math.nan, 1e300]])
    frame = client.query("power,loss", by="gpu", **asked).to_pandas()
    assert frame[["gpu", "mean"]].values.tolist() == [["0", 123.46], ["0", 0.5], ["5", 7]]


@pytest.mark.parametrize(
    ("values", "options"),
    [
        ({"a b": 1}, {}),
        ({"a": "x"}, {}),
        ({"power": 1}, {}),
        ({"a": 1}, {"gpu": -1}),
        ({"a": 1}, {"gpu": "cuda:0"}),
        ({"a": 1}, {"at": time.time() * 1000}),
        ({"a": 1}, {"at": "-1h"}),
        ({"a": 1}, {"at": datetime(2025, 1, 1)}),
    ],
)
def test_a_senders_mistakes_raise_where_they_are_made(values, options):
    with fastcol.Sender(pytest.fail, "n1", 1) as sender, pytest.raises(fastcol.BadInput):
        sender.record({"fine": 1, **values}, **options)


def test_a_sender_keeps_a_bounded_backlog_through_an_outage(monkeypatch, caplog):
    monkeypatch.setattr(sending, "KEPT_MAX", 3)
    batches, errors = [], [fastcol.Unavailable("away")]

    def send(batch):
        if errors:
            raise errors.pop()
        batches.append(batch)

    with fastcol.Sender(send, "n1", 1) as sender:
        for second in range(5):
            sender.record({"a": second}, at=T0 + second)
        with pytest.raises(fastcol.Unavailable):
            sender.flush()
        sender.flush()
        assert [record.values for record in batches[0].records] == [[[0, 1, 2]]]
        sender.record({"a": 1})
        errors.append(fastcol.Unavailable("away"))
    assert sender.dropped == 2 and "3 samples were not sent: away" in caplog.text


def test_a_program_and_its_fork_each_send_their_own_at_exit(client):
    code = f"""
import os, fastcol
sender = fastcol.Client().sender(host="n7")
sender.record({{"forked": 1}}, at={T0 + 7200})
child = os.fork()
sender.record({{"forked": 3 if child else 5}}, at={T0 + 7201} + bool(child))
child and os.wait()
"""
    subprocess.run([sys.executable, "-c", code], check=True, env=os.environ)
    assert client.query("forked", kind="host", where={"host": "n7"}).to_numpy().tolist() == [
        [1, 5, 3]
    ]
