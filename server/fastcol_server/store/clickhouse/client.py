"""ClickHouse's HTTP interface, over whichever of the URL's hosts answers."""

import re
from base64 import b64encode
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from fastcol.errors import BadInput, Unavailable
from fastcol.extras import require

CONNECT_S = 3
INSERT_S = 15
QUERY_S = 60
FORM = "http[s]://[USER[:PASSWORD]@]HOST:8123[,HOST:8123...]/DATABASE[?cluster=NAME]"

Settings = Mapping[str, int | str]


class Address(NamedTuple):
    hosts: list[str]  # each with its scheme and port
    database: str
    cluster: str | None


class Refused(Unavailable):
    """ClickHouse was reached, and answered with an error."""


def _parse(url: str) -> tuple[Address, str, str]:
    """With the user and the password. No error repeats any part of the URL."""

    def wrong(cause: str) -> BadInput:
        return BadInput(f"the ClickHouse URL {cause}; write it as {FORM}")

    found = re.fullmatch(r"(https?)://(?:([^/?#]*)@)?([^/?#@]+)/([^?#@]*)(?:\?([^#@]*))?", url)
    if not found:
        raise wrong("cannot be read (percent-encode any / ? or # in a password)")
    scheme, login, names, database, query = found.groups("")
    hosts = []
    for name in names.split(","):
        try:
            parts = urlsplit(f"//{name}")
            if not parts.hostname:
                raise ValueError
            port = "" if parts.port else ":8443" if scheme == "https" else ":8123"
        except ValueError:
            raise wrong("has a wrong host or port") from None
        hosts.append(f"{scheme}://{name}{port}")
    if not re.fullmatch(r"[A-Za-z_]\w*", database, re.ASCII):
        raise wrong("needs a database's name of letters, digits and underscores")
    options = dict(parse_qsl(query, keep_blank_values=True))
    cluster = options.pop("cluster", None)
    if options:
        raise wrong("takes no option but cluster")
    if cluster is not None and not re.fullmatch(r"[\w.-]+", cluster, re.ASCII):
        raise wrong("needs a cluster's name of letters, digits, dots, dashes and underscores")
    user, _, password = login.partition(":")
    return Address(hosts, database, cluster), unquote(user), unquote(password)


class Client:
    """Any thread may call it. A statement may run twice, so each must bear that."""

    def __init__(self, url: str) -> None:
        self.address, user, self._password = _parse(url)
        self._urllib3 = require("urllib3", "scale-out", "the ClickHouse store")
        login = b64encode(f"{user or 'default'}:{self._password}".encode()).decode()
        headers = {"Authorization": f"Basic {login}"}
        self._pool = self._urllib3.PoolManager(len(self.address.hosts), headers, maxsize=8)
        self._first = 0  # the host that answered last

    def run(
        self, sql: str, settings: Settings, rows: bytes | None = None, host: str | None = None
    ) -> bytes:
        hosts, causes = self.address.hosts, []
        # Else an error that follows the first rows would come with the status 200.
        options = {**settings, "wait_end_of_query": 1, "buffer_size": 1 << 28}
        if rows is not None:
            options["query"] = sql
        body, seconds = (sql.encode(), QUERY_S) if rows is None else (rows, INSERT_S)
        for one in [host] if host else hosts[self._first :] + hosts[: self._first]:
            try:
                status, answer = self._post(f"{one}/?{urlencode(options)}", body, seconds)
            except (self._urllib3.exceptions.HTTPError, OSError) as error:
                causes.append(f"{one}: {self._cause(error, seconds)}")
                continue
            if status == 200:
                self._first = self._first if host else hosts.index(one)
                return answer
            text = self._safe(answer[:4000].decode(errors="replace"))
            if text.startswith("Code:"):
                raise Refused(f"ClickHouse at {one} answered: {text}")
            causes.append(f"{one}: status {status}: {text}")
        raise Unavailable(f"cannot reach ClickHouse at {'; nor at '.join(causes)}")

    def close(self) -> None:
        self._pool.clear()

    def _post(self, url: str, body: bytes, seconds: float) -> tuple[int, bytes]:
        timeout = self._urllib3.Timeout(connect=CONNECT_S, read=seconds)
        options = {"body": body, "timeout": timeout, "retries": False, "redirect": False}
        try:
            reply = self._pool.urlopen("POST", url, **options)
        except self._urllib3.exceptions.ProtocolError:  # it closes idle connections
            reply = self._pool.urlopen("POST", url, **options)
        return reply.status, reply.data

    def _cause(self, error: BaseException, seconds: float) -> str:
        if isinstance(error, self._urllib3.exceptions.ReadTimeoutError):
            return f"no answer in {seconds} s"
        return self._safe(str(error.__cause__ or error))

    def _safe(self, text: str) -> str:
        text = text.replace(self._password, "***") if self._password else text
        return " ".join(text.split())[:500]
