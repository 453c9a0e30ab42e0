"""CSV and Parquet, from a folder and through the route."""

import asyncio
import csv
import io
import random
import socket
import sys
import tracemalloc

import pyarrow.parquet
import pytest

from fastcol import limits
from fastcol.client.http import Remote
from fastcol.client.saving import save
from fastcol.errors import BadInput, Unavailable
from fastcol.extras import MissingExtra
from fastcol.wire.credentials import Credentials
from fastcol.wire.records import Rollups, Samples
from fastcol_server.core.auth.policy import Policy
from fastcol_server.core.inventory.scope import EVERYTHING
from fastcol_server.core.query import export, export_formats
from fastcol_server.core.query.request import Parameters
from fastcol_server.core.query.specs import EXPORT
from fastcol_server.core.util.times import parse_time
from tests.auth.test_routes import serve  # noqa: F401
from tests.http.secured import ODD_MODEL
from tests.processes import fastcol
from tests.rig import DAY, T0, labels, samples
from tests.site import HOUR, sighting


def pieces(site, form="csv", **asked):
    pairs = [({"start": "from", "end": "to"}.get(k, k), str(v)) for k, v in asked.items()]
    made = export.Export(site.planner, EVERYTHING, Parameters(pairs, EXPORT.parameters, site.now))
    return export_formats.FORMATS[form].write(made)


def rows_of(data):
    return list(csv.DictReader(io.StringIO(data.decode(), newline="")))


@pytest.mark.parametrize("seed", range(12))
def test_the_pieces_add_up_to_the_query(site, monkeypatch, seed):
    chance = random.Random(seed)
    monkeypatch.setattr(export, "PIECE_POINTS", chance.choice([20, 300]))
    monkeypatch.setattr(export, "ROWS_AT_ONCE", 40)
    monkeypatch.setattr(export_formats, "ROW_GROUP_ROWS", 50)
    site.now = T0 + 9 * DAY
    for gpu in range(3):
        for begin in chance.sample(range(0, 4 * DAY, 600), 3):
            values = [chance.randrange(100) for _ in range(90)]
            for name, column in ("temp", values), ("energy", sorted(values)):
                site.send(samples(column, T0 + begin, name, f"GPU-n1-{gpu}"))
            site.deliver(sighting(str(begin), begin + 10, begin + 50, gpus=[gpu]))
    asked = {"metric": "temp,energy", "by": chance.choice(["uuid", "job", "host,uuid"])}
    asked |= {"step": ["7s", "30s", "1h", "1d", "2d", "total"][seed % 6], "tz": "Asia/Kolkata"}
    ends = {"start": 17, "end": 4 * DAY - 11} if seed < 6 else {}
    answer = site.ask("query", **asked, **ends)
    by, figures = asked["by"].split(","), ("mean", "min", "max", "seconds", "increase")
    expected = [
        (
            at,
            *series["labels"].values(),
            series["metric"],
            *tuple(series[name][i] if name in series else None for name in figures),
        )
        for i, at in enumerate(answer["times"])
        for series in answer["series"]
        if series["seconds"][i]
    ]
    asked |= {name: T0 + at for name, at in ends.items()}
    from_csv = [
        (
            parse_time(row["time"], None, 0),
            *(row[name] or None for name in by),
            row["metric"],
            *tuple(float(row[name]) if row[name] else None for name in figures),
        )
        for row in rows_of(b"".join(pieces(site, **asked)))
    ]
    table = pyarrow.parquet.read_table(io.BytesIO(b"".join(pieces(site, "parquet", **asked))))
    from_parquet = [
        (row[0].timestamp(), *row[1:-1]) for row in map(list, map(dict.values, table.to_pylist()))
    ]
    assert expected and from_csv == expected and from_parquet == expected


def test_memory_does_not_grow_with_the_range(site, monkeypatch):
    monkeypatch.setattr(export, "PIECE_POINTS", 1000)
    for gpu in range(4):
        site.gpu(gpu, 0, 2 * HOUR, temp=60)
    peaks = []
    for seconds in 900, 2 * HOUR:
        tracemalloc.start()
        made = pieces(site, metric="temp", step="1s", end=T0 + seconds)
        assert sum(piece.count(b"\n") for piece in made) == 4 * seconds + 1
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.5 * peaks[0]


def test_years_with_no_data_are_skipped_and_prorated_rows_say_so(site):
    site.send(samples([60], T0 - 3000 * DAY))
    site.send(Rollups("gpu", "GPU-a", T0, 1, 3600, 1, ["temp"], [[3600], [1], [3], [7200], [None]]))
    made = list(pieces(site, metric="temp", step="1s", end=T0 + 2, by=""))
    assert len(made) < 500
    assert [(row["mean"], row["approximate"]) for row in rows_of(b"".join(made))] == [
        ("60", "false"),
        *[("2", "true")] * 2,
    ]


def test_all_pieces_are_read_at_the_same_side_of_a_link(site):
    readings = 30, 3, ["net_tx"], [[0, 30, 60]]
    site.send(Samples("nic", "n1/mlx5_0/1", T0, *readings))
    site.send(Samples("port", "leaf1/swp1", T0 + HOUR, *readings), host="leaf1")
    asked = {"metric": "net_tx", "by": "host", "end": T0 + 2 * HOUR}
    assert [row["host"] for row in rows_of(b"".join(pieces(site, **asked)))] == ["n1"] * 2
    assert rows_of(b"".join(pieces(site, metric="net_tx", kind="port")))[0]["port"] == "leaf1/swp1"


def test_wrong_requests_fail_before_any_byte(site, monkeypatch):
    site.send(labels(time=T0, mean="x"), samples([60]))
    for wrong in {"metric": "tmep"}, {"by": "rakc"}, {"by": "mean"}, {"step": "0"}:
        with pytest.raises(BadInput):
            pieces(site, **{"metric": "temp", **wrong})
    empty = b"".join(pieces(site, "parquet", metric="power"))
    assert pyarrow.parquet.read_table(io.BytesIO(empty)).shape == (0, 10)
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(MissingExtra, match=r"pip install 'fastcol\[arrow\]'"):
        next(pieces(site, "parquet", metric="temp"))


def test_the_command_gives_the_same_from_a_folder_and_a_server(secured, tmp_path):
    remote = "--url", secured.url, "--token-file", secured.token_file("staff")
    asked = "--metric", "gpu_util,energy", "--to", T0 + HOUR, "--by", "model,gpu", "--tz", "UTC"
    fastcol("export", *remote, *asked, "--output", tmp_path / "a.csv")
    fastcol("export", "--data", secured.data, *asked, "--output", tmp_path / "a.parquet")
    rows = rows_of((tmp_path / "a.csv").read_bytes())
    table = pyarrow.parquet.read_table(tmp_path / "a.parquet")
    assert len(rows) == len(table) == 120 + 60 + 120 + 2 and list(rows[0]) == table.column_names
    assert (rows[0]["model"], table["model"][0].as_py()) == ("'" + ODD_MODEL, ODD_MODEL)
    assert list(rows[2].values()) == [
        *("2025-01-08T00:00:00Z", "H100", "0", "energy", "100", "100", "100", "30", "3000", "false")
    ]
    failed = fastcol(
        "export", *remote, "--metric", "tmep", "--output", tmp_path / "a.csv", check=False
    )
    assert "did you mean temp" in failed.stderr
    assert rows_of((tmp_path / "a.csv").read_bytes()) == rows and len([*tmp_path.iterdir()]) == 2


def test_a_user_exports_only_their_own_jobs_time(secured):
    status, body = secured.request("/api/v1/export?metric=gpu_util", None, secured.bearer("user"))
    rows = rows_of(body)
    assert status == 200 and len(rows) == 20 and {row["uuid"] for row in rows} == {"GPU-n1-0"}
    assert (
        secured.request("/api/v1/export?metric=temp&format=xls", None, secured.bearer("user"))[0]
        == 400
    )


def test_a_failure_midway_is_not_taken_for_the_end(serve, site, monkeypatch, tmp_path):  # noqa: F811
    def failing(self):
        yield None
        raise Unavailable("the ingest process does not answer")

    client = serve(Policy())
    monkeypatch.setattr(export.Export, "__iter__", failing)
    remote = Remote(str(client._client.make_url("")), Credentials())
    download = asyncio.to_thread(save, remote.stream("export?metric=temp"), tmp_path / "a.csv")
    with pytest.raises(Unavailable, match="broke off"):
        client._run(download)
    assert not [*tmp_path.glob("*a.csv*")]
    address = client._client.host, client._client.port
    with socket.create_connection(address, 30) as old, pytest.raises(ConnectionResetError):
        old.sendall(b"GET /api/v1/export?metric=temp HTTP/1.0\r\n\r\n")
        client._run(asyncio.to_thread(old.makefile("rb").read))
    monkeypatch.setattr(limits, "EXPORTS_AT_ONCE", 0)
    assert client("/api/v1/export?metric=temp").status == 503
