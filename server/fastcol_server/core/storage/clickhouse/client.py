"""ClickHouse's HTTP interface, over whichever of the URL's hosts answers."""

import re
from base64 import b64encode
from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from fastcol.errors import BadInput, Unavailable
from fastcol.extras import require

CONNECT_S = 3
INSERT_S = 15
QUERY_S = 60
NO_KEEPER = {225, 242}  # the codes NO_ZOOKEEPER and TABLE_IS_READ_ONLY
FORM = "http[s]://[USER[:PASSWORD]@]HOST:8123[,HOST:8123...]/DATABASE[?cluster=NAME]"

# Without these, an error that follows the first rows or progress would come with the status 200.
_WHOLE_ANSWER = {"wait_end_of_query": 1, "buffer_size": 1 << 28, "send_progress_in_http_headers": 0}

Settings = Mapping[str, int | str]


class Address(NamedTuple):
    hosts: list[str]  # each with its scheme and port
    database: str
    cluster: str | None


class Refused(Unavailable):
    """ClickHouse was reached, and answered with an error."""

    def __init__(self, message: str, code: int | None = None) -> None:
        super().__init__(message)
        self.code = code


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


@cache
def _connecting_briefly(pool_class: Any) -> type:
    """urllib3's own timeout for connecting also holds for sending the whole body."""

    def connect(self: Any) -> None:
        seconds, self.timeout = self.timeout, CONNECT_S
        try:
            pool_class.ConnectionCls.connect(self)
        finally:
            self.timeout = seconds
        self.sock.settimeout(seconds)

    connection = type("Connection", (pool_class.ConnectionCls,), {"connect": connect})
    return type(pool_class.__name__, (pool_class,), {"ConnectionCls": connection})


class Client:
    """Any thread may call it. A statement may run twice, so each must bear that."""

    def __init__(self, url: str) -> None:
        self.address, user, self._password = _parse(url)
        self._urllib3 = require("urllib3", "scale-out", "the ClickHouse store")
        login = b64encode(f"{user or 'default'}:{self._password}".encode()).decode()
        headers = {"Authorization": f"Basic {login}"}
        self._pool = self._urllib3.PoolManager(len(self.address.hosts), headers, maxsize=8)
        kinds = self._pool.pool_classes_by_scheme.items()
        self._pool.pool_classes_by_scheme = {name: _connecting_briefly(one) for name, one in kinds}
        self._first = 0  # the host that answered last

    def run(
        self, sql: str, settings: Settings, rows: bytes | None = None, host: str | None = None
    ) -> bytes:
        hosts, causes = self.address.hosts, []
        refusal = None
        options = {**settings, **_WHOLE_ANSWER}
        if rows is not None:
            options["query"] = sql
        body, seconds = (sql.encode(), QUERY_S) if rows is None else (rows, INSERT_S)
        for one in [host] if host else hosts[self._first :] + hosts[: self._first]:
            try:
                reply = self._post(f"{one}/?{urlencode(options)}", body, seconds)
            except (self._urllib3.exceptions.HTTPError, OSError) as error:
                causes.append(f"{one}: {self._cause(error, seconds)}")
                continue
            answer: bytes = reply.data
            code = reply.headers.get("X-ClickHouse-Exception-Code", "")
            if reply.status == 200 and not code and not (rows is not None and answer):
                self._first = self._first if host else hosts.index(one)
                return answer
            if code:  # its text may follow some rows
                answer = (
                    answer[at:]
                    if (at := answer.find(b"Code: ")) >= 0
                    else b"Code: " + code.encode()
                )
            text = self._safe(answer[:4000].decode(errors="replace"))
            if found := re.match(r"Code: (\d+)", text):
                refusal = Refused(f"ClickHouse at {one} answered: {text}", int(found[1]))
                if refusal.code not in NO_KEEPER:  # old servers write to their own replica
                    raise refusal
            causes.append(f"{one}: status {reply.status}: {text}")
        raise refusal or Unavailable(f"cannot reach ClickHouse at {'; nor at '.join(causes)}")

    def close(self) -> None:
        self._pool.clear()

    def _post(self, url: str, body: bytes, seconds: float) -> Any:
        options = {"body": body, "timeout": seconds, "retries": False, "redirect": False}
        try:
            return self._pool.urlopen("POST", url, **options)
        except self._urllib3.exceptions.ProtocolError as error:
            if self._is_silence(error):
                raise
            return self._pool.urlopen("POST", url, **options)  # it closes idle connections

    def _is_silence(self, error: BaseException) -> bool:
        """Of a host that has accepted the connection, while we send or wait."""
        is_sending = any(isinstance(part, TimeoutError) for part in error.args)
        return is_sending or isinstance(error, self._urllib3.exceptions.ReadTimeoutError)

    def _cause(self, error: BaseException, seconds: float) -> str:
        if self._is_silence(error):
            return f"no answer in {seconds} s"
        return self._safe(str(error.__cause__ or error))

    def _safe(self, text: str) -> str:
        text = text.replace(self._password, "***") if self._password else text
        return " ".join(text.split())[:500]
