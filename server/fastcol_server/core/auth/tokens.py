"""Tokens, of which only hashes are kept, and who belongs to which account."""

import hashlib
import hmac
import json
import re
import secrets
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

from fastcol import limits
from fastcol.errors import BadInput
from fastcol.wire.credentials import TOKEN_PATTERN
from fastcol_server.core.db.steady_time import SteadyTime
from fastcol_server.core.db.tables import Conditions, Tables

MIGRATIONS = [
    """
    CREATE TABLE tokens (
        id $TEXT PRIMARY KEY, role $TEXT NOT NULL, name $TEXT, "user" $TEXT, all_jobs $INT,
        hosts $TEXT, groups $TEXT, created $INT, expires $INT, parent $TEXT, hash $BLOB NOT NULL);
    CREATE INDEX tokens_by_user ON tokens ("user");
    CREATE TABLE members ("user" $TEXT, account $TEXT, PRIMARY KEY ("user", account)) $CLUSTERED
    """,
    "ALTER TABLE tokens ADD place $INT NOT NULL DEFAULT 0",  # in the order of their making
    "ALTER TABLE tokens ADD suspended $INT NOT NULL DEFAULT 0",
]
ROLES = ("ingest", "viewer", "admin", "proxy")
SESSION_S = 7 * 86_400
SESSIONS_OF_TOKEN = 50
_LIVE = "(expires IS NULL OR expires > ?)"


class Token(NamedTuple):
    id: str = ""  # no secret: it names the token in lists and logs
    role: str = "viewer"
    name: str | None = None
    user: str | None = None
    all_jobs: bool = False  # a viewer whom private mode does not confine
    hosts: list[str] | None = None  # None for any
    groups: list[str] | None = None  # as the proxy last gave them, for a token that its user made
    created: int = 0
    expires: int | None = None
    parent: str | None = None  # the token that a browser's session was opened with
    suspended: bool = False  # as after a restore, until an admin confirms it

    @property
    def why_suspended(self) -> str:
        return (
            f"the token {self.id} is suspended, as all are after a restore, until an admin runs "
            f"`fastcol token confirm {self.id}`"
        )


def _token(row: Any) -> Token:
    hosts, groups = json.loads(row[5]), json.loads(row[6])
    return Token._make((*row[:4], bool(row[4]), hosts, groups, *row[7:10], bool(row[12])))


def _digest(secret: str) -> bytes:
    """A secret has 256 random bits, so a slow hash would add nothing."""
    return hashlib.sha256(secret.encode()).digest()


def _is_name(text: str) -> bool:
    return 0 < len(text) <= limits.NAME_CHARS and text.isprintable()


def _check(token: Token) -> None:
    if token.role not in ROLES:
        raise BadInput(f"a token's role is one of {', '.join(ROLES)}")
    if not all(text is None or _is_name(text) for text in (token.name, token.user)):
        raise BadInput(
            f"a token's name and user take 1 to {limits.NAME_CHARS} printable characters"
        )
    if (token.user or token.all_jobs) and token.role != "viewer":
        raise BadInput("only a viewer token is for one user, or for all jobs")
    if token.user and token.all_jobs:
        raise BadInput("a token is for one user or for all jobs, not both")
    if token.hosts is not None:
        if token.role != "ingest":
            raise BadInput("only an ingest token is bound to hosts")
        if not token.hosts or not all(map(_is_name, token.hosts)):
            raise BadInput("a token's hosts are a list of one or more names")
        if any("*" in host for host in token.hosts):
            raise BadInput("a token's hosts take no wildcard; write ranges, as in node[001-064]")


class Tokens(Tables, name="tokens", steps=MIGRATIONS):
    """Each write commits by itself."""

    def _setup(self) -> None:
        self._steady = SteadyTime(self._database)

    def create(self, token: Token, now: int) -> tuple[Token, str]:
        """Gives the secret too, which cannot be had again."""
        _check(token)
        token = token._replace(id=secrets.token_hex(6), created=now)
        secret = f"fastcol_{token.id}_{secrets.token_hex(32)}"
        row = (*token[:5], json.dumps(token.hosts), json.dumps(token.groups), *token[7:10])
        with self._database.transaction():
            self._run("DELETE FROM tokens WHERE expires <= ?", self._steady.at_most(now))
            place = "(SELECT coalesce(max(place), 0) + 1 FROM tokens)"
            insert = f"INSERT INTO tokens VALUES ({'?, ' * len(row)}?, {place}, 0)"
            self._run(insert, *row, _digest(secret))
        return token, secret

    def open_session(self, token: Token, now: int) -> str:
        """A browser keeps this in place of the token, and it ends with the token."""
        expires = min(now + SESSION_S, token.expires or now + SESSION_S)
        latest = "SELECT id FROM tokens WHERE parent = ?1 ORDER BY place DESC LIMIT ?2"
        delete = f"DELETE FROM tokens WHERE parent = ?1 AND id NOT IN ({latest})"
        self._database.commit(delete, token.id, SESSIONS_OF_TOKEN - 1)
        return self.create(token._replace(parent=token.id, expires=expires), now)[1]

    def check(self, secret: object, now: int, with_suspended: bool = False) -> Token | None:
        """`with_suspended` is for saying why a token does not work."""
        if type(secret) is not str or not (match := re.fullmatch(TOKEN_PATTERN, secret)):
            return None
        select = (
            f"SELECT * FROM tokens AS own WHERE id = ? AND {_LIVE} "
            "AND (parent IS NULL OR EXISTS (SELECT 1 FROM tokens WHERE id = own.parent))"
        )
        for row in self._run(select, match[1], now):
            if hmac.compare_digest(row[10], _digest(secret)) and (with_suspended or not row[12]):
                return _token(row)
        return None

    def find(self, now: int, user: str | None = None) -> list[Token]:
        where = Conditions(self._database, f"parent IS NULL AND {_LIVE}", now)
        if user is not None:
            where.add('"user" = ?', user)
        rows = self._run(f"SELECT * FROM tokens WHERE {where} ORDER BY place", *where.values)
        return list(map(_token, rows))

    def live_ids(self, now: int) -> set[str]:
        return set(self._column(f"SELECT id FROM tokens WHERE suspended = 0 AND {_LIVE}", now))

    def all_ids(self) -> set[str]:
        """Of browsers' sessions and expired tokens too."""
        return set(self._column("SELECT id FROM tokens"))

    def revoke(self, id: str) -> None:
        self._database.commit("DELETE FROM tokens WHERE id = ?1 OR parent = ?1", id)

    def suspend(self, id: str | None = None) -> None:
        """One or all. Browsers are signed out, since no admin could tell which had been before."""
        with self._database.transaction():
            self._run("UPDATE tokens SET suspended = 1 WHERE id = coalesce(?, id)", id)
            suspended = "SELECT id FROM tokens WHERE suspended != 0"
            self._run(f"DELETE FROM tokens WHERE parent IN ({suspended})")

    def confirm(self, id: str) -> None:
        self._database.commit("UPDATE tokens SET suspended = 0 WHERE id = ?", id)

    def postgres_origin(self) -> str:
        """Another in a copy that was loaded from a dump, and the same on a standby."""
        table = "CAST(CAST('tokens' AS regclass) AS oid)"
        select = f"SELECT concat(system_identifier, '/', {table}) FROM pg_control_system()"
        return str(self._value(select))

    def note_groups(self, user: str, groups: Collection[str]) -> None:
        text, stale = json.dumps(sorted(groups)), "\"user\" = ?1 AND groups NOT IN ('null', ?2)"
        if self._run(f"SELECT 1 FROM tokens WHERE {stale}", user, text):
            self._database.commit(f"UPDATE tokens SET groups = ?2 WHERE {stale}", user, text)

    def accounts_of(self, user: str) -> set[str]:
        return set(self._column('SELECT account FROM members WHERE "user" = ?', user))

    def set_members(self, pairs: Iterable[tuple[str, str]]) -> None:
        """Every user and account, in place of those before."""
        if (new := set(pairs)) != set(self._run("SELECT * FROM members")):
            with self._database.transaction():
                self._run("DELETE FROM members")
                self._run_many("INSERT INTO members VALUES (?, ?)", list(new))
