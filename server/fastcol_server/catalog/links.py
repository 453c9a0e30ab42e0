"""What is joined to what, and which GPU was which rank, as each was reported.

Both are kept by name, so that they may arrive before the things that they name.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import orjson

from fastcol import limits
from fastcol.errors import BadInput
from fastcol.wire.records import Entity, Links, Member
from fastcol_server.catalog.database import Database
from fastcol_server.catalog.timeline import HOUR_S

MIGRATIONS = [
    """
    CREATE TABLE links (
        kind TEXT, name TEXT, via TEXT, time INT, peers TEXT NOT NULL, host TEXT NOT NULL,
        PRIMARY KEY (kind, name, via, time)) WITHOUT ROWID;
    CREATE INDEX links_by_host ON links (host);
    CREATE TABLE link_revision (revision INT NOT NULL);
    INSERT INTO link_revision VALUES (0);
    CREATE TABLE ranks (
        gpu TEXT, time INT, communicator TEXT, rank INT, ranks INT, nics TEXT NOT NULL,
        job TEXT NOT NULL, PRIMARY KEY (gpu, time, communicator)) WITHOUT ROWID;
    CREATE INDEX ranks_by_time ON ranks (time);
    CREATE INDEX ranks_by_job ON ranks (job) WHERE job != ''
    """
]
_SUBJECT = "kind = ? AND name = ? AND via = ?"

Name = tuple[str, str]  # with its kind first


class Statement(NamedTuple):
    subject: Name
    via: str
    time: int
    peers: list[Name]


class Membership(NamedTuple):
    gpu: str  # see `key_of`
    time: int
    communicator: str
    rank: int
    ranks: int
    nics: Sequence[str]
    job: str  # empty where the sender did not know


def key_of(entity: Entity, host: str) -> str:
    return entity if isinstance(entity, str) else f"{host}\n{entity}"


class LinkTables:
    """Writes belong inside a transaction. Reads are for `query.fabric_map`, which scopes them."""

    def __init__(self, database: Database) -> None:
        database.migrate("links", MIGRATIONS)
        self._database = database
        self._run = database.execute

    def require_room(self, host: str, links: Sequence[Links], members: Sequence[Member]) -> None:
        """What is stored already takes no room, so sending it again is never refused."""
        value = self._database.value
        rows = {(one.kind, key_of(one.entity, host), one.via, one.time) for one in links}
        select = f"SELECT 1 FROM links WHERE {_SUBJECT} AND time = ?"
        new = Counter(row[:3] for row in rows if not value(select, *row))
        for subject, count in new.items():
            count += value(f"SELECT count(*) FROM links WHERE {_SUBJECT}", *subject)
            if count > limits.LINK_CHANGES:
                raise BadInput(
                    f"the links of {subject[1]!r} are over the limit of "
                    f"{limits.LINK_CHANGES} changes"
                )
        select = "SELECT count(*) FROM links WHERE host = ?"
        if new and new.total() + value(select, host) > limits.LINKS_OF_HOST:
            raise BadInput(f"'{host}' is over the limit of {limits.LINKS_OF_HOST} link records")

        joined = {(key_of(one.gpu, host), one.time, one.communicator) for one in members}
        select = "SELECT 1 FROM ranks WHERE gpu = ? AND time = ? AND communicator = ?"
        hours = Counter((r[0], r[1] - r[1] % HOUR_S) for r in joined if not value(select, *r))
        select = "SELECT count(*) FROM ranks WHERE gpu = ? AND time >= ? AND time < ?"
        for (gpu, hour), count in hours.items():
            if count + value(select, gpu, hour, hour + HOUR_S) > limits.COMMUNICATORS_IN_HOUR:
                raise BadInput(
                    f"{gpu!r} is over the limit of {limits.COMMUNICATORS_IN_HOUR} communicators "
                    "in an hour"
                )

    def add(self, links: Links, host: str) -> None:
        subject = links.kind, key_of(links.entity, host), links.via
        peers = sorted({(kind, key_of(name, host)) for kind, name in links.peers})
        text = orjson.dumps(peers).decode() if peers else ""
        before = self._run(
            f"SELECT time, peers FROM links WHERE {_SUBJECT} AND time <= ? "
            "ORDER BY time DESC LIMIT 2",
            *(*subject, links.time),
        )
        same_second = before and before[0][0] == links.time
        # Of two reports for one second the greater stays, in any order. But people make
        # mistakes in a list of cables, and must be able to correct them.
        is_correction = same_second and links.via == "cabling" and before[0][1] != text
        if same_second and before[0][1] >= text and not is_correction:
            return
        insert = "INSERT OR REPLACE INTO links VALUES (?, ?, ?, ?, ?, ?)"
        self._run(insert, *subject, links.time, text, host)
        if len(before) == 2 and not same_second and before[0][1] == before[1][1] == text:
            # A sender that repeats itself keeps its first and its latest report.
            self._run(f"DELETE FROM links WHERE {_SUBJECT} AND time = ?", *subject, before[0][0])
        self._run("UPDATE link_revision SET revision = revision + 1")

    def add_member(self, member: Member, host: str) -> None:
        """NICs add up over reports, since a communicator connects as it needs to."""
        key = key_of(member.gpu, host), member.time, member.communicator
        place, nics, job = (member.rank, member.ranks), set(member.nics), member.job or ""
        select = "SELECT * FROM ranks WHERE gpu = ? AND time = ? AND communicator = ?"
        stored = self._run(select, *key)
        for old in map(_membership, stored):
            place, job = max(place, (old.rank, old.ranks)), max(job, old.job)
            nics.update(old.nics)
        row = *key, *place, "\n".join(sorted(nics)[: limits.PEERS_IN_RECORD]), job
        if [row] != stored:
            self._run("INSERT OR REPLACE INTO ranks VALUES (?, ?, ?, ?, ?, ?, ?)", *row)

    def revision(self) -> int:
        return int(self._database.value("SELECT revision FROM link_revision"))

    def statements(self) -> list[Statement]:
        return [
            Statement((kind, name), via, time, list(map(tuple, orjson.loads(peers or "[]"))))
            for kind, name, via, time, peers, _ in self._run("SELECT * FROM links")
        ]

    def has_members(self) -> bool:
        return bool(self._database.value("SELECT 1 FROM ranks LIMIT 1"))

    def members(
        self, gpus: Sequence[tuple[str, int, int]], jobs: Sequence[str]
    ) -> list[Membership]:
        """Those of each GPU from one time through another, and those that name one of the jobs."""
        rows = self._run(
            "SELECT ranks.* FROM json_each(?) CROSS JOIN ranks "
            "ON gpu = json_extract(value, '$[0]') "
            "AND time BETWEEN json_extract(value, '$[1]') AND json_extract(value, '$[2]') "
            "WHERE job = '' UNION ALL SELECT * FROM ranks "
            "WHERE job != '' AND job IN (SELECT value FROM json_each(?))",
            *(orjson.dumps(gpus).decode(), orjson.dumps(jobs).decode()),
        )
        return list(map(_membership, set(rows)))

    def expire(self, before: int) -> None:
        self._run("DELETE FROM ranks WHERE time < ?", before)


def _membership(row: tuple[str, int, str, int, int, str, str]) -> Membership:
    return Membership(*row[:5], row[5].split("\n") if row[5] else (), row[6])
