"""What is joined to what, and which GPU was which rank, as each was reported.

Both are kept by name, so that they may arrive before the things that they name.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import orjson

from fastcol import limits
from fastcol.errors import BadInput
from fastcol.wire.records import Links, Member
from fastcol_server.core.db.sql import replacing
from fastcol_server.core.db.tables import Tables
from fastcol_server.core.inventory.entities import key_of
from fastcol_server.core.inventory.timeline import HOUR_S

MIGRATIONS = [
    """
    CREATE TABLE links (
        kind $TEXT, name $TEXT, via $TEXT, time $INT, peers $TEXT NOT NULL, host $TEXT NOT NULL,
        PRIMARY KEY (kind, name, via, time)) $CLUSTERED;
    CREATE INDEX links_by_host ON links (host);
    CREATE TABLE link_revision (revision $INT NOT NULL);
    INSERT INTO link_revision VALUES (0);
    CREATE TABLE ranks (
        gpu $TEXT, time $INT, communicator $TEXT, rank $INT, ranks $INT, nics $TEXT NOT NULL,
        job $TEXT NOT NULL, PRIMARY KEY (gpu, time, communicator)) $CLUSTERED;
    CREATE INDEX ranks_by_time ON ranks (time);
    CREATE INDEX ranks_by_job ON ranks (job) WHERE job != ''
    """
]
_SUBJECT = "kind = ? AND name = ? AND via = ?"
_ADD_LINKS = replacing("links", "kind, name, via, time", "peers, host")
_ADD_RANK = replacing("ranks", "gpu, time, communicator", "rank, ranks, nics, job")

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


class LinkTables(Tables, name="links", steps=MIGRATIONS, seeded=["link_revision"]):
    """Reads are for `fabric_map`, which scopes them."""

    def require_room(self, host: str, links: Sequence[Links], members: Sequence[Member]) -> None:
        """What is stored already takes no room, so sending it again is never refused."""
        rows = {(one.kind, key_of(one.entity, host), one.via, one.time) for one in links}
        times = self._times({row[:3] for row in rows})
        new = Counter(row[:3] for row in rows if row[3] not in times[row[:3]])
        for subject, count in new.items():
            if count + len(times[subject]) > limits.LINK_CHANGES:
                raise BadInput(
                    f"the links of {subject[1]!r} are over the limit of "
                    f"{limits.LINK_CHANGES} changes"
                )
        select = "SELECT count(*) FROM links WHERE host = ?"
        if new and new.total() + self._value(select, host) > limits.LINKS_OF_HOST:
            raise BadInput(f"'{host}' is over the limit of {limits.LINKS_OF_HOST} link records")

        joined = {(key_of(one.gpu, host), one.time, one.communicator) for one in members}
        select = "SELECT 1 FROM ranks WHERE gpu = ? AND time = ? AND communicator = ?"
        hours = Counter((r[0], r[1] - r[1] % HOUR_S) for r in joined if not self._value(select, *r))
        select = "SELECT count(*) FROM ranks WHERE gpu = ? AND time >= ? AND time < ?"
        for (gpu, hour), count in hours.items():
            if count + self._value(select, gpu, hour, hour + HOUR_S) > limits.COMMUNICATORS_IN_HOUR:
                raise BadInput(
                    f"{gpu!r} is over the limit of {limits.COMMUNICATORS_IN_HOUR} communicators "
                    "in an hour"
                )

    def _times(self, subjects: Collection[tuple[str, str, str]]) -> dict[Any, set[int]]:
        times = {subject: set[int]() for subject in subjects}
        if subjects:
            given, values = self._database.table_of(subjects, a=str, b=str, c=str)
            select = f"SELECT kind, name, via, time FROM {given} AS given CROSS JOIN links"
            for row in self._run(f"{select} WHERE kind = a AND name = b AND via = c", *values):
                times[row[:3]].add(row[3])
        return times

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
        self._run(_ADD_LINKS, *subject, links.time, text, host)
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
            self._run(_ADD_RANK, *row)

    def revision(self) -> int:
        return int(self._value("SELECT revision FROM link_revision"))

    def statements(self) -> list[Statement]:
        rows = self._run("SELECT * FROM links ORDER BY kind, name, via, time")
        return [
            Statement((kind, name), via, time, list(map(tuple, orjson.loads(peers or "[]"))))
            for kind, name, via, time, peers, _ in rows
        ]

    def has_members(self) -> bool:
        return bool(self._value("SELECT 1 FROM ranks LIMIT 1"))

    def members(
        self, gpus: Sequence[tuple[str, int, int]], jobs: Sequence[str]
    ) -> list[Membership]:
        """Those of each GPU from one time through another, and those that name one of the jobs."""
        given, values = self._database.table_of(gpus, own=str, since=int, until=int)
        rows = self._run(
            f"SELECT ranks.* FROM {given} AS given CROSS JOIN ranks "
            "WHERE gpu = own AND time BETWEEN since AND until AND job = '' "
            f"UNION ALL SELECT * FROM ranks WHERE job != '' AND job {self._among}",
            *(*values, self._each(jobs)),
        )
        return list(map(_membership, set(rows)))

    def on_expiry(self, now: int, before: int) -> None:
        self._run("DELETE FROM ranks WHERE time < ?", before)


def _membership(row: tuple[str, int, str, int, int, str, str]) -> Membership:
    return Membership(*row[:5], row[5].split("\n") if row[5] else (), row[6])
