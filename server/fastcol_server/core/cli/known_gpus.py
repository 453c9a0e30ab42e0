"""Looks up a host's GPUs where an import goes, for files that name them only by address."""

import argparse
import sys
from contextlib import closing

from fastcol.errors import FastcolError
from fastcol_server.core.cli.target import open_source
from fastcol_server.core.folder.folder import Folder
from fastcol_server.core.importer.files.options import KnownGpu
from fastcol_server.core.inventory.catalog import Catalog
from fastcol_server.core.util.hostnames import short_name
from fastcol_server.core.util.times import LAST_SECOND


def known_gpus(args: argparse.Namespace, host: str) -> list[KnownGpu]:
    if args.data:
        with closing(Folder(args.data, args.features).open_catalog()) as catalog:
            return in_catalog(catalog, host)
    try:
        with open_source(args) as ask:
            found = ask("entities", [("search", short_name(host))])["entities"]
    except FastcolError as error:  # as with a token that may only send
        print(f"fastcol import: cannot look up the GPUs of {host}: {error}", file=sys.stderr)
        return []
    return _on(host, [(one["from"], one["to"] or LAST_SECOND, one["labels"]) for one in found])


def in_catalog(catalog: Catalog, host: str) -> list[KnownGpu]:
    spans = catalog.entities.label_index().spans
    return _on(host, [(s.start, s.expected_end, s.labels) for s in spans if s.kind == "gpu"])


def _on(host: str, gpus: list[KnownGpu]) -> list[KnownGpu]:
    """NCCL prints a host's name without its domain, which serves unless two hosts share it."""
    alike = [gpu for gpu in gpus if short_name(gpu[2]["host"]) == short_name(host)]
    is_one = len({gpu[2]["host"] for gpu in alike}) == 1
    return [gpu for gpu in alike if is_one or gpu[2]["host"] == host]
