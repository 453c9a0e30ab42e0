"""`fastcol backup`."""

import argparse
from contextlib import closing
from pathlib import Path

from fastcol_server.core.folder.folder import Folder, default_path
from fastcol_server.features.admin.archive import back_up
from fastcol_server.features.admin.cli import print_problems


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("target", type=Path, metavar="TARGET", help="a new or empty folder, on any file system")
    add("--data", metavar="DIR", help=f"the data folder, in use or not (default: {default_path()})")
    add("--since", type=Path, metavar="BACKUP", help="link to this backup's unchanged files")
    add("--skip-artefacts", action="store_true", help="list runs' artefacts, but copy none")
    add("--skip-cold", action="store_true", help="list the cold tier's days, but copy none")


def run(args: argparse.Namespace) -> int:
    folder = Folder(args.data or default_path(), args.features)
    manifest = back_up(folder, args.target, args.since, not args.skip_artefacts, not args.skip_cold)
    files = manifest["files"].values()
    reports = [manifest[part.NAME] for part in args.features.load("backup")]
    size = sum(one["bytes"] for one in (*files, *reports))
    count = len(files) + sum(report["chunks"] for report in reports)
    print(f"Backed up {count} files ({size / 2**20:,.1f} MiB) to {args.target}")
    problems = [line for report in reports for line in report["problems"]]
    with closing(folder.open_catalog()) as catalog:
        if unknown := catalog.unknown_tables():
            problems.append(f"{unknown}, so the backup lacks any files that go with them")
    return print_problems("backup", problems)
