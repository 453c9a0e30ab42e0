"""`fastcol migrate`, against ClickHouse's engine through chdb, and a real PostgreSQL."""

import fcntl
import random
from contextlib import closing

import numpy as np
import pytest

from fastcol.cli.main import main
from fastcol.errors import BadInput
from fastcol.wire.records import Rollups, Source
from fastcol_server.app.features import FEATURES
from fastcol_server.core.folder.databases import Databases
from fastcol_server.core.folder.folder import Folder
from fastcol_server.core.inventory.catalog import Catalog
from fastcol_server.core.inventory.scope import EVERYTHING
from fastcol_server.core.query.request import Query
from fastcol_server.core.storage.interface import Retention
from fastcol_server.features.admin.migration import series, target
from tests.clickhouse import Chdb
from tests.rig import DAY, T0, labels, samples
from tests.storage.test_cold import Killed, Site, flip

pytestmark = pytest.mark.slow

HOURLY, WINDOWED, COLD, LOCAL = T0, T0 + 8 * DAY, T0 + 16 * DAY, T0 + 24 * DAY
METRICS = ("temp", "energy", "throttle", "loss")


@pytest.fixture(scope="module")
def house(tmp_path_factory):
    with Chdb(tmp_path_factory.mktemp("house")) as house:
        yield house


class Move(Site):
    """A folder with a day in each state that data can be in, and empty databases."""

    def __init__(self, folder, house, postgres, capsys):
        (folder / "slow").mkdir()
        super().__init__(folder / "data", folder / "slow")
        self.house, self.capsys = house, capsys
        self.databases = Databases(house.fresh_url(), postgres.url())

    def day_of_data(self, day, rows=700):
        chance, start = random.Random(day), day + 3500
        self.now = max(self.now, day + DAY)
        for gpu in ("GPU-a", "GPU-b"):
            columns = {
                "temp": [chance.choice([None, 40, 41, 77]) for _ in range(rows)],
                "energy": np.cumsum([chance.randrange(900) for _ in range(rows)]).tolist(),
                "throttle": [chance.choice([0, 4, 32]) for _ in range(rows)],
                "loss": [chance.uniform(-1, 1) for _ in range(rows)],
            }
            records = [samples(values, start, name, gpu) for name, values in columns.items()]
            self.send(labels(gpu, gpu=gpu[-1]), *records)
        self.send(samples([50] * 40, start + 600, interval=30), source=Source.SCRAPE)
        self.send(
            Rollups("gpu", "GPU-a", day + 9000, 1, 30, 1, ["temp"], [[30], [1], [3], [60], [None]])
        )

    def history(self):
        for day in (HOURLY, WINDOWED):
            self.day_of_data(day)
            self.store.seal_all()
        self.now = COLD
        self.store.cold.takes_days = False
        self.work(Retention(DAY, 7 * DAY, 999 * DAY, 0))
        self.store.cold.takes_days = True
        self.day_of_data(COLD)
        self.store.seal_all()
        self.now = LOCAL
        self.work(Retention(DAY, 999 * DAY, 999 * DAY, 0))
        self.day_of_data(LOCAL)
        self.send(samples([5, 6], COLD + 4200))
        self.store.seal_all()
        self.send(samples([7, 8], LOCAL + 4200), samples([9], LOCAL + DAY))
        found = {path.parent.name + path.stem[4:10] for path in self.folder.glob("*/*.mdb")}
        assert found == {
            "1h-01-08",
            "30s-01-16",
            "30s-01-24",
            "30s-02-01",
            "1s-02-01",
            "late-01-24",
        }
        assert self.cold_files and any(self.folder.glob("journal/*"))

    def migrate(self, *more):
        """The status, and all that it has printed."""
        self.close()
        where = ["--clickhouse", self.databases.clickhouse, "--postgres", self.databases.postgres]
        try:
            status = main(["migrate", "--data", str(self.folder), *where, *more])
        finally:
            self.open()
        return status, "".join(self.capsys.readouterr())

    def sql(self, statement):
        return self.house.sql(statement.format(self.databases.clickhouse.rpartition("/")[2]))

    def require_same_answers(self, days):
        caches = Folder(self.folder.with_name("caches"), FEATURES, self.databases)
        with caches.writing("a test"), caches.reading() as planner:
            for day in days:
                for start, end, step in ((day + 3400, day + 4300, 1), (day, day + 2 * DAY, 450)):
                    query = Query(METRICS, start, end, step, by=["gpu"])
                    ours, theirs = (p.run(query, EVERYTHING) for p in (self.planner, planner))
                    assert ours.groups == theirs.groups and ours.aggregates["seconds"].any()
                    for name in ours.aggregates.dtype.names:
                        assert np.allclose(ours.aggregates[name], theirs.aggregates[name], 1e-11), (
                            name
                        )

    def require_refused(self):
        caches = Folder(self.folder.with_name("caches"), FEATURES, self.databases)
        with pytest.raises(BadInput), caches.writing("a test"):
            pass


@pytest.fixture
def move(tmp_path, house, postgres, capsys):
    with closing(Move(tmp_path, house, postgres, capsys)) as move:
        yield move


def test_all_that_a_folder_holds_is_moved_and_the_folder_stays_as_it_was(move):
    move.history()

    def content():
        paths = [*move.folder.rglob("*.mdb"), *move.folder.glob("journal/*"), *move.cold_files]
        return {path: path.read_bytes() for path in paths}, move.catalog.fingerprint()

    before = content()
    status, said = move.migrate()
    assert status == 0 and "--keep-1s 100d" in said, said
    assert content() == before
    assert move.migrate("--check")[0] == 0
    move.require_same_answers([HOURLY, WINDOWED, COLD, LOCAL])
    status, said = move.migrate()
    assert status == 1 and "has finished" in said


def test_beside_a_server_it_copies_the_bulk_and_later_only_what_has_changed(move):
    for day in (HOURLY, LOCAL):
        move.day_of_data(day)
    move.store.seal_all()
    with open(move.folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        status, said = move.migrate()
    assert status == 3 and "Stop its server" in said, said
    move.require_refused()
    move.send(samples([1], LOCAL + 50_000, entity="GPU-c"))
    status, said = move.migrate()
    assert status == 0 and "compared 5 chunks" in said, said
    move.require_same_answers([HOURLY, LOCAL])


@pytest.mark.parametrize(
    "step",
    [(target.Target, "insert"), (series.Migration, "_compare"), (Catalog, "copy_to")],
    ids=lambda step: step[1],
)
def test_a_source_that_changes_after_a_kill_gives_no_mixed_result(move, monkeypatch, step):
    for day in (HOURLY, LOCAL):
        move.day_of_data(day)
        move.store.seal_all()
    real, calls = getattr(*step), iter(range({"insert": 3, "_compare": 1, "copy_to": 0}[step[1]]))

    def die_after(*given, **named):
        result = real(*given, **named)
        if next(calls, None) is None:
            raise Killed
        return result

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(*step, die_after)
        move.migrate()
    move.require_refused()
    move.send(samples([99], LOCAL + 3600), labels("GPU-b", LOCAL, rack="r7"))
    move.store.cold.takes_days = False
    move.work(Retention(9 * DAY, 9 * DAY, 999 * DAY, 0))
    assert move.told == ["expired"] * 2
    status, said = move.migrate()
    assert status == 0, said
    assert move.migrate("--check")[0] == 0
    move.require_same_answers([HOURLY, LOCAL])


def test_each_kind_of_difference_is_named(move):
    move.history()
    assert move.migrate()[0] == 0
    changes = {
        "samples": ("chunk", "concat(chunk, '0')", f"start = {COLD + 3000}"),
        "windows": ("high", "arrayMap(x -> x + 1, high)", f"start = {WINDOWED + 9000}"),
        "hours": ("total", "arrayMap(x -> x + 1, total)", f"start = {HOURLY} AND metric < 1024"),
    }
    for table, (column, value, where) in changes.items():
        move.sql(
            f"INSERT INTO {{0}}.{table} SELECT * REPLACE ({value} AS {column}, 9 AS version) "
            f"FROM {{0}}.{table} WHERE {where} AND entity = 1"
        )
    move.send(labels("GPU-b", LOCAL, rack="r7"))
    status, said = move.migrate("--check")
    assert status == 1
    for line in (
        "1s tier, 2025-01-24T00:50:00Z, entity 1 host=n1 gpu=a: its chunk has other bytes",
        "entity 1 host=n1 gpu=a, temp: high is 3, and in ClickHouse 4",
        "1h tier, 2025-01-08T00:00:00Z, entity 1 host=n1 gpu=a, energy: total is",
        "the catalog's table",
    ):
        assert line in said


def test_a_copy_that_keeps_going_wrong_does_not_finish(move, monkeypatch):
    move.day_of_data(HOURLY)
    put_chunk = series.put_chunk
    monkeypatch.setattr(
        series, "put_chunk", lambda tier, *rest: put_chunk(tier, *rest) if tier > 1 else b""
    )
    status, said = move.migrate()
    assert status == 1 and "is missing in ClickHouse" in said
    move.require_refused()


def test_damage_and_databases_that_are_in_use_are_refused(move, postgres):
    move.history()
    [file] = move.cold_files
    flip(file)
    status, said = move.migrate()
    assert status == 1 and "verify --repair" in said
    used = move.databases
    move.databases = Databases(used.clickhouse, postgres.url())
    assert "--clickhouse is in use already" in move.migrate()[1]
    move.databases = Databases(move.house.fresh_url(), postgres.url())
    with (
        closing(move.databases.open_catalog(move.folder, FEATURES)) as catalog,
        catalog.transaction(),
    ):
        catalog.entities.id_of("gpu", "GPU-z", "n9")
    assert "--postgres is in use already" in move.migrate()[1]


@pytest.mark.parametrize("words", [["backup", "b"], ["restore", "b"], ["verify"]], ids=str)
def test_the_folders_own_tools_send_one_to_the_databases(tmp_path, capsys, words):
    (tmp_path / "databases.json").write_text('{"clickhouse": "", "postgres": "", "catalog": ""}')
    assert main([*words, "--data", str(tmp_path)]) == 1
    assert "whose own tools" in capsys.readouterr().err
