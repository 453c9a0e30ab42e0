"""`fastcol verify`."""

import argparse
import json
import time
from contextlib import closing
from datetime import UTC

from fastcol.cli.options import add_format_option
from fastcol_server.core.cli.output import print_table
from fastcol_server.core.folder.folder import Folder, default_path
from fastcol_server.core.ingest.pipeline import Pipeline
from fastcol_server.core.query.damage import DamageLog
from fastcol_server.core.storage.embedded.store import EmbeddedStore
from fastcol_server.core.storage.embedded.verify import verify_store
from fastcol_server.core.util.times import format_time
from fastcol_server.features.admin import archive
from fastcol_server.features.admin.cli import print_problems

_COUNTS = ("samples", "chunks", "chunk_bytes", "file_bytes")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--data", metavar="DIR", help=f"the data folder (default: {default_path()})"
    )
    text = "first set damage aside and remake rollups from finer data; the server must be stopped"
    parser.add_argument("--repair", action="store_true", help=text)
    parser.add_argument("--skip-artefacts", action="store_true", help="do not read runs' artefacts")
    parser.add_argument("--skip-cold", action="store_true", help="do not read the cold tier")
    add_format_option(parser, has_rows=False)


def run(args: argparse.Namespace) -> int:
    folder = Folder(args.data or default_path(), args.features)
    archive.require_embedded(folder, "check and repair it")
    if folder.is_backup:
        problems = archive.check(folder.path, features=args.features)
        found = f"Problems found in the backup: {len(problems)}."
        print(json.dumps({"problems": problems}) if args.format == "json" else found)
        return print_problems("verify", problems)
    kinds = args.features.load("backup")
    if args.repair and folder.has_data:
        with folder.writing("a repair") as (catalog, store):
            assert isinstance(store, EmbeddedStore)
            damage = DamageLog(catalog, store, time.time)
            store.repair(damage.losses())
            store.seal_all()
            damage.save_all()
            Pipeline(catalog, store).save_reports()
            for kind in kinds:
                kind(catalog).repair()
    with closing(folder.open_catalog()) as catalog:
        stored = verify_store(folder.path, not args.skip_cold)
        names = {metric.id: metric.name for metric in catalog.metrics.all()}
        problems, chunks = stored.problems + catalog.problems(), {}
        for part in (kind(catalog) for kind in kinds):
            problems += part.file_problems()
            chunks[part.NAME] = counts = None if args.skip_artefacts else part.verify_chunks()
            problems += counts.pop("problems") if counts else []
    if args.format == "json":
        tiers = {
            name: {
                "from": tier.start,
                "to": tier.end,
                "metrics": [names.get(metric, str(metric)) for metric in sorted(tier.metrics)],
                **{count: getattr(tier, count) for count in _COUNTS},
            }
            for name, tier in stored.tiers.items()
        }
        report = {"tiers": tiers, "journal_bytes": stored.journal_bytes, "problems": problems}
        print(json.dumps(report | chunks))
    else:
        rows = (
            [
                name,
                *(format_time(end, UTC) if end else None for end in (tier.start, tier.end)),
                len(tier.metrics),
                *(getattr(tier, count) for count in _COUNTS),
            ]
            for name, tier in stored.tiers.items()
        )
        print_table(["tier", "from", "to", "metrics", *_COUNTS], rows)
        for name, counts in chunks.items():
            if counts and counts["chunks"]:
                print(f"{name.title()} have {counts['bytes']} bytes in {counts['chunks']} chunks.")
        print(f"The journal has {stored.journal_bytes} bytes. Problems found: {len(problems)}.")
    return print_problems("verify", problems)
