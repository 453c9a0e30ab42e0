"""Reads the lines of slurm.conf and gres.conf."""

import os
import re
from collections.abc import Iterator

from fastcol.sources import files

FILE_BYTES = 4 << 20
FILES_MAX = 256
_LINE = re.compile(rb"^[ \t]*(?:include[ \t]+([^\s#]+)|((?:[^\n#\\]|\\\r?\n|\\.)+))", re.I | re.M)
_PAIR = re.compile(r'(\w+)\s*=\s*(?:"([^"]*)"|(\S+))')


def _version(path: str) -> object:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_ctime_ns


class Reader:
    """Remembers which files it was asked for, to tell when one changes."""

    def __init__(self, root: str) -> None:
        self._root = root
        self._versions: dict[str, object] = {}
        self._count = 0

    @property
    def is_stale(self) -> bool:
        return any(_version(path) != version for path, version in self._versions.items())

    def exists(self, path: str) -> bool:
        self._versions[path] = _version(path)
        return self._versions[path] is not None

    def lines(self, path: str) -> Iterator[dict[str, str]]:
        """Each line's values, by their names in lower case. Raises ValueError with the cause."""
        self._count += 1
        if self._count > FILES_MAX:
            raise ValueError(f"over {FILES_MAX} files are included, or {path} includes itself")
        data = files.read(path, FILE_BYTES) if self.exists(path) else None
        if data is None:
            raise ValueError(f"{path} cannot be read")
        if len(data) == FILE_BYTES:
            raise ValueError(f"{path} is over {FILE_BYTES >> 20} MiB")
        for match in _LINE.finditer(data):
            if match[1]:
                name = os.fsdecode(match[1])
                folder = self._root if name.startswith("/") else os.path.dirname(path) + "/"
                yield from self.lines(folder + name)
            else:
                line = re.sub(r"\\\r?\n", "", match[2].decode(errors="replace"))
                yield {name.lower(): quoted or bare for name, quoted, bare in _PAIR.findall(line)}
