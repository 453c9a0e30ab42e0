"""What an exporter's labels tell of jobs and XIDs, an agent or another route may tell too."""

from collections.abc import Mapping

import orjson

from fastcol_server.catalog.database import Database

SECOND_HAND = "second_hand"  # a field of a host's report on a job that is not its agent's
XID_KEY = "exporter/"
XID_LAG_S = 120  # the most by which an exporter is later than an agent

HoldRow = tuple[int, str, int, int, int, float]  # job, host, entity, start, end, share


def without_overlaps(holds: list[HoldRow]) -> list[HoldRow]:
    """A job holds an entity once, however many reports say so."""
    if len({(hold[0], hold[2]) for hold in holds}) == len(holds):
        return holds
    kept: list[HoldRow] = []
    for hold in sorted(holds, key=lambda hold: (hold[0], hold[2:])):
        job, host, entity, start, end, share = hold
        if kept and kept[-1][0] == job and kept[-1][2] == entity and start < kept[-1][4]:
            if end > kept[-1][4]:
                kept.append((job, host, entity, kept[-1][4], end, share))
        else:
            kept.append(hold)
    return kept


def is_repeated_xid(
    database: Database, entity: int, time: int, key: str, fields: Mapping[str, object]
) -> bool:
    """Where an agent's event comes second, the exporter's is removed."""
    code = fields.get("xid")
    if not isinstance(code, int) or abs(code) >= 2**31:
        return False

    def alike(index: str, test: str, *values: str) -> list[tuple[int, str]]:
        near = database.execute(
            f"SELECT time, key, fields FROM events {index} WHERE time BETWEEN ? AND ? "
            f"AND entity = ? AND name = 'xid' AND {test}",
            *(time - XID_LAG_S, time + XID_LAG_S, entity, *values),
        )
        return [row[:2] for row in near if orjson.loads(row[2]).get("xid") == code]

    if key.startswith(XID_KEY):
        return bool(alike("", "instr(key, ?) != 1", "/".join(key.split("/")[:2]) + "/"))
    for at, other in alike("INDEXED BY events_of_exporters", f"instr(key, '{XID_KEY}') = 1"):
        delete = "DELETE FROM events WHERE time = ? AND entity = ? AND name = 'xid' AND key = ?"
        database.execute(delete, at, entity, other)
    return False
