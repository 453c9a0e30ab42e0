"""What each of several servers, and the commands beside them, do with the shared databases."""

import argparse
import shutil
from contextlib import closing

import pytest

from fastcol.cli.main import main
from fastcol.errors import BadInput
from fastcol.metrics import FIRST_CUSTOM_ID
from fastcol_server.app import server
from fastcol_server.app.features import FEATURES
from fastcol_server.core.folder import databases
from fastcol_server.core.folder.databases import Databases
from fastcol_server.core.folder.folder import Folder
from fastcol_server.core.inventory.catalog import Catalog
from fastcol_server.core.inventory.scope import EVERYTHING
from fastcol_server.core.query.request import Query
from fastcol_server.core.storage.clickhouse.watermarks import Watermarks
from fastcol_server.core.storage.interface import Retention
from fastcol_server.features.runs.artefacts import options as artefact_options
from fastcol_server.features.runs.artefacts.tables import Artefacts
from tests.clickhouse import shared
from tests.rig import T0
from tests.storage.test_clickhouse import temps


@pytest.fixture
def catalog(postgres):
    with closing(Catalog(postgres.url(), FEATURES)) as catalog:
        yield catalog


def options(*words):
    server.configure(parser := argparse.ArgumentParser())
    return parser.parse_args(list(map(str, words)))


def test_an_import_runs_beside_the_folders_server_and_leaves_it_the_lead(tmp_path, postgres):
    (log := tmp_path / "n1.csv").write_text(f"timestamp,index,power.draw\n{T0},0,70\n{T0 + 1},0,90")
    folder = Folder(tmp_path / "a", FEATURES, Databases(shared("chdb").fresh_url(), postgres.url()))
    with folder.writing("a server") as (_, store), folder.reading() as planner:
        term = Watermarks(store.database).term
        assert main(["import", str(log), "--data", str(folder.path)]) == 0
        assert Watermarks(store.database).term == term
        answer = planner.run(Query(["power"], T0, T0 + 2, "total"), EVERYTHING)
        assert answer.columns(0)["mean"].tolist() == [[80]]


def test_a_token_for_a_folder_with_its_own_store_does_not_go_to_the_databases(
    tmp_path, postgres, capsys
):
    with Folder(tmp_path / "own", FEATURES).writing("a server"):
        where = ["--clickhouse", "http://127.0.0.1/unused", "--postgres", postgres.url()]
        assert main(["token", "create", "--role", "admin", "--data", f"{tmp_path}/own", *where])
    assert "holds a store of its own" in capsys.readouterr().err


def test_a_server_warns_of_options_that_the_last_one_lacked(catalog, caplog):
    hook = ["--webhook", "http://me:secret@127.0.0.1/"]
    databases.compare_options(options("--auth", *hook, "--data", "a"), catalog.notes)
    databases.compare_options(options("--auth", *hook, "--data", "b"), catalog.notes)
    assert not caplog.text and "secret" not in catalog.notes.get(databases.OPTIONS_NOTE)
    databases.compare_options(options("--keep-1s", "1d", *hook), catalog.notes)
    assert "differs in --auth, --keep-1s;" in caplog.text


def test_a_server_that_lacks_the_shared_folder_makes_none_of_its_own(catalog, tmp_path, caplog):
    args = options("--artefacts", mount := tmp_path / "mount")
    for _ in range(2):
        artefact_options.apply(args, catalog[Artefacts], Retention())
    assert not caplog.text
    shutil.rmtree(mount)
    artefact_options.apply(args, catalog[Artefacts], Retention())
    assert not mount.exists() and "all servers must mount it" in caplog.text


def test_a_catalog_that_is_older_than_the_series_gives_no_number_twice(tmp_path, postgres, caplog):
    pair = Databases(shared("chdb").fresh_url(), postgres.url())
    with pair.writing(tmp_path, FEATURES) as (_, store):  # as if the catalog had forgotten these
        store.write([temps([2] * 60, entity=3)._replace(metrics=[FIRST_CUSTOM_ID + 1])])
        store.seal_all()
    for _ in range(2):
        with pair.writing(tmp_path, FEATURES) as (catalog, _), catalog.transaction():
            assert catalog.entities.id_of("gpu", "GPU-new", "n1") == 4
            assert catalog.metrics.register(["new"], "n1")["new"] == FIRST_CUSTOM_ID + 2
            assert not [span for span in catalog.entities.label_index().spans if span.entity < 4]
    assert caplog.text.count("the catalog is older") == 1


@pytest.mark.slow
def test_another_number_of_shards_is_refused(tmp_path, postgres):
    url = shared("cluster").fresh_url()
    with Databases(url, catalog := postgres.url()).writing(tmp_path, FEATURES) as (opened, _):
        assert opened.notes.get(databases.SHARDS_NOTE) == "[1, 1]"
        opened.notes.set(databases.SHARDS_NOTE, "[1, 1, 1]")  # as if one had been taken out since
    refused = pytest.raises(BadInput, match=r"weights \[1, 1, 1\].*now has \[1, 1\]")
    with refused, Databases(url, catalog).writing(tmp_path, FEATURES):
        pass
