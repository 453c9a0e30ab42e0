"""`fastcol restore`."""

import argparse
import shlex
from pathlib import Path

from fastcol.errors import BadInput
from fastcol_server.core.folder.filesystems import require_local
from fastcol_server.core.folder.folder import Folder, default_path
from fastcol_server.core.util.times import format_time, parse_zone
from fastcol_server.features.admin.archive import require_embedded, restore


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("backup", type=Path, metavar="BACKUP", help="a folder that `fastcol backup` has made")
    add("--data", metavar="DIR", help=f"a new or empty data folder (default: {default_path()})")
    text = "the folder for the cold tier's days (default: cold/ in the data folder)"
    add("--cold", type=Path, metavar="DIR", help=text)


def run(args: argparse.Namespace) -> None:
    folder = Folder(args.data or default_path(), args.features)
    require_embedded(folder, "restore it")
    target = folder.path
    require_local(target)
    cold = args.cold and args.cold.expanduser().absolute()
    if cold and not cold.is_dir():
        raise BadInput(f"--cold {cold} is not a folder; make it, or mount it")
    done = restore(args.backup, target, cold, features=args.features)
    print(f"Restored the backup of {format_time(done['time'], parse_zone(None))} to {target}")
    if tokens := done["tokens"]:
        data = f"--data {shlex.quote(str(target))}"
        print(
            f"Its tokens ({len(tokens)}) are suspended, since any may have been revoked after the "
            "backup.\nAgents keep their data until theirs is confirmed. Revoke those that must "
            "stay out, and confirm the rest:\n"
            f"  fastcol token list {data}\n"
            f"  fastcol token revoke ID {data}\n"
            f"  fastcol token confirm --all {data}"
        )
