"""Which ranges of sealed time have changed, for the caches above the store."""

from collections.abc import Sequence

import msgpack

from fastcol_server.core.storage.embedded.partitions import Environments, remapping
from fastcol_server.core.storage.interface import ALL_TIME, Range

FILE = "changes.mdb"
ENTRIES_KEPT = 50_000


@remapping
def record_changes(environments: Environments, ranges: Sequence[Range]) -> None:
    with environments.writing(FILE) as transaction:
        cursor = transaction.cursor()
        version = int.from_bytes(cursor.key()) + 1 if cursor.last() else 1
        transaction.put(version.to_bytes(8), msgpack.packb(sorted(set(ranges))))
        if version > ENTRIES_KEPT:
            transaction.delete((version - ENTRIES_KEPT).to_bytes(8))


def changes_since(environments: Environments, since: int) -> tuple[int, list[Range]]:
    """The current version, and what changed after `since`: everything, if that is unknown."""
    with environments.reading(FILE) as transaction:
        cursor = transaction.cursor() if transaction else None
        version = int.from_bytes(cursor.key()) if cursor and cursor.last() else 0
        if since == version:
            return version, []
        if since < 0 or not cursor or not cursor.set_key((since + 1).to_bytes(8)):
            return version, [ALL_TIME]
        entries = (msgpack.unpackb(entry, use_list=False) for _, entry in cursor)
        return version, sorted({changed for entry in entries for changed in entry})
