"""Keeps the data folder off file systems on which LMDB and SQLite lose data."""

import re
from pathlib import Path

from fastcol.errors import BadInput

MOUNTS = Path("/proc/self/mountinfo")
_SHARED = re.compile(
    r"nfs\d?|lustre|gpfs|beegfs|panfs|wekafs|ceph|cifs|smb3|afs|pvfs2"
    r"|fuse\.(glusterfs|sshfs|ceph-fuse|daos|s3fs|rclone|juicefs)"
)


def require_local(folder: Path) -> None:
    folder, found = folder.resolve(), (0, "", "")
    for line in MOUNTS.read_text(errors="surrogateescape").splitlines() if MOUNTS.exists() else ():
        point = re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), line.split(" ")[4])
        # Of two mounts on one point, the later one covers the earlier.
        if folder.is_relative_to(point) and len(point) >= found[0]:
            found = len(point), point, line.partition(" - ")[2].split(" ")[0]
    if _SHARED.fullmatch(found[2]):
        raise BadInput(
            f"{folder} is on a network file system ({found[2]} at {found[1]}), where the locks and "
            "memory maps that the store relies on can corrupt it; give --data a folder on a local "
            "disk"
        )
