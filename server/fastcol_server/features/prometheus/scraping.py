"""`fastcol server --scrape`: a process that reads dcgm-exporters, so that none holds up ingest."""

import argparse
import asyncio
import logging
import time
import zlib
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from os.path import abspath
from typing import NamedTuple
from urllib.parse import urlsplit

import uvloop

from fastcol import limits
from fastcol.cli.values import duration
from fastcol.errors import BadInput, FastcolError, Unavailable
from fastcol.sources.exporters import exposition
from fastcol_server.core.folder.folder import Folder
from fastcol_server.core.folder.service import Server, Service
from fastcol_server.core.ingest.client import Send
from fastcol_server.core.util.children import Child, worker
from fastcol_server.core.util.times import parse_duration
from fastcol_server.features.prometheus.inputs.cardinality import CardinalityLimiter
from fastcol_server.features.prometheus.inputs.targets import Target, find_files, read_targets

log = logging.getLogger(__name__)

EVERY_MAX_S = 300
READ_FILES_EVERY_S = 5
THREADS = 64  # most of them wait for a commit


class Settings(NamedTuple):
    urls: list[str]
    files: list[str]
    every_s: int


class Scraping(Service):
    @staticmethod
    def configure(parser: argparse.ArgumentParser) -> None:
        add = parser.add_argument_group("scraping dcgm-exporter").add_argument
        text = "an exporter, as HOST, HOST:PORT or a URL; may be repeated"
        add("--scrape", metavar="TARGET", action="append", default=[], help=text)
        text = (
            "a Prometheus file_sd file in JSON or YAML, or a pattern for several; may be repeated"
        )
        add("--scrape-file", metavar="FILE", action="append", default=[], help=text)
        add(
            "--scrape-every",
            metavar="DURATION",
            type=duration,
            default="30s",
            help="between scrapes (default: 30s)",
        )

    def __init__(self, args: argparse.Namespace, knows_callers: bool) -> None:
        self._settings = _settings(args)

    def start(self, server: Server) -> list[Child]:
        if server.catalog.simulated:  # real data stays out of a demo
            return []
        return [worker("scraper", _main, server.folder, self._settings)] if self._settings else []


def _settings(args: argparse.Namespace) -> Settings | None:
    every_s = parse_duration(args.scrape_every)
    if not 1 <= every_s <= EVERY_MAX_S:
        raise BadInput(f"--scrape-every must be from 1s to 5m, not {args.scrape_every}")
    if not (args.scrape or args.scrape_file):
        return None
    urls = [exposition.exporter_url(one) for text in args.scrape for one in text.split(",")]
    for path in find_files(args.scrape_file):
        read_targets(path)  # so that a wrong one stops the start
    return Settings(urls, list(map(abspath, args.scrape_file)), every_s)


class _Files:
    """A file that has become unreadable keeps the targets that it had."""

    def __init__(self, patterns: list[str]) -> None:
        self._patterns = patterns
        self._targets: dict[str, list[Target]] = {}
        self._errors: dict[str, str] = {}

    def targets(self) -> list[Target]:
        paths = find_files(self._patterns)
        for path in paths:
            try:
                self._targets[path] = read_targets(path)
                self._errors.pop(path, None)
            except FastcolError as error:
                if self._errors.get(path) != str(error):
                    log.error("%s; its targets stay as they were", error)
                self._errors[path] = str(error)
        return [target for path in paths for target in self._targets.get(path, ())]


def senders(targets: Iterable[Target]) -> dict[Target, str]:
    """The name that each is listed under: its host's, or a longer one where that is not unique."""
    unique = {target.url: target for target in targets}.values()
    names = {one: one.host or urlsplit(one.url).hostname or one.url for one in unique}
    for longer in (lambda url: urlsplit(url).netloc, lambda url: url.partition("://")[2]):
        counts = Counter(names.values())
        names = {one: name if counts[name] == 1 else longer(one.url) for one, name in names.items()}
    return {target: name[: limits.NAME_CHARS] for target, name in names.items()}


async def _run(settings: Settings, limiter: CardinalityLimiter, send: Send) -> None:
    import aiohttp  # the server's own process has no use for it

    from fastcol_server.features.prometheus.inputs.scrapes import Scrapes

    async def follow(target: Target, sender: str) -> None:
        every_s = settings.every_s
        scrapes = Scrapes(target, sender, every_s, limiter, send)
        phase_s = (0.05 + 0.8 * zlib.crc32(target.url.encode()) / 2**32) * every_s
        while True:
            start, before = int(time.time()) // every_s * every_s, scrapes.error
            try:
                await scrapes.scrape(session, start)
            except Unavailable as error:
                log.error("a scrape of %s is lost: %s", target.url, error)
            if scrapes.error and not before:
                log.error("scraping %s has failed, and will go on: %s", target.url, scrapes.error)
            elif before and not scrapes.error:
                log.info("scraping %s works again", target.url)
            await asyncio.sleep(min(start + every_s + phase_s - time.time(), 2 * every_s))

    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(THREADS))
    files, tasks = _Files(settings.files), dict[tuple[Target, str], asyncio.Task[None]]()
    connector = aiohttp.TCPConnector(limit=0)  # or dead targets would keep the others waiting
    async with (
        aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar()) as session,
        asyncio.TaskGroup() as group,
    ):
        while True:
            listed = await asyncio.to_thread(files.targets)
            wanted = senders([*map(Target, settings.urls), *listed]).items()
            for gone in tasks.keys() - wanted:
                tasks.pop(gone).cancel()
            for new in wanted - tasks.keys():
                tasks[new] = group.create_task(follow(*new))
            await asyncio.sleep(min(READ_FILES_EVERY_S, settings.every_s))


def _main(folder: Folder, settings: Settings) -> None:
    send = folder.ingest_client()
    with closing(folder.open_catalog()) as catalog:
        uvloop.run(_run(settings, CardinalityLimiter(catalog.metrics.first_senders), send))
