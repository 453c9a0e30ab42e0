"""Lets a command work on a folder or through a server alike."""

import argparse
import os
import urllib.parse
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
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
    with (
        shared.writing(folder.path, folder.features) if shared else folder.writing(role) as (
            catalog,
            store,
        )
    ):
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
    questions = all_endpoints(args.features)
    with Folder(args.data, args.features).reading() as planner:
        yield lambda name, pairs: orjson.loads(questions[name].ask(planner, EVERYTHING, pairs))


def remote_of(args: argparse.Namespace) -> Remote:
    return Remote(args.url, credentials.Credentials.of(args))
