"""The server's options for artefacts. The catalog keeps them, for backup and verify too."""

import argparse
import importlib.util
import logging
import re
from dataclasses import astuple
from pathlib import Path

from fastcol import extras
from fastcol.cli.values import duration, size_bytes
from fastcol.disk import sync_path
from fastcol.errors import BadInput, Unavailable
from fastcol_server.core.folder.service import Server, Service
from fastcol_server.core.storage.interface import Retention
from fastcol_server.core.util.children import Child
from fastcol_server.core.util.times import format_duration, parse_duration
from fastcol_server.features.runs.artefacts import s3
from fastcol_server.features.runs.artefacts.copies import OWN_STORE, Settings
from fastcol_server.features.runs.artefacts.tables import Artefacts

log = logging.getLogger(__name__)

NONE = "none"


class ArtefactOptions(Service):
    @staticmethod
    def configure(parser: argparse.ArgumentParser) -> None:
        title = "artefacts of training runs; these hold until they are changed"
        add, default = parser.add_argument_group(title).add_argument, Settings()
        text = (
            f"a folder or s3://BUCKET/PREFIX for new artefacts (at first {NONE}: the data folder)"
        )
        add("--artefacts", metavar="PLACE", help=text)
        gib = default.quota_bytes >> 30
        text = f"the most that they may take, cold ones aside (at first: {gib}GiB)"
        add("--artefact-quota", type=size_bytes, metavar="SIZE", help=text)
        add("--cold-artefacts", metavar="PLACE", help=f"where long unread ones move to, or {NONE}")
        text = f"how long that is (at first: {format_duration(default.cold_after_s)})"
        add("--cold-artefacts-after", metavar="DURATION", type=duration, help=text)
        text = f"the keys are in {' and '.join(s3.KEY_VARIABLES)}"
        add("--s3-endpoint", metavar="URL", help=text)
        add("--s3-region", metavar="NAME", help=f"default: {s3.DEFAULT_REGION}")

    def __init__(self, args: argparse.Namespace, knows_callers: bool) -> None:
        self._args = args

    def start(self, server: Server) -> list[Child]:
        apply(self._args, server.catalog[Artefacts], server.retention)
        return []


def apply(args: argparse.Namespace, artefacts: Artefacts, retention: Retention) -> None:
    """S3 is not asked here: telemetry must start without it."""
    copies, places = artefacts.copies, (args.artefacts, args.cold_artefacts)
    hot, cold = (None if one in (None, "", NONE) else _location(one, args) for one in places)
    try:
        with copies.transaction():
            new = copies.settings()._replace(retention=list(astuple(retention)))
            if args.artefacts:
                new = new._replace(store=_store(artefacts, hot, args) if hot else OWN_STORE)
            if args.cold_artefacts:
                new = new._replace(cold_store=_store(artefacts, cold, args) if cold else None)
            if args.cold_artefacts_after:
                new = new._replace(cold_after_s=parse_duration(args.cold_artefacts_after))
            if args.artefact_quota is not None:
                new = new._replace(quota_bytes=args.artefact_quota)
            if new.store == new.cold_store:
                raise BadInput("--cold-artefacts must name another place than --artefacts")
            copies.set_settings(new)
    except Unavailable as error:  # on a full disk the server must still start, and answer
        log.error("the options for artefacts stay as they were at the last start: %s", error)


def _location(place: str, args: argparse.Namespace) -> str:
    if "://" not in place:
        return str(Path(place).expanduser().absolute())
    bucket, prefix = s3.split_location(place)
    if not re.fullmatch(r"https?://[\w.:\[\]-]+(/\S*)?", args.s3_endpoint or "", re.ASCII):
        raise BadInput(f"{place} needs --s3-endpoint, such as https://s3.example.org:9000")
    s3.require_keys()
    if not importlib.util.find_spec("boto3"):  # this process is spared its memory
        extras.require("boto3", "s3", place)
    return f"{s3.SCHEME}{bucket}/{prefix}".rstrip("/")


def _store(artefacts: Artefacts, location: str, args: argparse.Namespace) -> int:
    copies = artefacts.copies
    if location.startswith(s3.SCHEME):
        return copies.store_at(location, args.s3_endpoint, args.s3_region).id
    known, store = copies.stores(), copies.store_at(location, None, None)
    if artefacts.is_shared and store.id in known:  # made here, it would be this server's alone
        if not (root := Path(location) / store.tag).is_dir():
            log.error("artefacts fail here until %s is there; all servers must mount it", root)
    elif not store.bytes:  # later, a folder that is gone means a disk that is not mounted
        try:
            (Path(location) / store.tag).mkdir(0o700, parents=True, exist_ok=True)
            sync_path(Path(location))
            sync_path(Path(location).parent)
        except OSError as error:
            raise BadInput(f"cannot keep artefacts in {location}: {error.strerror}") from None
    return store.id
