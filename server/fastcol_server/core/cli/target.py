"""Lets a command work on a folder or through a server alike."""

import argparse
import os
import urllib.parse
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count
from typing import Any

import orjson

from fastcol.client.http import DEFAULT_HTTP, Remote
from fastcol.wire import credentials
from fastcol.wire.records import Batch
from fastcol_server.core.folder.folder import Folder
from fastcol_server.core.ingest.pipeline import Pipeline
from fastcol_server.core.inventory.scope import EVERYTHING
from fastcol_server.core.query.all_endpoints import all_endpoints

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
        yield remote_of(args).send
        return
    folder, role = Folder(args.data, args.features), f"an import (process {os.getpid()})"
    shared = folder.databases  # these take any number of writers, and the leader seals
    writing = shared.writing(folder.path, folder.features) if shared else folder.writing(role)
    with writing as (catalog, store):
        pipeline = Pipeline(catalog, store)
        try:
            yield pipeline.send
        finally:
            if not shared:
                store.seal_all()
            pipeline.save_reports()


@contextmanager
def open_source(args: argparse.Namespace) -> Iterator[Ask]:
    """Gives a function that answers as `GET /api/v1/NAME` does."""
    if not args.data:
        remote = remote_of(args)
        yield lambda name, pairs: remote.request(f"{name}?{urllib.parse.urlencode(pairs)}")
        return
    endpoints = all_endpoints(args.features)
    with Folder(args.data, args.features).reading() as planner:
        yield lambda name, pairs: orjson.loads(endpoints[name].ask(planner, EVERYTHING, pairs))


def ask_once(args: argparse.Namespace, name: str, pairs: Pairs = ()) -> Any:
    with open_source(args) as ask:
        return ask(name, pairs)


def pages(ask: Ask, name: str, pairs: Pairs) -> Iterator[Any]:
    """Each page's answer, until one says that there is no more."""
    for page in count(1):
        yield (answer := ask(name, [*pairs, ("page", str(page))]))
        if not answer["more"]:
            return


def as_pairs(parameters: Mapping[str, object]) -> Pairs:
    """A list repeats its name, and None is left out."""
    return [
        (name, str(value))
        for name, values in parameters.items()
        for value in (values if isinstance(values, list) else [values])
        if value is not None
    ]


def send(remote: Remote, method: str, name: str, id: str | None, body: object = None) -> Any:
    """The answer to a request with a body of JSON, an `id` in its address, or both."""
    path = f"{name}?{urllib.parse.urlencode({'id': id})}" if id else name
    if body is None:
        return remote.request(path, method=method)
    return remote.request(path, orjson.dumps(body), "application/json", method)


def remote_of(args: argparse.Namespace) -> Remote:
    return Remote(args.url, credentials.Credentials.of(args))
