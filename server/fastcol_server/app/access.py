"""Lets a command work on a folder or through a server alike."""

import argparse
import http.client
import math
import os
import ssl
import time
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import orjson

from fastcol.errors import BadInput, Unavailable
from fastcol.wire import credentials
from fastcol.wire.frames import Frame, FrameType
from fastcol.wire.records import Batch
from fastcol_server.analysis.questions import all_questions
from fastcol_server.app.folder import Folder
from fastcol_server.catalog.scope import EVERYTHING
from fastcol_server.ingest.pipeline import Pipeline

DEFAULT_HTTP = "127.0.0.1:7471"
TIMEOUT_S = 300
RETRY_PAUSES_S = (1, 2, 4)

Pairs = Sequence[tuple[str, str]]
Ask = Callable[[str, Pairs], Any]


def add_target_options(parser: argparse.ArgumentParser) -> None:
    target = parser.add_mutually_exclusive_group()
    target.add_argument("--data", metavar="DIR", help="a data folder on this machine")
    target.add_argument("--url", help=f"a running server (default: http://{DEFAULT_HTTP})")
    credentials.add_options(parser)


@contextmanager
def open_sink(args: argparse.Namespace) -> Iterator[Callable[[Batch], None]]:
    """Gives a function that stores a batch durably, or raises."""
    if not args.data:
        yield partial(_post, Remote(args))
        return
    with Folder(args.data).writing(f"an import (process {os.getpid()})") as (catalog, store):
        pipeline = Pipeline(catalog, store)
        try:
            yield pipeline.send
        finally:
            store.seal_all()
            pipeline.save_reports()


@contextmanager
def open_source(args: argparse.Namespace) -> Iterator[Ask]:
    """Gives a function that answers as `GET /api/v1/NAME` does."""
    if not args.data:
        remote = Remote(args)
        yield lambda name, pairs: remote.request(f"{name}?{urllib.parse.urlencode(pairs)}")
        return
    questions = all_questions(patience_s=math.inf)
    with Folder(args.data).reading() as planner:
        yield lambda name, pairs: orjson.loads(questions[name].ask(planner, EVERYTHING, pairs))


class _Busy(Unavailable):
    """The server is there, and asks for patience."""


class Remote:
    """The server that `--url` names."""

    def __init__(self, args: argparse.Namespace) -> None:
        url: str = args.url or DEFAULT_HTTP
        url = self._url = (url if "://" in url else f"http://{url}").rstrip("/")
        if not url.startswith(("http://", "https://")):
            raise BadInput(f"'{url}' is not an http:// or https:// address")
        given = credentials.Credentials.of(args)
        self._token = given.token()
        self._tls = given.tls() if url.startswith("https:") else None

    def request(
        self, path: str, data: bytes | None = None, media: str = "", method: str | None = None
    ) -> Any:
        url, status = self._url, 200
        try:
            headers = {"Content-Type": media} if media else {}
            request = urllib.request.Request(f"{url}/api/v1/{path}", data, headers, method=method)
            if self._token:  # a proxy may redirect to a sign-in page, which must not get it
                request.add_unredirected_header("Authorization", f"Bearer {self._token}")
            # Sites set a proxy for the outside world, which cannot reach this machine's loopback.
            local = urllib.parse.urlsplit(url).hostname in ("127.0.0.1", "localhost", "::1")
            opener = urllib.request.build_opener(
                urllib.request.ProxyHandler({} if local else None),
                urllib.request.HTTPSHandler(context=self._tls),
            )
            with opener.open(request, timeout=TIMEOUT_S) as response:
                body = response.read()
        except urllib.error.HTTPError as error:
            status, body = error.code, error.read()
        except (OSError, ValueError, http.client.HTTPException) as error:
            cause = error.reason if isinstance(error, urllib.error.URLError) else repr(error)[:80]
            if isinstance(cause, ssl.SSLCertVerificationError):
                raise BadInput(
                    f"the certificate of {url} is not trusted ({cause.verify_message}); "
                    "--ca-file names who signed it"
                ) from None
            if isinstance(cause, ssl.SSLError) or isinstance(error, ssl.SSLError | ConnectionError):
                raise Unavailable(
                    f"{url} broke off ({cause}); check http:// against https://, and whether it "
                    "needs --client-cert"
                ) from None
            raise Unavailable(
                f"no fastcol server answers at {url} ({cause}); give the dashboard's address with "
                "--url, or a data folder with --data"
            ) from None
        try:
            answer = orjson.loads(body)
            message = answer["error"] if status != 200 else None
        except (orjson.JSONDecodeError, KeyError, TypeError):
            raise Unavailable(
                f"{url} answered {status}, but not as a fastcol server does"
            ) from None
        if message:
            raise (BadInput if status < 500 else _Busy)(message)
        return answer


def _post(remote: Remote, batch: Batch) -> None:
    frame = Frame(FrameType.BATCH, 0, batch.encode()).encode()
    for pause in (*RETRY_PAUSES_S, None):
        try:
            remote.request("batches", frame, "application/x-fastcol")
            return
        except _Busy:
            if pause is None:
                raise
            time.sleep(pause)
