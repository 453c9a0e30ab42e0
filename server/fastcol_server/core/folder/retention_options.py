"""The server's options for how long data is kept. The catalog remembers them, so that a start
without one deletes nothing."""

import argparse
import json
import logging
import time
from dataclasses import replace
from pathlib import Path
from shutil import disk_usage
from typing import NamedTuple

from fastcol.cli.values import duration, size_bytes
from fastcol.errors import BadInput, Unavailable
from fastcol_server.core.db.key_values import KeyValueStore
from fastcol_server.core.ingest.pipeline import Pipeline
from fastcol_server.core.inventory.catalog import Catalog
from fastcol_server.core.storage.codec._layout import DAY_S, HOUR_S
from fastcol_server.core.storage.embedded.cold.manifest import ManifestFile, settle
from fastcol_server.core.storage.embedded.inventory import COLD
from fastcol_server.core.storage.embedded.store import EmbeddedStore
from fastcol_server.core.storage.interface import Retention
from fastcol_server.core.storage.tiers import TIER_NAMES
from fastcol_server.core.util.times import format_duration, parse_duration

log = logging.getLogger(__name__)

NOTE = "retention"
COLD_S = 365 * DAY_S
FOREVER_S = 36_500 * DAY_S
SHORT_STOP_S = 7 * DAY_S
_DEFAULT = Retention()
_DEFAULTS_S = _DEFAULT.samples_s, _DEFAULT.windows_s, _DEFAULT.hours_s
_FLAGS = [f"--keep-{name}" for name in TIER_NAMES.values()]


class Remembered(NamedTuple):
    tiers_s: list[int]  # finest first
    cold_s: int = 0  # 0 while no days move to a cold folder
    bytes_max: int = 0

    def retention(self, is_shared: bool) -> Retention:
        """Rollups stay for as long as the cold days, which a migration makes ordinary seconds."""
        samples_s, windows_s, hours_s = (max(kept_s, self.cold_s) for kept_s in self.tiers_s)
        samples_s = samples_s if is_shared else self.tiers_s[0]
        return Retention(samples_s, windows_s, hours_s, bytes_max=self.bytes_max)


def remembered(notes: KeyValueStore) -> Remembered | None:
    text = notes.get(NOTE)
    return Remembered(**json.loads(text)) if text else None


def by_tier(retention: Retention) -> dict[str, int]:
    return {"1s": retention.samples_s, "30s": retention.windows_s, "1h": retention.hours_s}


def configure(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("retention; all but --min-free hold until they are changed")
    add = group.add_argument
    for flag, name, default_s in zip(_FLAGS, TIER_NAMES.values(), _DEFAULTS_S, strict=True):
        text = f"how long the {name} tier is kept (at first: {format_duration(default_s)})"
        add(flag, metavar="DURATION", type=duration, help=text)
    text = "with less disk free, senders must wait (default: 1GiB, or a tenth of a smaller disk)"
    add("--min-free", type=size_bytes, metavar="SIZE", help=text)
    text = "remove the oldest days of 1 s data early, to stay within this (at first: 0, no limit)"
    add("--max-size", type=size_bytes, metavar="SIZE", help=text)
    either = group.add_mutually_exclusive_group().add_argument
    text = "a slower folder, on any file system, to which 1 s data moves after --keep-1s"
    either("--cold", type=Path, metavar="DIR", help=text)
    either("--no-cold", action="store_true", help="move no more days there, but let them expire")
    text = f"the age at which 1 s data leaves that too (at first: {format_duration(COLD_S)})"
    add("--keep-cold", metavar="DURATION", type=duration, help=text)


def apply(
    args: argparse.Namespace, folder: Path, pipeline: Pipeline
) -> tuple[Retention, dict[str, int]]:
    """The retention that then holds, and how long each tier is kept, by its name."""
    catalog, store = pipeline.catalog, pipeline.store
    flags = args.keep_1s, args.keep_30s, args.keep_1h
    given = [None if text is None else parse_duration(text) for text in flags]
    stored = remembered(catalog.notes)
    before, held = (stored, []) if stored else _inherited(args, given, folder, pipeline)
    tiers_s = _tiers(given, before.tiers_s)
    bytes_max = before.bytes_max if args.max_size is None else args.max_size
    manifest = None
    if isinstance(store, EmbeddedStore):
        place = args.cold and args.cold.expanduser().absolute()
        manifest = settle(folder, place, _cold_kept_s(args, folder, tiers_s), COLD_S)
        store.cold.takes_days = bool(manifest and (place or before.cold_s) and not args.no_cold)
        cold_s = manifest.kept_s if manifest and store.cold.takes_days else 0
    else:
        if args.cold or args.keep_cold or args.max_size:
            flag = "--max-size" if args.max_size else "--cold" if args.cold else "--keep-cold"
            raise BadInput(f"{flag} is for the embedded store; ClickHouse has storage policies")
        cold_s = before.cold_s if tiers_s[0] == before.tiers_s[0] and not args.no_cold else 0
    settled = Remembered(tiers_s, cold_s, bytes_max)
    if settled != stored:
        try:
            catalog.notes.set(NOTE, json.dumps(settled._asdict()))
        except Unavailable as error:  # on a full disk the server must still start, and answer
            log.error("the retention holds only until this server stops: %s", error)
    if held:
        pipeline.announce(
            "retention_unknown",
            "this site has data that is older than the retention it would get, and no record of "
            f"how long that was to be kept; say so with {', '.join(held)}, and until then it "
            "stays",
        )
    free_bytes_min = args.min_free
    if free_bytes_min is None:
        free_bytes_min = min(_DEFAULT.free_bytes_min, disk_usage(folder).total // 10)
    is_shared = not isinstance(store, EmbeddedStore)
    retention = replace(settled.retention(is_shared), free_bytes_min=free_bytes_min)
    return retention, by_tier(retention) | ({COLD: manifest.kept_s} if manifest else {})


def _tiers(given: list[int | None], before_s: list[int]) -> list[int]:
    """A tier that is not given follows a finer one upward, and never a coarser one downward."""
    tiers_s: list[int] = []
    for kept_s, earlier_s in zip(given, before_s, strict=True):
        tiers_s.append(max([earlier_s, *tiers_s]) if kept_s is None else kept_s)
    if tiers_s[0] < HOUR_S or tiers_s != sorted(tiers_s):
        words = (
            f"{flag} {format_duration(kept_s)}{' (as before)' if new is None else ''}"
            for flag, kept_s, new in zip(_FLAGS, tiers_s, given, strict=True)
        )
        raise BadInput(
            "each tier must be kept for at least an hour, and as long as the finer ones, not "
            + " ".join(words)
        )
    return tiers_s


def _cold_kept_s(args: argparse.Namespace, folder: Path, tiers_s: list[int]) -> int:
    manifest = ManifestFile(folder).read()
    samples_s, _, hours_s = tiers_s
    if not args.keep_cold:  # a cold day is 1 s data, and stays for at least as long
        return max(manifest.kept_s if manifest else min(COLD_S, hours_s), samples_s)
    if not (manifest or args.cold):
        raise BadInput("--keep-cold needs --cold DIR")
    if not samples_s < (kept_s := parse_duration(args.keep_cold)) <= hours_s:
        raise BadInput(
            f"--keep-cold {args.keep_cold} counts from the data's time, so it must be longer than "
            f"--keep-1s {format_duration(samples_s)}, and at most --keep-1h "
            f"{format_duration(hours_s)}"
        )
    return kept_s


def _inherited(
    args: argparse.Namespace, given: list[int | None], folder: Path, pipeline: Pipeline
) -> tuple[Remembered, list[str]]:
    """For a site that remembers nothing yet, with the flags of the tiers that must wait for one.

    Release 0.1.0 noted only its last start's options, for the artefacts. That start may have
    lacked a flag, so they count only where nothing would expire by them at once.
    """
    last_s = _noted_by_first_release(pipeline.catalog)
    tiers_s = list(map(max, _DEFAULTS_S, last_s or _DEFAULTS_S))
    manifest = ManifestFile(folder).read()
    cold_s = manifest.kept_s if manifest else 0
    now = _time(pipeline.catalog, args.trust_clock or not last_s)
    tiers_s = _tiers(given, tiers_s)
    held: list[str] = []
    for place, tier in enumerate(TIER_NAMES):
        if given[place] is not None or (tier == 1 and args.keep_cold):
            continue
        since = pipeline.store.kept_since(tier)
        if held or (since is not None and since <= now - max(tiers_s[place], cold_s)):
            tiers_s[place] = min(filter(None, given[place:]), default=FOREVER_S)
            held.append(_FLAGS[place])
    return Remembered(tiers_s, cold_s), held


def _noted_by_first_release(catalog: Catalog) -> list[int]:
    """Each tier's seconds, or nothing. The table is the `runs` feature's, which may be left out."""
    if "artefact_settings" not in catalog.database.tables():
        return []
    text = catalog.database.value("SELECT settings FROM artefact_settings")
    return list(json.loads(text or "{}").get("retention", ())[:3])


def _time(catalog: Catalog, by_clock: bool) -> float:
    """What passed its retention during a short stop is no sign of a flag that was left off."""
    clock = time.time()
    return max(catalog.steady_time.after(0, clock), clock - (0 if by_clock else SHORT_STOP_S))
