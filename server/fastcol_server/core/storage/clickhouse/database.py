"""The tables, and the ways in which servers and clusters differ."""

import time
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from fastcol.backoff import Backoff
from fastcol.errors import BadInput
from fastcol_server.core.storage.clickhouse.client import (
    NO_KEEPER,
    QUERY_S,
    Client,
    Refused,
    Settings,
)
from fastcol_server.core.storage.tiers import PARTITION_S, unknown_format

FORMAT = 1
TIER_TABLES = {1: "samples", 30: "windows", 3600: "hours"}
CREATE_TRIES = 5
REPLICA_DELAY_S = 1
NOT_CURRENT = (*NO_KEEPER, 289, 999)  # also: it lacks the last quorum's write; Keeper has failed
REPLICA_TRIES = 10


class Table(NamedTuple):
    columns: str  # a codec is in braces, since old servers have none
    version: str | None  # of rows with one key, that with the greatest stays
    partition: str
    key: str
    shard: str
    granule: int


_ROLLUPS = (
    "start UInt32, metric UInt32, entity UInt32 {Delta, ZSTD}, cell Array(UInt8) {ZSTD}, "
    "origin Array(UInt32) {ZSTD}, seconds Array(UInt16) {ZSTD}, low Array(Int64) {ZSTD}, "
    "high Array(Int64) {ZSTD}, total Array(Int64) {ZSTD}, last Array(Int64) {Delta, ZSTD}, "
    "kept_from UInt32, version UInt64"
)
_SAMPLES = "start UInt32, entity UInt32, kept_from UInt32, version UInt64, chunk String"
_ARRIVALS = (
    "writer UInt64, serial UInt64, start UInt32, hourly UInt8, since UInt32, until UInt32, "
    "entity UInt32, data String"
)
_MARKS = "writer UInt64, hourly UInt8, cell UInt32, stage UInt8, serial UInt64, time UInt32"
_CHANGES = "version UInt64, since UInt32, until UInt32"


def _tier(tier: int, columns: str, key: str, granule: int) -> Table:
    return Table(columns, "version", f"intDiv(start, {PARTITION_S[tier]})", key, "entity", granule)


# Those that are not by entity lie whole on the first shard, so that one read sees one moment.
TABLES = {
    "arrivals": Table(_ARRIVALS, None, "writer", "start, hourly, entity, serial", "entity", 256),
    "samples": _tier(1, _SAMPLES, "start, entity", 8),
    "windows": _tier(30, _ROLLUPS, "start, metric, entity", 256),
    "hours": _tier(3600, _ROLLUPS, "start, metric, entity", 256),
    "marks": Table(
        _MARKS, "serial", "writer", "cell, hourly, writer, stage", "bitAnd(stage, 0)", 8192
    ),
    "changes": Table(
        _CHANGES, None, "intDiv(version, 65536)", "version", "bitAnd(version, 0)", 1024
    ),
    "owner": Table(
        "time UInt32, identity String", None, "tuple()", "time", "bitAnd(time, 0)", 8192
    ),
    "format": Table("version UInt32", None, "tuple()", "version", "bitAnd(version, 0)", 8192),
}

# Each is used where the server knows it.
_SETTINGS: Settings = {
    "max_query_size": 1 << 26,
    "max_ast_elements": 10_000_000,
    "max_expanded_ast_elements": 50_000_000,
    "max_execution_time": QUERY_S,
    "max_partitions_per_insert_block": 0,
    "async_insert": 0,
    "do_not_merge_across_partitions_select_final": 1,
    "materialize_ttl_after_modify": 1,
    "max_partition_size_to_drop": 0,
    "log_queries": 0,  # tens of statements a second would outgrow the data
}
_CLUSTER_SETTINGS: Settings = {
    "insert_distributed_sync": 1,
    "skip_unavailable_shards": 0,
    "connect_timeout_with_failover_ms": 1000,
}
# All servers write and read on a shard's first replica that is up and not behind.
_REPLICA_SETTINGS: Settings = {
    "load_balancing": "in_order",
    "prefer_localhost_replica": 0,
    "max_replica_delay_for_distributed_queries": REPLICA_DELAY_S,
    "fallback_to_stale_replicas_for_distributed_queries": 0,
    "insert_quorum_timeout": 10_000,
    "distributed_insert_skip_read_only_replicas": 1,
}
_TABLE_SETTINGS: Settings = {
    "fsync_after_insert": 1,
    "fsync_part_directory": 1,
    "min_rows_to_fsync_after_merge": 1,
    "old_parts_lifetime": 60,  # merged parts are many, and would stay for eight minutes
}


class Capabilities(NamedTuple):
    settings: Settings
    table_settings: Settings
    has_ttl: bool  # and codecs
    has_keeper: bool
    replicas: int  # in the shard with the fewest


class Database:
    """It connects when it is first used."""

    def __init__(self, url: str) -> None:
        self._client = Client(url)
        self._cut_off = 0.0, False  # until when the answer holds, and the answer
        self._address = self._client.address
        self._is_checked = False

    @cached_property
    def capabilities(self) -> Capabilities:
        cluster, replicas = self._address.cluster, 1
        wanted = dict(_SETTINGS)
        if cluster:
            wanted |= _CLUSTER_SETTINGS
            counts = f"SELECT count() FROM system.clusters WHERE cluster = '{cluster}'"
            replicas = min(map(int, self._words(f"{counts} GROUP BY shard_num")), default=0)
            if not replicas:
                known = ", ".join(self._words("SELECT DISTINCT cluster FROM system.clusters"))
                raise BadInput(f"ClickHouse has no cluster '{cluster}'; it has: {known or 'none'}")
            if replicas > 1:
                wanted |= {**_REPLICA_SETTINGS, "insert_quorum": replicas // 2 + 1}
        names = set(self._words("SELECT name FROM system.settings"))
        table_names = set(self._words("SELECT name FROM system.merge_tree_settings"))
        system = self._words("SELECT name FROM system.tables WHERE database = 'system'")
        settings = {name: value for name, value in wanted.items() if name in names}
        for_tables = {name: value for name, value in _TABLE_SETTINGS.items() if name in table_names}
        if "fsync_after_insert" not in for_tables:  # then the old parts are what a crash leaves
            for_tables = {}
        has_ttl = "materialize_ttl_after_modify" in names
        return Capabilities(settings, for_tables, has_ttl, "zookeeper" in system, replicas)

    @property
    def is_cluster(self) -> bool:
        return bool(self._address.cluster)

    def execute(self, sql: str) -> None:
        """On one host."""
        self._client.run(sql, self.capabilities.settings)

    def parts(self, name: str, partition: int) -> list[str]:
        where = f"active AND {self._is_table(name)} AND partition = '{partition}'"
        return self._words(f"SELECT name FROM system.parts WHERE {where}")

    def table(self, name: str) -> str:
        return f"`{self._address.database}`.`{name}`"

    def select(self, sql: str) -> bytes:
        self._check_format()
        sql, settings = f"{sql} FORMAT RowBinary", self.capabilities.settings
        if not self._first_replica_is_cut_off():
            return self._client.run(sql, settings)
        # It may say that it is not behind. Made to ask Keeper, it fails, and another is tried. If
        # none has Keeper, none has taken a write that the first lacks.
        current = {**settings, "select_sequential_consistency": 1, "load_balancing": "random"}
        return self._try_replicas(sql, [*[current] * REPLICA_TRIES, settings], NOT_CURRENT)

    def _try_replicas(
        self, sql: str, tries: Sequence[Settings], codes: Collection[int], rows: bytes | None = None
    ) -> bytes:
        """Run a statement with each of these settings in turn, while it fails with those codes."""
        for settings in tries[:-1]:
            try:
                return self._client.run(sql, settings, rows)
            except Refused as error:
                if error.code not in codes:
                    raise
            if rows:  # these go to another replica, so the next reads must not trust the first
                self._cut_off = time.monotonic() + REPLICA_DELAY_S, True
        return self._client.run(sql, tries[-1], rows)

    def _first_replica_is_cut_off(self) -> bool:
        """Whether a shard's first replica that is up has lost Keeper, as of a moment ago."""
        if self.capabilities.replicas == 1:
            return False
        if time.monotonic() >= self._cut_off[0]:
            replicas = f"cluster('{self._address.cluster}', system, replicas)"
            where = f"database = '{self._address.database}' AND is_readonly"
            sql = f"SELECT count() FROM {replicas} WHERE {where} FORMAT TSV"
            count = int(self._client.run(sql, self.capabilities.settings))
            self._cut_off = time.monotonic() + REPLICA_DELAY_S, count > 0
        return self._cut_off[1]

    def records(self, sql: str, dtype: DTypeLike) -> NDArray[Any]:
        return np.frombuffer(self.select(sql), dtype)

    def numbers(self, expressions: list[str], rest: str) -> NDArray[np.int64]:
        """By row and expression."""
        columns = ", ".join(f"toInt64({expression})" for expression in expressions)
        return self.records(f"SELECT {columns} {rest}", "<i8").reshape(-1, len(expressions))

    def column(self, expression: str, name: str, rest: str = "") -> NDArray[np.int64]:
        return self.numbers([expression], f"FROM {self.table(name)} {rest}")[:, 0]

    def now(self) -> int:
        return int(self.numbers(["now()"], "")[0, 0])

    def insert(self, name: str, rows: bytes) -> None:
        if not rows:
            return
        sql = f"INSERT INTO {self.table(name)} FORMAT RowBinary"
        settings = self.capabilities.settings
        # Before 24.3, a replica that has lost Keeper is not passed over, so others are tried.
        skips = "distributed_insert_skip_read_only_replicas" in settings
        retries = 0 if skips or self.capabilities.replicas == 1 else REPLICA_TRIES - 1
        any_replica = {**settings, "load_balancing": "random"}
        self._try_replicas(sql, [settings, *[any_replica] * retries], NO_KEEPER, rows)

    def alter(self, name: str, change: str, wait_s: int | None = None) -> None:
        """Through Keeper it waits for every host, also a lost one, unless `wait_s` is 0. Whether or
        not that wait fails, the change stays in Keeper's queue."""
        self._everywhere(f"ALTER TABLE {self.table(self._local(name))}", change, wait_s)

    def shard_weights(self) -> list[int]:
        """They decide which shard has an entity's rows."""
        rest = f"FROM system.clusters WHERE cluster = '{self._address.cluster or ''}'"
        words = self._words(
            f"SELECT any(shard_weight) {rest} GROUP BY shard_num ORDER BY shard_num"
        )
        return list(map(int, words)) if len(words) > 1 else [1]

    def definition(self, name: str) -> str:
        """Of the table that holds the rows."""
        where = self._is_table(name, "name")
        sql = f"SELECT engine_full FROM system.tables WHERE {where} FORMAT TSVRaw"
        # Changes reach the hosts in order, so the last has one only if all have.
        host = self._address.hosts[-1] if self._alters_each_host else None
        return self._client.run(sql, {}, host=host).decode()

    def disk_bytes(self, name: str) -> int:
        """Of one replica of each shard."""
        cluster = self._address.cluster
        parts = f"cluster('{cluster}', system, parts)" if cluster else "system.parts"
        rest = f"FROM {parts} WHERE active AND {self._is_table(name)}"
        return int(self.numbers(["sum(bytes_on_disk)"], rest).sum())

    def wait_for_replicas(self) -> None:
        """Afterwards, any replica that may be read has all that was written before."""
        if self.capabilities.replicas > 1:
            time.sleep(REPLICA_DELAY_S + 1)

    def create(self) -> None:
        if self._stored_format() is None:
            pauses_s = Backoff(0.3, 0.6, jitter=(1, 1.5))
            for tries_left in reversed(range(CREATE_TRIES)):
                try:
                    self._create_tables()
                    break
                except Refused:  # perhaps since another server is at the same statement
                    if not tries_left:
                        raise
                    time.sleep(next(pauses_s))
        self._check_format()

    def close(self) -> None:
        self._client.close()

    @property
    def _alters_each_host(self) -> bool:
        return bool(self._address.cluster) and not self.capabilities.has_keeper

    def _words(self, sql: str) -> list[str]:
        return self._client.run(f"{sql} FORMAT TSV", {}).decode().split()

    def _local(self, name: str) -> str:
        return f"{name}_local" if self._address.cluster else name

    def _is_table(self, name: str, column: str = "table") -> str:
        return f"database = '{self._address.database}' AND {column} = '{self._local(name)}'"

    def _everywhere(self, head: str, rest: str = "", wait_s: int | None = None) -> None:
        settings = self.capabilities.settings
        if self._alters_each_host:
            for host in self._address.hosts:
                self._client.run(f"{head} {rest}", settings, host=host)
        else:
            on = f"ON CLUSTER `{self._address.cluster}`" if self._address.cluster else ""
            if on and wait_s is not None:
                settings = {**settings, "distributed_ddl_task_timeout": wait_s}
            self._client.run(f"{head} {on} {rest}", settings)

    def _stored_format(self) -> int | None:
        where = f"database = '{self._address.database}' AND name = 'format'"
        if not self._words(f"SELECT name FROM system.tables WHERE {where}"):
            return None
        sql = f"SELECT version FROM {self.table('format')} FORMAT TSV"
        return max(
            map(int, self._client.run(sql, self.capabilities.settings).split()), default=None
        )

    def _check_format(self) -> None:
        if not self._is_checked:
            stored, name = self._stored_format(), self._address.database
            if stored is None:
                raise Refused(f"the ClickHouse database {name} has no store yet: start a server")
            if stored != FORMAT:
                raise unknown_format(f"the ClickHouse database {name}", stored, FORMAT)
            self._is_checked = True

    def _create_tables(self) -> None:
        database, cluster = self._address.database, self._address.cluster
        if cluster and self._alters_each_host:
            nodes = self._words(f"SELECT port FROM system.clusters WHERE cluster = '{cluster}'")
            if self.capabilities.replicas > 1:
                raise BadInput(f"the cluster '{cluster}' has replicas, which need Keeper")
            if len(set(self._address.hosts)) < len(nodes):
                raise BadInput(
                    f"the cluster '{cluster}' has no Keeper to pass statements on, so the "
                    f"ClickHouse URL must name all of its {len(nodes)} hosts"
                )
        self._everywhere(f"CREATE DATABASE IF NOT EXISTS `{database}`")
        create = "CREATE TABLE IF NOT EXISTS"
        for name, table in TABLES.items():
            columns = self._columns(table, self.capabilities.has_ttl)
            local = self._local(name)
            self._everywhere(f"{create} {self.table(local)}", f"{columns} {self._engine(name)}")
            if cluster:
                engine = f"Distributed('{cluster}', '{database}', '{local}', {table.shard})"
                columns = self._columns(table, False)
                self._everywhere(f"{create} {self.table(name)}", f"{columns} ENGINE = {engine}")
        self.insert("format", FORMAT.to_bytes(4, "little"))

    @staticmethod
    def _columns(table: Table, with_codecs: bool) -> str:
        parts = table.columns.replace("}", "{").split("{")
        parts[1::2] = (f"CODEC({codec})" if with_codecs else "" for codec in parts[1::2])
        return f"({''.join(parts)})"

    def _engine(self, name: str) -> str:
        table = TABLES[name]
        kind, arguments = ("Replacing", [table.version]) if table.version else ("", [])
        if self.capabilities.replicas > 1:
            path = f"/clickhouse/tables/{{shard}}/{self._address.database}/{name}"
            kind, arguments = f"Replicated{kind}", [f"'{path}'", "'{replica}'", *arguments]
        settings = {"index_granularity": table.granule, **self.capabilities.table_settings}
        assigned = ", ".join(f"{name} = {value}" for name, value in settings.items())
        return (
            f"ENGINE = {kind}MergeTree({', '.join(arguments)}) PARTITION BY {table.partition} "
            f"ORDER BY ({table.key}) SETTINGS {assigned}"
        )
