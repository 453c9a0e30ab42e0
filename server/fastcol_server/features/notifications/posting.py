"""Posts JSON to an address that may hold a secret, which no message repeats."""

import base64
import email.utils
import hashlib
import http.client
import urllib.error
import urllib.parse
import urllib.request

import orjson

from fastcol import __version__
from fastcol.errors import BadInput, Unavailable

TIMEOUT_S = 10
_NEVER_TAKEN = (400, 413, 415, 422)


class Address:
    def __init__(self, url: str, path: str = "") -> None:
        """`path` is added to the URL's own, unless that already ends so."""
        try:
            parts = urllib.parse.urlsplit(url)
            is_plain = url.isascii() and url.isprintable() and " " not in url and parts.port != 0
        except ValueError:
            is_plain = False
        if not is_plain or parts.scheme not in ("http", "https") or not parts.hostname:
            raise BadInput("it takes an http:// or https:// address, with no spaces")
        host = parts.netloc.rpartition("@")[2]
        own = parts.path.rstrip("/").removesuffix(path) + path if path else parts.path
        self._url = parts._replace(netloc=host, path=own, fragment="").geturl()
        self.name = f"{parts.scheme}://{host}"
        self.digest = hashlib.sha256(self._url.encode()).hexdigest()[:16]
        self._headers = {"Content-Type": "application/json", "User-Agent": f"fastcol/{__version__}"}
        if parts.username:
            pair = urllib.parse.unquote_to_bytes(f"{parts.username}:{parts.password or ''}")
            self._headers["Authorization"] = f"Basic {base64.b64encode(pair).decode()}"
        self._is_local = parts.hostname in ("127.0.0.1", "localhost", "::1")

    def post(self, body: object) -> float | None:
        """Gives the receiver's time, if it tells it.

        Raises BadInput if this body will never be taken, else Unavailable.
        """
        # With no handler for redirects: one would turn the POST into a GET, and seem to work.
        opener = urllib.request.OpenerDirector()
        opener.add_handler(urllib.request.ProxyHandler({} if self._is_local else None))
        is_secure = self._url.startswith("https:")
        opener.add_handler(urllib.request.HTTPHandler())
        if is_secure:
            opener.add_handler(urllib.request.HTTPSHandler())
        request = urllib.request.Request(self._url, orjson.dumps(body), self._headers)
        try:
            with opener.open(request, timeout=TIMEOUT_S) as response:
                status, date = response.status, response.headers.get("Date", "")
        except (OSError, ValueError, http.client.HTTPException) as error:
            cause = (
                error.reason if isinstance(error, urllib.error.URLError) else type(error).__name__
            )
            raise Unavailable(f"no answer: {cause}") from None
        if not 200 <= status < 300:
            raise (BadInput if status in _NEVER_TAKEN else Unavailable)(f"it answered {status}")
        try:
            return email.utils.parsedate_to_datetime(date).timestamp()
        except ValueError:
            return None
