"""A catalog's tables as wholes, to copy and to compare."""

import msgpack
from xxhash import xxh3_128_intdigest

from fastcol_server.core.db.database import Database


def rows_of(table: str) -> str:
    """A FROM clause. Notes on a migration belong to the database, not to the catalog in it."""
    return "notes WHERE instr(name, 'migration') != 1" if table == "notes" else table


def has_data(database: Database, table: str, is_seeded: bool) -> bool:
    return bool(database.execute(f"SELECT 1 FROM {rows_of(table)} LIMIT 1 OFFSET ?", is_seeded))


def fingerprint(database: Database, table: str) -> tuple[int, str]:
    """A sum of rows' hashes, so that their order does not matter."""
    rows = total = 0
    for row in database.stream(f"SELECT * FROM {rows_of(table)}"):
        rows += 1
        total += xxh3_128_intdigest(msgpack.packb(list(map(_plain, row))))
    return rows, f"{total % 2**128:032x}"


def _plain(value: object) -> object:
    """SQLite may keep a whole number as either type."""
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**63:
        return int(value)
    return value
