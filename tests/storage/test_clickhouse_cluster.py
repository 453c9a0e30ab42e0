"""Reaching ClickHouse, and real servers that stop."""

import signal
import socket
import subprocess
import threading
import tomllib
import traceback
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import pytest

from fastcol.errors import BadInput, Unavailable
from fastcol_server.core.storage.clickhouse import client, database, writing
from fastcol_server.core.storage.clickhouse.store import ClickHouseReader, ClickHouseStore
from fastcol_server.core.storage.clickhouse.watermarks import Watermarks
from fastcol_server.core.storage.interface import Retention
from tests.clickhouse import Cluster, shared
from tests.components import free_port, lacking, program
from tests.processes import wait_for
from tests.storage.test_clickhouse import temps, totals

pytestmark = pytest.mark.slow

ZOOKEEPER = Path("/usr/share/java/zookeeper.jar")
FOUR = [temps([2] * 60, entity=entity) for entity in range(1, 5)]


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("tcp://u:s3cret@h/db", "cannot be read"),
        ("http://u:s3cret/x@h/db", "percent-encode"),
        ("http://u:s3cret@h:port/db", "host or port"),
        ("http://u:s3cret@h,/db", "host or port"),
        ("http://u:s3cret@h/a`b", "database's name"),
        ("http://h/db?password=s3cret", "no option but cluster"),
        ("http://u:s3cret@h/db?cluster=a'b", "cluster's name"),
    ],
)
def test_a_wrong_url_is_explained_without_its_password(url, cause):
    with pytest.raises(BadInput, match=cause) as raised:
        ClickHouseReader(url)
    assert "s3cret" not in "".join(traceback.format_exception(raised.value))


def test_it_needs_no_extra():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert any(one.startswith("urllib3") for one in project["dependencies"])


def test_hosts_that_are_down_or_silent_are_named_with_their_causes(monkeypatch):
    monkeypatch.setattr(client, "QUERY_S", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        hosts = f"127.0.0.1:{free_port()},127.0.0.1:{silent.getsockname()[1]}"
        reader = ClickHouseReader(f"http://u:s3cret@{hosts}/db")
        with pytest.raises(Unavailable, match=r"refused; nor at .* no answer in 0.1 s") as raised:
            reader.changes(0)
    assert "s3cret" not in str(raised.value)


def test_logins_and_wrong_clusters():
    house = shared("cluster")
    url, alone = house.fresh_url(), f"127.0.0.1:{house.ports[0]}"
    for wrong, error, cause in (
        (url.replace("//", "//guarded:guess@"), Unavailable, "Wrong password"),
        (url.replace("=fleet", "=feet"), BadInput, "no cluster 'feet'; it has: fleet"),
        (f"http://{alone}/other?cluster=fleet", BadInput, "must name all of its 2 hosts"),
    ):
        with pytest.raises(error, match=cause) as raised:
            ClickHouseStore(wrong)
        assert "guess" not in str(raised.value)
    second_host = f"http://guarded:s3cret%2F%40@127.0.0.1:{free_port()},{alone}/alone"
    with closing(ClickHouseStore(second_host)) as store:
        store.write(FOUR)
        assert totals(store) == (240, 480)


def test_a_shard_that_is_down_gives_no_partial_answer_and_loses_nothing(tmp_path):
    with Cluster(tmp_path) as house, closing(ClickHouseStore(house.url)) as store:
        store.write(FOUR)
        for shard in (1, 0):
            house.stop(shard)
            for use in (lambda: store.write(FOUR), lambda: totals(store), store.seal_all):
                with pytest.raises(Unavailable, match="refused"):
                    use()
            house.start(shard)
            store.write(FOUR)
            assert totals(store) == (240, 480)
        store.seal_all()
        held = "SELECT DISTINCT entity FROM fastcol0.samples_local ORDER BY entity"
        assert [house.sql(held, shard).split() for shard in (0, 1)] == [["2", "4"], ["1", "3"]]


@pytest.fixture
def keeper(tmp_path):
    if not ZOOKEEPER.exists():
        lacking("replicas need Debian's package zookeeper; .ci/run installs it")
    port, config = free_port(), tmp_path / "zoo.cfg"
    config.write_text(
        f"dataDir={tmp_path}/zoo\nclientPortAddress=127.0.0.1\nclientPort={port}\n"
        "tickTime=500\nadmin.enableServer=false\n"
    )
    main = "org.apache.zookeeper.server.ZooKeeperServerMain"
    words = [program("java"), "-XX:TieredStopAtLevel=1", "-cp", ZOOKEEPER, main, config]

    def serves():  # it listens sooner, and ClickHouse 18.16 crashes on that
        with suppress(OSError), socket.create_connection(("127.0.0.1", port), 5) as connection:
            connection.sendall(b"srvr")
            return b"Mode: standalone" in connection.makefile("rb").read()

    with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            wait_for(serves, 90)
            yield port
        finally:
            process.send_signal(signal.SIGKILL)


@pytest.mark.timeout(400)
def test_with_three_replicas_one_may_be_lost(tmp_path, keeper, monkeypatch):
    with (
        Cluster(tmp_path, shards=1, replicas=3, keeper=keeper) as house,
        closing(ClickHouseStore(house.url)) as store,
    ):
        assert "ReplicatedReplacingMergeTree" in store.database.definition("hours")
        store.write(FOUR[:2])
        house.stop(0)

        def goes_on():
            with suppress(Unavailable):
                store.write(FOUR[2:])
                store.seal_all()
                return totals(store)

        assert wait_for(goes_on, 60) == (240, 480)

        # An old server hands a drop to the table's leader, so the lost one must be replaced first.
        leaders = "SELECT sum(is_leader) FROM system.replicas"
        tables = int(house.sql("SELECT count() FROM system.replicas", 1))
        wait_for(lambda: sum(int(house.sql(leaders, one)) for one in (1, 2)) >= tables, 90)

        # A drop that waited for the lost replica would end in an error.
        monkeypatch.setattr(writing, "ENDS_COMMITS_S", 0)
        store.expire(Retention(*[2**31] * 3))
        left = "SELECT count() FROM fastcol0.{}_local WHERE writer != 0"
        wait_for(lambda: {house.sql(left.format(t), 1) for t in ("arrivals", "marks")} == {"0"}, 90)
        assert totals(store) == (240, 480)


@contextmanager
def relay(port):
    """Another port that leads there, and a function that cuts that line for good."""
    listener, ends = socket.create_server(("127.0.0.1", 0)), []

    def carry(source, target):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                target.sendall(data)

    def accept():
        with suppress(OSError):
            while True:
                pair = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
                ends.extend(pair)
                for way in pair, pair[::-1]:
                    threading.Thread(target=carry, args=way, daemon=True).start()

    def cut():
        for one in listener, *ends:
            with suppress(OSError), one:
                one.shutdown(socket.SHUT_RDWR)

    threading.Thread(target=accept, daemon=True).start()
    try:
        yield listener.getsockname()[1], cut
    finally:
        cut()


def test_a_first_replica_that_has_lost_keeper_stops_no_write(tmp_path, keeper):
    with (
        relay(keeper) as (line, cut),
        Cluster(tmp_path, shards=1, replicas=3, keeper=[line, keeper, keeper]) as house,
        closing(ClickHouseStore(house.url)) as store,
    ):
        store.write(FOUR[:2])
        cut()
        wait_for(lambda: house.sql("SELECT min(is_readonly) FROM system.replicas") == "1", 90)
        store.write(FOUR[2:])
        assert totals(store) == (240, 480)  # which the first replica does not have
        store.seal_all(60)
        assert totals(store) == (240, 480) and not len(Watermarks(store.database).cells)


def test_a_current_server_is_told_to_pass_over_read_only_replicas():
    known = shared("chdb").sql("SELECT name FROM system.settings").split()
    assert "distributed_insert_skip_read_only_replicas" in {*known} & {*database._REPLICA_SETTINGS}
