"""Fills an empty catalog in PostgreSQL from the SQLite files of another, in one transaction."""

from collections.abc import Collection, Mapping

import psycopg

from fastcol.errors import BadInput
from fastcol_server.core.db.contents import has_data, rows_of
from fastcol_server.core.db.database import Database
from fastcol_server.core.db.postgres.connections import LOCKS, SIBLING
from fastcol_server.core.db.postgres.database import Postgres
from fastcol_server.core.db.postgres.parameters import stored

TABLE_S = 6 * 3600


def fill(
    target: Postgres,
    sources: Mapping[str, Database],
    seeded: Collection[str],
    identity: str,
    replace: bool,
) -> None:
    """`sources` has the file of each table, each within a snapshot."""
    with target.transaction():
        target.execute(f"SELECT pg_advisory_xact_lock({LOCKS}, {SIBLING})::text")
        is_copy = target.value("SELECT id FROM identity") == identity
        if is_copy and not replace:
            return
        for table in () if is_copy else sorted(sources):
            if has_data(target, table, table in seeded):
                raise BadInput(
                    f"{target.name} holds another catalog's data (in its table '{table}'): "
                    "give an empty database, on which no server has been started"
                )
        for timeout in ("statement_timeout", "idle_in_transaction_session_timeout"):
            target.execute(f"SET LOCAL {timeout} = '{TABLE_S}s'")
        # Seeded tables come last, since a trigger on another table may add to their totals.
        for table in sorted(sources, key=lambda table: (table in seeded, table)):
            try:
                _copy(target, sources[table], table)
            except psycopg.Error as error:
                raise target.address.explained(error) from None
        _set_sequences(target, sources)


def _copy(target: Postgres, source: Database, table: str) -> None:
    connection = target.connection()
    with connection.deadline(TABLE_S):
        connection.execute(f"DELETE FROM {rows_of(table)}")
        with connection.raw.copy(f"COPY {table} FROM STDIN") as copy:
            for row in source.stream(f"SELECT * FROM {rows_of(table)}"):
                copy.write_row(stored(row))
        connection.execute(f"ANALYZE {table}")


def _set_sequences(target: Postgres, sources: Mapping[str, Database]) -> None:
    """SQLite remembers the numbers of deleted rows too, which must never be used again."""
    for table, column in target.execute(
        "SELECT table_name::text, column_name::text FROM information_schema.columns "
        "WHERE table_schema = current_schema() AND is_identity = 'YES'"
    ):
        source = sources[table]
        last = source.value(f"SELECT max({column}) FROM {table}") or 0
        if source.value("SELECT 1 FROM sqlite_master WHERE name = 'sqlite_sequence'"):
            used = source.column("SELECT seq FROM sqlite_sequence WHERE name = ?", table)
            last = max([last, *used])
        restart = "SELECT setval(pg_get_serial_sequence(?, ?), ?, false)"
        target.execute(restart, table, column, last + 1)
