"""ClickHouse's HTTP interface, over whichever of the URL's hosts answers."""

import re
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from fastcol.errors import BadInput, Unavailable
from fastcol_server.core.util.http_client import HttpClient, NoAnswer, basic_auth

CONNECT_S = 3
INSERT_S = 15
QUERY_S = 60
NO_KEEPER = {225, 242}  # the codes NO_ZOOKEEPER and TABLE_IS_READ_ONLY
# A block's checksum or size, or what fails where a flipped bit gets past those.
DAMAGE = {33, 39, 40, 89, 246, 271, 432}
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


class Damaged(Refused):
    """A part that the statement had to read fails its checksums."""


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
        login = basic_auth(f"{user or 'default'}:{self._password}".encode())
        self._http = HttpClient(login, kept=8, connect_s=CONNECT_S)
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
                status, headers, answer = self._http.post(
                    f"{one}/?{urlencode(options)}", body, seconds
                )
            except NoAnswer as error:
                causes.append(f"{one}: {error}")
                continue
            code = headers.get("X-ClickHouse-Exception-Code", "")
            if status == 200 and not code and not (rows is not None and answer):
                self._first = self._first if host else hosts.index(one)
                return answer
            text = self._error_text(answer, code)
            if found := re.match(r"Code: (\d+)", text):
                kind = Damaged if int(found[1]) in DAMAGE else Refused
                refusal = kind(f"ClickHouse at {one} answered: {text}", int(found[1]))
                if refusal.code not in NO_KEEPER:  # old servers write to their own replica
                    raise refusal
            causes.append(f"{one}: status {status}: {text}")
        raise refusal or Unavailable(f"cannot reach ClickHouse at {'; nor at '.join(causes)}")

    def close(self) -> None:
        self._http.close()

    def _error_text(self, answer: bytes, code: str) -> str:
        if code:  # its text may follow some rows
            answer = (
                answer[at:] if (at := answer.find(b"Code: ")) >= 0 else f"Code: {code}".encode()
            )
        text = answer[:4000].decode(errors="replace")
        text = text.replace(self._password, "***") if self._password else text
        return " ".join(text.split())[:500]
