"""The server's HTTP client. No error repeats a URL's path, query or password, or a header.

urllib3 takes 3 MiB, so it is imported when a process first needs it.
"""

import logging
import re
import ssl
import urllib.request
from base64 import b64encode
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import unquote_to_bytes, urljoin, urlsplit

from fastcol import __version__
from fastcol.errors import BadInput, Unavailable

if TYPE_CHECKING:
    from urllib3 import PoolManager

logging.getLogger("urllib3").setLevel(logging.ERROR)  # its warnings quote whole URLs

REDIRECTS_MAX = 10
_LOOPBACK = ("127.0.0.1", "localhost", "::1")


class NoAnswer(Unavailable):
    """Its text is the cause alone, for the caller to say whom it has asked."""


class Reply(NamedTuple):
    status: int
    headers: Mapping[str, str]  # in any case
    body: bytes


class HttpClient:
    """Any thread may call it."""

    def __init__(
        self,
        headers: Mapping[str, str],
        tls: ssl.SSLContext | None = None,
        *,
        kept: int = 0,
        connect_s: float | None = None,
    ) -> None:
        """By default each request has its own connection, through the environment's proxy.

        With `kept`, that many connections to each host stay open, and no proxy is used.
        `connect_s` is then the timeout for making one.
        """
        self._headers, self._tls = headers, tls
        self._pool = _lasting_pool(tls, kept, connect_s) if kept else None

    def post(self, url: str, body: bytes, timeout_s: float, most_bytes: int | None = None) -> Reply:
        """Follows no redirect: one would turn the POST into a GET, and seem to work."""
        return self._request("POST", url, self._headers, body, timeout_s, most_bytes)

    def get(self, url: str, timeout_s: float, most_bytes: int | None = None) -> Reply:
        """Follows redirects, without the headers. `most_bytes` counts after decompression."""
        headers = self._headers
        for _ in range(REDIRECTS_MAX):
            headers = {**headers, "Accept-Encoding": "gzip"}
            reply = self._request("GET", url, headers, None, timeout_s, most_bytes)
            if reply.status not in (301, 302, 303, 307, 308) or "Location" not in reply.headers:
                break
            url, headers = urljoin(url, reply.headers["Location"]), {}
        return reply

    def close(self) -> None:
        if self._pool:
            self._pool.clear()

    def _request(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str],
        body: bytes | None,
        timeout_s: float,
        most_bytes: int | None,
    ) -> Reply:
        from urllib3 import exceptions

        def send(pool: "PoolManager") -> Reply:
            with pool.urlopen(
                method,
                url,
                body=body,
                headers={"User-Agent": f"fastcol/{__version__}", **headers},
                timeout=timeout_s,
                retries=False,
                redirect=False,
                preload_content=False,
            ) as response:
                return Reply(response.status, response.headers, response.read(most_bytes))

        try:
            if not self._pool:
                with self._single_use_pool(url) as pool:
                    return send(pool)
            try:
                return send(self._pool)
            except exceptions.ProtocolError as error:
                if _is_silence(error):
                    raise
                return send(self._pool)  # servers close idle connections
        except (exceptions.HTTPError, OSError, ValueError) as error:
            cause = f"no answer in {timeout_s} s" if _is_silence(error) else _cause(error)
            raise NoAnswer(cause) from None

    def _single_use_pool(self, url: str) -> "PoolManager":
        import urllib3

        parts = urlsplit(url)
        proxy = urllib.request.getproxies().get(parts.scheme)
        # Sites set a proxy for the outside world, which cannot reach this machine's loopback.
        if not proxy or parts.hostname in _LOOPBACK or urllib.request.proxy_bypass(parts.netloc):
            return urllib3.PoolManager(ssl_context=self._tls)
        proxy, login = split_login(proxy if "://" in proxy else f"http://{proxy}")
        headers = {f"Proxy-{name}": value for name, value in login.items()}
        return urllib3.ProxyManager(proxy, proxy_headers=headers, ssl_context=self._tls)


def is_http_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        has_host = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        return False
    return bool(has_host and re.fullmatch(r"[!-~]+", url))


def basic_auth(login: bytes) -> dict[str, str]:
    """The header for `USER:PASSWORD`."""
    return {"Authorization": f"Basic {b64encode(login).decode()}"}


def split_login(url: str) -> tuple[str, dict[str, str]]:
    """The URL without its user and password, and the header that stands for them, if any."""
    parts = urlsplit(url)
    login = unquote_to_bytes(f"{parts.username}:{parts.password or ''}")
    bare = parts._replace(netloc=parts.netloc.rpartition("@")[2], fragment="").geturl()
    return bare, basic_auth(login) if parts.username else {}


def auth_from_file(path: str | None) -> dict[str, str]:
    """The header for a file that holds `USER:PASSWORD` or a bearer token."""
    if not path:
        return {}
    try:
        with open(path, encoding="utf-8-sig") as file:
            secret = file.read(1 << 16).strip()
    except (OSError, ValueError) as error:
        raise BadInput(f"cannot read {path}: {getattr(error, 'strerror', 'not UTF-8')}") from None
    if not secret or not secret.isprintable():
        raise BadInput(f"{path} must hold the secret alone, on one line")
    if ":" in secret:
        return basic_auth(secret.encode())
    if not secret.isascii():
        raise BadInput(f"the token in {path} is not ASCII")
    return {"Authorization": f"Bearer {secret}"}


def checked_headers(option: str, pairs: Sequence[tuple[str, str]]) -> dict[str, str]:
    """Those of `--OPTION-header`. No secret may be among them: others can read a command line."""
    for name, value in pairs:
        if name.lower() == "authorization":
            raise BadInput(f"give --{option}-auth-file, not a header")
        if not (re.fullmatch(r"[\w.-]+", name, re.A) and re.fullmatch(r"[ -~]*", value)):
            raise BadInput(f"--{option}-header {name} is not a header's name and printable ASCII")
    return dict(pairs)


def _lasting_pool(tls: ssl.SSLContext | None, kept: int, connect_s: float | None) -> "PoolManager":
    import urllib3

    pool = urllib3.PoolManager(64, maxsize=kept, ssl_context=tls)
    if connect_s:
        pool.pool_classes_by_scheme = {
            scheme: _connecting_within(connect_s, kind)
            for scheme, kind in pool.pool_classes_by_scheme.items()
        }
    return pool


def _connecting_within(connect_s: float, pool_class: Any) -> Any:
    """urllib3's own timeout for connecting also holds for sending the whole body."""

    def connect(self: Any) -> None:
        seconds, self.timeout = self.timeout, connect_s
        try:
            pool_class.ConnectionCls.connect(self)
        finally:
            self.timeout = seconds
        self.sock.settimeout(seconds)

    connection = type("Connection", (pool_class.ConnectionCls,), {"connect": connect})
    return type(pool_class.__name__, (pool_class,), {"ConnectionCls": connection})


def _is_silence(error: BaseException) -> bool:
    """Of a host that has accepted the connection, while we send or wait."""
    from urllib3.exceptions import ReadTimeoutError

    is_sending = any(isinstance(part, TimeoutError) for part in error.args)
    return is_sending or isinstance(error, ReadTimeoutError)


def _cause(error: BaseException) -> str:
    """The system's words, or the kind of error: other texts may quote the request."""
    from urllib3.exceptions import HTTPError

    wrapped = [part for part in (error.__cause__, *error.args) if isinstance(part, BaseException)]
    if isinstance(error, HTTPError) and wrapped:
        return _cause(wrapped[0])
    return str(error) if isinstance(error, OSError) else type(error).__name__
