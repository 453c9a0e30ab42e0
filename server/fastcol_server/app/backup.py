"""`fastcol backup`."""

import argparse
from pathlib import Path

from fastcol_server.app.archive import back_up
from fastcol_server.app.folder import Folder, default_path


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("target", type=Path, metavar="TARGET", help="a new or empty folder, on any file system")
    add("--data", metavar="DIR", help=f"the data folder, in use or not (default: {default_path()})")
    add("--since", type=Path, metavar="BACKUP", help="link to this backup's unchanged files")


def run(args: argparse.Namespace) -> int:
    files = back_up(Folder(args.data or default_path()), args.target, args.since)["files"]
    size = sum(entry["bytes"] for entry in files.values())
    print(f"Backed up {len(files)} files ({size / 2**20:,.1f} MiB) to {args.target}")
    return 0
