"""The cold tier under a real server."""

import json
import signal
from contextlib import closing

from fastcol.wire.records import Batch, Source
from tests.processes import Server, fastcol, wait_for
from tests.rig import T0, Rig, samples

OPTIONS = ["--keep-1s", "1d", "--keep-30s", "1d", "--keep-1h", "36500d", "--trust-clock"]


def test_every_reader_reaches_a_cold_day_and_says_so_when_it_cannot(tmp_path):
    data, slow = tmp_path / "data", tmp_path / "slow"
    data.mkdir()
    slow.mkdir()
    with closing(Rig(data)) as rig:
        rig.send(samples([41, 47, 43]))
        rig.store.seal_all()
    period = ["--from", T0, "--to", T0 + 4, "--step", "1s", "--format", "csv"]

    def read(*where):
        printed = fastcol("query", "--metric", "temp", *period, *where).stdout
        return [line.split(",")[2] for line in printed.splitlines()[1:]]

    with Server(data, *OPTIONS, "--cold", slow, "--keep-cold", "36500d") as server:
        wait_for(lambda: not any(data.glob("1s/*.mdb")))
        assert read("--url", server.url) == ["41", "47", "43"]
        tiers = server.get("server")["tiers"]
        assert (tiers["1s"]["from"], tiers["cold"]["from"]) == (None, T0)
        assert tiers["30s"]["kept_s"] == tiers["cold"]["kept_s"] == 36500 * 86_400

        slow.rename(tmp_path / "away")
        server.send(Batch("n1", Source.AGENT, [samples([45], T0 + 3)]))
        status, body = server.request(f"/api/v1/query?metric=temp&from={T0}&to={T0 + 4}&step=1")
        assert status == 503 and "2025-01-08 is in the cold folder" in json.loads(body)["error"]
        (tmp_path / "away").rename(slow)
        assert read("--data", data) == ["41", "47", "43", "45"]
        server.stop(signal.SIGKILL)
    assert read("--data", data) == ["41", "47", "43", "45"]


def test_options_that_cannot_work_stop_the_start(tmp_path):
    for options, message in (
        (["--cold", tmp_path / "none"], "make it, or mount it"),
        (["--cold", tmp_path, "--keep-cold", "30d"], "longer than --keep-1s 100d"),
        (["--keep-cold", "200d"], "needs --cold"),
    ):
        ports = ["--listen", "127.0.0.1:0", "--http", "127.0.0.1:0"]
        done = fastcol("server", "--data", tmp_path / "data", *ports, *options, check=False)
        assert done.returncode == 1 and message in done.stderr
