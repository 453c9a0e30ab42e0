"""ClickHouse and PostgreSQL, which several servers may share in place of a folder's own store."""

import argparse
import hashlib
import json
import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from fastcol.errors import BadInput
from fastcol.metrics import FIRST_CUSTOM_ID
from fastcol_server.core.db.key_values import KeyValueStore
from fastcol_server.core.inventory.catalog import Catalog
from fastcol_server.core.storage.interface import Store, StoreReader
from fastcol_server.core.util.feature import Features

log = logging.getLogger(__name__)

MIGRATION_NOTE, MIGRATED = "migration", "done"
OPTIONS_NOTE, SHARDS_NOTE = "options", "shards"
# Those that decide who gets in, what is kept, and what the leader does.
_ALIKE = (
    "auth no_auth private keep_1s keep_30s keep_1h hosts rate artefacts cold_artefacts "
    "artefact_quota no_alerts alertmanager webhook public_url forward scrape scrape_file"
)


class Databases(NamedTuple):
    """The addresses may hold passwords."""

    clickhouse: str
    postgres: str

    def open_catalog(self, folder: Path, features: Features) -> Catalog:
        return Catalog(self.postgres, features, folder)

    def open_reader(self) -> StoreReader:
        from fastcol_server.core.storage.clickhouse.store import ClickHouseReader

        return ClickHouseReader(self.clickhouse)

    @contextmanager
    def writing(self, folder: Path, features: Features) -> Iterator[tuple[Catalog, Store]]:
        from fastcol_server.core.storage.clickhouse.store import ClickHouseStore

        with (
            closing(self.open_catalog(folder, features)) as catalog,
            closing(ClickHouseStore(self.clickhouse)) as store,
        ):
            if store.claim(catalog.identity) != catalog.identity:
                raise BadInput(
                    "the series in --clickhouse belong to another catalog than the one in "
                    "--postgres, which says whose they are: give the pair that was used together"
                )
            _require_same_shards(catalog.notes, store.database.shard_weights())
            _reserve_numbers(catalog, *store.highest_numbers())
            yield catalog, store


def _require_same_shards(notes: KeyValueStore, weights: list[int]) -> None:
    """Otherwise an entity's rows would lie on two shards, and count twice or not at all."""
    if (known := notes.get(SHARDS_NOTE)) is None:
        notes.set(SHARDS_NOTE, json.dumps(weights))
    elif json.loads(known) != weights:
        raise BadInput(
            f"the series were spread over shards with the weights {known}, and the cluster in "
            f"--clickhouse now has {weights}: name a cluster that has the shards as they were"
        )


def _reserve_numbers(catalog: Catalog, entity: int, metric: int) -> None:
    """A catalog that was restored from an older backup would give a number out a second time, and
    so one GPU's or metric's series to another."""
    with catalog.transaction():
        entities, metrics = catalog.entities.last_id(), max(m.id for m in catalog.metrics.all())
        for number in range(entities + 1, entity + 1):
            catalog.entities.id_of("gpu", f"lost-{number}", "")
        for number in range(max(metrics + 1, FIRST_CUSTOM_ID), metric + 1):
            catalog.metrics.register([f"lost/metric_{number}"], f"lost-{number}")
    if entity > entities or metric > max(metrics, FIRST_CUSTOM_ID - 1):
        log.warning(
            "the catalog is older than the series in ClickHouse: those of devices and metrics that "
            "it does not know are set aside, and these begin anew"
        )


def require_no_open_migration(catalog: Catalog) -> None:
    if catalog.notes.get(MIGRATION_NOTE) not in (None, MIGRATED):
        raise BadInput("`fastcol migrate` has not finished with these databases: run it again")


def compare_options(args: argparse.Namespace, notes: KeyValueStore) -> None:
    """Only a warning, since servers take up a new option one by one. Values may hold passwords."""
    ours = {
        name: hashlib.sha256(json.dumps(getattr(args, name), default=str).encode()).hexdigest()[:8]
        for name in _ALIKE.split()
    }
    theirs = json.loads(notes.get(OPTIONS_NOTE) or "{}")
    if unlike := [name for name, value in ours.items() if theirs.get(name, value) != value]:
        flags = ", ".join(f"--{name.replace('_', '-')}" for name in unlike)
        log.warning("the last server to start differs in %s; give all servers the same", flags)
    notes.set(OPTIONS_NOTE, json.dumps(ours))


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("shared databases, for several servers").add_argument
    text = "for the series, as http://USER:PASSWORD@HOST:8123/DATABASE[?cluster=NAME]"
    add("--clickhouse", metavar="URL", help=text)
    text = "for the catalog, as postgresql://USER:PASSWORD@HOST/DATABASE"
    add("--postgres", metavar="URL", help=text)


def from_args(args: argparse.Namespace) -> Databases | None:
    if not (args.clickhouse or args.postgres):
        return None
    if not (args.clickhouse and args.postgres):
        raise BadInput("--clickhouse and --postgres go together")
    if not args.postgres.startswith(("postgresql://", "postgres://")):
        raise BadInput("--postgres takes an address such as postgresql://fastcol@db01/fastcol")
    return Databases(args.clickhouse, args.postgres)
