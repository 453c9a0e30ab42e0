"""Both kinds of catalog give the same answers, and one can be copied into the other."""

import sys
from contextlib import closing
from unittest import mock

import pytest

from fastcol.errors import BadInput, Unavailable
from fastcol.extras import MissingExtra
from fastcol_server.app.features import FEATURES
from fastcol_server.core.inventory.catalog import Catalog
from fastcol_server.core.inventory.scope import EVERYTHING
from fastcol_server.core.util.feature import Features
from fastcol_server.features.jobs.tables.jobs import Jobs
from fastcol_server.features.runs.artefacts.chunk_store import ChunkStore
from fastcol_server.features.runs.artefacts.copies import Settings
from fastcol_server.features.runs.artefacts.tables import Artefacts
from fastcol_server.features.runs.tables.runs import ADMIN, Runs
from tests.db.catalog_tour import TEXTS, VISITS, tour

# A site's database mostly sorts and folds case by a language's rules.
ENGLISH = "TEMPLATE template0 LOCALE_PROVIDER icu ICU_LOCALE 'en'"


@pytest.fixture(scope="module")
def embedded(tmp_path_factory):
    with closing(Catalog(tmp_path_factory.mktemp("catalog") / "catalog.db", FEATURES)) as catalog:
        yield catalog, tour(catalog)


@pytest.fixture(scope="module")
def shared_url(postgres):
    return postgres.url(ENGLISH)  # empty, so that every migration runs


@pytest.fixture(scope="module")
def shared(shared_url):
    with closing(Catalog(shared_url, FEATURES)) as catalog:
        yield catalog, tour(catalog)


@pytest.fixture(params=["embedded", "shared"])
def catalog(request):
    return request.getfixturevalue(request.param)[0]


@pytest.mark.parametrize("feature", [feature.__name__ for feature in VISITS])
def test_both_give_the_same_answers(embedded, shared, feature):
    for ours, theirs in zip(embedded[1][feature], shared[1][feature], strict=True):
        assert ours == theirs


def test_text_is_kept_whole_and_sorted_by_its_bytes(catalog):
    names = [job.attempt.name for job in catalog[Jobs].find(EVERYTHING, {}, sort="name")]
    assert names[: len(TEXTS)] == TEXTS and set(names[len(TEXTS) :]) == {None}
    [found] = catalog[Jobs].find(EVERYTHING, {"user": ["a\0"]})
    assert found.attempt.user == "a\0"
    assert catalog[Runs].find(EVERYTHING, ["a\0", "\ud800"]) == []


@pytest.mark.parametrize(("value", "why"), [("\ud800", "not valid Unicode"), (2**63, "64 bits")])
def test_what_neither_can_hold_is_bad_input(catalog, value, why):
    with pytest.raises(BadInput, match=why):
        catalog[Jobs].find(EVERYTHING, {"user": [value]})


def test_a_failed_transaction_leaves_nothing_and_frees_its_numbers(catalog):
    before, given = catalog.fingerprint(), []
    for _ in range(2):
        with pytest.raises(KeyError), catalog.transaction():
            given.append(catalog.entities.id_of("gpu", "GPU-new", "n1"))
            given.append(catalog.metrics.register(["new"], "n1")["new"])
            raise KeyError
    assert given[:2] == given[2:] and catalog.fingerprint() == before


def test_a_copy_is_whole_or_absent_and_never_reuses_a_number(embedded, postgres):
    source = embedded[0]
    with closing(Catalog(postgres.url(), FEATURES)) as target:
        target.notes.set("migration/state", "begun")
        assert target.is_empty() and not source.is_empty() and target.identity != source.identity
        broken = "fastcol_server.core.db.postgres.filling._set_sequences"
        with mock.patch(broken, side_effect=Unavailable), pytest.raises(Unavailable):
            source.copy_to(target)
        assert target.is_empty()
        source.copy_to(target)
        before = source.fingerprint()
        assert target.fingerprint() == before and target.identity == source.identity
        assert {table for table, (rows, _) in before.items() if not rows} == {"inbox"}
        assert target[Runs].begin(ADMIN, "new", "new", None, None).number == 4  # 3 was deleted
        target.notes.set("Z", "changed")
        source.copy_to(target)
        assert {t for t, now in target.fingerprint().items() if now != before[t]} == {
            "runs",
            "notes",
        }
        source.copy_to(target, replace=True)
        assert target.fingerprint() == before and target.notes.get("migration/state") == "begun"
        assert {"identity", "job_store", "artefact_stores"} <= target._seeded < before.keys()


def test_a_copy_refuses_a_target_with_other_data(embedded, shared):
    before = shared[0].fingerprint()
    with pytest.raises(BadInput, match="holds another catalog's data"):
        embedded[0].copy_to(shared[0], replace=True)
    assert shared[0].fingerprint() == before


def test_sql_reaches_the_database_as_it_is_written(catalog):
    select = "SELECT a+b, 'why? end INT', CAST(?2 AS BIGINT) FROM (SELECT 1 AS a, ?1 + 0 AS b) AS t"
    assert catalog.database.execute(select, 2, 7) == [(3, "why? end INT", 7)]


def test_a_catalog_opens_without_the_features_whose_tables_it_holds(catalog, shared_url):
    place = shared_url if catalog.is_shared else catalog.database.path
    with closing(Catalog(place, Features(()))) as bare:
        assert bare.identity == catalog.identity and Jobs in catalog and Jobs not in bare
        assert bare.notes.get("Z") == "Z" and bare.problems() == []
        with pytest.raises(BadInput, match="without the tables of Jobs"):
            bare[Jobs]
        assert catalog.unknown_tables() is None
        for whole in bare.is_empty, bare.fingerprint:
            with pytest.raises(BadInput, match=r"built without a feature .*, jobs, "):
                whole()


def test_a_copy_needs_every_feature_whose_tables_either_side_holds(embedded, postgres, tmp_path):
    none = Features(())
    with (
        closing(Catalog(embedded[0].database.path, none)) as full,
        closing(Catalog(postgres.catalog_url(), none)) as full_target,
        closing(Catalog(tmp_path / "catalog.db", none)) as bare,
        closing(Catalog(postgres.url(), none)) as bare_target,
    ):
        for source, target in (full, bare_target), (bare, full_target):
            with pytest.raises(BadInput, match="built without a feature"):
                source.copy_to(target)
        assert bare_target.is_empty()
        bare.notes.set("a", "b")
        bare.copy_to(bare_target)
        assert bare_target.fingerprint() == bare.fingerprint()


def test_migrations_are_all_or_nothing(catalog):
    steps = {"first": ["CREATE TABLE made (a $INT)"], "second": ["UPDATE absent SET a = 1"]}
    with pytest.raises(Exception, match="absent"):
        catalog.database.migrate_all(steps)
    assert "made" not in catalog.database.tables()
    assert not catalog.database.value("SELECT 1 FROM versions WHERE feature = 'first'")


def test_a_catalog_in_a_file_always_leads(embedded):
    assert embedded[0].lead().try_acquire() and embedded[0].lead().try_acquire()


def test_shared_artefacts_need_a_place_that_all_servers_reach(postgres, tmp_path):
    with closing(Catalog(postgres.catalog_url(), FEATURES, tmp_path)) as catalog:
        copies = catalog[Artefacts].copies
        with pytest.raises(BadInput, match="--artefacts"):
            ChunkStore(catalog[Artefacts]).make_room(1)
        with copies.transaction():
            copies.set_settings(Settings(copies.store_at(str(tmp_path / "nfs"), None, None).id))
        assert ChunkStore(catalog[Artefacts]).backend(0).root == tmp_path / "nfs/artefacts"


def test_without_psycopg_it_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(MissingExtra, match=r"\[scale-out\]"):
        Catalog("postgresql://127.0.0.1:1/none", FEATURES)
