"""Two real servers on two shards of ClickHouse and one PostgreSQL, under a simulated fleet."""

import os
import signal
import socket
import subprocess
import time
from contextlib import ExitStack

import pytest

from tests.app.fleet import GPUS, ROWS, Fleet, temp
from tests.clickhouse import Cluster
from tests.postgres import Postgres
from tests.processes import FASTCOL, Server, fastcol, wait_for
from tests.standin import StandIn

pytestmark = pytest.mark.slow

OUTAGE_S = int(os.environ.get("FASTCOL_OUTAGE_S", "2"))  # `make soak` takes a minute
HOSTS = 6
PATIENCE_S = 120


class Site:
    def __init__(self, folder, house, postgres, stack):
        self.folder, self.house, self.postgres, self._stack = folder, house, postgres, stack
        self.options = ["--clickhouse", house.fresh_url(), "--postgres", postgres.url()]

    def start(self, name, *more):
        return self._stack.enter_context(Server(self.folder / name, *self.options, *more))

    def refusal(self, name, *options):
        ports = ["--listen", "127.0.0.1:0", "--http", "127.0.0.1:0"]
        done = fastcol(
            "server", "--data", self.folder / name, *ports, *options, check=False, timeout=60
        )
        assert done.returncode and "Traceback" not in done.stderr
        return done.stderr


@pytest.fixture(scope="module")
def databases(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("house")) as house, Postgres() as postgres:
        yield house, postgres


@pytest.fixture
def site(tmp_path, databases):
    with ExitStack() as stack:
        yield Site(tmp_path, *databases, stack)


def leader(servers):
    named = servers[0].get("server")["lead"]
    return next((s for s in servers if named == f"{socket.gethostname()}:{s.address[1]}"), None)


def goes_on(fleet):
    """Every host catches up, and then gets a few more batches through."""
    aim = fleet.batches + 4
    wait_for(lambda: fleet.acknowledged >= aim, PATIENCE_S)


def outage(fleet, servers):
    """Batches that were under way may be answered. None that is made from now on may."""
    made = fleet.batches + 1
    wait_for(lambda: all(one.request("/healthz")[0] == 503 for one in servers), PATIENCE_S)
    time.sleep(OUTAGE_S)
    assert fleet.acknowledged <= made < fleet.batches


def require_exactly_once(server, fleet):
    seconds = ROWS * fleet.batches
    start, end = fleet.start, fleet.start + seconds
    for step in (1, 30, 3600):
        until = end + -end % step
        answer = server.get("query", metric="temp", start=start, end=until, step=step, by="uuid")
        assert len(answer["series"]) == HOSTS * GPUS
        buckets = [range(at, min(at + step, seconds)) for at in range(0, seconds, step)]
        for series in answer["series"]:
            host, gpu = map(int, series["labels"]["uuid"].split("-")[1:])
            means = [sum(temp(host, gpu, s) for s in one) / len(one) for one in buckets]
            assert series["seconds"] == list(map(len, buckets))
            assert series["mean"] == pytest.approx(means, abs=1e-3)
    events = server.get("events", name="xid", start=start, end=end, limit=10_000)["events"]
    assert sorted((one["host"], one["time"]) for one in events) == [
        (f"n{host}", at) for host in range(HOSTS) for at in range(start, end, ROWS)
    ]
    [job] = server.get("jobs", start=start, end=end)["jobs"]
    assert (job["job"], job["user"], job["gpus"]) == ("7", "u1", HOSTS * GPUS)


@pytest.mark.timeout(600)
def test_nothing_acknowledged_is_lost_or_counted_twice(site):
    servers = [site.start("a"), site.start("b")]
    start = (int(time.time()) - 6 * 3600) // 3600 * 3600  # so that blocks are sealed meanwhile
    with Fleet(site.folder, servers, HOSTS, start) as fleet:
        goes_on(fleet)
        for _ in range(2):  # the second has all hosts, and has taken over the lead
            killed = wait_for(lambda: leader(servers))
            killed.stop(signal.SIGKILL)
            servers.remove(killed)
            goes_on(fleet)
            wait_for(lambda: leader(servers))
            servers.append(site.start(killed.data.name, "--listen", killed.listen))

        site.postgres.stop()
        outage(fleet, servers)
        site.postgres.start()
        goes_on(fleet)

        site.house.stop(1)
        outage(fleet, servers)
        site.house.start(1)
        goes_on(fleet)

        fleet.is_sampling = False
        time.sleep(0.5)
        wait_for(lambda: fleet.acknowledged == fleet.batches, PATIENCE_S)

    database = site.options[1].rpartition("/")[2].partition("?")[0]
    sealed = f"SELECT uniqExact(entity) FROM {database}.hours_local"
    for server in servers:
        require_exactly_once(server, fleet)
    wait_for(lambda: sum(int(site.house.sql(sealed, n)) for n in (0, 1)) == HOSTS * GPUS, 180)
    assert all(int(site.house.sql(sealed, shard)) for shard in (0, 1))
    require_exactly_once(servers[0], fleet)
    print(f"{fleet.batches * HOSTS} batches, and {OUTAGE_S} s without each database")


def test_an_agent_goes_on_at_the_other_server(site):
    servers, host = [site.start("a"), site.start("b")], StandIn(site.folder / "host", gpus=1)
    (site.folder / "root").mkdir()
    where = ["--server", ",".join(one.listen for one in servers), "--send-every", "500ms"]
    own = ["--state", site.folder / "state", "--host-root", site.folder / "root"]

    def seconds():
        answer = servers[0].get("query", metric="temp", start="-5m", end="now", step=1)
        found = answer["series"][0]["seconds"] if answer["series"] else []
        return [at for at, count in zip(answer["times"], found, strict=False) if count]

    with subprocess.Popen([*FASTCOL, "agent", *where, *own], env=host.environ) as agent:
        try:
            first = wait_for(seconds)[0]
            for is_last in (False, True):  # so that one of the two was in use
                killed = servers.pop(0)
                killed.stop(signal.SIGKILL)
                after = time.time() + 1
                wait_for(lambda after=after: seconds()[-1] > after, PATIENCE_S)
                if not is_last:
                    servers.append(site.start("a", "--listen", killed.listen))
        finally:
            agent.terminate()
    found = seconds()
    assert found == list(range(first, found[-1] + 1))


def test_a_server_refuses_what_does_not_belong_together(site):
    site.start("a").stop()
    assert "--clickhouse and --postgres" in site.refusal("a")
    assert "go together" in site.refusal("b", *site.options[:2])
    assert "another catalog" in site.refusal("b", *site.options[:3], site.postgres.url())
    Server(site.folder / "own").stop()
    assert "fastcol migrate" in site.refusal("own", *site.options)
    done = fastcol("backup", "--data", site.folder / "a", site.folder / "copy", check=False)
    assert done.returncode and "whose own tools" in done.stderr
